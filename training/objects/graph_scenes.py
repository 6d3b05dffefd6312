"""A frame as the object GCN is trained on it, and its augmentation."""

from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import GroundPlane
from ruap_ros.core.prediction import NOT_DRIVABLE
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import Detections
from ruap_ros.postprocessing.geometry import estimate_ground_positions
from ruap_ros.postprocessing.lane_positions import IS_PERSON
from ruap_training.objects.labels import GroundTruthBoxes

_CLASS_SWAP_PROBABILITY = 0.25
"""Riders are rare, so augmentation swaps the classes of people and riders."""
_SWAPPED_CLASS_INDICES = np.array([1, 0, *range(2, len(CLASS_NAMES))])
_ROAD_DROPOUT_PROBABILITY = 0.05
_LANE_DROPOUT_PROBABILITY = 0.1
_PATH_SIGMA = 0.04
_WIDE_PATH_SIGMA = 0.4
_WIDE_PATH_PROBABILITY = 1 / 3
"""Without lanes, a wide shift of the path puts people in it, which few frames show."""
_PERSON_SHIFT_PROBABILITY = 0.6
_PERSON_OFFSET_SIGMA_M = 2.2
"""With lanes, the people are shifted instead."""
_LANE_CUT_PROBABILITY = 0.5


class GraphScene(NamedTuple):
    """The network's outputs for one frame, with the truth that labels them."""

    detections: Detections
    heatmap: Array
    road_map: Array
    path: GroundPlane
    lane_mask: Array | None
    """The lane head's mask; None without that head."""
    truth: GroundTruthBoxes
    true_lane_mask: Array | None
    """People's mask at the size of `lane_mask`; None if the frame has none."""


def augment_scene(scene: GraphScene, rng: np.random.Generator) -> GraphScene:
    """Return a random variant of `scene`."""
    if rng.random() < 0.5:
        scene = _mirror_scene(scene)
    if rng.random() < _CLASS_SWAP_PROBABILITY:
        detections = scene.detections
        truth = scene.truth
        scene = scene._replace(
            detections=detections._replace(labels=_SWAPPED_CLASS_INDICES[detections.labels]),
            truth=truth._replace(labels=_SWAPPED_CLASS_INDICES[truth.labels]),
        )
    if rng.random() < _ROAD_DROPOUT_PROBABILITY:
        scene = scene._replace(road_map=np.zeros_like(scene.road_map))
    path_sigma = _PATH_SIGMA
    if scene.lane_mask is None:
        if rng.random() < _WIDE_PATH_PROBABILITY:
            path_sigma = _WIDE_PATH_SIGMA
    else:
        if rng.random() < _LANE_DROPOUT_PROBABILITY:
            scene = _cut_lanes(scene, 1.0)
        if rng.random() < _PERSON_SHIFT_PROBABILITY:
            scene = _shift_people(scene, rng)
    vanishing_x = scene.path.vanishing_x + rng.normal(0, path_sigma)
    return scene._replace(path=scene.path._replace(vanishing_x=vanishing_x))


def _mirror_scene(scene: GraphScene) -> GraphScene:
    return GraphScene(
        scene.detections._replace(boxes=_mirror_boxes(scene.detections.boxes)),
        np.fliplr(scene.heatmap),
        np.fliplr(scene.road_map),
        scene.path._replace(vanishing_x=1 - scene.path.vanishing_x),
        None if scene.lane_mask is None else np.fliplr(scene.lane_mask),
        scene.truth._replace(boxes=_mirror_boxes(scene.truth.boxes)),
        None if scene.true_lane_mask is None else np.fliplr(scene.true_lane_mask),
    )


def _mirror_boxes(boxes: Array) -> Array:
    return np.asarray(boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0))


def _shift_people(scene: GraphScene, rng: np.random.Generator) -> GraphScene:
    """Shift all people of `scene` sideways, so that a random one stands near the path."""
    truth = scene.truth
    people = np.flatnonzero(IS_PERSON[truth.labels] & truth.is_certain)
    if not len(people):
        return scene
    # Tall boxes are chosen more often, since near people are the rare and important ones.
    heights = truth.boxes[people, 3] - truth.boxes[people, 1] + 1e-3
    row = rng.choice(people, 1, p=heights / heights.sum())
    position = estimate_ground_positions(truth.labels[row], truth.boxes[row], scene.path)
    shift_m = rng.normal(0, _PERSON_OFFSET_SIGMA_M) - position.lateral_offset.item()
    shift = shift_m * scene.path.focal_length / position.distance.item() * np.array([1, 0, 1, 0])
    if rng.random() < _LANE_CUT_PROBABILITY:
        # A mask usually ends in front of the people who cross.
        scene = _cut_lanes(scene, truth.boxes[row, 3].item() + rng.uniform(0, 0.06))
    detections = scene.detections
    shifted_detections = detections.boxes + IS_PERSON[detections.labels, None] * shift
    shifted_truth = truth.boxes + IS_PERSON[truth.labels, None] * shift
    return scene._replace(
        detections=detections._replace(boxes=shifted_detections),
        truth=truth._replace(boxes=shifted_truth),
    )


def _cut_lanes(scene: GraphScene, end_y: float) -> GraphScene:
    """Clear both lane masks of `scene` above the normalized row `end_y`."""
    masks = {}
    for name in ("lane_mask", "true_lane_mask"):
        if (mask := getattr(scene, name)) is not None:
            masks[name] = mask.copy()
            masks[name][: round(end_y * len(mask))] = NOT_DRIVABLE
    return scene._replace(**masks)
