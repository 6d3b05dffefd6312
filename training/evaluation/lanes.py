"""Scores against lane masks: the IoU of the lanes, and the actions `left` and `right`."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.crop_transform import CropTransform
from ruap_ros.core.prediction import ADJACENT_LANE, EGO_LANE, Prediction
from ruap_training.evaluation.statistics import divide_counts

SIDES = ("left", "right")
_MIN_LANE_FRACTION = 0.01
_MAX_WIDTH = 640
_CLASS_COUNT = 3


def label_sides(mask: Array) -> dict[str, float]:
    """Return 1 for `left` or `right` if `mask` has an adjacent lane there, 0 if none, else NaN.

    Each connected adjacent lane lies on one side of the ego lane's centroid. The ego lane, and a
    side's lanes together, count only if they cover 1 % of the frame.
    """
    _, ego_columns = np.nonzero(mask == EGO_LANE)
    if len(ego_columns) < _MIN_LANE_FRACTION * mask.size:
        return dict.fromkeys(SIDES, math.nan)
    is_adjacent = (mask == ADJACENT_LANE).astype(np.uint8)
    _, _, statistics, centroids = cv2.connectedComponentsWithStats(is_adjacent)
    fractions = statistics[1:, cv2.CC_STAT_AREA] / mask.size
    is_left = centroids[1:, 0] < ego_columns.mean()
    totals = {"left": fractions[is_left].sum(), "right": fractions[~is_left].sum()}
    return {
        side: math.nan if 0 < total < _MIN_LANE_FRACTION else float(total > 0)
        for side, total in totals.items()
    }


def compute_lane_ious(confusion: Array) -> dict[str, float | None]:
    """Return the IoU figures of a 3x3 `confusion` matrix of pixels, true classes by rows."""
    intersections = np.diag(confusion)
    unions = confusion.sum(0) + confusion.sum(1) - intersections
    background, ego, adjacent = map(divide_counts, intersections, unions)
    drivable = divide_counts(confusion[1:, 1:].sum(), confusion.sum() - confusion[0, 0])
    return {
        "ego_iou": ego,
        "adjacent_iou": adjacent,
        "drivable_miou": float(np.mean([iou for iou in (background, drivable) if iou is not None])),
    }


class LaneScores:
    """Accumulates the sides of `side_models`, and the lane masks of `mask_models`."""

    def __init__(self, side_models: Collection[str], mask_models: Collection[str]) -> None:
        self._side_models = side_models
        self._confusions = {name: np.zeros((_CLASS_COUNT, _CLASS_COUNT)) for name in mask_models}
        self._side_counts: dict[tuple[str, str], Counter[tuple[bool, bool]]] = defaultdict(Counter)
        self._frame_count = 0

    def add_frame(
        self, predictions: Mapping[str, Prediction], mask: Array, transform: CropTransform
    ) -> tuple[dict[str, bool], dict[str, Array]]:
        """Score `predictions` against the frame's `mask`, both cropped by `transform`.

        Returns:
            Whether each side that counts has a lane, and each model's confusion matrix.
        """
        self._frame_count += 1
        height, width = mask.shape
        size = (min(width, _MAX_WIDTH), max(1, round(height * min(1, _MAX_WIDTH / width))))
        truth = transform.crop_image(_resize_mask(mask, size))
        sides = {side: bool(flag) for side, flag in label_sides(truth).items() if flag in (0, 1)}
        for name in self._side_models:
            for side, has_lane in sides.items():
                is_predicted = side in predictions[name].decision.actions
                self._side_counts[name, side][has_lane, is_predicted] += 1
        confusions = {}
        for name, total in self._confusions.items():
            predicted = transform.crop_image(_resize_mask(predictions[name].lane_mask, size))
            counts = np.bincount((truth * _CLASS_COUNT + predicted).ravel(), minlength=total.size)
            confusions[name] = counts.reshape(total.shape)
            total += confusions[name]
        return sides, confusions

    def summarize_scores(self) -> dict[str, Any]:
        """Return `lanes` of metrics.json, which is empty if no frame had a mask."""
        if not self._frame_count:
            return {}
        models: dict[str, dict[str, Any]] = defaultdict(dict)
        for name in self._side_models:
            models[name] |= {side: _summarize_side(self._side_counts[name, side]) for side in SIDES}
        for name, confusion in self._confusions.items():
            models[name] |= compute_lane_ious(confusion)
        return {"frames": self._frame_count, "models": dict(models)}


def _resize_mask(mask: Array | None, size: tuple[int, int]) -> Array:
    """A frame with no road view has no mask, which counts as nothing being drivable."""
    if mask is None:
        return np.zeros(size[::-1], np.uint8)
    return cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _summarize_side(counts: Counter[tuple[bool, bool]]) -> dict[str, Any]:
    positive_count = counts[True, True] + counts[True, False]
    negative_count = counts[False, True] + counts[False, False]
    return {
        "frames_with": positive_count,
        "frames_without": negative_count,
        "recall": divide_counts(counts[True, True], positive_count),
        "false_positive_rate": divide_counts(counts[False, True], negative_count),
    }
