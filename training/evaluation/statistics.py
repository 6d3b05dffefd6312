"""Confidence intervals, by one block bootstrap."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtrit

from ruap_ros.core.arrays import Array
from ruap_ros.core.frame import Recording

BLOCK_SECONDS = 2
MIN_BLOCK_COUNT = 5
"""Fewer blocks cannot show how far a mean varies."""
_RESAMPLE_COUNT = 1000
_MAX_BLOCK_COUNT = 2000
_TARGET_BLOCK_COUNT = 20
_MIN_DRIVES_AS_BLOCKS = 10


class FramePosition(NamedTuple):
    """A frame's drive, which the cameras of one bag share, and its time, NaN for a still."""

    drive: int
    seconds: float = math.nan


class Difference(NamedTuple):
    """The mean scores of two models, and the 95 % interval of `model - reference`."""

    model: float
    reference: float
    interval: tuple[float, float] | None
    block_count: int


def assign_drives(recordings: Sequence[Recording]) -> list[int]:
    """Return a drive index for each of `recordings`, equal for those from one file."""
    indices: dict[tuple[Path, ...], int] = {}
    return [indices.setdefault(recording.files[:1], len(indices)) for recording in recordings]


def assign_blocks(drives: ArrayLike, seconds: ArrayLike) -> Array:
    """Return a block index for each frame, from the fields of its FramePosition.

    Of ten drives or more, each is a block. Fewer are cut into about 20 spans in all, of 2 s or
    more. Stills form about 20 runs, since neighbors in a directory are often moments apart.
    """
    drives = np.asarray(drives)
    seconds = np.asarray(seconds, float)
    is_still = np.isnan(seconds)
    spans = np.zeros(len(seconds))
    spans[is_still] = np.arange(is_still.sum()) * _TARGET_BLOCK_COUNT // max(is_still.sum(), 1)
    timed_drives = np.unique(drives[~is_still])
    if 0 < len(timed_drives) < _MIN_DRIVES_AS_BLOCKS:
        masks = [(drives == drive) & ~is_still for drive in timed_drives]
        total_seconds = sum(np.ptp(seconds[mask]) for mask in masks)
        span_seconds = max(BLOCK_SECONDS, total_seconds / _TARGET_BLOCK_COUNT)
        for mask in masks:
            elapsed = seconds[mask] - seconds[mask].min()
            # A short remainder joins the last full span.
            last_span = max(round(elapsed.max() / span_seconds) - 1, 0)
            spans[mask] = np.minimum(elapsed // span_seconds, last_span)
    return np.unique(np.column_stack([drives, spans]), axis=0, return_inverse=True)[1].ravel()


def compute_interval(
    values: ArrayLike, blocks: ArrayLike, classes: ArrayLike | None = None
) -> tuple[float, float] | None:
    """Return the 95 % interval of the mean of `values`, or None with under MIN_BLOCK_COUNT blocks.

    Values with equal `blocks` are resampled together. With `classes`, the mean is that of the
    classes' means.
    """
    values = np.asarray(values, float)
    indices = np.unique(blocks, return_inverse=True)[1] % _MAX_BLOCK_COUNT
    count = int(indices.max()) + 1
    if count < MIN_BLOCK_COUNT:
        return None
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLE_COUNT, count), dtype=np.int16)
    class_means = []
    for mask in _split_classes(classes, len(values)):
        sums = np.bincount(indices[mask], values[mask], count)
        sizes = np.bincount(indices[mask], minlength=count)
        class_means.append(sums[draws].sum(1) / np.maximum(sizes[draws].sum(1), 1))
    # The percentiles of few blocks are too narrow, so they are widened as far as Student's t.
    tail = ndtr(math.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025))
    low, high = np.quantile(np.mean(class_means, 0), (tail, 1 - tail)).tolist()
    return low, high


def compute_paired_difference(
    model: ArrayLike, reference: ArrayLike, blocks: ArrayLike, classes: ArrayLike | None = None
) -> Difference:
    """Compare the scores `model` and `reference` of the same items, as `compute_interval` does."""
    scores = np.array([model, reference], float)
    masks = _split_classes(classes, scores.shape[1])
    model_mean, reference_mean = np.mean([scores[:, mask].mean(1) for mask in masks], 0).tolist()
    interval = compute_interval(scores[0] - scores[1], blocks, classes)
    return Difference(model_mean, reference_mean, interval, len(np.unique(blocks)))


def divide_counts(numerator: float, denominator: float) -> float | None:
    """Return `numerator / denominator`, or None if there was nothing to count."""
    return float(numerator / denominator) if denominator else None


def _split_classes(classes: ArrayLike | None, count: int) -> list[Array]:
    labels = np.zeros(count) if classes is None else np.asarray(classes)
    return [labels == label for label in np.unique(labels)]
