"""Each example is a foveated state, the cell in view, and the fixations that came next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.model.heads.medirl.grid import CELL_COUNT, CELL_DISTANCE
from ruap_ros.model.heads.medirl.spec import MedirlSpec
from ruap_ros.postprocessing.medirl.fovea import Fovea
from ruap_training.cache import Arrays, CacheStage
from ruap_training.loop import SampleKey, SeededDataset
from ruap_training.medirl.demonstrations import Demonstration
from ruap_training.medirl.feature_cache import CachedFrame

PATH_END = -1
"""Pads a path that is shorter than the planning horizon."""
_MAX_HISTORY_FRAMES = 5
_MAX_SAMPLED_HISTORY = 6
_SACCADE_KERNEL = np.exp(-CELL_DISTANCE / 2.5).astype(np.float64)
_SCALING_ITERATIONS = 12


def sample_scanpath(fractions: Array, length: int, rng: np.random.Generator) -> list[int]:
    """Sample `length` cells with short saccades, visiting each as often as `fractions` says.

    The kernel is scaled on both sides until its rows sum to `fractions`, which makes the chain
    reversible with them as its stationary distribution.
    """
    fractions = fractions.astype(np.float64) + 1e-9
    scale = np.ones(CELL_COUNT)
    for _ in range(_SCALING_ITERATIONS):
        scale = np.sqrt(scale * fractions / (_SACCADE_KERNEL @ scale))
    cells: list[int] = []
    for quantile in rng.random(length):
        cumulative = (_SACCADE_KERNEL[cells[-1]] * scale if cells else fractions).cumsum()
        cells.append(int(cumulative.searchsorted(quantile * cumulative[-1])))
    return cells


@dataclass
class ScanpathDataset(SeededDataset):
    """Yields a foveated `state`, and the `path` of cells that starts at the fixated one.

    An epoch has `repeat_count` moves of `demonstrations` for each of their frames, and one sampled
    path on each of `sampled_frames`.
    """

    demonstrations: Sequence[Demonstration]
    sampled_frames: Sequence[CachedFrame]
    stage: CacheStage
    spec: MedirlSpec
    repeat_count: int

    def __len__(self) -> int:
        return self._demonstrated_count + len(self.sampled_frames)

    def __getitem__(self, key: SampleKey) -> Arrays:
        index, seed = key
        rng = np.random.default_rng(index if seed is None else seed)
        if index < self._demonstrated_count:
            move_index = int(rng.integers(self._cumulative_moves[-1]))
            row = int(self._cumulative_moves.searchsorted(move_index, "right"))
            remaining_count = int(self._cumulative_moves[row]) - move_index
            demonstration = self.demonstrations[row]
            step = len(demonstration.cells) - 1 - remaining_count
            return self._build_example(demonstration, step)
        frame = self.sampled_frames[index - self._demonstrated_count]
        step = int(rng.integers(_MAX_SAMPLED_HISTORY))
        cells = sample_scanpath(self.stage[frame.id]["shares"], step + 1 + self.spec.horizon, rng)
        return self._build_example(Demonstration([frame] * len(cells), cells), step)

    @cached_property
    def _cumulative_moves(self) -> Array:
        return np.cumsum([len(one.cells) - 1 for one in self.demonstrations])

    @cached_property
    def _demonstrated_count(self) -> int:
        frame_ids = {frame.id for one in self.demonstrations for frame in one.frames}
        return self.repeat_count * len(frame_ids)

    def _build_example(self, demonstration: Demonstration, step: int) -> Arrays:
        """Replay the fixations of `demonstration` up to the index `step`."""
        frames = demonstration.frames
        fovea = Fovea(self.spec.without)
        is_still = frames[0] is frames[-1]
        previous_frame = None
        for index in range(0 if is_still else max(0, step - _MAX_HISTORY_FRAMES), step + 1):
            frame = frames[index]
            if frame is not previous_frame:
                dt = frame.dt if previous_frame else None
                fovea.update_frame(self.stage[frame.id]["planes"], dt)
                previous_frame = frame
            fovea.fixate_cell(demonstration.cells[index])
        path = np.full(self.spec.horizon + 1, PATH_END)
        cells = demonstration.cells[step : step + len(path)]
        path[: len(cells)] = cells
        return {"state": fovea.state, "path": path}
