"""Running labelers over samples, into the cache."""

from collections.abc import Sequence
from typing import Protocol

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.progress import track_progress
from ruap_training.cache import Arrays, Cache, CacheStage
from ruap_training.datasets.samples import Sample, SampleStore

LABELING_BATCH_SIZE = 8


class Labeler(Protocol):
    """A teacher, a detector, or anything else that computes arrays from each frame."""

    name: str
    key: str
    """Changes whenever the output would."""
    terms: tuple[str, ...]
    """The terms of use that pass to models trained on the output."""

    def __call__(self, frames: Sequence[Pixels], samples: Sequence[Sample], /) -> list[Arrays]:
        """Compute the arrays of each of `frames`, which are the RGB images of `samples`."""


def open_labeler_stage(labeler: Labeler, cache: Cache) -> CacheStage:
    """Open the stage of `cache` that holds the output of `labeler`, by sample id."""
    return cache.open_stage(labeler.name, labeler.key)


def label_samples(
    labelers: Sequence[Labeler], samples: Sequence[Sample], store: SampleStore
) -> None:
    """Run `labelers` on the `samples` that the cache lacks, divided among torchrun's processes."""
    # Imported here, so that teachers that need no torch can be used without it.
    from ruap_training.accelerator import get_accelerator

    accelerator = get_accelerator()
    stages = [open_labeler_stage(labeler, store.cache) for labeler in labelers]
    pending = [
        sample
        for sample in samples[accelerator.process_index :: accelerator.num_processes]
        if any(sample.id not in stage for stage in stages)
    ]
    if pending:
        starts = range(0, len(pending), LABELING_BATCH_SIZE)
        names = ", ".join(labeler.name for labeler in labelers)
        for start in track_progress(starts, f"Labelling ({names})", len(starts)):
            with accelerator.autocast():
                _label_batch(labelers, stages, pending[start : start + LABELING_BATCH_SIZE], store)
    accelerator.wait_for_everyone()


def _label_batch(
    labelers: Sequence[Labeler],
    stages: Sequence[CacheStage],
    samples: Sequence[Sample],
    store: SampleStore,
) -> None:
    frames = [store.read_image(sample) for sample in samples]
    for labeler, stage in zip(labelers, stages, strict=True):
        if any(sample.id not in stage for sample in samples):
            for sample, arrays in zip(samples, labeler(frames, samples), strict=True):
                stage[sample.id] = arrays
