"""`ruap train network`: label the frames, train all heads on one backbone, and calibrate them."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ruap_ros.core.errors import RuapError, SourceError
from ruap_ros.core.frame import Recording
from ruap_ros.model.architecture import SHARED_INPUT, Architecture
from ruap_ros.model.bundle import Provenance
from ruap_ros.model.heads.decision.network import DecisionNetwork
from ruap_ros.model.heads.decision.spec import DecisionSpec
from ruap_ros.model.heads.lanes.spec import LanesConfig
from ruap_ros.model.heads.objects.detector import Detector
from ruap_ros.model.heads.objects.head import ObjectsHead
from ruap_ros.model.heads.objects.network import ObjectsNetwork
from ruap_ros.model.heads.objects.spec import ObjectsSpec
from ruap_ros.model.heads.view.spec import ViewSpec
from ruap_ros.model.network import Network
from ruap_training.attention.phases import TrainingPhase, build_teacher_phase
from ruap_training.datasets.samples import Sample, split_clips
from ruap_training.decision.calibration import calibrate_logits
from ruap_training.labeling import label_samples, open_labeler_stage
from ruap_training.loop import compute_step_count, fit_task, iter_batches
from ruap_training.multitask.attention_targets import AttentionTargetReader, DistillationLabeler
from ruap_training.multitask.dataset import (
    UNLABELED_OBJECTS,
    FrameRole,
    LabelledFrame,
    MultitaskDataset,
)
from ruap_training.multitask.decision_labels import DECISION_LABELS
from ruap_training.multitask.frames import (
    collect_cutouts,
    find_hard_negative_frames,
    repeat_rare_frames,
)
from ruap_training.multitask.initialization import embed_detector, freeze_first_layers
from ruap_training.multitask.task import MultitaskTask
from ruap_training.objects.labels import GroundTruthBoxes, build_ground_truth
from ruap_training.objects.train import LabeledSplit, fit_object_graph, update_objects_spec
from ruap_training.run import TrainingRun
from ruap_training.schedule import compute_stage_rate_factor
from ruap_training.view.train import (
    VALIDATION_REPEAT_COUNT,
    build_view_dataset,
    calibrate_view_head,
)

FRAME_LONG_SIDE = 1280
"""The longest side of a cached frame: twice the input's, so that zoomed views stay sharp."""
_FINAL_STRENGTH = 0.5
_CALIBRATION_BATCH_SIZE = 32
_log = logging.getLogger(__name__)


class ExtraSources(NamedTuple):
    """What `train network` reads beside the run's road frames."""

    close_ups: Sequence[Recording] = ()
    """Photos of road users and signs, which train the detector alone."""
    others: Sequence[Recording] = ()
    """Photos of no road, for the view head and the detector."""


class TrainingData(NamedTuple):
    """The labelled frames, and the source of their attention targets."""

    training: Sequence[LabelledFrame]
    validation: Sequence[LabelledFrame]
    phase: TrainingPhase
    targets: AttentionTargetReader

    def build_dataset(self, run: TrainingRun, frames: Sequence[LabelledFrame]) -> MultitaskDataset:
        """Build a data set of `frames`, with no cut-outs to paste."""
        return MultitaskDataset(frames, run.store, self.targets, self.targets.teacher_count, {})


def train_network(run: TrainingRun, extras: ExtraSources) -> Path:
    """Train a network with a shared backbone from the initial bundle; return its bundle's path."""
    if not run.recipe.scene_weight:
        raise RuapError("scene_weight is 0, but `train network` needs the scene maps; raise it")
    network = build_initial_network(run)
    data = prepare_data(run, network, extras)
    task = fit_network(run, network, data)
    thresholds = calibrate_decision_head(task, data.build_dataset(run, data.validation))
    finish_heads(run, network, data)
    other_names = tuple(dict.fromkeys(one.name for one in (*extras.close_ups, *extras.others)))
    provenance = run.build_provenance(data.phase.labelers) + Provenance(trained_on=other_names)
    return run.save_bundle(network, thresholds, provenance)


