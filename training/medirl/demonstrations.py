"""From cached frames to sequences of fixations, by the paper's rules of selection."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.postprocessing.medirl.scanpath import FIXATION_RATE
from ruap_ros.sources.datasets.bag_topics import find_stop_times
from ruap_training.datasets.samples import Clip
from ruap_training.medirl.feature_cache import CachedFrame
from ruap_training.recipes.schema import MedirlRecipe

_EVENT_DURATION_S = 10.0
"""The length of a stopping event up to the stop, and the longest of any other sequence."""
_log = logging.getLogger(__name__)


@dataclass
class Demonstration:
    """One observer's fixated cells in order, each with the frame that was in view."""

    frames: list[CachedFrame] = field(default_factory=list)
    cells: list[int] = field(default_factory=list)
    off_road_count: int = 0


def select_stopping_events(clip: Clip[CachedFrame]) -> Clip[CachedFrame]:
    """Keep the seconds of `clip` before each full stop; all of it if it lacks gaze or speed."""
    rows = np.array([(one.time, one.speed) for one in clip.samples if one.speed is not None])
    if not len(rows) or not any(frame.fixations for frame in clip.samples):
        return clip
    stop_times = np.array(find_stop_times(rows))

    def is_before_stop(frame: CachedFrame) -> bool:
        remaining_s: Array = stop_times - (frame.time or 0)
        return bool(((remaining_s >= 0) & (remaining_s <= _EVENT_DURATION_S)).any())

    return Clip(clip.recording, list(filter(is_before_stop, clip.samples)))


def build_demonstrations(
    frames: Sequence[CachedFrame], recipe: MedirlRecipe
) -> list[Demonstration]:
    """Return people's sequences of at least two fixations, without the inattentive ones."""
    sequences = [sequence for sequence in _iter_sequences(frames) if len(sequence.cells) > 1]
    kept = [one for one in sequences if one.off_road_count <= recipe.most_astray * len(one.cells)]
    if dropped_count := len(sequences) - len(kept):
        _log.info("dropped %d inattentive sequences of %d", dropped_count, len(sequences))
    return kept


def describe_scanpath_sources(frames: Sequence[CachedFrame]) -> tuple[str, ...]:
    """Describe how many of `frames` have each kind of scanpath, for the bundle's provenance."""
    counts = Counter(map(_describe_scanpath_source, frames))
    return tuple(f"MEDIRL scanpaths on {count} frames: {kind}" for kind, count in counts.items())


def _describe_scanpath_source(frame: CachedFrame) -> str:
    if frame.fixations:
        return "people's own"
    if frame.has_gaze:
        return "in a model-made order, drawn from people's gaze maps"
    return "model-made, drawn from the RUAP model's maps"


def _iter_sequences(frames: Sequence[CachedFrame]) -> Iterator[Demonstration]:
    """Yield each observer's scanpath on a still, and each unbroken sequence in a video."""
    open_sequences: dict[str, Demonstration] = {}
    previous_time = -math.inf
    for frame in frames:
        if frame.time is None:
            for cells in frame.fixations.values():
                yield Demonstration([frame] * len(cells), cells)
            continue
        is_consecutive = frame.dt and abs(frame.time - frame.dt - previous_time) < 1e-3
        for observer in list(open_sequences):
            is_full = len(open_sequences[observer].cells) >= _EVENT_DURATION_S * FIXATION_RATE
            if is_full or not is_consecutive or observer not in frame.fixations:
                yield open_sequences.pop(observer)
        for observer, (cell,) in frame.fixations.items():
            sequence = open_sequences.setdefault(observer, Demonstration())
            sequence.frames.append(frame)
            sequence.cells.append(cell)
            sequence.off_road_count += observer in frame.off_road_observers
        previous_time = frame.time
    yield from open_sequences.values()
