"""The distance within which a hazard counts: fixed, or the stopping distance at a known speed."""

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.model.heads.objects.spec import CLASS_NAMES

TRAINED_RANGE_M = {
    "person": 32.0,
    "rider": 32.0,
    "vehicle": 13.0,
    "red_light": 85.0,
    "stop_sign": 30.0,
}
"""The distance within which each class is a reason to stop, in the object GCN's labels."""
_RANGE_AT_REST_M = {
    "person": 12.0,
    "rider": 12.0,
    "vehicle": 8.0,
    "red_light": 50.0,
    "stop_sign": 15.0,
}
_TARGET_RANGE_FRACTION = 0.8
_REACTION_TIME_S = 1.0
_DECELERATION_MPS2 = 4.0
"""Firm braking, well short of an emergency stop."""


def compute_distance_scale(labels: Array, distances: Array) -> Array:
    """Compute the divisor (>= 1) that brings each of `distances` within 80 % of TRAINED_RANGE_M.

    At the reduced distance, the object GCN tells whether an object of that class in `labels`
    would be a hazard if it were near.
    """
    target_distances = _TARGET_RANGE_FRACTION * _lookup_ranges(TRAINED_RANGE_M, labels)
    return np.asarray(np.maximum(distances / target_distances, 1))


def compute_stopping_distance(speed: float, labels: Array) -> Array:
    """Compute the metres within which each class in `labels` counts, at `speed` in m/s.

    That is the range at rest, plus the reaction distance, plus the braking distance. A vehicle
    ahead needs its own braking distance to stop, so for vehicles that term is left out.
    """
    speed = abs(speed)
    braking = speed**2 / (2 * _DECELERATION_MPS2) * (labels != CLASS_NAMES.index("vehicle"))
    return np.asarray(_lookup_ranges(_RANGE_AT_REST_M, labels) + speed * _REACTION_TIME_S + braking)


def _lookup_ranges(ranges: dict[str, float], labels: Array) -> Array:
    """Return the range of each class index in `labels`. All lights have that of `red_light`."""
    return np.asarray(np.array([ranges.get(n, ranges["red_light"]) for n in CLASS_NAMES])[labels])
