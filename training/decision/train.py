"""`ruap train decision`, and the refit that ends `train attention`. The heatmap stays as it is."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import SourceError
from ruap_ros.core.labels import ACTIONS, LABELS, mirror_label
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.heads.decision.head import DecisionHead
from ruap_ros.model.heads.decision.network import DecisionNetwork
from ruap_ros.model.heads.decision.spec import DecisionSpec
from ruap_ros.model.network import Network
from ruap_training.datasets.samples import Sample
from ruap_training.decision.calibration import calibrate_logits
from ruap_training.decision.feature_cache import DecisionDataset, DecisionFeatureLabeler
from ruap_training.decision.labels import build_label_table
from ruap_training.hub import translate_hub_errors
from ruap_training.labeling import label_samples, open_labeler_stage
from ruap_training.loop import Batch, Task, fit_task, iter_batches
from ruap_training.recipes.schema import DecisionRecipe
from ruap_training.run import TrainingRun

_FINE_TUNING_RATE_FACTOR = 0.001
"""For a trained head whose encoder has not changed."""
_CALIBRATION_BATCH_SIZE = 64
_log = logging.getLogger(__name__)


class DecisionTask(Task):
    """Binary cross-entropy on the known labels. Actions and reasons have equal total weights.

    `action_weights` has the weight of a positive for each of ACTIONS.
    """

    positive: Tensor
    """Each label's weight of a positive."""
    group: Tensor
    """For each label, 1 over the number of actions or of reasons."""

    def __init__(self, head: DecisionNetwork, action_weights: Sequence[float]) -> None:
        super().__init__()
        self.head = head
        labels = head.spec.labels
        weights = dict(zip(ACTIONS, action_weights, strict=True))
        action_count = sum(name in ACTIONS for name in labels)
        reason_count = len(labels) - action_count
        group_sizes = [action_count if name in ACTIONS else reason_count for name in labels]
        self.register_buffer("positive", torch.tensor([weights.get(name, 1.0) for name in labels]))
        self.register_buffer("group", 1 / torch.tensor(group_sizes))

    def forward(self, batch: Batch) -> Tensor:
        labels = batch["labels"]
        losses = F.binary_cross_entropy_with_logits(
            self.compute_logits(batch),
            labels.nan_to_num(),
            pos_weight=self.positive,
            reduction="none",
        )
        return (losses * ~labels.isnan() * self.group).sum(1).mean()

    def compute_logits(self, batch: Batch) -> Tensor:
        """Compute batch x label logits."""
        logits: Tensor = self.head(batch["source"].float(), batch["shares"])
        return logits


def train_decision(run: TrainingRun) -> Path:
    """Train a new decision head on the initial bundle's features; return the new bundle's path."""
    recipe = run.recipe.decision
    training, validation = run.split_samples()
    samples = [*training, *validation]
    network = run.load_initial_network()
    table, labelers = build_label_table(samples, run.store, run.recipe, network)
    labels = select_learnable_labels(table[: len(training)], recipe)
    _log.info("learning %s", ", ".join(labels))
    run.drop_optional_heads(network)
    is_human_labeled = all(sample.labels is not None for sample in samples)
    head = _set_new_head(run, network, labels, is_human_labeled=is_human_labeled)
    labeler = DecisionFeatureLabeler(network, run.recipe)
    label_samples([labeler], samples, run.store)
    features = open_labeler_stage(labeler, run.store.cache)
    indices = _repeat_human_labeled(training, recipe.people_weight)
    training_set = DecisionDataset(
        [training[index] for index in indices], features, recipe.views, labels, table[indices]
    )
    validation_set = DecisionDataset(
        validation, features, min(2, recipe.views), labels, table[len(training) :]
    )
    task = DecisionTask(head, recipe.action_weights)
    stage = run.create_stage("decision", table.tobytes(), recipe.optimiser)
    fit_task(task, training_set, validation_set, stage)
    thresholds = dict.fromkeys(labels, 0.5)
    if recipe.calibrate:
        thresholds = _calibrate_head(task, validation_set)
    return run.save_bundle(network, thresholds, run.build_provenance(labelers))


