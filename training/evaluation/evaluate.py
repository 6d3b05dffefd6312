"""Replaying recordings through models, and accumulating every score that their labels allow."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.concurrency import prefetch_items
from ruap_ros.core.cues import Cues
from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.frame import (
    SECOND,
    Frame,
    MalformedFrameCounter,
    Recording,
    get_frame_cues,
    subsample_frames,
)
from ruap_ros.core.progress import track_progress
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.bag_cues import read_motion
from ruap_ros.sources.datasets.camera_settings import apply_camera_settings, get_camera_transform
from ruap_ros.sources.datasets.example import Annotation, Example, Gaze, to_example
from ruap_training.evaluation.behavior import BehaviorScores
from ruap_training.evaluation.collisions import CollisionScores
from ruap_training.evaluation.comparison import Comparison
from ruap_training.evaluation.comparison_result import (
    GAZE,
    LABELS,
    TEACHERS,
    Disagreements,
    build_comparison_result,
)
from ruap_training.evaluation.decisions import DecisionScores
from ruap_training.evaluation.gaze import GazePrior, GazeScores
from ruap_training.evaluation.hazards import (
    CLIP_RATE,
    HazardScores,
    derive_hazard_labels,
    is_detected,
)
from ruap_training.evaluation.lanes import LaneScores, compute_lane_ious
from ruap_training.evaluation.leakage import DataLeakageCheck
from ruap_training.evaluation.models import Model, get_predictors, list_models_with_head
from ruap_training.evaluation.report_images import ReportImages, ScoredFrame
from ruap_training.evaluation.robustness import Corrupter, RobustnessScores
from ruap_training.evaluation.scanpaths import ScanpathScores
from ruap_training.evaluation.statistics import BLOCK_SECONDS, FramePosition, assign_drives

GAZE_DATASET_RATE = 3.0


class Evaluation:
    """Scores `models`, and compares each with `reference`.

    Args:
        models: The models by name.
        reference: One of their names.
        rate: Frames a second. None means 3 for a gaze dataset, 10 for clips with boxes, else all.
        keep_empty_gaze: Whether frames with an all-zero gaze map are scored.
    """

    def __init__(
        self,
        models: Mapping[str, Model],
        reference: str,
        *,
        rate: float | None = None,
        keep_empty_gaze: bool = False,
    ) -> None:
        self.models = models
        self._reference = reference
        self._rate = rate
        self._keep_empty_gaze = keep_empty_gaze
        self._first_model = next(iter(models))
        self._decision_models = list_models_with_head(models, "decision")
        lane_models = list_models_with_head(models, "lanes")
        predictors = get_predictors(models)

        self.behavior = {name: BehaviorScores() for name in models}
        self.images = ReportImages(self._first_model)
        self.comparisons = {
            basis: Comparison(self._decision_models) for basis in (LABELS, GAZE, TEACHERS)
        }
        self.disagreements = Disagreements(reference, lane_models)
        self.leakage = DataLeakageCheck(
            {name: predictor.bundle.manifest.provenance for name, predictor in predictors.items()}
        )
        self._gaze_prior = GazePrior()
        self._gaze: GazeScores | None = None
        self._decisions = DecisionScores()
        self._scanpaths = ScanpathScores(predictors)
        self._hazards = HazardScores()
        self._collisions = CollisionScores([])
        self._collision_summary: dict[str, Any] = {}
        self._lanes = LaneScores(self._decision_models, lane_models)

        self._frame_count = 0
        self._elapsed_s = 0.0
        self._group = 0
        """Counts the stills, and the periods of BLOCK_SECONDS. A gallery has one frame of each."""

    def score_recordings(self, recordings: Sequence[Recording]) -> None:
        """Replay each of `recordings` through every model, and accumulate the scores."""
        start = time.monotonic()
        malformed = MalformedFrameCounter()
        self._collisions = CollisionScores(recordings)
        for _, _, gaze in self._iter_gaze_frames(recordings, "Reading gaze of"):
            self._gaze_prior.add_frame(gaze)
        if self._gaze_prior.frame_count:
            self._gaze = GazeScores(self._gaze_prior)
        for drive, recording in zip(assign_drives(recordings), recordings, strict=True):
            steps = prefetch_items(self._run_models(recording, malformed))
            self._score_recording(recording, drive, steps)
        if not self._frame_count:
            raise SourceError(malformed.describe_empty_source())
        self._collision_summary = self._collisions.summarize_scores()
        self.comparisons[LABELS].add_collision_clips(self._collision_summary.get("models", {}))
        self._elapsed_s = time.monotonic() - start

    def measure_robustness(
        self, recordings: Sequence[Recording], corrupter: Corrupter
    ) -> dict[str, Any]:
        """Return `robustness` of metrics.json, from a separate pass over the frames with gaze."""
        scores = RobustnessScores(self.models, corrupter)
        cropped = [apply_camera_settings(recording) for recording in recordings]
        for frame, rgb, gaze in self._iter_gaze_frames(cropped, "Corrupting"):
            scores.add_frame(frame, rgb, gaze)
        if summary := scores.summarize_scores(self._reference):
            return summary
        raise SourceError("--corruptions scores against gaze, and this source has none; omit it")

    def summarize_scores(self) -> dict[str, Any]:
        """Return the accumulated part of metrics.json."""
        rows = self._gaze.summarize_models() if self._gaze else {}
        for name, model in self.models.items():
            rows[name] = (
                rows.get(name, {}) | model.metadata | self.behavior[name].summarize_scores()
            )
        summary = {
            "verdict": {
                name: build_comparison_result(name, self.comparisons, self.disagreements)
                for name in self.models
                if name != self._reference
            },
            "frames": self._frame_count,
            "frames_with_gaze": self._gaze_prior.frame_count,
            "frames_per_second": self._frame_count / self._elapsed_s,
            "reference": self._reference,
            "models": rows,
            "decisions": self._decisions.summarize_scores(),
            "hazards": self._hazards.summarize_scores(),
            "lanes": self._lanes.summarize_scores(),
            "collisions": self._collision_summary,
            "scanpaths": self._scanpaths.summarize_scores(),
        }
        if self._gaze:
            summary["differences"] = self._gaze.summarize_differences(self._reference)
            summary["hard_subsets"] = self._gaze.summarize_hard_subsets()
            summary["tasks"] = self._gaze.summarize_tasks()
        return summary

    def _sample_frames(self, recording: Recording, activity: str) -> Iterator[Frame]:
        frames = track_progress(
            recording.frames(), f"{activity} {recording.name}", recording.length
        )
        if self._rate:
            return subsample_frames(frames, self._rate)
        if recording.dataset:
            return subsample_frames(frames, GAZE_DATASET_RATE)
        return subsample_frames(frames, CLIP_RATE) if recording.has_boxes else frames

    def _read_gaze(self, example: Example, rgb: Pixels) -> Gaze | None:
        if example.gaze is None:
            if self._gaze:
                record_skipped_item("frames without gaze", example.name)
            return None
        try:
            gaze = example.gaze(rgb)
        except FrameError as error:
            record_skipped_item("unreadable gaze", f"{example.name}: {error}")
            return None
        if gaze.map.any() or self._keep_empty_gaze:
            return gaze
        record_skipped_item("all-zero gaze", example.name)
        return None

    def _iter_gaze_frames(
        self, recordings: Sequence[Recording], activity: str
    ) -> Iterator[tuple[Frame, Pixels, Gaze]]:
        for recording in recordings:
            if not recording.has_gaze:
                continue
            examples = map(to_example, self._sample_frames(recording, activity))
            with_gaze = (example for example in examples if example.gaze)
            decoded = MalformedFrameCounter(quiet=True).decode_frames(with_gaze)
            for example, rgb in prefetch_items(decoded):
                if gaze := self._read_gaze(example, rgb):
                    yield example, rgb, gaze

    def _run_models(
        self, recording: Recording, malformed: MalformedFrameCounter
    ) -> Iterator[ScoredFrame]:
        for model in self.models.values():
            model.reset()
        frames = self._sample_frames(recording, "Scoring")
        for frame, rgb in prefetch_items(_decode_with_cues(frames, malformed)):
            transform = get_camera_transform(recording.camera, rgb)
            predictions = {}
            latencies = {}
            for name, model in self.models.items():
                start = time.perf_counter()
                predictions[name] = model(rgb, frame, recording.stream)
                latencies[name] = time.perf_counter() - start
            yield ScoredFrame(frame, rgb, transform, predictions, latencies)

    def _score_recording(
        self, recording: Recording, drive: int, steps: Iterator[ScoredFrame]
    ) -> None:
        for behavior in self.behavior.values():
            behavior.begin_recording(recording.name)
        self._hazards.begin_recording()
        previous = None
        previous_period = math.nan
        for step in steps:
            seconds = None if step.frame.time is None else step.frame.time / SECOND
            position = FramePosition(drive, math.nan if seconds is None else seconds)
            period = position.seconds // BLOCK_SECONDS
            self._group += period != previous_period
            for name, prediction in step.predictions.items():
                self.behavior[name].add_frame(prediction, seconds, step.latencies[name])
            self._score_frame(step, previous, position)
            self._collisions.add_frame(recording, step.frame, step.predictions)
            self.disagreements.add_frame(step.frame.name, step.rgb, step.predictions, self._group)
            self.leakage.add_frame(step.rgb, step.transform)
            self._frame_count += 1
            previous = step
            previous_period = period
        if (motion := read_motion(recording)) is not None:
            for behavior in self.behavior.values():
                behavior.add_motion(motion)

    def _score_frame(
        self, step: ScoredFrame, previous: ScoredFrame | None, position: FramePosition
    ) -> None:
        example = to_example(step.frame)
        if example.labels is not None:
            self._decisions.add_frame(step.predictions, example.labels)
            self.comparisons[LABELS].add_decisions(position, step.predictions, example.labels)
        if example.boxes:
            self._score_hazards(step, example.boxes(step.rgb), position)
        if example.lanes:
            self._score_lanes(step, example.lanes(step.rgb), position)
        if gaze := self._read_gaze(example, step.rgb):
            self._score_gaze(step, gaze, position)
        elif not self._gaze:
            self.images.add_unlabeled_example(step, self._group, previous)

    def _score_gaze(self, step: ScoredFrame, gaze: Gaze, position: FramePosition) -> None:
        assert self._gaze is not None
        heatmaps = {name: prediction.heatmap for name, prediction in step.predictions.items()}
        task = next(filter(None, (item.task for item in step.predictions.values())), None)
        scores = self._gaze.add_frame(heatmaps, gaze, position, task)
        self.comparisons[GAZE].add_saliency_scores(position, scores)
        if gaze.paths and step.frame.time is None:
            self._scanpaths.add_frame(step.rgb, gaze.paths)
        self.images.add_gaze_example(step, self._group, gaze.map, scores[self._first_model]["cc"])

    def _score_hazards(
        self, step: ScoredFrame, annotation: Annotation, position: FramePosition
    ) -> None:
        labels = derive_hazard_labels(annotation, step.rgb, step.transform)
        self._hazards.add_frame(step.predictions, labels, step.frame.seconds)
        for hazard, label in labels.items():
            if label.present is None:
                continue
            detected = {name: is_detected(hazard, item) for name, item in step.predictions.items()}
            self.comparisons[LABELS].add_detections(hazard, position, detected, label.present)
            for model in self._decision_models:
                self.images.add_hazard_error(step, self._group, model, hazard, label)

    def _score_lanes(self, step: ScoredFrame, mask: Array, position: FramePosition) -> None:
        comparison = self.comparisons[LABELS]
        sides, confusions = self._lanes.add_frame(step.predictions, mask, step.transform)
        for side, has_lane in sides.items():
            offered = {
                name: side in item.decision.actions for name, item in step.predictions.items()
            }
            comparison.add_detections(side, position, offered, has_lane)
        ious = {name: compute_lane_ious(confusion) for name, confusion in confusions.items()}
        for measure in ("ego_iou", "drivable_miou"):
            # No IoU means that neither the mask nor the model has the class, so they agree.
            scores = {
                name: 1.0 if (iou := row[measure]) is None else iou for name, row in ious.items()
            }
            comparison.add_scores(measure, position, scores)
        for model in self._decision_models:
            self.images.add_side_errors(step, self._group, model, sides, mask)


def _decode_with_cues(
    frames: Iterator[Frame], malformed: MalformedFrameCounter
) -> Iterator[tuple[Frame, Pixels]]:
    """Decode the cues too, so that a malformed depth image costs every model the same frame."""
    for frame, rgb in malformed.decode_frames(frames):
        try:
            cues = get_frame_cues(frame)
        except FrameError as error:
            malformed.record_error(frame, error)
        else:
            yield replace(frame, cues=partial(Cues, *cues)), rgb
