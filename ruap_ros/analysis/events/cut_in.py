"""Detection of vehicles and riders that move from an adjacent lane into the ego lane."""

import math
from dataclasses import dataclass

from ruap_ros.analysis.events.clock import TimeStep
from ruap_ros.analysis.events.triggers import Triggers, build_trigger
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import RoadObject

_LABELS = ("vehicle", "rider")
_MIN_ADJACENT_DURATION_S = 0.5
_TRIGGER_DURATION_S = 2.0
_TRACK_TIMEOUT_S = 1.0
_LANE_CHANGE_HOLD_S = 1.0
"""During the ego vehicle's lane change, and for this long after it, no object cuts in."""
_MIN_LATERAL_MOVEMENT_M = 1.0
_MAX_DISTANCE_M = 30.0
_MAX_HEADWAY_S = 2.0
"""At speed, the range extends past _MAX_DISTANCE_M to the distance covered in this time."""


@dataclass
class _LaneHistory:
    """The lanes that one tracked object has been in."""

    last_seen: float
    side: str = ""
    adjacent_duration: float = 0.0
    max_offset: float = 0.0
    """The largest lateral offset towards `side` while in the adjacent lane, in metres."""
    entry_time: float | None = None


class CutInDetector:
    """Follows the lanes of one recording's tracked objects."""

    def __init__(self) -> None:
        self._histories: dict[int, _LaneHistory] = {}
        self._lane_change_time = -math.inf

    def detect_triggers(self, result: FrameResult, step: TimeStep) -> Triggers:
        """Add the frame of `result`, and return its `cut_in` trigger, if it has one."""
        if result.prediction.lane_change:
            self._lane_change_time = step.time
        if step.is_discontinuity or step.time - self._lane_change_time < _LANE_CHANGE_HOLD_S:
            self._histories.clear()
        self._histories = {
            object_id: history
            for object_id, history in self._histories.items()
            if step.time - step.dt - history.last_seen <= _TRACK_TIMEOUT_S
        }
        max_distance = max(_MAX_DISTANCE_M, _MAX_HEADWAY_S * (result.speed or 0.0))
        objects = []
        for item in result.prediction.objects:
            if item.id is None or item.label not in _LABELS:
                continue
            history = self._histories.setdefault(item.id, _LaneHistory(step.time))
            _update_history(history, item, step)
            if _is_cutting_in(history, item, step) and (item.distance or 0.0) <= max_distance:
                objects.append(item)
        if not objects:
            return {}
        trigger = build_trigger(max(item.score for item in objects), objects, result)
        side = self._histories[trigger.objects[0].id or 0].side
        return {"cut_in": trigger._replace(detail=f"{trigger.detail}, from the {side}")}


def _get_offset_towards(side: str, road_object: RoadObject) -> float:
    offset = road_object.lateral_offset or 0.0
    return offset if side == "right" else -offset


def _update_history(history: _LaneHistory, road_object: RoadObject, step: TimeStep) -> None:
    history.last_seen = step.time
    if road_object.lane not in ("left", "right"):
        return
    if road_object.lane != history.side:
        history.side = road_object.lane
        history.adjacent_duration = 0.0
        history.max_offset = 0.0
    history.adjacent_duration += step.dt
    history.max_offset = max(history.max_offset, _get_offset_towards(history.side, road_object))


def _is_cutting_in(history: _LaneHistory, road_object: RoadObject, step: TimeStep) -> bool:
    """Return True for _TRIGGER_DURATION_S after `road_object` first moved into the ego lane."""
    if road_object.lane != "ego" or history.adjacent_duration < _MIN_ADJACENT_DURATION_S:
        return False
    # An object whose lane changes while it does not move is an error of the lane mask.
    movement = history.max_offset - _get_offset_towards(history.side, road_object)
    if road_object.lateral_offset is not None and movement < _MIN_LATERAL_MOVEMENT_M:
        return False
    if history.entry_time is None:
        history.entry_time = step.time
    return step.time - history.entry_time <= _TRIGGER_DURATION_S
