"""`ruap train adapt`: from a few minutes of one camera's recordings to a model that suits it."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import RuapError
from ruap_ros.model.color_correction import ColorCorrection
from ruap_ros.model.heads.decision.head import DecisionHead
from ruap_ros.model.heads.objects.head import ObjectsHead
from ruap_ros.model.network import Network
from ruap_ros.model.preprocessing import preprocess_frame
from ruap_ros.postprocessing.detection import Detections
from ruap_training.adapt.color_calibration import estimate_color_correction
from ruap_training.adapt.fine_tuning import Adaptation, AdaptationSplit
from ruap_training.adapt.frame_selection import merge_model_detections, select_frames_to_label
from ruap_training.adapt.report import LossChange, format_report
from ruap_training.adapt.time_estimate import format_time_estimate
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.loop import compute_step_count, evaluate_loss
from ruap_training.objects.dataset import build_full_frame_dataset
from ruap_training.objects.labels import GroundTruthBoxes, build_ground_truth
from ruap_training.objects.mining import run_detector
from ruap_training.objects.task import DetectorTask
from ruap_training.run import TrainingRun

_MAX_COLOR_FRAMES = 200
_TYPICAL_CROPS_PER_FRAME = 3
_log = logging.getLogger(__name__)


class _LabeledFrames(NamedTuple):
    """The training or validation frames that were selected for the teacher."""

    selected: Sequence[Sample]
    unselected: Sequence[Sample]
    corrected: Sequence[Sample]
    """`selected` with the estimated colour correction."""
    teacher_truths: Sequence[GroundTruthBoxes]
    merged_truths: Sequence[GroundTruthBoxes]
    """`teacher_truths` with the model's own detections."""


def adapt_model(run: TrainingRun) -> tuple[Path, str]:
    """Adapt the initial bundle without the recordings' labels; return its path and a report."""
    assert run.initial_bundle is not None
    manifest = run.initial_bundle.manifest
    if ObjectsHead.name not in manifest.architecture.heads:
        raise RuapError(
            f"--init {run.initial_bundle.directory} has no objects head; run `ruap train objects` "
            "on it first"
        )
    # One pass of the teacher then serves the objects and the decision.
    recipe = run.recipe.model_copy(update={"detector": run.recipe.objects.teacher})
    run = replace(run, recipe=recipe)
    store = run.store
    network = run.load_initial_network()
    training, validation, correction = _label_frames(run, network)
    initial_training = _store_corrected(store, training.selected, manifest.palette)
    initial_validation = _store_corrected(store, validation.selected, manifest.palette)
    initial_detections = _detect_objects(network, store, initial_validation)
    color_change = _evaluate_color_correction(run, network, initial_validation, validation)
    if color_change.is_improvement:
        inputs = (training.corrected, validation.corrected)
    else:
        inputs = (initial_training, initial_validation)
        correction = manifest.palette
    adaptation = Adaptation(
        run,
        network,
        AdaptationSplit(inputs[0], training.corrected, training.merged_truths),
        AdaptationSplit(inputs[1], validation.corrected, validation.merged_truths),
        run.build_provenance(),
    )
    unlabeled = _store_corrected(store, training.unselected, correction)
    changes = {
        "Objects": adaptation.adapt_detector(unlabeled),
        "Attention": adaptation.adapt_attention(),
    }
    if DecisionHead.name in network.heads:
        changes["Decision"] = adaptation.adapt_decision()
    detections = _detect_objects(network, store, inputs[1])
    report = format_report(
        color_change, changes, initial_detections, detections, validation.merged_truths
    )
    return run.save_bundle(network, manifest.thresholds, adaptation.provenance, correction), report


def _label_frames(
    run: TrainingRun, network: Network
) -> tuple[_LabeledFrames, _LabeledFrames, ColorCorrection | None]:
    """Estimate the colour correction, and label a selection of each split under it."""
    recipe = run.recipe.adapt
    training, validation = run.split_samples()
    frame_count = len(training) + len(validation)
    training_count, validation_count = (
        max(1, round(recipe.frames * len(split) / frame_count)) for split in (training, validation)
    )
    crop_count = _TYPICAL_CROPS_PER_FRAME * min(training_count, len(training))
    step_count = compute_step_count(crop_count, recipe.objects)
    _log.info("%s", format_time_estimate(run.recipe, network, frame_count, step_count))
    color_samples = training[:: math.ceil(len(training) / _MAX_COLOR_FRAMES)]
    correction = estimate_color_correction(_iter_corrected(run.store, color_samples, None))
    return (
        _label_split(run, network, training, training_count, correction),
        _label_split(run, network, validation, validation_count, correction),
        correction,
    )


def _label_split(
    run: TrainingRun,
    network: Network,
    samples: Sequence[Sample],
    count: int,
    correction: ColorCorrection | None,
) -> _LabeledFrames:
    frames = _iter_corrected(run.store, samples, correction)
    detections = list(run_detector(network, frames, len(samples), "Searching for hazards"))
    indices = select_frames_to_label(detections, count)
    selected = [samples[index] for index in indices]
    unselected = [samples[index] for index in sorted(set(range(len(samples))) - set(indices))]
    corrected = _store_corrected(run.store, selected, correction)
    truths = build_ground_truth(corrected, run.store, run.recipe.objects.teacher)
    merged_truths = [
        merge_model_detections(truth, detections[index])
        for truth, index in zip(truths, indices, strict=True)
    ]
    return _LabeledFrames(selected, unselected, corrected, truths, merged_truths)


def _iter_corrected(
    store: SampleStore, samples: Sequence[Sample], correction: ColorCorrection | None
) -> Iterator[Pixels]:
    """Yield the image that a model with `correction` sees of each of `samples`."""
    for sample in samples:
        yield preprocess_frame(store.read_image(sample), color_correction=correction).image


def _store_corrected(
    store: SampleStore, samples: Sequence[Sample], correction: ColorCorrection | None
) -> list[Sample]:
    images = _iter_corrected(store, samples, correction)
    return [store.add_frame(rgb, sample.name) for rgb, sample in zip(images, samples, strict=True)]


def _detect_objects(
    network: Network, store: SampleStore, samples: Sequence[Sample]
) -> list[Detections]:
    return list(run_detector(network, map(store.read_image, samples), len(samples), "Comparing"))


def _evaluate_color_correction(
    run: TrainingRun, network: Network, uncorrected: Sequence[Sample], frames: _LabeledFrames
) -> LossChange:
    """Compare the initial detector's loss on `uncorrected` and on the corrected `frames`."""
    task = DetectorTask(network)
    losses = []
    for samples in (uncorrected, frames.corrected):
        dataset = build_full_frame_dataset(samples, frames.teacher_truths, run.store, task.layout)
        losses.append(evaluate_loss(task, dataset, run.recipe.adapt.objects.batch))
    return LossChange(*losses)
