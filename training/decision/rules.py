"""Decision labels by rule: the hazards from objects, the sides from a lane mask or a road layout.

The hazard rules are those of `ruap_training.objects.rules`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import GroundPlane, get_aspect_ratio
from ruap_ros.core.labels import STOP_REASONS
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, PERSON_CLASSES, REASON_TO_CLASS
from ruap_training.evaluation.lanes import label_sides
from ruap_training.knowledge.instances import Instance, make_box_mask
from ruap_training.objects.labels import GroundTruthBoxes, convert_teacher_detections
from ruap_training.objects.rules import SIDE_LANE, SIDE_RANGE, compute_reason_matrix

_ROAD_USER_CLASSES = ("vehicle", "person", "rider")
_MIN_VEHICLE_AGREEMENT = 0.45
_MIN_PERSON_AGREEMENT = 0.3
"""The mean layout probability within a detected box, below which the box is discarded."""
_MAX_ROAD_USER_FRACTION = 0.25
_MAX_OFF_ROAD_FRACTION = 0.4
_GRID_POINTS = 8


@dataclass(frozen=True)
class FrameEvidence:
    """A frame with the teachers' road layout, instances and normalized vanishing point."""

    rgb: Pixels
    layout: Mapping[str, Array]
    instances: Sequence[Instance]
    vanishing_point: tuple[float, float]


def label_with_lane_mask(
    truth: GroundTruthBoxes, lane_mask: Array, ground: GroundPlane, road: Array
) -> dict[str, float]:
    """Label a frame's actions and reasons as 1, 0 or NaN for unknown.

    Args:
        truth: The frame's objects.
        lane_mask: Indices in LANE_CLASSES that span the frame.
        ground: The ground plane, with the frame's vanishing point.
        road: Road probabilities that span the frame.
    """
    labels = {name: float(flag) for name, flag in _label_hazards(truth, ground, road).items()}
    for reason, class_name in REASON_TO_CLASS.items():
        if not labels[reason] and not truth.is_class_annotated[CLASS_NAMES.index(class_name)]:
            labels[reason] = np.nan
    for side, has_lane in label_sides(lane_mask).items():
        labels[side] = has_lane
        labels[f"obstacle_{side}"] *= 1 - has_lane
        labels[f"no_lane_{side}"] = 1 - has_lane - labels[f"obstacle_{side}"]
    return labels


def label_by_rule(evidence: FrameEvidence) -> dict[str, bool]:
    """Label the four actions, and every reason that `evidence` can support."""
    ground = GroundPlane(*evidence.vanishing_point, get_aspect_ratio(evidence.rgb))
    labels = _label_hazards(_select_confirmed_objects(evidence), ground, evidence.layout["road"])
    lanes = {"left": (-SIDE_LANE[1], -SIDE_LANE[0]), "right": SIDE_LANE}
    for side, lateral_range in lanes.items():
        fractions = _compute_layout_fractions(evidence.layout, ground, lateral_range)
        road_user_fraction = sum(fractions[name] for name in _ROAD_USER_CLASSES)
        is_blocked = labels[f"obstacle_{side}"] or road_user_fraction > _MAX_ROAD_USER_FRACTION
        has_no_lane = fractions["other"] > _MAX_OFF_ROAD_FRACTION or not any(fractions.values())
        labels[side] = not is_blocked and not has_no_lane
        labels[f"obstacle_{side}"] = is_blocked
        labels[f"no_lane_{side}"] = has_no_lane
    return labels


def _label_hazards(truth: GroundTruthBoxes, ground: GroundPlane, road: Array) -> dict[str, bool]:
    """Label `forward`, `stop`, `road_clear` and each reason that the certain objects give."""
    rows = truth.is_certain
    flags = compute_reason_matrix(truth.labels[rows], truth.boxes[rows], ground, road).any(0)
    labels = dict(zip(REASON_TO_CLASS, flags.tolist(), strict=True))
    labels["stop"] = any(labels.get(reason, False) for reason in STOP_REASONS)
    labels["forward"] = not labels["stop"]
    labels["road_clear"] = not labels["follow_traffic"]
    for reason in ("road_clear", "follow_traffic", "green_light"):
        labels[reason] &= labels["forward"]
    return labels


def _select_confirmed_objects(evidence: FrameEvidence) -> GroundTruthBoxes:
    """Convert the instances. Small frames give false boxes, so the layout must agree with each."""
    detections = {
        "kinds": np.array([one.class_name for one in evidence.instances], str),
        "boxes": np.reshape([one.box for one in evidence.instances], (-1, 4)),
        "scores": np.ones(len(evidence.instances)),
    }
    truth = convert_teacher_detections(evidence.rgb, detections)
    is_confirmed = [
        _is_confirmed(CLASS_NAMES[label], box, evidence.layout)
        for label, box in zip(truth.labels, truth.boxes, strict=True)
    ]
    return truth._replace(is_certain=truth.is_certain & np.array(is_confirmed, bool))


def _is_confirmed(class_name: str, box: Sequence[float], layout: Mapping[str, Array]) -> bool:
    mask = make_box_mask(box, layout["road"].shape[::-1])
    if not mask.any():
        return False
    if class_name == "vehicle":
        return bool(layout["vehicle"][mask].mean() > _MIN_VEHICLE_AGREEMENT)
    if class_name in PERSON_CLASSES:
        return bool((layout["person"] + layout["rider"])[mask].mean() >= _MIN_PERSON_AGREEMENT)
    return True


def _compute_layout_fractions(
    layout: Mapping[str, Array], ground: GroundPlane, lateral_range: tuple[float, float]
) -> dict[str, float]:
    """Compute each class's fraction of the visible ground in `lateral_range` and SIDE_RANGE."""
    offsets, distances = np.meshgrid(
        np.linspace(*lateral_range, _GRID_POINTS), np.geomspace(*SIDE_RANGE, _GRID_POINTS)
    )
    x, y = ground.project_points(offsets, distances)
    is_visible = (x >= 0) & (x < 1) & (y >= 0) & (y < 1)
    height, width = layout["road"].shape
    cells = ((y[is_visible] * height).astype(int), (x[is_visible] * width).astype(int))
    point_count = max(1, is_visible.sum())
    return {name: float(plane[cells].sum() / point_count) for name, plane in layout.items()}
