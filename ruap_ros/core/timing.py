"""The time step between two frames of a stream, and exponential decay over that step."""

import math

MAX_GAP_S = 1.0
"""After a longer gap in a stream's timestamps, its state is reset."""


def compute_dt(previous_timestamp: float | None, timestamp: float | None) -> float | None:
    """Return the seconds between two timestamps, or None if the frames are not consecutive.

    They are not consecutive if a timestamp is None, or if time stands still, goes back, or
    advances by more than MAX_GAP_S.
    """
    if previous_timestamp is None or timestamp is None:
        return None
    dt = timestamp - previous_timestamp
    return dt if 0 < dt <= MAX_GAP_S else None


def compute_decay(dt: float, time_constant: float) -> float:
    """Return the fraction of a value that remains after `dt`. Both arguments are in seconds.

    An exponential moving average is `new + compute_decay(dt, time_constant) * (old - new)`.
    """
    return math.exp(-dt / time_constant)
