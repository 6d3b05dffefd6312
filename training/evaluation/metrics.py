"""Saliency metrics. KLD and CC follow the RUAP paper's protocol, on a 224x224 grid."""

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.sources.datasets.example import GRID_SIZE, Gaze

EPSILON = 1e-7
METRIC_NAMES = ("kld", "cc", "sim", "nss", "auc_judd", "sauc", "ig", "f_beta")
_THRESHOLD_COUNT = 256


def resize_to_grid(heatmap: Array) -> Array:
    """Return `heatmap`, of any size, on the scoring grid and summing to 1."""
    return normalize_map(cv2.resize(heatmap.astype(np.float32), (GRID_SIZE, GRID_SIZE)))


def normalize_map(values: Array) -> Array:
    """Scale `values` to sum to 1."""
    return np.asarray(values / (EPSILON + _compute_sum(values)))


def compute_kld(prediction: Array, truth: Array, epsilon: float = EPSILON) -> float:
    """Return KL(`truth` || `prediction`) in nats, for two maps that sum to 1."""
    return _compute_sum(truth * np.log(epsilon + truth / (epsilon + prediction)))


def compute_cc(prediction: Array, truth: Array) -> float:
    """Return Pearson's correlation of `prediction` and `truth`, or 0 if either is constant."""
    return _compute_sum(_to_z_scores(prediction) * _to_z_scores(truth)) / truth.size


def compute_f_beta(prediction: Array, truth: Array) -> float:
    """Return the best F1 of `prediction` over 256 thresholds, for `truth` over half its peak."""
    if not truth.any() or not prediction.any():
        return 0.0
    levels = cv2.convertScaleAbs(prediction, alpha=(_THRESHOLD_COUNT - 1) / float(prediction.max()))

    def count_above_thresholds(mask: Array | None) -> Array:
        histogram = cv2.calcHist([levels], [0], mask, [_THRESHOLD_COUNT], [0, _THRESHOLD_COUNT])
        return histogram.ravel()[::-1].cumsum()

    true_positives = count_above_thresholds((truth > truth.max() / 2).view(np.uint8))
    return float((2 * true_positives / (count_above_thresholds(None) + true_positives[-1])).max())


def compute_auc_judd(positives: Array, negatives: Array) -> float:
    """Return the area under the ROC curve whose thresholds are the values of `positives`."""
    thresholds = np.unique(positives)[::-1]

    def compute_rates(values: Array) -> Array:
        rates = 1 - np.searchsorted(np.sort(values), thresholds) / len(values)
        return np.concatenate([[0], rates, [1]])

    recalls = compute_rates(positives)
    return float((np.diff(compute_rates(negatives)) * (recalls[1:] + recalls[:-1])).sum() / 2)


def compute_auc(positives: Array, negatives: Array) -> float:
    """Return how often one of `positives` exceeds one of `negatives`. Ties count half."""
    ordered = np.sort(negatives, axis=None)
    below_counts = np.searchsorted(ordered, positives, "left")
    below_or_equal_counts = np.searchsorted(ordered, positives, "right")
    return float((below_counts + below_or_equal_counts).mean() / 2 / ordered.size)


class SaliencyScorer:
    """Computes every metric that one frame's gaze allows, for any number of predictions.

    Args:
        gaze: The frame's ground truth.
        baseline: The map over which information gain is measured, in bits a fixation.
        negatives: Normalized fixations from other frames, for the shuffled AUC.
    """

    def __init__(self, gaze: Gaze, baseline: Array, negatives: Array) -> None:
        self._truth = normalize_map(gaze.map)
        self._truth_z_scores = _to_z_scores(self._truth)
        self._cells = np.zeros(0, int) if gaze.points is None else _to_flat_indices(gaze.points)
        self._baseline_values = baseline.take(self._cells)
        self._negative_cells = _to_flat_indices(negatives)

    def __call__(self, prediction: Array) -> dict[str, float]:
        """Return the metrics of `prediction`, a map on the grid that sums to 1."""
        z_scores = _to_z_scores(prediction)
        scores = {
            "kld": compute_kld(prediction, self._truth),
            "cc": _compute_sum(z_scores * self._truth_z_scores) / z_scores.size,
            "sim": _compute_sum(np.minimum(prediction, self._truth)),
            "f_beta": compute_f_beta(prediction, self._truth),
        }
        if len(self._cells):
            values = prediction.take(self._cells)
            ratios = (EPSILON + values) / (EPSILON + self._baseline_values)
            scores["nss"] = float(z_scores.take(self._cells).mean())
            scores["auc_judd"] = compute_auc_judd(values, np.delete(prediction, self._cells))
            scores["ig"] = float(np.log2(ratios).mean())
            if len(self._negative_cells):
                scores["sauc"] = compute_auc(values, prediction.take(self._negative_cells))
        return scores


def _compute_sum(values: Array) -> float:
    return float(cv2.sumElems(values)[0])


def _to_z_scores(values: Array) -> Array:
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(values))
    is_constant = deviation <= 1e-6 * abs(mean)
    return np.zeros_like(values) if is_constant else (values - mean) / deviation


def _to_flat_indices(points: Array) -> Array:
    columns, rows = np.minimum((points * GRID_SIZE).astype(int), GRID_SIZE - 1).T
    return np.asarray(rows * GRID_SIZE + columns)
