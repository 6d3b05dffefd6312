"""Boxes as arrays, and decoding them from the detector's maps."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import DEFAULT_ASPECT_RATIO
from ruap_ros.model.head import NamedArrays
from ruap_ros.model.heads.objects.spec import (
    CLASS_NAMES,
    LIGHT_CLASSES,
    PERSON_CLASSES,
    ObjectsSpec,
)
from ruap_ros.model.outputs import NetworkOutputs

MIN_SCORE = 0.2
"""Weaker detections are dropped. Those just above it only inform the tracker and the decision."""
_GROUP_LEADERS = {name: group[0] for group in (PERSON_CLASSES, LIGHT_CLASSES) for name in group}
CLASS_GROUPS = np.array([CLASS_NAMES.index(_GROUP_LEADERS.get(n, n)) for n in CLASS_NAMES])
"""For each class, an index shared by all the classes between which one object can change."""
_ARRAY_NAMES = ("object_labels", "object_confidences", "object_corners")
_MAX_PEAKS = 96
_MAX_LOG_SIZE = 6
_DUPLICATE_IOU = 0.45
_MIN_PERSON_INSIDE_RIDER = 0.7
_MIN_RIDER_COVERED = 0.2
"""A person and a rider are one object if their common area exceeds these fractions of theirs."""
_MIN_RIDER_SCORE_RATIO = 0.9
"""That object is a rider from this fraction of its score as a person."""
_ASPECT_FACTOR_RANGE = (0.7, 1.5)
_ASPECT_EXPONENTS = np.array([(-0.45, 0.17 if n in LIGHT_CLASSES else 0.35) for n in CLASS_NAMES])
"""Powers of the aspect factor that correct width and height, fitted on cropped training frames."""
_PEAK_KERNEL = np.ones((3, 3), np.uint8)


class Detections(NamedTuple):
    """A frame's detections, one to a row."""

    labels: Array
    """Indices in CLASS_NAMES."""
    scores: Array
    boxes: Array
    """N x 4 normalized left, top, right and bottom."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Detections":
        """Read the detections that `to_arrays` put into `arrays`."""
        return cls(*(arrays[name] for name in _ARRAY_NAMES))

    def to_arrays(self) -> NamedArrays:
        """Return the three arrays by name, for storage."""
        return dict(zip(_ARRAY_NAMES, self, strict=True))

    def select_rows(self, rows: Array) -> "Detections":
        """Return the detections in `rows`, which are indices or a boolean mask."""
        return Detections(self.labels[rows], self.scores[rows], self.boxes[rows])


def compute_areas(boxes: Array) -> Array:
    """Compute the areas of `boxes`, whose last axis is left, top, right and bottom."""
    areas: Array = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return areas


def compute_intersections(first: Array, second: Array) -> Array:
    """Compute the N x M common areas of the N x 4 boxes `first` and the M x 4 boxes `second`."""
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[:, 2:])
    sizes = np.maximum(bottom_right - top_left, 0)
    areas: Array = sizes[..., 0] * sizes[..., 1]
    return areas


def compute_iou(first: Array, second: Array) -> Array:
    """Compute the N x M intersection over union of the boxes `first` and `second`."""
    intersections = compute_intersections(first, second)
    unions = compute_areas(first)[:, None] + compute_areas(second) - intersections
    iou: Array = intersections / (unions + 1e-12)
    return iou


def detect_objects(outputs: NetworkOutputs, spec: ObjectsSpec, aspect_ratio: float) -> Detections:
    """Decode the objects of the classes in `spec.labels`, in an image of `aspect_ratio`."""
    levels = outputs.detector_levels
    if len(levels) > 1:
        detections = decode_levels(levels)
    else:
        # Only the single-level detector was trained at one aspect ratio.
        detections = correct_aspect_ratio(decode_detections(*levels[0]), aspect_ratio)
    is_trained = np.array([name in spec.labels for name in CLASS_NAMES])
    return detections.select_rows(is_trained[detections.labels])


def decode_levels(levels: Sequence[tuple[Array, Array]]) -> Detections:
    """Decode several `levels`, each as for `decode_detections`, into one box for each object."""
    peaks = [_decode_peaks(scores, box_maps) for scores, box_maps in levels]
    detections = Detections(*map(np.concatenate, zip(*peaks, strict=True)))
    detections = _merge_riders(detections)
    return _suppress_duplicates(
        detections.select_rows(np.argsort(-detections.scores, kind="stable"))
    )


def decode_detections(scores: Array, box_maps: Array) -> Detections:
    """Decode one detector level into one box for each object, by descending score.

    Args:
        scores: Class x row x column, in 0..1.
        box_maps: 4 x row x column: the offset of the box's centre from the cell's, and the
            logarithms of its width and height, all in cells.
    """
    return _suppress_duplicates(_decode_peaks(scores, box_maps))


def _decode_peaks(scores: Array, box_maps: Array) -> Detections:
    _, row_count, column_count = scores.shape
    stacked = scores.reshape(-1, column_count)
    peaks = np.flatnonzero((stacked >= MIN_SCORE) & (stacked == cv2.dilate(stacked, _PEAK_KERNEL)))
    peaks = peaks[np.argsort(-stacked.ravel()[peaks], kind="stable")[:_MAX_PEAKS]]
    labels, rows, columns = np.unravel_index(peaks, scores.shape)
    encoded = box_maps[:, rows, columns].T
    centres = np.column_stack([columns, rows]) + 0.5 + encoded[:, :2]
    half_sizes = np.exp(np.minimum(encoded[:, 2:], _MAX_LOG_SIZE)) / 2
    boxes = np.hstack([centres - half_sizes, centres + half_sizes])
    boxes /= (column_count, row_count) * 2
    return Detections(labels, scores[labels, rows, columns], boxes.clip(0, 1))


def _merge_riders(detections: Detections) -> Detections:
    """Keep one detection of each rider who was also detected as a person, with the higher score.

    A rider's box includes the cycle, so the person's box is only a part of it.
    """
    labels, scores, boxes = detections
    riders = np.flatnonzero(labels == CLASS_NAMES.index("rider"))
    if not len(riders):
        return detections
    people = np.flatnonzero(labels == CLASS_NAMES.index("person"))
    person_areas = compute_areas(boxes[people])
    common_areas = compute_intersections(boxes[riders], boxes[people])
    is_same = common_areas > _MIN_PERSON_INSIDE_RIDER * person_areas
    is_same &= common_areas > _MIN_RIDER_COVERED * compute_areas(boxes[riders])[:, None]
    is_same |= compute_iou(boxes[riders], boxes[people]) > _DUPLICATE_IOU
    person_scores = (is_same * scores[people]).max(1, initial=0)
    is_rider = scores[riders] >= _MIN_RIDER_SCORE_RATIO * person_scores
    merged_scores = scores.copy()
    merged_scores[riders] = np.maximum(scores[riders], person_scores)
    is_kept = np.ones(len(labels), bool)
    is_kept[riders] = is_rider
    is_kept[people] = ~is_same[is_rider].any(0)
    return detections._replace(scores=merged_scores).select_rows(is_kept)


def _suppress_duplicates(detections: Detections) -> Detections:
    """Drop each box that overlaps an earlier one of its class group, and each empty box."""
    groups = CLASS_GROUPS[detections.labels]
    overlaps = compute_iou(detections.boxes, detections.boxes) > _DUPLICATE_IOU
    is_duplicate = np.triu(overlaps & (groups == groups[:, None]), 1).any(0)
    return detections.select_rows(~is_duplicate & (compute_areas(detections.boxes) > 0))


def drop_ignored(detections: Detections, ignored_boxes: Array) -> Detections:
    """Drop the `detections` of which more than half lies inside the N x 4 `ignored_boxes`."""
    if not len(ignored_boxes):
        return detections
    # Summing makes adjoining rectangles act as one.
    covered_areas = compute_intersections(detections.boxes, ignored_boxes).sum(1)
    return detections.select_rows(covered_areas <= compute_areas(detections.boxes) / 2)


def correct_aspect_ratio(detections: Detections, aspect_ratio: float) -> Detections:
    """Correct the box shapes of `detections` in an image whose width / height is `aspect_ratio`.

    The detector's input has a fixed size, and its boxes are biased to the shapes seen at 16:9.
    """
    if math.isclose(aspect_ratio, DEFAULT_ASPECT_RATIO):
        return detections
    factor = np.clip(aspect_ratio / DEFAULT_ASPECT_RATIO, *_ASPECT_FACTOR_RANGE)
    top_left = detections.boxes[:, :2]
    bottom_right = detections.boxes[:, 2:]
    growth = (bottom_right - top_left) * (factor ** _ASPECT_EXPONENTS[detections.labels] - 1) / 2
    is_inside = np.hstack([top_left > 0, bottom_right < 1])
    boxes = detections.boxes + is_inside * np.hstack([-growth, growth])
    return detections._replace(boxes=boxes.clip(0, 1))
