"""Event triggers: the evidence that one frame gives for each kind of event."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ruap_ros.analysis.events.severity import (
    compute_object_severity,
    compute_scene_severity,
    increase_severity,
)
from ruap_ros.analysis.missed_objects import MissedObject
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.labels import STOP_REASONS
from ruap_ros.core.prediction import ROAD, Prediction, RoadObject

COLLISION_RISK_THRESHOLD = 0.5
MAX_LATENCY_S = 1.3
_MIN_SHIFT_FRACTION = 0.15
"""Of the frame's longer side: about 10 degrees, which is outside central vision."""
_GLANCE_TIME_S = 0.5
"""The time that a driver is given to move their eyes to a new object."""


class EventTrigger(NamedTuple):
    """The evidence in one frame for one kind of event. `score` and `severity` are in 0..1."""

    score: float
    severity: float
    detail: str = ""
    objects: tuple[RoadObject, ...] = ()
    """The objects that cause it, the most severe first."""
    latency: float = 0.0
    """The seconds by which the event began before this frame, at most MAX_LATENCY_S."""


Triggers = dict[str, EventTrigger]
"""By event kind."""


def detect_event_triggers(result: FrameResult, missed: Sequence[MissedObject]) -> Triggers:
    """Return the triggers that depend only on `result` and the objects that the gaze `missed`."""
    prediction = result.prediction
    if prediction.view != ROAD:
        return {"no_view": EventTrigger(1.0, 0.0, prediction.view_text)}
    return (
        _detect_collision_risk(result)
        | _detect_hazards(result)
        | _detect_attention_shift(result)
        | _detect_lane_change(result)
        | _detect_missed_objects(result, missed)
    )


def build_trigger(score: float, objects: Sequence[RoadObject], result: FrameResult) -> EventTrigger:
    """Return a trigger with `score` that `objects`, possibly none, cause in `result`."""
    if not objects:
        risk = result.prediction.collision_risk or 0.0
        return EventTrigger(score, compute_scene_severity(risk, result.speed))
    ranked = sorted(objects, key=lambda item: -compute_object_severity(item, result.speed))
    severity = compute_object_severity(ranked[0], result.speed)
    return EventTrigger(score, severity, _describe_objects(ranked), tuple(ranked))


def _describe_objects(objects: Sequence[RoadObject]) -> str:
    """Return text such as `person at 12 m, and 2 more`."""
    text = objects[0].label.replace("_", " ")
    if objects[0].distance is not None:
        text += f" at {objects[0].distance:.0f} m"
    if len(objects) > 1:
        text += f", and {len(objects) - 1} more"
    return text


def _detect_collision_risk(result: FrameResult) -> Triggers:
    risk = result.prediction.collision_risk or 0.0
    if risk < COLLISION_RISK_THRESHOLD:
        return {}
    objects = [
        road_object
        for road_object in result.prediction.objects
        if (road_object.collision_risk or 0.0) >= COLLISION_RISK_THRESHOLD
    ]
    return {"collision_risk": build_trigger(risk, objects, result)}


def _detect_hazards(result: FrameResult) -> Triggers:
    prediction = result.prediction
    decision = prediction.decision
    if "stop" not in decision.actions:
        return {}
    triggers = {}
    for reason in decision.reasons:
        if reason in STOP_REASONS:
            objects = [prediction.objects[index] for index in decision.objects.get(reason, ())]
            triggers[reason] = build_trigger(prediction.reasons[reason], objects, result)
    return triggers or {"stop": build_trigger(prediction.actions["stop"], (), result)}


def _detect_lane_change(result: FrameResult) -> Triggers:
    side = result.prediction.lane_change
    if side is None:
        return {}
    return {"lane_change": build_trigger(1.0, (), result)._replace(detail=f"to the {side}")}


def _detect_missed_objects(result: FrameResult, missed: Sequence[MissedObject]) -> Triggers:
    objects = [
        result.prediction.objects[item.object_index]
        for item in missed
        if result.stamp is None or item.unseen_duration_s >= _GLANCE_TIME_S
    ]
    if not objects:
        return {}
    boxes = [(item.x, item.y, item.width, item.height) for item in objects]
    score = max(peak for _, peak in result.prediction.attention_in(boxes))
    trigger = build_trigger(score, objects, result)
    return {"missed": trigger._replace(severity=increase_severity(trigger.severity))}


def _detect_attention_shift(result: FrameResult) -> Triggers:
    """Trigger if the heatmap's peak is on an object far from the remaining attention."""
    prediction = result.prediction
    target = _find_object_at_peak(prediction)
    cell = _find_remaining_attention_center(prediction, target) if target else None
    if target is None or cell is None:
        return {}
    row, column = cell
    cell_width, cell_height = _get_cell_size(prediction)
    x = (column + 0.5) * cell_width
    y = (row + 0.5) * cell_height
    gap_x = max(target.x - x, 0, x - target.x - target.width)
    gap_y = max(target.y - y, 0, y - target.y - target.height)
    if math.hypot(gap_x, gap_y) < _MIN_SHIFT_FRACTION * max(prediction.size):
        return {}
    peak = float(prediction.heatmap.max())
    score = peak / (peak + float(prediction.heatmap[cell]))
    return {"attention_shift": build_trigger(score, [target], result)}


def _get_cell_size(prediction: Prediction) -> tuple[float, float]:
    """Return the width and height of a heatmap cell, in source pixels."""
    row_count, column_count = prediction.heatmap.shape
    return prediction.size[0] / column_count, prediction.size[1] / row_count


def _find_object_at_peak(prediction: Prediction) -> RoadObject | None:
    """Return the first object whose box is within one cell of the heatmap's peak."""
    cell_width, cell_height = _get_cell_size(prediction)
    row, column = divmod(int(prediction.heatmap.argmax()), prediction.heatmap.shape[1])
    for item in prediction.objects:
        x = (column + 0.5) * cell_width - item.x
        y = (row + 0.5) * cell_height - item.y
        if (
            -cell_width <= x <= item.width + cell_width
            and -cell_height <= y <= item.height + cell_height
        ):
            return item
    return None


def _find_remaining_attention_center(
    prediction: Prediction, excluded: RoadObject
) -> tuple[int, int] | None:
    """Return the median (row, column) of the attention outside `excluded`, or None if none is."""
    cell_width, cell_height = _get_cell_size(prediction)
    row_count, column_count = prediction.heatmap.shape
    offsets_x = (np.arange(column_count) + 0.5) * cell_width - excluded.x - excluded.width / 2
    offsets_y = (np.arange(row_count) + 0.5) * cell_height - excluded.y - excluded.height / 2
    outside_x = np.abs(offsets_x) > excluded.width / 2 + 2 * cell_width
    outside_y = np.abs(offsets_y) > excluded.height / 2 + 2 * cell_height
    # Squaring suppresses the low uniform background of the heatmap.
    weights = prediction.heatmap**2 * (outside_x | outside_y[:, None])
    if not weights.any():
        return None
    half = weights.sum() / 2.0001
    row = np.searchsorted(weights.sum(axis=1).cumsum(), half)
    column = np.searchsorted(weights.sum(axis=0).cumsum(), half)
    return int(row), int(column)