def build_initial_network(run: TrainingRun) -> Network:
    """Continue from the initial bundle's shared backbone, or build one for its detector's trunk."""
    source = run.load_initial_network()
    objects_spec = source.architecture.heads.get(ObjectsHead.name)
    if not isinstance(objects_spec, ObjectsSpec):
        raise RuapError("--init has no objects head; give one that has, such as default")
    heads = {
        "view": ViewSpec(),
        "lanes": LanesConfig(),
        "objects": objects_spec,
        "decision": DecisionSpec(labels=DECISION_LABELS, reads_lanes=True),
    }
    torch.manual_seed(run.recipe.seed)
    if source.architecture.backbone:
        stale_heads = source.heads.keys() - heads.keys()
        for name in stale_heads:
            _log.warning("head %s needs the old backbone; run `ruap train %s` next", name, name)
        source.drop_heads(*stale_heads)
        if source.architecture.heads.get("decision") != heads["decision"]:
            source.drop_heads("decision")
        for name in [name for name in heads if name not in source.heads]:
            source.set_head(name, heads[name])
        return source
    backbone = run.recipe.multitask.backbone
    detector = objects_spec.detector
    if (backbone.encoder, backbone.last_layer) != (detector.encoder, detector.cut):
        raise RuapError(
            f"multitask.backbone has {backbone.encoder} up to {backbone.last_layer}, but the "
            f"detector of --init has {detector.encoder} up to {detector.cut}; make them equal"
        )
    network = Network(Architecture(backbone=backbone, heads=heads), SHARED_INPUT)
    graph_weights = source.get_head(ObjectsNetwork).graph.state_dict()
    network.get_head(ObjectsNetwork).graph.load_state_dict(graph_weights)
    return network.to(source.mean.device)


def prepare_data(run: TrainingRun, network: Network, extras: ExtraSources) -> TrainingData:
    """Sample and label all frames."""
    road_splits = run.split_samples()
    if not all(any(sample.lanes for sample in samples) for samples in road_splits):
        raise SourceError(
            "the training and the validation frames each need a lane mask; give --lanes DIR, with "
            "a PNG named like each frame"
        )
    training, validation = (_label_frames(run, samples, "road") for samples in road_splits)
    truths = {frame.sample.id: frame.truth for frame in (*training, *validation)}
    phase, targets = _label_attention(run, network, *road_splits, truths)
    photos: dict[FrameRole, Sequence[Recording]] = {
        "close_up": extras.close_ups,
        "other": extras.others,
    }
    for role, recordings in photos.items():
        if recordings:
            clips = run.store.collect_samples(recordings)
            training_photos, validation_photos = split_clips(clips, run.recipe.sampling.validation)
            training += _label_frames(run, training_photos, role)
            validation += _label_frames(run, validation_photos, role)
    return TrainingData(training, validation, phase, targets)


def fit_network(run: TrainingRun, network: Network, data: TrainingData) -> MultitaskTask:
    """Train with full augmentation and then with less, under one learning-rate schedule."""
    config = run.recipe.multitask
    source = run.load_initial_network()
    training = _build_training_set(run, source, data)
    validation = data.build_dataset(run, data.validation)
    if isinstance(detector := source.get_head(ObjectsNetwork).detector, Detector):
        indices = np.linspace(0, len(training) - 1, min(len(training), config.optimiser.batch))
        images = [training[index, index]["pixels"] for index in indices.astype(int).tolist()]
        embed_detector(network, detector, torch.from_numpy(np.stack(images)).to(source.mean.device))
    freeze_first_layers(network, config.frozen_layers)
    task = MultitaskTask(network, run.recipe, data.phase.teacher_weights)
    total_step_count = compute_step_count(len(training), config.optimiser)
    frame_keys = [(frame.sample.id, frame.sample.lanes) for frame in data.training]
    boundary = 1 - config.final_fraction
    stages = (("network", 0.0, boundary, 1.0), ("network_final", boundary, 1.0, _FINAL_STRENGTH))
    for index, (name, start, end, strength) in enumerate(stages):
        settings = config.optimiser.set_step_count(total_step_count * (end - start))
        schedule = partial(compute_stage_rate_factor, start, end, settings.warmup)
        stage = run.create_stage(
            name, frame_keys, settings, schedule=schedule, keep_last_weights=True
        )
        stage = replace(stage, seed=stage.seed + index)
        fit_task(task, replace(training, strength=strength), validation, stage)
    return task


