"""`ruap train view`: telling a road ahead from all else. The other heads stay as they are."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ruap_ros.core.frame import Recording
from ruap_ros.model.bundle import Provenance
from ruap_ros.model.heads.view.head import ViewHead
from ruap_ros.model.heads.view.network import ViewNetwork
from ruap_ros.model.heads.view.spec import VIEW_CLASSES
from ruap_ros.model.input_format import Preprocessing
from ruap_ros.model.network import Network
from ruap_training.accelerator import get_accelerator
from ruap_training.datasets.samples import Sample, split_clips
from ruap_training.hub import translate_hub_errors
from ruap_training.loop import Batch, Task, fit_task, freeze_backbone, iter_batches
from ruap_training.run import TrainingRun
from ruap_training.view.dataset import ViewDataset
from ruap_training.view.road_similarity import drop_road_like_images

_ROAD_INDEX = VIEW_CLASSES.index("road")
_ROAD_FALSE_NEGATIVE_RATE = 0.005
_THRESHOLD_RANGE = (0.1, 0.5)
VALIDATION_REPEAT_COUNT = 4
_CALIBRATION_BATCH_SIZE = 16
_log = logging.getLogger(__name__)


class ViewTask(Task):
    """Cross-entropy over VIEW_CLASSES, for the view head of `network`. A backbone is frozen."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.view = network.get_head(ViewNetwork)
        self.backbone = freeze_backbone(network)
        self._standardize_pixels = network.standardize_pixels
        self.to(memory_format=torch.channels_last)

    def forward(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.compute_logits(batch), batch["view"], label_smoothing=0.01)

    def compute_logits(self, batch: Batch) -> Tensor:
        """Compute batch x VIEW_CLASSES logits."""
        pixels = batch["pixels"]
        source = self.backbone(pixels)[-1] if self.backbone else self._standardize_pixels(pixels)
        logits: Tensor = self.view(source)
        return logits


def train_view(run: TrainingRun, others: Sequence[Recording]) -> Path:
    """Train a new view head on the run's roads and on `others`; return the new bundle's path."""
    recipe = run.recipe.view
    training_roads, validation_roads = run.split_samples()
    training_photos, validation_photos = (
        drop_road_like_images(photos, training_roads, run.store, recipe.dropped)
        for photos in split_clips(run.store.collect_samples(others), run.recipe.sampling.validation)
    )
    network = run.load_initial_network()
    torch.manual_seed(run.recipe.seed)
    with translate_hub_errors(recipe.network.encoder):
        network.set_head(ViewHead.name, recipe.network, pretrained=True)
    task = ViewTask(network.to(get_accelerator().device))
    validation = build_view_dataset(
        run, network, validation_roads, validation_photos, VALIDATION_REPEAT_COUNT
    )
    training = build_view_dataset(run, network, training_roads, training_photos)
    stage = run.create_stage("view", [photo.id for photo in training_photos], recipe.optimiser)
    fit_task(task, training, validation, stage)
    calibrate_view_head(network, validation)
    other_names = Provenance(trained_on=tuple(dict.fromkeys(one.name for one in others)))
    return run.save_bundle(network, run.initial_thresholds, run.build_provenance() + other_names)


def build_view_dataset(
    run: TrainingRun,
    network: Network,
    roads: Sequence[Sample],
    others: Sequence[Sample],
    repeat_count: int = 1,
) -> ViewDataset:
    """Build `repeat_count` examples for each of `roads`, for the view head of `network`."""
    preprocessing = network.preprocessing
    if not network.architecture.backbone:
        spec = run.recipe.view.network
        # A thumbnail's sides need not be multiples of the attention encoder's stride.
        preprocessing = Preprocessing.model_construct(width=spec.width, height=spec.height)
    return ViewDataset(roads, others, run.store, preprocessing, run.recipe.camera, repeat_count)


@torch.no_grad()
def calibrate_view_head(network: Network, validation: ViewDataset) -> None:
    """Set the view threshold of `network` from the roads in `validation` alone.

    To reject a road is the worse error, so the threshold fixes the roads' false-negative rate.
    """
    task = ViewTask(network).eval()
    batch_scores = []
    batch_classes = []
    for batch in iter_batches(validation, _CALIBRATION_BATCH_SIZE):
        batch_scores.append(task.compute_logits(batch).softmax(1)[:, _ROAD_INDEX].cpu().numpy())
        batch_classes.append(batch["view"].cpu().numpy())
    scores = np.concatenate(batch_scores)
    is_road = np.concatenate(batch_classes) == _ROAD_INDEX
    if is_road.all() or not is_road.any():
        _log.warning("%d validation views are too few to set the view threshold", len(scores))
        return
    quantile = np.quantile(scores[is_road], _ROAD_FALSE_NEGATIVE_RATE)
    threshold = float(np.clip(quantile, *_THRESHOLD_RANGE))
    _log.info(
        "validation: %.1f %% of roads are accepted, and %.1f %% of the other views",
        100 * (scores[is_road] >= threshold).mean(),
        100 * (scores[~is_road] >= threshold).mean(),
    )
    spec = network.architecture.heads[ViewHead.name].model_copy(update={"threshold": threshold})
    network.architecture = network.architecture.replace_head(ViewHead.name, spec)
