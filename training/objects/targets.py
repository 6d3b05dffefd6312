"""Boxes as the maps that the detector learns, at each of its levels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ruap_ros.model.heads.objects.spec import CLASS_NAMES, PERSON_CLASSES, STRIDE
from ruap_ros.model.network import Network
from ruap_ros.postprocessing.detection import compute_areas
from ruap_training.cache import Arrays
from ruap_training.objects.labels import GroundTruthBoxes

_MIN_HEIGHTS_PX = np.array([15, 15, 9, 5, 5, 5, 10])
"""For each of CLASS_NAMES, at STRIDE. A smaller object is neither a positive nor a negative."""
_MIN_VISIBLE_FRACTION = 0.4
_SIGMA_RANGE_CELLS = (0.45, 2.5)
_PERSON_INDICES = [CLASS_NAMES.index(name) for name in PERSON_CLASSES]
_IGNORED_MARGIN = 1.35
"""An object within this factor of a level's range is neither a positive nor a negative there."""


class DetectorLevel(NamedTuple):
    """The objects that one output of a detector learns, and the weights of its loss."""

    name: str
    stride: int
    side_range: tuple[float, float]
    """The range of sqrt(area) that it detects. Like `stride`, it is in input pixels."""
    class_weights: tuple[float, ...]
    """For each of CLASS_NAMES. Small vehicles are most of the boxes; near objects matter most."""
    box_weight: float
    smooth_l1_beta: float = 0.0
    min_truncated_fraction: float = 0.025
    """An object that covers this fraction of the image is a positive, however much is cut off."""


PYRAMID_LEVELS = (
    DetectorLevel("fine", 8, (0, 96), (1.5, 1.5, 0.4, 3.0, 2.0, 1.5, 2.0), 0.25),
    DetectorLevel("coarse", 32, (72, math.inf), (6.0, 6.0, 3.0, 3.0, 2.0, 1.5, 3.0), 1.0),
)
"""The levels of the detector on the shared backbone."""
SINGLE_LEVEL = DetectorLevel(
    "fine",
    STRIDE,
    (0, math.inf),
    (1.5, 1.0, 0.3, 3.0, 2.0, 1.5, 1.5),
    box_weight=0.2,
    smooth_l1_beta=0.1,
    min_truncated_fraction=math.inf,
)
"""The only level of a detector with an encoder of its own."""


class DetectorLayout(NamedTuple):
    """A detector's input width and height, and its levels."""

    size: tuple[int, int]
    levels: Sequence[DetectorLevel]

    @classmethod
    def from_network(cls, network: Network) -> "DetectorLayout":
        """Return the layout of the objects head of `network`."""
        if network.architecture.backbone:
            return cls((network.preprocessing.width, network.preprocessing.height), PYRAMID_LEVELS)
        detail = network.inputs["detail"]
        return cls((detail.width, detail.height), [SINGLE_LEVEL])


def build_detection_targets(
    truth: GroundTruthBoxes, size: tuple[int, int], levels: Sequence[DetectorLevel]
) -> Arrays:
    """Build the maps of `build_target_maps` for each of `levels`, prefixed with its name.

    The boxes of `truth` are in pixels of an image of the width and height `size`.
    """
    clipped = truth.boxes.clip(0, size * 2)
    areas = compute_areas(clipped)
    sides = np.sqrt(areas)
    targets: Arrays = {}
    for level in levels:
        is_large = areas > level.min_truncated_fraction * np.prod(size)
        boxes = np.where(is_large[:, None], clipped, truth.boxes)
        min_side, max_side = level.side_range
        rows = (sides > min_side / _IGNORED_MARGIN) & (sides < max_side * _IGNORED_MARGIN)
        is_positive = truth.is_certain & (sides > min_side) & (sides < max_side)
        scale = level.stride // STRIDE
        level_truth = truth._replace(
            labels=truth.labels[rows], boxes=boxes[rows] / scale, is_certain=is_positive[rows]
        )
        maps = build_target_maps(level_truth, (size[0] // scale, size[1] // scale))
        targets |= {f"{level.name}_{name}": array for name, array in maps.items()}
    return targets


def build_target_maps(truth: GroundTruthBoxes, size: tuple[int, int]) -> Arrays:
    """Build the maps at STRIDE for `truth`, whose boxes are in pixels of an image of `size`.

    Returns:
        `scores`: Class x row x column, with a Gaussian of peak 1 on each object.
        `is_known`: Likewise, where `scores` counts in the loss.
        `boxes`: 4 x row x column, the encoded box of the object to which a cell belongs.
        `box_weights`: Row x column, the weight of that cell in the box loss.
    """
    column_count = size[0] // STRIDE
    row_count = size[1] // STRIDE
    scores = np.zeros((len(CLASS_NAMES), row_count, column_count), np.float32)
    is_known = np.broadcast_to(truth.is_class_annotated[:, None, None], scores.shape).copy()
    encoded_boxes = np.zeros((4, row_count, column_count), np.float32)
    box_weights = np.zeros((row_count, column_count), np.float32)
    boxes = truth.boxes.clip(0, size * 2)
    visible_fractions = compute_areas(boxes) / np.maximum(compute_areas(truth.boxes), 1e-9)
    is_positive = truth.is_certain & (visible_fractions > _MIN_VISIBLE_FRACTION)
    is_positive &= boxes[:, 3] - boxes[:, 1] >= _MIN_HEIGHTS_PX[truth.labels]
    # Small objects come last, so that they keep their cells.
    for index in np.argsort(-compute_areas(boxes))[: np.count_nonzero(visible_fractions)]:
        label = truth.labels[index]
        box = boxes[index] / STRIDE
        left, top = np.maximum(box[:2] - 0.5, 0).astype(int)
        right, bottom = (box[2:] + 1.5).astype(int)
        window = np.s_[top : min(bottom, row_count), left : min(right, column_count)]
        if not is_positive[index]:
            class_indices = _PERSON_INDICES if label in _PERSON_INDICES else [label]
            is_known[(class_indices, *window)] = False
            continue
        y, x = (cells + 0.5 for cells in np.ogrid[window])
        center = (box[:2] + box[2:]) / 2
        sides = box[2:] - box[:2]
        sigma_x, sigma_y = np.clip(sides / 6, *_SIGMA_RANGE_CELLS)
        exponent = ((x - center[0]) / sigma_x) ** 2 + ((y - center[1]) / sigma_y) ** 2
        gaussian = np.exp(-exponent / 2)
        gaussian /= gaussian.max()
        np.maximum(scores[label][window], gaussian, out=scores[label][window])
        is_assigned = gaussian > 0.25
        values = np.broadcast_arrays(center[0] - x, center[1] - y, *np.log(sides))
        np.copyto(encoded_boxes[(slice(None), *window)], values, where=is_assigned)
        np.copyto(box_weights[window], gaussian / np.sqrt(gaussian.sum()), where=is_assigned)
    return {
        "scores": scores,
        "is_known": is_known | (scores > 0.1),
        "boxes": encoded_boxes,
        "box_weights": box_weights,
    }
