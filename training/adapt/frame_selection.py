"""Selecting the frames that the teachers label, and merging their boxes with the model's."""

from collections.abc import Sequence

import numpy as np

from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import CLASS_GROUPS, Detections, compute_iou
from ruap_training.objects.labels import GroundTruthBoxes

EMPTY_GROUND_TRUTH = GroundTruthBoxes(
    np.zeros(0, int), np.zeros((0, 4)), np.zeros(0, bool), np.ones(len(CLASS_NAMES), bool)
)
"""For a frame that the teacher did not label."""
_FULL_WEIGHT_HEIGHTS = {CLASS_NAMES.index("person"): 0.15, CLASS_NAMES.index("red_light"): 0.05}
"""For each class group, the normalized height from which a detection counts in full."""
_MIN_MATCH_IOU = 0.3
_MIN_MERGED_SCORE = 0.3
_MIN_CONFIRMING_SCORE = 0.45
_MIN_CERTAIN_SCORE = 0.6


def select_frames_to_label(detections: Sequence[Detections], count: int) -> list[int]:
    """Return the sorted indices of `count` frames, given each frame's `detections`.

    They are taken in turn by their people, by their lights, and at random. The random ones show
    what the model does not detect at all.
    """
    rankings = [
        np.argsort([-_score_frame(one, group) for one in detections])
        for group in _FULL_WEIGHT_HEIGHTS
    ]
    shuffled = np.random.default_rng(0).permutation(len(detections))
    # Each random frame takes two turns, so that they are a fifth of the selection.
    turns = np.column_stack([*rankings, shuffled[np.arange(len(shuffled)) // 2]])
    return sorted(list(dict.fromkeys(turns.ravel().tolist()))[:count])


def merge_model_detections(truth: GroundTruthBoxes, detections: Detections) -> GroundTruthBoxes:
    """Add the model's `detections` to the teacher's `truth`, which misses small objects.

    A box that both have becomes certain, and one that only the model has is no negative.
    """
    detections = detections.select_rows(detections.scores >= _MIN_MERGED_SCORE)
    matches = compute_iou(truth.boxes, detections.boxes) > _MIN_MATCH_IOU
    matches &= truth.labels[:, None] == detections.labels
    is_confirmed = (matches & (detections.scores >= _MIN_CONFIRMING_SCORE)).any(1)
    added = detections.select_rows(~matches.any(0))
    return truth._replace(
        labels=np.append(truth.labels, added.labels),
        boxes=np.vstack([truth.boxes, added.boxes]),
        is_certain=np.append(truth.is_certain | is_confirmed, added.scores >= _MIN_CERTAIN_SCORE),
    )


def _score_frame(detections: Detections, group: int) -> float:
    """Sum the three highest scores of the class `group`, weighted by the boxes' heights."""
    _, scores, boxes = detections.select_rows(CLASS_GROUPS[detections.labels] == group)
    heights = np.minimum((boxes[:, 3] - boxes[:, 1]) / _FULL_WEIGHT_HEIGHTS[group], 1)
    return float(np.sort(scores * heights**2)[-3:].sum())
