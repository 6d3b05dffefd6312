"""`ruap train objects`: the detector, then the object GCN. The other heads stay as they are."""

import logging
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import SourceError
from ruap_ros.model.heads.objects.head import ObjectsHead
from ruap_ros.model.heads.objects.network import ObjectsNetwork
from ruap_ros.model.heads.objects.spec import (
    CLASS_NAMES,
    LIGHT_CLASSES,
    REASON_TO_CLASS,
    ObjectsSpec,
)
from ruap_ros.model.network import Network
from ruap_training.accelerator import get_accelerator
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.export import compute_weights_digest
from ruap_training.hub import translate_hub_errors
from ruap_training.labeling import label_samples, open_labeler_stage
from ruap_training.loop import compute_step_count, fit_task
from ruap_training.objects import reasons
from ruap_training.objects.cutouts import extract_cutouts
from ruap_training.objects.dataset import (
    CropCenter,
    DetectionDataset,
    build_full_frame_dataset,
    sample_crop_centers,
    scale_batch_to_full_size,
)
from ruap_training.objects.labels import GroundTruthBoxes, build_ground_truth
from ruap_training.objects.mining import mine_hard_negatives, run_detector
from ruap_training.objects.task import DetectorTask
from ruap_training.run import TrainingRun
from ruap_training.schedule import compute_stage_rate_factor

_MIN_FRAMES_FOR_RETRAINING = 2000
"""With fewer frames, a trained detector is only fine-tuned, and the object GCN is kept."""
_log = logging.getLogger(__name__)


class LabeledSplit(NamedTuple):
    """The training or the validation frames, with each one's objects."""

    samples: Sequence[Sample]
    truths: Sequence[GroundTruthBoxes]


def train_objects(run: TrainingRun) -> Path:
    """Add an objects head to the initial bundle or train its own; return the new bundle's path."""
    recipe = run.recipe.objects
    training, validation = (
        LabeledSplit(samples, build_ground_truth(samples, run.store, recipe.teacher))
        for samples in run.split_samples()
    )
    network = run.load_initial_network()
    spec = network.architecture.heads.get(ObjectsHead.name)
    is_trained = spec is not None and run.recipe.keep_heads
    if not is_trained:
        spec = ObjectsSpec(detector=recipe.network, labels=())
        torch.manual_seed(run.recipe.seed)
        with translate_hub_errors(recipe.network.encoder):
            network.set_head(ObjectsHead.name, spec, pretrained=True)
        network.to(get_accelerator().device)
    assert isinstance(spec, ObjectsSpec)
    labels = _select_learnable_classes(training, spec.labels, recipe.min_examples)
    is_fine_tuning = is_trained and len(training.samples) < _MIN_FRAMES_FOR_RETRAINING
    _fit_detector(
        run, network, training, validation, is_trained=is_trained, is_fine_tuning=is_fine_tuning
    )
    thresholds = spec.thresholds
    if not is_fine_tuning:
        thresholds = fit_object_graph(run, network, training, validation, spec.thresholds)
    thresholds = {k: v for k, v in thresholds.items() if REASON_TO_CLASS[k] in labels}
    _log.info("objects: %s; reasons: %s", ", ".join(labels), ", ".join(thresholds) or "none")
    update_objects_spec(network, labels=labels, thresholds=thresholds, attention=recipe.attention)
    return run.save_bundle(network, run.initial_thresholds, run.build_provenance())


def fit_object_graph(
    run: TrainingRun,
    network: Network,
    training: LabeledSplit,
    validation: LabeledSplit,
    known_reasons: Collection[str],
) -> dict[str, float]:
    """Train and calibrate the object GCN of `network` on its own detections.

    Returns:
        The thresholds of `known_reasons`, and of the reasons that `training` shows often enough.
    """
    recipe = run.recipe.objects
    reasons.enable_lane_features(network)
    labeler = reasons.DetectionLabeler(network)
    label_samples([labeler], [*training.samples, *validation.samples], run.store)
    detections = open_labeler_stage(labeler, run.store.cache)
    graph = network.get_head(ObjectsNetwork).graph
    read_lane_mask = partial(_read_lane_mask, run.store)
    training_set = reasons.GraphDataset(*training, detections, read_lane_mask)
    validation_set = reasons.GraphDataset(*validation, detections, read_lane_mask)
    stage = run.create_stage("reasons", labeler.key, recipe.graph)
    fit_task(reasons.GraphTask(graph), training_set, validation_set, stage)
    counts = reasons.count_reasons(training_set)
    return {
        reason: threshold
        for reason, threshold in reasons.calibrate_graph(graph, validation_set).items()
        if reason in known_reasons or counts[reason] >= recipe.min_examples
    }


