"""Event severity in 0..1: how close a collision is, times the harm that it would do.

The constants are common traffic-safety values. None is fitted to data.
"""

from ruap_ros.core.ground import LANE_WIDTH_M
from ruap_ros.core.prediction import RoadObject

GRAVITY = 9.81
_CONFLICT_TIME_S = 1.5
"""A time to collision below this is a serious conflict: about a driver's reaction time."""
_NEAR_DISTANCE_M = 5.0
"""About one vehicle length."""
_HARMFUL_SPEED = 30 / 3.6
"""In m/s. A pedestrian's risk of death rises steeply above this impact speed."""
_VULNERABILITY = {"person": 1.0, "rider": 1.0, "vehicle": 0.8}
_OBSTACLE_VULNERABILITY = 0.8
_SIGNAL_VULNERABILITY = 0.4
_MIN_DANGER = 0.05
_ESCALATION = 0.2


def compute_object_severity(road_object: RoadObject, ego_speed: float | None) -> float:
    """Return the severity of `road_object` in one frame. `ego_speed` is in m/s, or None."""
    risk = road_object.collision_risk or 0.0
    # Time and distance matter only as far as the object is in the path, or about to be.
    alignment = max(risk, _compute_nearness(road_object.lateral_offset or 0.0, LANE_WIDTH_M / 2))
    urgency = _compute_nearness(road_object.time_to_collision, _CONFLICT_TIME_S)
    proximity = _compute_nearness(road_object.distance, _NEAR_DISTANCE_M)
    danger = _compute_danger(risk, alignment * urgency, alignment * proximity)
    speed = max(road_object.closing_speed or 0.0, ego_speed or 0.0)
    vulnerability = _VULNERABILITY.get(road_object.label, _SIGNAL_VULNERABILITY)
    return danger * vulnerability * _compute_speed_factor(speed)


def compute_scene_severity(collision_risk: float, ego_speed: float | None) -> float:
    """Return the severity of a frame with `collision_risk` in 0..1 and no object to measure."""
    danger = _compute_danger(collision_risk)
    return danger * _OBSTACLE_VULNERABILITY * _compute_speed_factor(ego_speed or 0.0)


def compute_braking_severity(deceleration: float, ego_speed: float) -> float:
    """Return the severity of braking at `deceleration` m/s² from `ego_speed` m/s."""
    return min(deceleration / GRAVITY, 1.0) * _compute_speed_factor(ego_speed)


def increase_severity(severity: float) -> float:
    """Return the `severity` of a hazard, raised because the driver did not respond to it."""
    return severity + _ESCALATION * (1 - severity)


def _compute_danger(collision_risk: float, urgency: float = 0.0, proximity: float = 0.0) -> float:
    danger = 0.5 * collision_risk + 0.3 * urgency + 0.2 * proximity
    return _MIN_DANGER + (1 - _MIN_DANGER) * danger


def _compute_nearness(value: float | None, midpoint: float) -> float:
    """Return 1 for a `value` of zero, 0.5 at `midpoint`, and 0 for None."""
    return 0.0 if value is None else 1 / (1 + (value / midpoint) ** 2)


def _compute_speed_factor(speed: float) -> float:
    """Return 0.6 at rest, rising with the kinetic energy to 0.8 at _HARMFUL_SPEED and then to 1."""
    return 1 - 0.4 * _compute_nearness(max(speed, 0.0), _HARMFUL_SPEED)
