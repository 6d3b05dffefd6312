"""`ruap train medirl`. The encoder and all other heads stay as they are."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from ruap_ros.core.errors import SourceError
from ruap_ros.model.bundle import Provenance
from ruap_ros.model.heads.medirl.head import MedirlHead
from ruap_ros.model.heads.medirl.network import MedirlNetwork
from ruap_ros.model.heads.medirl.planes import TEMPORAL_PLANES
from ruap_ros.model.network import Network
from ruap_training.accelerator import get_accelerator
from ruap_training.cache import CacheStage
from ruap_training.datasets.samples import Clip, split_clips, subsample_clips
from ruap_training.loop import fit_task
from ruap_training.medirl.dataset import ScanpathDataset
from ruap_training.medirl.demonstrations import (
    build_demonstrations,
    describe_scanpath_sources,
    select_stopping_events,
)
from ruap_training.medirl.feature_cache import CachedFrame, FeatureCache, fit_projection
from ruap_training.medirl.task import RewardTask, compute_paper_rate_factor
from ruap_training.recipes.schema import MedirlRecipe
from ruap_training.run import TrainingRun

_log = logging.getLogger(__name__)


def train_medirl(run: TrainingRun, depth_model: Path | None = None) -> Path:
    """Train MEDIRL's reward, and return the new bundle's path.

    It trains on people's scanpaths first and then, if any frames have none, on sampled ones too.
    `depth_model` is an ONNX model for the frames that have no measured depth.
    """
    recipe = run.recipe.medirl
    run.lock_output_directory()
    network = run.load_initial_network()
    is_fine_tuning = MedirlHead.name in network.heads
    run.drop_optional_heads(network)
    _set_medirl_head(run, network)
    policy = network.get_head(MedirlNetwork).policy
    features = FeatureCache(network, run.store.cache, depth_model)
    clips = _select_frames(run, features.collect_clips(run.recordings, run.inputs))
    training, validation = split_clips(clips, run.recipe.sampling.validation)
    sources = describe_scanpath_sources(training + validation)
    _log.info("%s", "\n".join(sources))
    for name, datasets in _build_phases(training, validation, features.stage, recipe).items():
        stage = run.create_stage(
            name,
            features.key,
            recipe.optimiser,
            is_fine_tuning=is_fine_tuning,
            schedule=compute_paper_rate_factor,
        )
        fit_task(RewardTask(policy), datasets[0], datasets[1], stage)
    untrained = [one for one in TEMPORAL_PLANES if not policy.reward.get_input_weights(one).any()]
    if untrained:
        _log.info("no training signal, and so no effect: %s", ", ".join(untrained))
    provenance = run.build_provenance() + Provenance(trained_on=sources)
    return run.save_bundle(network, run.initial_thresholds, provenance)


def _set_medirl_head(run: TrainingRun, network: Network) -> None:
    """Give `network` the recipe's MEDIRL head, with the weights of any that it has."""
    trained_head = network.heads.get(MedirlHead.name)
    torch.manual_seed(run.recipe.seed)
    network.set_head(MedirlHead.name, run.recipe.medirl.network)
    network.eval().to(get_accelerator().device)
    if trained_head:
        network.get_head(MedirlNetwork).load_state_dict(trained_head.state_dict())
    else:
        fit_projection(network, run.recordings)


def _select_frames(run: TrainingRun, clips: Sequence[Clip[CachedFrame]]) -> list[Clip[CachedFrame]]:
    """Keep only the frames with gaze of a clip that has any, and subsample the other clips."""
    if run.recipe.medirl.stopping_events:
        clips = [select_stopping_events(clip) for clip in clips]
    with_gaze = []
    without_gaze = []
    for clip in clips:
        if frames := [frame for frame in clip.samples if frame.has_gaze]:
            with_gaze.append(Clip(clip.recording, frames))
        elif clip.samples:
            without_gaze.append(clip)
    if not with_gaze and not without_gaze:
        raise SourceError(
            "medirl.stopping_events is true, but the vehicle never stops; set it to false in the "
            "recipe"
        )
    return with_gaze + subsample_clips(without_gaze, run.recipe.sampling.max_frames)


def _build_phases(
    training: Sequence[CachedFrame],
    validation: Sequence[CachedFrame],
    features: CacheStage,
    recipe: MedirlRecipe,
) -> dict[str, list[ScanpathDataset]]:
    """Build the training and the validation set of each phase, by the phase's name."""
    people_only: list[ScanpathDataset] = []
    combined: list[ScanpathDataset] = []
    for frames in (training, validation):
        demonstrations = build_demonstrations(frames, recipe)
        sampled = [frame for frame in frames if not frame.fixations]
        for datasets, sampled_frames in ((people_only, []), (combined, sampled)):
            datasets.append(
                ScanpathDataset(
                    demonstrations, sampled_frames, features, recipe.network, recipe.repeats
                )
            )
    if not all(map(len, combined)):
        raise SourceError(
            "too few attentive sequences of fixations to train and validate on at "
            f"medirl.most_astray = {recipe.most_astray}; give more recordings, or raise that key"
        )
    phases = {"scanpaths": people_only} if all(map(len, people_only)) else {}
    if any(dataset.sampled_frames for dataset in combined):
        phases["drawn"] = combined
    return phases
