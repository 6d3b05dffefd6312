"""The likelihood of each observer's next fixation on a still, with three fitted baselines."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.cues import NO_CUES
from ruap_ros.model.heads.medirl import grid
from ruap_ros.predictor import Predictor
from ruap_training.evaluation.statistics import assign_blocks, compute_interval

_FULL_BASELINE = "centre_and_saccade_lengths"
_BASELINES = {
    "centre": (True, False),
    "saccade_lengths": (False, True),
    _FULL_BASELINE: (True, True),
}
_POSITION_FEATURES = np.hstack([4 * (grid.CENTRES - 0.5), 16 * (grid.CENTRES - 0.5) ** 2])
_LENGTH_INDICES = np.unique(grid.CELL_DISTANCE, return_inverse=True)[1].reshape(
    grid.CELL_DISTANCE.shape
)


def fit_baseline(counts: Array, uses_center: bool, uses_lengths: bool) -> Array:
    """Return the cell x cell log-probabilities that make the transition `counts` most likely.

    The model has a Gaussian over the frame if `uses_center`, and a free weight for each saccade
    length if `uses_lengths`.
    """
    split = _POSITION_FEATURES.shape[1]

    def compute_log_probabilities(weights: Array) -> Array:
        position_logits = _POSITION_FEATURES @ weights[:split]
        length_logits = weights[split:][_LENGTH_INDICES]
        logits = uses_center * position_logits + uses_lengths * length_logits
        return np.asarray(log_softmax(logits, 1))

    def compute_loss(weights: Array) -> tuple[float, Array]:
        log_probabilities = compute_log_probabilities(weights)
        residuals = np.exp(log_probabilities) * counts.sum(1, keepdims=True) - counts
        position_gradient = uses_center * (residuals.sum(0) @ _POSITION_FEATURES)
        length_gradient = uses_lengths * np.bincount(_LENGTH_INDICES.ravel(), residuals.ravel())
        return -(counts * log_probabilities).sum(), np.hstack([position_gradient, length_gradient])

    initial_weights = np.zeros(split + _LENGTH_INDICES.max() + 1)
    return compute_log_probabilities(minimize(compute_loss, initial_weights, jac=True).x)


class ScanpathScores:
    """Accumulates the scores of those of `predictors` that have MEDIRL."""

    def __init__(self, predictors: Mapping[str, Predictor]) -> None:
        self._predictors = {name: item for name, item in predictors.items() if item.medirl}
        self._frame_count = 0
        self._transitions = array("i")
        """Rows of frame index, cell and next cell."""
        self._log_probabilities: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def add_frame(self, rgb: Pixels, paths: Mapping[str, Array]) -> None:
        """Score each observer's ordered, normalized fixations on the still `rgb`."""
        if not self._predictors:
            return
        cell_paths = [grid.find_cells(path).tolist() for path in paths.values()]
        for cells in cell_paths:
            for cell, next_cell in pairwise(cells):
                self._transitions.extend((self._frame_count, cell, next_cell))
        self._frame_count += 1
        for name, predictor in self._predictors.items():
            assert predictor.medirl is not None
            (observation,) = predictor.run_network([rgb], [NO_CUES])
            values = predictor.medirl.compute_transition_probabilities(observation, cell_paths)
            self._log_probabilities[name].extend(math.log(max(value, 1e-12)) for value in values)

    def summarize_scores(self) -> dict[str, Any]:
        """Return `scanpaths` of metrics.json, in bits a fixation over a uniform distribution."""
        if not self._transitions:
            return {}
        frame_indices, cells, next_cells = np.asarray(self._transitions).reshape(-1, 3).T
        still_blocks = assign_blocks(
            np.zeros(self._frame_count), np.full(self._frame_count, np.nan)
        )
        blocks = still_blocks[frame_indices]
        counts = np.zeros((grid.CELL_COUNT, grid.CELL_COUNT))
        np.add.at(counts, (cells, next_cells), 1)
        scores = {name: np.asarray(values) for name, values in self._log_probabilities.items()}
        for name, options in _BASELINES.items():
            scores[name] = fit_baseline(counts, *options)[cells, next_cells]
        models = {}
        for name, values in scores.items():
            bits = (values + math.log(grid.CELL_COUNT)) / math.log(2)
            gains = (values - scores[_FULL_BASELINE]) / math.log(2)
            models[name] = {
                "bits": float(bits.mean()),
                "interval": compute_interval(bits, blocks),
                "gain_interval": compute_interval(gains, blocks),
            }
        return {"fixations": len(cells), "models": models}
