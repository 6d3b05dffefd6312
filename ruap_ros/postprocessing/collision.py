"""Whether each track's predicted path meets the vehicle's, and how soon."""

import math
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import Detections
from ruap_ros.postprocessing.motion import TrackMotion
from ruap_ros.postprocessing.ramp import compute_ramp

RISK_HORIZON_S = 1.5
"""The time to collision below which traffic-conflict studies count a conflict as serious."""
CONFLICT_HORIZON_S = 3.0
_CONFLICT_MARGIN_M = 0.5
_EGO_HALF_WIDTH_M = 0.9
_CAMERA_TO_BUMPER_M = 1.5
_MAX_HALF_WIDTHS_M = {"person": 0.4, "rider": 0.8, "vehicle": 0.9}
"""A box also spans the object's side, which is not in the way."""
IS_ROAD_USER = np.isin(CLASS_NAMES, [*_MAX_HALF_WIDTHS_M])
"""Indexed by class."""
_DISCOUNT_SIGMAS = 1.0
"""Collisions are rare, so each estimated speed is moved this far toward the harmless case."""
_MISS_SIGMA_M = 0.3
_MANOEUVRE_SIGMA_MPS = 0.3
_LATERAL_TO_RADIAL_NOISE = 0.15
"""Boxes locate an object far better across the line of sight than along it."""
_SCORE_RAMPS = {"person": (0.1, 0.3), "rider": (0.1, 0.3), "vehicle": (0.2, 0.45)}
"""Between these track scores, the probability that the object is real rises from 0 to 1. The
detector gives near people and riders low scores, and to miss one costs more."""
_HEIGHT_RAMP = (0.1, 0.2)
"""In image heights. A smaller box can double as the detector resolves it, with no approach."""
_AGE_RAMP_S = (0.1, 0.3)


class CollisionEstimate(NamedTuple):
    """Two probabilities for each track. Both are 0 for lights and signs."""

    risk: Array
    """That it hits the vehicle within RISK_HORIZON_S, if neither changes speed or steering."""
    conflict: Array
    """That it hits or narrowly misses the vehicle within CONFLICT_HORIZON_S."""


def estimate_collisions(detections: Detections, motion: TrackMotion) -> CollisionEstimate:
    """Extrapolate the `motion` of each of `detections` to the vehicle's front bumper."""
    labels, scores, boxes = detections
    heights = boxes[:, 3] - boxes[:, 1]
    is_candidate = IS_ROAD_USER[labels] & (heights > _HEIGHT_RAMP[0]) & (motion.closing_speed > 0)
    estimate = CollisionEstimate(np.zeros(len(labels)), np.zeros(len(labels)))
    # There are few candidates, so NumPy's calls would cost more than the arithmetic.
    for row in is_candidate.nonzero()[0].tolist():
        class_name = CLASS_NAMES[labels[row]]
        confidence = compute_ramp(scores.item(row), *_SCORE_RAMPS[class_name])
        confidence *= compute_ramp(heights.item(row), *_HEIGHT_RAMP)
        confidence *= compute_ramp(motion.age.item(row), *_AGE_RAMP_S)
        if confidence:
            risk, conflict = _compute_probabilities(motion, row, class_name)
            estimate.risk[row] = confidence * risk
            estimate.conflict[row] = confidence * conflict
    return estimate


def _compute_probabilities(motion: TrackMotion, row: int, class_name: str) -> tuple[float, float]:
    """Return the risk and the conflict of the closing object in `row` of `motion`.

    An object that grows at a constant bearing has a miss distance near zero, wherever it is.
    """
    distance = motion.distance.item(row)
    offset = motion.lateral_offset.item(row)
    closing_speed = motion.closing_speed.item(row)
    speed_sigma = motion.speed_sigma.item(row)
    time = min(max(distance - _CAMERA_TO_BUMPER_M, 0) / closing_speed, CONFLICT_HORIZON_S)
    # In a steady turn, the path bends by half of the scene's apparent sweep.
    lateral_speed = motion.lateral_speed.item(row) + motion.yaw_rate * distance / 2
    miss = abs(offset + lateral_speed * time)
    # Noise in a box's growth also looks like motion toward the path.
    miss += _DISCOUNT_SIGMAS * abs(offset) / distance * speed_sigma * time
    lateral_sigma = math.hypot(_MANOEUVRE_SIGMA_MPS, _LATERAL_TO_RADIAL_NOISE * speed_sigma)
    miss_sigma = math.hypot(_MISS_SIGMA_M, lateral_sigma * time)
    half_width = min(motion.width.item(row) / 2, _MAX_HALF_WIDTHS_M[class_name])
    clearance = miss - half_width - _EGO_HALF_WIDTH_M

    def compute_probability(horizon_s: float, margin_m: float) -> float:
        excess_sigmas = (closing_speed - distance / horizon_s) / speed_sigma - _DISCOUNT_SIGMAS
        overlap_sigmas = (margin_m - clearance) / miss_sigma
        return _compute_normal_cdf(excess_sigmas) * _compute_normal_cdf(overlap_sigmas)

    return (
        compute_probability(RISK_HORIZON_S, 0.0),
        compute_probability(CONFLICT_HORIZON_S, _CONFLICT_MARGIN_M),
    )


def _compute_normal_cdf(value: float) -> float:
    return math.erfc(-value / math.sqrt(2)) / 2
