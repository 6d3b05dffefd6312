"""Scores against recorded gaze, with a center Gaussian and the mean map as baselines."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.model.heads.medirl.planes import TASKS
from ruap_ros.sources.datasets.example import GRID_SIZE, Gaze
from ruap_training.evaluation.metrics import (
    METRIC_NAMES,
    SaliencyScorer,
    compute_kld,
    normalize_map,
    resize_to_grid,
)
from ruap_training.evaluation.statistics import FramePosition, assign_blocks, compute_interval
from ruap_training.knowledge.geometry import make_gaussian_map

CENTER_BASELINE = "centre"
MEAN_MAP_BASELINE = "mean_map"
BASELINES = (CENTER_BASELINE, MEAN_MAP_BASELINE)
_HARD_SUBSET_DELTAS = (2.0, 2.5, 3.0, 3.5, 4.0)
_HARD_SUBSET_EPSILON = 1e-8
_RESERVOIR_SIZE = 5000


class GazePrior:
    """The sum of all gaze maps and a sample of all fixations, from a first pass."""

    def __init__(self) -> None:
        self.total = np.zeros((GRID_SIZE, GRID_SIZE))
        self.frame_count = 0
        self._reservoir = np.zeros((0, 4))
        """Rows of x, y, frame index and a random key. The lowest keys are a uniform sample."""
        self._rng = np.random.default_rng(0)

    def add_frame(self, gaze: Gaze) -> None:
        """Add the `gaze` of the next frame."""
        self.total += normalize_map(gaze.map)
        if gaze.points is not None:
            frame_indices = np.full(len(gaze.points), self.frame_count)
            keys = self._rng.random(len(gaze.points))
            rows = np.vstack([self._reservoir, np.column_stack([gaze.points, frame_indices, keys])])
            if len(rows) > 2 * _RESERVOIR_SIZE:
                rows = rows[np.argpartition(rows[:, 3], _RESERVOIR_SIZE)[:_RESERVOIR_SIZE]]
            self._reservoir = rows
        self.frame_count += 1

    def get_other_fixations(self, frame_index: int) -> Array:
        """Return N x 2 normalized fixations from frames other than `frame_index`."""
        return self._reservoir[self._reservoir[:, 2] != frame_index, :2]


class GazeScores:
    """Accumulates the saliency metrics of frames, in the order in which `prior` got them."""

    def __init__(self, prior: GazePrior) -> None:
        self._prior = prior
        self._total = prior.total.astype(np.float32)
        self._mean_map = normalize_map(self._total)
        self._center = normalize_map(make_gaussian_map((0.5, 0.5), 0.15, (GRID_SIZE, GRID_SIZE)))
        self._scores: dict[str, array[float]] = defaultdict(lambda: array("f"))
        self._positions = array("d")
        self._divergences_from_mean = array("f")
        self._tasks: list[str | None] = []

    def add_frame(
        self, heatmaps: Mapping[str, Array], gaze: Gaze, position: FramePosition, task: str | None
    ) -> dict[str, dict[str, float]]:
        """Score the `heatmaps` of one frame, and return the metrics by model."""
        truth = normalize_map(gaze.map)
        mean_of_others = normalize_map(np.maximum(self._total - truth, 0))
        maps = {name: resize_to_grid(heatmap) for name, heatmap in heatmaps.items()}
        maps |= {CENTER_BASELINE: self._center, MEAN_MAP_BASELINE: mean_of_others}
        negatives = self._prior.get_other_fixations(len(self._tasks))
        scorer = SaliencyScorer(gaze, mean_of_others, negatives)
        scores = {name: scorer(heatmap) for name, heatmap in maps.items()}
        for name, row in scores.items():
            self._scores[name].extend(row.get(metric, math.nan) for metric in METRIC_NAMES)
        self._positions.extend(position)
        self._tasks.append(task)
        self._divergences_from_mean.append(compute_kld(truth, self._mean_map, _HARD_SUBSET_EPSILON))
        return scores

    def summarize_models(self, selected: Array | bool = True) -> dict[str, dict[str, Any]]:
        """Return each model's and baseline's means, with intervals, over the `selected` frames."""
        return {
            name: self._summarize_table(self._get_table(name), selected) for name in self._scores
        }

    def summarize_differences(self, reference: str) -> dict[str, dict[str, Any]]:
        """Return the same for each other model minus `reference`, paired by frame."""
        return {
            name: self._summarize_table(self._get_table(name) - self._get_table(reference))
            for name in self._scores
            if name not in (reference, *BASELINES)
        }

    def summarize_tasks(self) -> dict[str, dict[str, Any]]:
        """Return the same for the frames of each driving task."""
        masks = {task: np.array(self._tasks) == task for task in TASKS if task in self._tasks}
        return {
            task: {"frames": int(mask.sum()), "models": self.summarize_models(mask)}
            for task, mask in masks.items()
        }

    def summarize_hard_subsets(self) -> list[dict[str, Any]]:
        """Return KLD and CC on the frames whose gaze is further than `delta` from the mean map."""
        subsets = []
        for delta in _HARD_SUBSET_DELTAS:
            is_hard = np.asarray(self._divergences_from_mean) > delta
            models = {}
            if is_hard.any():
                for name in self._scores:
                    kld, cc = self._get_table(name)[is_hard, :2].mean(0).tolist()
                    models[name] = {"kld": kld, "cc": cc}
            subsets.append({"delta": delta, "frames": int(is_hard.sum()), "models": models})
        return subsets

    def _get_table(self, name: str) -> Array:
        return np.asarray(self._scores[name]).reshape(-1, len(METRIC_NAMES))

    def _summarize_table(self, table: Array, selected: Array | bool = True) -> dict[str, Any]:
        blocks = assign_blocks(*np.reshape(self._positions, (-1, 2)).T)
        means = {}
        intervals = {}
        for metric, column in zip(METRIC_NAMES, table.T, strict=True):
            mask = ~np.isnan(column) & selected
            if mask.any():
                means[metric] = float(column[mask].mean(dtype=np.float64))
                intervals[metric] = compute_interval(column[mask], blocks[mask])
        return {**means, "intervals": intervals}