@torch.no_grad()
def calibrate_decision_head(task: MultitaskTask, validation: MultitaskDataset) -> dict[str, float]:
    """Calibrate the region GCN on `validation`, in place, and return its thresholds."""
    head = task.network.get_head(DecisionNetwork)
    head.calibration.copy_(torch.eye(2, 1))
    logits = []
    labels = []
    for batch in iter_batches(validation, _CALIBRATION_BATCH_SIZE):
        attention = task.predict_attention(batch["pixels"])
        lanes = task.network.compute_lanes(attention)
        assert lanes is not None
        logits.append(task.compute_decision_logits(batch["pixels"], attention, lanes).cpu().numpy())
        labels.append(batch["decision"].cpu().numpy())
    calibration, thresholds = calibrate_logits(np.concatenate(logits), np.concatenate(labels))
    head.calibration.copy_(torch.from_numpy(calibration))
    return dict(zip(head.spec.labels, thresholds, strict=True))


def finish_heads(run: TrainingRun, network: Network, data: TrainingData) -> None:
    """Train the object GCN on the new detector's output, and set the view threshold."""
    training = _select_role(data.training, "road")
    validation = _select_role(data.validation, "road")
    spec = network.architecture.heads[ObjectsHead.name]
    assert isinstance(spec, ObjectsSpec)
    thresholds = fit_object_graph(run, network, training, validation, spec.thresholds)
    update_objects_spec(network, thresholds=thresholds, attention=run.recipe.objects.attention)
    if photos := _select_role(data.validation, "other").samples:
        views = build_view_dataset(
            run, network, validation.samples, photos, VALIDATION_REPEAT_COUNT
        )
        calibrate_view_head(network, views)


def _label_frames(
    run: TrainingRun, samples: Sequence[Sample], role: FrameRole
) -> list[LabelledFrame]:
    """Give `samples` their boxes. The teacher labels those that have none, except `other` ones."""
    labeled = [sample for sample in samples if sample.boxes or role != "other"]
    truths = build_ground_truth(labeled, run.store, run.recipe.objects.teacher)
    truth_by_id = {sample.id: truth for sample, truth in zip(labeled, truths, strict=True)}
    return [LabelledFrame(one, truth_by_id.get(one.id, UNLABELED_OBJECTS), role) for one in samples]


def _label_attention(
    run: TrainingRun,
    network: Network,
    training: Sequence[Sample],
    validation: Sequence[Sample],
    truths: Mapping[str, GroundTruthBoxes],
) -> tuple[TrainingPhase, AttentionTargetReader]:
    """Label evenly spaced frames with the teachers, and the rest with the initial bundle."""
    source = run.load_initial_network()
    teacher_frame_count = run.recipe.multitask.teacher_frames
    stride = 1
    if teacher_frame_count and source.attention.scene is not None:
        stride = math.ceil(len(training) / teacher_frame_count)
    phase = build_teacher_phase(run, network, training[::stride], validation[::stride], truths)
    teacher_ids = frozenset(sample.id for sample in (*phase.training, *phase.validation))
    labeler = DistillationLabeler(source, run.recipe.knowledge, truths)
    remaining = [sample for sample in (*training, *validation) if sample.id not in teacher_ids]
    label_samples([labeler], remaining, run.store)
    distilled = open_labeler_stage(labeler, run.store.cache)
    teacher_count = len(phase.teacher_weights)
    return phase, AttentionTargetReader(phase.read_targets, teacher_count, teacher_ids, distilled)


def _build_training_set(run: TrainingRun, source: Network, data: TrainingData) -> MultitaskDataset:
    """Add the hard negatives of `source`, repeat the rare frames, and collect the cut-outs."""
    stride = math.ceil(len(data.training) / run.recipe.multitask.mining_frames)
    negatives = find_hard_negative_frames(source, data.training[::stride], run.store)
    _log.info("%d frames to train on, with %d hard negatives", len(data.training), len(negatives))
    frames = [*repeat_rare_frames(data.training), *negatives]
    frames += [frame for frame in frames if frame.sample.id in data.targets.teacher_ids]
    return replace(
        data.build_dataset(run, frames), cutouts=collect_cutouts(data.training, run.store)
    )


def _select_role(frames: Sequence[LabelledFrame], role: FrameRole) -> LabeledSplit:
    selected = [frame for frame in frames if frame.role == role]
    return LabeledSplit([frame.sample for frame in selected], [frame.truth for frame in selected])