def update_objects_spec(network: Network, **fields: object) -> None:
    """Replace `fields` in the spec of the objects head of `network`."""
    spec = network.architecture.heads[ObjectsHead.name].model_copy(update=fields)
    network.architecture = network.architecture.replace_head(ObjectsHead.name, spec)


def _read_lane_mask(store: SampleStore, sample: Sample) -> Array | None:
    return store.read_lane_mask(sample) if sample.lanes else None


def _select_learnable_classes(
    training: LabeledSplit, known_classes: Collection[str], min_examples: int
) -> tuple[str, ...]:
    """Return `known_classes` and those with `min_examples` boxes. The lights count as one."""
    counts = {
        name: sum(int(truth.match_classes(name).sum()) for truth in training.truths)
        for name in CLASS_NAMES
    }
    _log.info("to learn from: %s", ", ".join(f"{count} {name}" for name, count in counts.items()))
    counts |= dict.fromkeys(LIGHT_CLASSES, sum(counts[name] for name in LIGHT_CLASSES))
    labels = tuple(
        name for name in CLASS_NAMES if name in known_classes or counts[name] >= min_examples
    )
    if not labels:
        raise SourceError(
            f"no class has objects.min_examples = {min_examples} boxes, the most being "
            f"{max(counts.values())}; give more frames, or lower that key in the recipe"
        )
    return labels


def _fit_detector(
    run: TrainingRun,
    network: Network,
    training: LabeledSplit,
    validation: LabeledSplit,
    *,
    is_trained: bool,
    is_fine_tuning: bool,
) -> None:
    """Train on crops and then on full-size views, under one schedule, mining before each."""
    recipe = run.recipe.objects
    task = DetectorTask(network)
    initial_digest = compute_weights_digest(task.detector)
    settings = recipe.optimiser.scale_rate(recipe.init_rate if is_trained else 1)
    cutouts = extract_cutouts(*training, run.store)
    centers = sample_crop_centers(training.truths)
    validation_set = build_full_frame_dataset(*validation, run.store, task.layout)
    total_step_count = compute_step_count(len(centers), settings)
    boundary = 1 - recipe.whole_frames
    for name, start, end in (("crops", 0.0, boundary), ("frames", boundary, 1.0)):
        if start == end:
            continue
        # A frozen backbone pools over the whole image, so a crop would give it other features.
        is_full_size = name == "frames" or task.backbone is not None
        stage_settings = settings.set_step_count(total_step_count * (end - start))
        if is_full_size:
            stage_settings = scale_batch_to_full_size(stage_settings, task.layout)
        stage = run.create_stage(
            f"objects_{name}",
            (),
            stage_settings,
            is_fine_tuning=is_fine_tuning,
            schedule=partial(compute_stage_rate_factor, start, end, settings.warmup),
        )
        negatives = []
        if is_trained or start > 0:
            negatives = _load_hard_negatives(run, stage.key + name, network, training)
        training_set = DetectionDataset(
            *training, centers + negatives, run.store, task.layout, cutouts, is_full_size
        )
        fit_task(task, training_set, validation_set, stage)
    if compute_weights_digest(task.detector) == initial_digest:
        _log.warning(
            "the detector is unchanged, since training did not lower its loss on the %d validation "
            "frames; check the boxes, or give more frames or steps",
            len(validation.samples),
        )


def _load_hard_negatives(
    run: TrainingRun, key: str, network: Network, training: LabeledSplit
) -> list[CropCenter]:
    """Mine the hard negatives, or read them from the cache, so that a resumed run has the same."""
    frame_count = len(training.samples)
    with get_accelerator().main_process_first():
        frames = map(run.store.read_image, training.samples)
        detections = run_detector(network, frames, frame_count, "Mining hard negatives")
        centers = mine_hard_negatives(detections, training.truths, frame_count)
        rows = run.store.cache.open_stage("false_hazards").get_or_compute_rows(key, centers)
    _log.info("%d crops of hard negatives", len(rows))
    return [CropCenter(index, (x, y)) for index, (x, y) in rows]
