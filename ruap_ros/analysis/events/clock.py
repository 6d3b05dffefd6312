"""A monotonic clock for a recording whose stamps may jump, repeat or be out of order."""

from collections import deque
from statistics import median_low
from typing import NamedTuple

from ruap_ros.analysis.events.event import PADDING_S
from ruap_ros.core.frame_result import FrameResult

_MAX_REORDERING_S = 0.5
_STILL_DURATION_S = 1.0
_PERIOD_WINDOW = 5


class TimeStep(NamedTuple):
    """The position of one frame on an `EventClock`, in seconds."""

    time: float
    dt: float
    """The time since the previous frame."""
    frame_period: float
    """The median of the recent `dt` values, which a drop-out does not lengthen."""
    is_discontinuity: bool


class EventClock:
    """Times one recording's frames. A still takes one second and starts a discontinuity."""

    def __init__(self) -> None:
        self._time: float | None = None
        self._previous_stamp: float | None = None
        self._previous_elapsed: float | None = None
        self._recent_dts: deque[float] = deque(maxlen=_PERIOD_WINDOW)

    def update_time(self, result: FrameResult) -> TimeStep:
        """Advance the clock to the frame of `result`, and return that frame's time step."""
        dt, is_discontinuity = self._measure_step(result)
        self._previous_stamp = result.stamp
        # A late frame takes no time, so the next frame's dt must not count from it.
        if dt > 0 or is_discontinuity:
            self._previous_elapsed = result.elapsed
        if self._time is None:
            self._time = result.elapsed or 0.0
            duration = _STILL_DURATION_S if result.stamp is None else 0.0
            return TimeStep(self._time, duration, duration, True)
        self._time += dt
        if dt > 0:
            self._recent_dts.append(dt)
        frame_period = dt if result.stamp is None else median_low(self._recent_dts or [0.0])
        return TimeStep(self._time, dt, frame_period, is_discontinuity)

    def _measure_step(self, result: FrameResult) -> tuple[float, bool]:
        """Return the non-negative time since the previous frame, and whether time jumped."""
        if (
            result.stamp is None
            or result.elapsed is None
            or self._previous_stamp is None
            or self._previous_elapsed is None
        ):
            return _STILL_DURATION_S, True
        dt = result.elapsed - self._previous_elapsed
        steps = (dt, result.stamp - self._previous_stamp)
        return max(dt, 0.0), not all(-_MAX_REORDERING_S <= step <= PADDING_S for step in steps)