def distill_decision_head(
    run: TrainingRun,
    network: Network,
    teacher_bundle: Bundle,
    training: Sequence[Sample],
    validation: Sequence[Sample],
    *,
    is_fine_tuning: bool,
) -> None:
    """Give `network` a decision head that reproduces the scores of `teacher_bundle`.

    If that is the run's initial bundle, the head starts from its weights. `is_fine_tuning` says
    that the encoder of `network` is still that bundle's.
    """
    recipe = run.recipe.decision
    teacher = Network.load(teacher_bundle)
    teacher.drop_heads(
        *(name for name in teacher.heads if name not in (DecisionHead.name, "lanes"))
    )
    labels = teacher.get_head(DecisionNetwork).spec.labels
    if teacher_bundle is run.initial_bundle:
        network.copy_head(DecisionHead.name, teacher)
    else:
        _set_new_head(run, network, labels, is_human_labeled=False)
    labeler = DecisionFeatureLabeler(network, run.recipe, teacher)
    label_samples([labeler], [*training, *validation], run.store)
    features = open_labeler_stage(labeler, run.store.cache)
    settings = recipe.optimiser.scale_rate(_FINE_TUNING_RATE_FACTOR if is_fine_tuning else 1)
    fit_task(
        DecisionTask(network.get_head(DecisionNetwork), (1.0,) * len(ACTIONS)),
        DecisionDataset(training, features, recipe.views, labels),
        DecisionDataset(validation, features, recipe.views, labels),
        run.create_stage("decision", labeler.key, settings, is_fine_tuning=is_fine_tuning),
    )


def select_learnable_labels(table: Array, recipe: DecisionRecipe) -> tuple[str, ...]:
    """Return the labels with enough positives and negatives in the sample x LABELS `table`.

    With mirrored views, the examples of each side count for the other too.
    """
    labels = []
    for name in LABELS:
        names = {name, mirror_label(name)} if recipe.views > 1 else {name}
        values = table[:, [LABELS.index(one) for one in names]]
        positive_count = (values == 1).sum()
        negative_count = (values == 0).sum()
        has_examples = min(positive_count, negative_count) >= recipe.min_examples
        if has_examples and positive_count + negative_count >= recipe.min_known * values.size:
            labels.append(name)
    if not set(labels) & set(ACTIONS):
        raise SourceError(
            f"no action has decision.min_examples = {recipe.min_examples} frames both with and "
            "without it; give more varied frames, or lower that key in the recipe"
        )
    return tuple(labels)


def _set_new_head(
    run: TrainingRun, network: Network, labels: tuple[str, ...], *, is_human_labeled: bool
) -> DecisionNetwork:
    recipe = run.recipe.decision
    torch.manual_seed(run.recipe.seed)
    spec = DecisionSpec(
        reads_lanes="lanes" in network.heads,
        labels=labels,
        form=recipe.form,
        selection=recipe.selection,
        width=recipe.width,
        by_people=is_human_labeled,
    )
    with translate_hub_errors(network.architecture.attention.encoder):
        network.set_head(DecisionHead.name, spec, pretrained=True)
    return network.get_head(DecisionNetwork)


def _repeat_human_labeled(samples: Sequence[Sample], repeat_count: int) -> list[int]:
    """List each sample's index; `repeat_count` times if people labelled it and not the others."""
    is_human_labeled = np.array([sample.labels is not None for sample in samples])
    repeats = np.where(is_human_labeled & ~is_human_labeled.all(), repeat_count, 1)
    return [int(index) for index in np.arange(len(samples)).repeat(repeats)]


@torch.no_grad()
def _calibrate_head(task: DecisionTask, validation: DecisionDataset) -> dict[str, float]:
    logits = []
    labels = []
    for batch in iter_batches(validation, _CALIBRATION_BATCH_SIZE):
        logits.append(task.compute_logits(batch).cpu().numpy())
        labels.append(batch["labels"].cpu().numpy())
    calibration, thresholds = calibrate_logits(np.concatenate(logits), np.concatenate(labels))
    task.head.calibration.copy_(torch.from_numpy(calibration))
    return dict(zip(task.head.spec.labels, thresholds, strict=True))
