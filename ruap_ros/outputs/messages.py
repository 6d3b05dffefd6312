"""Building the messages of the node's result topics from a frame's result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ruap_ros.analysis.detection_ranking import cap_auxiliary_score
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import ROAD, Prediction, Region
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.head import HEADS
from ruap_ros.model.heads.medirl import grid
from ruap_ros.render import DEFAULT_MAX_WIDTH, DEFAULT_OPACITY, overlay
from ruap_ros.sources.serialization import DETECTIONS, IMAGE, build_image_message, build_message

OK, WARN, ERROR = range(3)
"""The levels of a DiagnosticStatus."""
_CLASSIFICATION = "vision_msgs/msg/Classification"
_ORIGIN = (0.0, 0.0, 0.0)
_PER_OBJECT_FIELDS = (
    "share",
    "lane",
    "lateral_offset",
    "closing_speed",
    "time_to_collision",
    "collision_risk",
)


class OverlayStyle(NamedTuple):
    """The overlay's maximum width in pixels, and the opacity of its heatmap in 0..1."""

    width: int = DEFAULT_MAX_WIDTH
    opacity: float = DEFAULT_OPACITY


def build_diagnostic_status(
    level: int, name: str, message: str, hardware_id: str, values: Mapping[str, object]
) -> Any:
    """Build a DiagnosticStatus, with each of `values` converted to a string."""
    pairs = [
        build_message("diagnostic_msgs/KeyValue", key, str(value)) for key, value in values.items()
    ]
    return build_message(
        "diagnostic_msgs/DiagnosticStatus", level, name, message, hardware_id, pairs
    )


def build_object_detections(header: Any, prediction: Prediction, indices: Iterable[int]) -> Any:
    """Build a Detection2DArray of the objects at `indices` in `prediction.objects`.

    The first hypothesis is the class, with the position in the camera's optical frame. The others
    never outrank it.
    """
    detections = []
    for index in indices:
        item = prediction.objects[index]
        box = _to_centered_box(item)
        position = _ORIGIN
        if item.distance is not None:
            position = prediction.unproject_point(box[0], box[1], item.distance)
        auxiliary_scores = {"attention": item.share}
        for reason, cited_indices in prediction.decision.objects.items():
            if index in cited_indices:
                auxiliary_scores[f"reason.{reason}"] = prediction.reasons[reason]
        hypotheses = [_build_hypothesis(item.label, item.score, _build_pose(position))]
        hypotheses += [
            _build_hypothesis(name, cap_auxiliary_score(score, item.score))
            for name, score in auxiliary_scores.items()
        ]
        object_id = "" if item.id is None else str(item.id)
        detections.append(_build_detection(header, box, hypotheses, object_id))
    return build_message("vision_msgs/Detection2DArray", header, detections)


def _to_centered_box(box: Region) -> tuple[float, float, float, float]:
    return box.x + box.width / 2, box.y + box.height / 2, box.width, box.height


def _build_pose(position: Sequence[float]) -> Any:
    point = build_message("geometry_msgs/Point", *position)
    identity = build_message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
    pose = build_message("geometry_msgs/Pose", point, identity)
    return build_message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))


@cache
def _get_empty_pose() -> Any:
    return _build_pose(_ORIGIN)


def _build_hypothesis(class_id: str, score: float, pose: Any = None) -> Any:
    hypothesis = build_message("vision_msgs/ObjectHypothesis", class_id, score)
    return build_message(
        "vision_msgs/ObjectHypothesisWithPose", hypothesis, pose or _get_empty_pose()
    )


def _build_detection(
    header: Any, box: Sequence[float], hypotheses: list[Any], object_id: str = ""
) -> Any:
    """Build a Detection2D. `box` is the centre's x and y, the width and the height, in pixels."""
    x, y, width, height = box
    center = build_message("vision_msgs/Pose2D", build_message("vision_msgs/Point2D", x, y), 0.0)
    bounds = build_message("vision_msgs/BoundingBox2D", center, width, height)
    return build_message("vision_msgs/Detection2D", header, hypotheses, bounds, object_id)


def _build_classification(header: Any, scores: Mapping[str, float]) -> Any:
    results = [build_message("vision_msgs/ObjectHypothesis", *pair) for pair in scores.items()]
    return build_message("vision_msgs/Classification", header, results)


def _format_value(value: str | float | None) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else f"{value:.4f}"


def _find_time_to_collision(prediction: Prediction) -> float | None:
    """Return the seconds to the riskiest closing object that is in, or entering, the path."""
    candidates = [
        (-(item.collision_risk or 0), item.time_to_collision)
        for item in prediction.objects
        if item.time_to_collision is not None and (item.collision_risk or item.lane == "ego")
    ]
    return min(candidates)[1] if candidates else None


