"""The MEDIRL stage: one stream's simulated fixations, and the next ones that the policy plans."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.prediction import Fixation, Prediction
from ruap_ros.model.heads.medirl.grid import CELL_COUNT, CELL_DISTANCE, CENTRES, COLUMNS, ROWS
from ruap_ros.postprocessing.knowledge_embedding import AttentionTargets, embed_knowledge
from ruap_ros.postprocessing.medirl.features import FeatureExtractor, FrameFeatures
from ruap_ros.postprocessing.medirl.fovea import Fovea
from ruap_ros.postprocessing.medirl.planner import Planner
from ruap_ros.postprocessing.observation import Observation

FIXATION_RATE = 3.0
"""Fixations a second, at inference and in demonstrations."""
_INHIBITION = 1 - 0.99 * np.exp(-(CELL_DISTANCE**2) / 2)
"""Fixated cell x cell: the factor on that cell's probability."""
_INHIBITION_EXPONENT = 0.5
"""With each later fixation, that factor is raised to this power."""
_TIME_TOLERANCE_S = 0.01
"""A frame that comes this much before the end of a fixation still ends it."""


class Scanpath(NamedTuple):
    """MEDIRL's result for one frame."""

    heatmap: Array
    """The expected visitation, with a sum of 1."""
    cells: list[int]
    """The next fixations."""
    task: str | None

    def add_to_prediction(
        self, prediction: Prediction, targets: AttentionTargets | None
    ) -> Prediction:
        """Return `prediction` with this scanpath, and this heatmap boosted on `targets`."""
        heatmap = self.heatmap if targets is None else embed_knowledge(self.heatmap, targets)
        fixations = tuple(map(Fixation._make, (CENTRES[self.cells] * prediction.size).tolist()))
        return replace(prediction, scanpath=fixations, task=self.task).replace_heatmap(heatmap)


@dataclass
class _Gaze:
    """The current fixation, with the inhibition of return from the earlier ones."""

    fovea: Fovea
    cell: int = 0
    inhibition: Array = field(default_factory=lambda: np.ones(CELL_COUNT, np.float32))

    def move_to(self, cell: int) -> None:
        self.cell = cell
        self.inhibition = self.inhibition**_INHIBITION_EXPONENT * _INHIBITION[cell]
        self.fovea.fixate_cell(cell)


@dataclass
class ScanpathState:
    """MEDIRL's state for one stream."""

    extractor: FeatureExtractor = field(default_factory=FeatureExtractor)
    gaze: _Gaze | None = None
    next_cell: int = 0
    fixation_duration: float = 0.0
    """Seconds since the current fixation began."""


class MedirlStage:
    """Follows the policy of `planner` greedily, with inhibition of return, at FIXATION_RATE."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner

    def predict_scanpath(
        self, observation: Observation, state: ScanpathState, dt: float | None, *, is_stream: bool
    ) -> Scanpath:
        """Advance `state` by `dt` seconds to `observation`, and plan the next fixations."""
        features = state.extractor.extract_features(observation, dt, is_stream=is_stream)
        cells, visitation = self._plan_fixations(self._update_gaze(state, features))
        state.next_cell = cells[0]
        heatmap = _upsample_visitation(visitation, observation.outputs.heatmap.shape)
        return Scanpath(heatmap, cells, features.task)

    def compute_transition_probabilities(
        self, observation: Observation, paths: Sequence[Sequence[int]]
    ) -> Iterator[float]:
        """Yield the probability of each move of each of `paths` of cells, on a still."""
        planes = FeatureExtractor().extract_features(observation, None, is_stream=False).planes
        for path in paths:
            fovea = Fovea(self.planner.spec.without)
            fovea.update_frame(planes)
            for cell, next_cell in pairwise(path):
                fovea.fixate_cell(cell)
                yield float(self.planner(fovea.state, cell)[0][next_cell])

    def _update_gaze(self, state: ScanpathState, features: FrameFeatures) -> _Gaze:
        if state.gaze is None or features.dt is None:
            state.gaze = _Gaze(Fovea(self.planner.spec.without))
            state.gaze.fovea.update_frame(features.planes)
            state.gaze.move_to(features.start_cell)
            state.fixation_duration = 0.0
            return state.gaze
        state.gaze.fovea.update_frame(features.planes, features.dt)
        state.fixation_duration += features.dt
        if state.fixation_duration >= 1 / FIXATION_RATE - _TIME_TOLERANCE_S:
            state.gaze.move_to(state.next_cell)
            state.fixation_duration = 0.0
        else:
            state.gaze.fovea.fixate_cell(state.gaze.cell)
        return state.gaze

    def _plan_fixations(self, gaze: _Gaze) -> tuple[list[int], Array]:
        """Simulate the fixations after `gaze` on this frame; return them and the visitation."""
        simulated = replace(gaze, fovea=copy.copy(gaze.fovea))
        cells = []
        visitations = []
        for _ in range(self.planner.spec.fixations):
            probabilities, visitation = self.planner(simulated.fovea.state, simulated.cell)
            simulated.move_to(int((probabilities * simulated.inhibition).argmax()))
            cells.append(simulated.cell)
            visitations.append(visitation)
        return cells, np.mean(visitations, 0)


def _upsample_visitation(visitation: Array, shape: tuple[int, ...]) -> Array:
    """Resize `visitation` to `shape` in logarithms, which keeps peaks round and values positive."""
    logarithms = np.log(visitation.reshape(ROWS, COLUMNS) + 1e-7)
    heatmap: Array = np.exp(cv2.resize(logarithms, shape[::-1], interpolation=cv2.INTER_CUBIC))
    return heatmap / float(heatmap.sum())
