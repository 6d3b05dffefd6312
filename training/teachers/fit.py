"""`ruap train teacher`: fit a readout on fixations, or on segmentation masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import Recording
from ruap_training.accelerator import get_accelerator
from ruap_training.cache import Arrays, Cache, CacheStage, compute_digest, compute_files_digest
from ruap_training.datasets.samples import Sample, SampleStore, split_clips, subsample_clips
from ruap_training.labeling import label_samples, open_labeler_stage
from ruap_training.loop import Batch, SampleKey, SeededDataset, StageConfig, Task, fit_task
from ruap_training.recipes.schema import OptimizerSpec
from ruap_training.teachers.backbones import BackboneSpec, get_shared_backbone
from ruap_training.teachers.masks import read_mask
from ruap_training.teachers.readout import UPSCALE, Readout, ReadoutSpec

_CLASS_WEIGHTS = (1.0, 1.0, 1.5, 4.0, 4.0)
"""For each of LAYOUT_CLASSES."""
_VALIDATION_FRACTION = 0.08
_OPTIMIZER = OptimizerSpec(
    epochs=8,
    min_steps=1,
    max_steps=None,
    batch=16,
    rate=2e-3,
    encoder_rate=0,
    weight_decay=0.05,
    warmup=0.3,
)


class _FeatureLabeler:
    """A labeler that stores each of a backbone's layers under its index."""

    name = "features"
    terms: tuple[str, ...] = ()

    def __init__(self, spec: BackboneSpec) -> None:
        self.key = compute_digest(spec.model_dump())
        self._backbone = get_shared_backbone(spec, get_accelerator().device)

    def __call__(self, frames: Sequence[Pixels], _samples: Sequence[Sample]) -> list[Arrays]:
        layers = [layer.half().cpu().contiguous().numpy() for layer in self._backbone(frames)]
        return [
            {str(index): layer[row] for index, layer in enumerate(layers)}
            for row in range(len(frames))
        ]


@dataclass
class _ReadoutDataset(SeededDataset):
    """Yields the cached `features`, and `target`: a mask from `mask_directory`, or else gaze."""

    samples: Sequence[Sample]
    store: SampleStore
    features: CacheStage
    mask_directory: Path | None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, key: SampleKey) -> Arrays:
        sample = self.samples[key[0]]
        layers = self.features[sample.id]
        size = (layers["0"].shape[2] * UPSCALE, layers["0"].shape[1] * UPSCALE)
        if self.mask_directory:
            target = read_mask(self.mask_directory, Path(sample.path or sample.name), size)
        else:
            density = cv2.resize(self.store.read_gaze(sample), size, interpolation=cv2.INTER_AREA)
            target = density[None] / density.sum()
        return layers | {"target": target}


class _ReadoutTask(Task):
    """Cross-entropy for the road layout; the KLD for saliency."""

    def __init__(self, readout: Readout) -> None:
        super().__init__()
        self.readout = readout

    def forward(self, batch: Batch) -> Tensor:
        target = batch["target"]
        features = [tensor.float() for name, tensor in batch.items() if name != "target"]
        logits = self.readout(features).float()
        if self.readout.spec.task == "layout":
            return F.cross_entropy(logits, target, logits.new_tensor(_CLASS_WEIGHTS))
        return F.kl_div(logits.flatten(1).log_softmax(1), target.flatten(1), reduction="batchmean")


def fit_readout(
    recordings: Sequence[Recording],
    output_path: Path,
    cache: Cache,
    *,
    backbone: BackboneSpec,
    mask_directory: Path | None = None,
    terms: Sequence[str] = (),
    epochs: int = 8,
    max_frames: int | None = None,
) -> float:
    """Train a readout, write the one with the lowest validation loss, and return that loss.

    Args:
        recordings: Images with fixations, or with masks in `mask_directory`.
        output_path: The readout's safetensors file.
        cache: For the frames and the backbone's features.
        backbone: The frozen network.
        mask_directory: If given, the readout learns the road layout instead of saliency.
        terms: The terms of use of the data.
        epochs: Passes over the frames.
        max_frames: The most frames to use.
    """
    torch.manual_seed(0)
    store = SampleStore(cache)
    clips = subsample_clips(store.collect_samples(recordings), max_frames)
    training, validation = (
        [sample for sample in samples if mask_directory or sample.gaze]
        for samples in split_clips(clips, _VALIDATION_FRACTION)
    )
    if len(training) < 2 or not validation:
        raise SourceError(
            f"only {len(training)} training and {len(validation)} validation frames have gaze; "
            "give a directory with fixations.csv, or --masks"
        )
    samples = [*training, *validation]
    labeler = _FeatureLabeler(backbone)
    label_samples([labeler], samples, store)
    features = open_labeler_stage(labeler, cache)
    readout = Readout(
        ReadoutSpec(
            task="layout" if mask_directory else "saliency",
            backbone=backbone,
            channels=tuple(map(len, features[samples[0].id].values())),
            trained_on=tuple(recording.name for recording in recordings),
            terms=tuple(terms),
        )
    )
    label_keys: object = [sample.gaze for sample in samples]
    if mask_directory:
        label_keys = compute_files_digest(sorted(mask_directory.rglob("*.png")))
    key = compute_digest(labeler.key, [sample.id for sample in samples], label_keys, epochs)
    settings = _OPTIMIZER.model_copy(update={"epochs": epochs})
    loss = fit_task(
        _ReadoutTask(readout),
        _ReadoutDataset(training, store, features, mask_directory),
        _ReadoutDataset(validation, store, features, mask_directory),
        StageConfig(output_path.stem, output_path.parent, key, settings, seed=0),
    )
    if get_accelerator().is_main_process:
        readout.cpu().save_weights(output_path)
    return loss