def _get_decision_values(prediction: Prediction) -> dict[str, str]:
    decision = prediction.decision
    values = {"actions": ",".join(decision.actions), "reasons": ",".join(decision.reasons)}
    for action, indices in decision.regions.items():
        values[f"regions.{action}"] = ",".join(map(str, indices))
    for reason, indices in decision.objects.items():
        values[f"objects.{reason}"] = ",".join(map(str, indices))
    if prediction.task:
        values["task"] = prediction.task
    values["view"] = prediction.view
    values["collision_risk"] = _format_value(prediction.collision_risk)
    values["time_to_collision"] = _format_value(_find_time_to_collision(prediction))
    values["lane_change"] = _format_value(prediction.lane_change)
    for field in _PER_OBJECT_FIELDS:
        entries = (_format_value(getattr(item, field)) for item in prediction.objects)
        values[f"object.{field}"] = ",".join(entries)
    return values


def _build_heatmap(result: FrameResult, _style: OverlayStyle) -> Any:
    return build_image_message(result.header, result.prediction.heatmap, "32FC1")


def _build_lane_mask(result: FrameResult, _style: OverlayStyle) -> Any:
    """Build the mono8 mask. A view that is no road has no drivable pixel."""
    mask = result.prediction.lane_mask
    if mask is None:
        mask = np.zeros(result.prediction.heatmap.shape, np.uint8)
    return build_image_message(result.header, mask, "mono8")


def _build_overlay(result: FrameResult, style: OverlayStyle) -> Any:
    assert result.load_image is not None
    bgr = overlay(result.load_image(), result.prediction, style.width, style.opacity)
    return build_image_message(result.header, bgr, "bgr8")


def _build_decision(result: FrameResult, _style: OverlayStyle) -> Any:
    prediction = result.prediction
    is_road = prediction.view == ROAD
    level = OK if is_road else WARN
    text = str(prediction.decision) if is_road else prediction.view_text
    camera = result.topic or ""
    values = _get_decision_values(prediction)
    statuses = [build_diagnostic_status(level, "decision", text, camera, values)]
    for name, scores in (("actions", prediction.actions), ("reasons", prediction.reasons)):
        values = {label: _format_value(score) for label, score in scores.items()}
        statuses.append(build_diagnostic_status(level, name, "", camera, values))
    return build_message("diagnostic_msgs/DiagnosticArray", result.header, statuses)


def _build_actions(result: FrameResult, _style: OverlayStyle) -> Any:
    return _build_classification(result.header, result.prediction.actions)


def _build_reasons(result: FrameResult, _style: OverlayStyle) -> Any:
    return _build_classification(result.header, result.prediction.reasons)


def _build_objects(result: FrameResult, _style: OverlayStyle) -> Any:
    prediction = result.prediction
    return build_object_detections(result.header, prediction, range(len(prediction.objects)))


def _build_regions(result: FrameResult, _style: OverlayStyle) -> Any:
    prediction = result.prediction
    detections = []
    for index, region in enumerate(prediction.regions):
        hypotheses = [_build_hypothesis("attention", region.share)]
        for action, indices in prediction.decision.regions.items():
            if index in indices:
                hypotheses.append(_build_hypothesis(action, prediction.actions[action]))
        detections.append(_build_detection(result.header, _to_centered_box(region), hypotheses))
    return build_message("vision_msgs/Detection2DArray", result.header, detections)


def _build_scanpath(result: FrameResult, _style: OverlayStyle) -> Any:
    prediction = result.prediction
    width, height = prediction.size
    cell_fractions = grid.compute_cell_fractions(prediction.heatmap)
    detections = []
    for fixation in prediction.scanpath:
        fraction = float(cell_fractions[grid.find_cells(np.divide(fixation, prediction.size))])
        box = (*fixation, width / grid.COLUMNS, height / grid.ROWS)
        hypotheses = [_build_hypothesis("attention", fraction)]
        detections.append(_build_detection(result.header, box, hypotheses))
    return build_message("vision_msgs/Detection2DArray", result.header, detections)


@dataclass(frozen=True)
class OutputTopic:
    """A result topic's message type, and the function that builds its message."""

    message_type: str
    build_message: Callable[[FrameResult, OverlayStyle], Any]


OutputTopics = Mapping[str, OutputTopic]

# In order of publication: the latency-critical topics first, the expensive overlay last.
OUTPUT_TOPICS = {
    "heatmap": OutputTopic(IMAGE, _build_heatmap),
    "decision": OutputTopic("diagnostic_msgs/msg/DiagnosticArray", _build_decision),
    "actions": OutputTopic(_CLASSIFICATION, _build_actions),
    "reasons": OutputTopic(_CLASSIFICATION, _build_reasons),
    "objects": OutputTopic(DETECTIONS, _build_objects),
    "lane_mask": OutputTopic(IMAGE, _build_lane_mask),
    "regions": OutputTopic(DETECTIONS, _build_regions),
    "scanpath": OutputTopic(DETECTIONS, _build_scanpath),
    "overlay": OutputTopic(IMAGE, _build_overlay),
}


def get_output_topics(bundle: Bundle) -> OutputTopics:
    """Return the result topics, without those of the heads that `bundle` lacks."""
    bundle_heads = bundle.manifest.architecture.heads
    excluded = {
        topic for name, head in HEADS.items() if name not in bundle_heads for topic in head.topics
    }
    return {name: topic for name, topic in OUTPUT_TOPICS.items() if name not in excluded}
