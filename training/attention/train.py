"""`ruap train attention`: from recordings to a bundle."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from ruap_ros.model.architecture import Architecture
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.heads.decision.head import DecisionHead
from ruap_ros.model.network import Network
from ruap_training.attention.phases import build_phases
from ruap_training.attention.task import AttentionTask
from ruap_training.decision.train import distill_decision_head
from ruap_training.export import compute_weights_digest
from ruap_training.hub import translate_hub_errors
from ruap_training.loop import fit_task, freeze_backbone
from ruap_training.run import TrainingRun

_SEPARATE_ENCODER_BUNDLE = "default_0_4"
"""The shipped bundle whose objects and view heads fit any attention branch."""
_log = logging.getLogger(__name__)


def train_attention(run: TrainingRun) -> Path:
    """Label the frames, train the attention branch, refit the decision; return the bundle's path.

    On a shared backbone only the attention readout learns, so the other heads stay valid.
    """
    recipe = run.recipe
    training, validation = run.split_samples()
    _log.info("%d frames to train on, %d to validate on", len(training), len(validation))
    torch.manual_seed(recipe.seed)
    network = _build_attention_network(run)
    initial_digest = compute_weights_digest(network.attention)
    is_encoder_frozen = bool(network.architecture.backbone) or not recipe.optimiser.encoder_rate
    is_fine_tuning = run.initial_bundle is not None and is_encoder_frozen
    phase_run = disable_scene_loss(run) if network.architecture.backbone else run
    phases = build_phases(phase_run, network, training, validation)
    labelers = [labeler for phase in phases for labeler in phase.labelers]
    settings = recipe.optimiser.scale_rate(recipe.init_rate if run.initial_bundle else 1)
    for phase in phases:
        stage = run.create_stage(
            phase.name, [one.key for one in labelers], settings, is_fine_tuning=is_fine_tuning
        )
        task = AttentionTask(network, phase.recipe, phase.teacher_weights)
        fit_task(task, *phase.build_datasets(network, run.store), stage)
    if compute_weights_digest(network.attention) == initial_digest:
        _log.warning(
            "attention is unchanged, since training did not lower its loss on the validation "
            "frames; `ruap train adapt` also trains the objects and the decision"
        )
    provenance = run.build_provenance(labelers)
    source = run.initial_bundle
    if source is None and recipe.decision.refit:
        source = Bundle.open(_SEPARATE_ENCODER_BUNDLE)
    thresholds: Mapping[str, float] = {}
    if source:
        # The decision head may read the lane head, so that is copied first.
        _copy_valid_heads(network, Network.load(source))
        run.drop_optional_heads(network)
        provenance += source.manifest.provenance
        if recipe.decision.refit and DecisionHead.name in source.manifest.architecture.heads:
            distill_decision_head(
                run, network, source, training, validation, is_fine_tuning=is_fine_tuning
            )
            thresholds = source.manifest.thresholds
    return run.save_bundle(network, thresholds, provenance)


def disable_scene_loss(run: TrainingRun) -> TrainingRun:
    """Return `run` with the scene maps frozen, as the other heads read them."""
    return replace(run, recipe=run.recipe.model_copy(update={"scene_weight": 0}))


def copy_attention_branch(network: Network) -> Network:
    """Copy `network` without its heads, and with any shared backbone frozen."""
    branch = copy.deepcopy(network)
    branch.drop_heads(*branch.heads)
    freeze_backbone(branch)
    return branch


def _build_attention_network(run: TrainingRun) -> Network:
    """Build a network with no heads. An initial bundle's architecture overrides the recipe's."""
    if run.initial_bundle:
        return copy_attention_branch(run.load_initial_network())
    spec = run.recipe.network.model_copy(update={"scene": run.recipe.scene_weight > 0})
    with translate_hub_errors(spec.encoder):
        return Network(Architecture(attention=spec), run.recipe.preprocessing, pretrained=True)


def _copy_valid_heads(network: Network, source: Network) -> None:
    """Copy each head of `source`, except the decision, that training has not invalidated."""
    architecture = source.architecture
    for name in architecture.heads:
        if name == DecisionHead.name:
            continue
        if architecture.backbone or name in architecture.independent_heads:
            network.copy_head(name, source)
        else:
            _log.warning("head %s belongs to the old encoder; run `ruap train %s` next", name, name)
