"""Each model's score on each frame, for paired comparisons of models."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.labels import ACTIONS, REASONS
from ruap_ros.core.prediction import Prediction
from ruap_training.evaluation.statistics import (
    Difference,
    FramePosition,
    assign_blocks,
    compute_paired_difference,
)

BETTER = "better"
WORSE = "worse"
SAME = "same"
UNCLEAR = "unclear"
_BALANCED_ACCURACY = "balanced accuracy"


class Measure(NamedTuple):
    """A per-frame score. A difference within `margin` does not matter."""

    subject: str
    unit: str
    margin: float = 0.02
    lower_is_better: bool = False


MEASURES = {
    "red_light": Measure("red lights", _BALANCED_ACCURACY),
    "person": Measure("people in the path", _BALANCED_ACCURACY),
    "stop": Measure("stops", _BALANCED_ACCURACY),
    "left": Measure("lanes on the left", _BALANCED_ACCURACY),
    "right": Measure("lanes on the right", _BALANCED_ACCURACY),
    "ego_iou": Measure("the ego lane", "mean IoU of frames", 0.01),
    "drivable_miou": Measure("the drivable area", "mean mIoU of frames", 0.01),
    "warned": Measure("warnings before collisions", "fraction of clips"),
    "early_stops": Measure("early stops", "mean fraction of a clip's frames", lower_is_better=True),
    "actions": Measure("actions", "F1"),
    "reasons": Measure("reasons", "F1"),
    "cc": Measure("attention", "CC", 0.01),
    "kld": Measure("attention", "KLD", lower_is_better=True),
}


class Comparison:
    """The scores against one source of ground truth. Only `decision_models` have a decision."""

    def __init__(self, decision_models: Collection[str]) -> None:
        self._decision_models = decision_models
        self._frames: dict[str, array[float]] = defaultdict(lambda: array("d"))
        """For each measure, rows of drive, seconds and class."""
        self._scores: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("f"))

    def add_scores(
        self, measure: str, position: FramePosition, scores: Mapping[str, float], label: int = 0
    ) -> None:
        """Add one frame's `scores` by model. Frames of each `label` weigh the same in total."""
        self._frames[measure].extend((*position, label))
        for model, score in scores.items():
            self._scores[measure, model].append(score)

    def add_saliency_scores(
        self, position: FramePosition, scores: Mapping[str, Mapping[str, float]]
    ) -> None:
        """Add each model's `cc` and `kld` on one frame."""
        for measure in ("cc", "kld"):
            self.add_scores(measure, position, {name: row[measure] for name, row in scores.items()})

    def add_detections(
        self, measure: str, position: FramePosition, detected: Mapping[str, bool], is_present: bool
    ) -> None:
        """Add one frame of a balanced accuracy, on which a constant answer scores 0.5."""
        is_correct = {model: detected[model] == is_present for model in self._decision_models}
        self.add_scores(measure, position, is_correct, is_present)

    def add_decisions(
        self,
        position: FramePosition,
        predictions: Mapping[str, Prediction],
        labels: Mapping[str, bool],
    ) -> None:
        """Add the F1 of each model's decision, over the actions and reasons in `labels`."""
        decisions = {model: predictions[model].decision for model in self._decision_models}
        for measure, names in (("actions", ACTIONS), ("reasons", REASONS)):
            if known := labels.keys() & set(names):
                expected = {name for name in known if labels[name]}
                scores = {
                    model: _compute_f1(known & {*decision.actions, *decision.reasons}, expected)
                    for model, decision in decisions.items()
                }
                self.add_scores(measure, position, scores)

    def add_collision_clips(self, models: Mapping[str, Mapping[str, Any]]) -> None:
        """Add the scores of each clip, from `collisions.models` of metrics.json."""
        clips_by_model = {model: scores["by_clip"] for model, scores in models.items()}
        for drive, (clip, row) in enumerate(next(iter(clips_by_model.values()), {}).items()):
            rows = {model: clips[clip] for model, clips in clips_by_model.items()}
            position = FramePosition(drive, 0.0)
            self.add_scores("warned", position, {name: rows[name]["warned"] for name in rows})
            if frame_count := row["early_frames"]:
                scores = {name: rows[name]["early_stop_frames"] / frame_count for name in rows}
                self.add_scores("early_stops", position, scores)

    def compare_models(self, model: str, reference: str) -> dict[str, dict[str, Any]]:
        """Return each measure that `model` and `reference` have, with its interval and outcome."""
        rows = {}
        for name, measure in MEASURES.items():
            if (name, model) not in self._scores or (name, reference) not in self._scores:
                continue
            drives, seconds, labels = np.reshape(self._frames[name], (-1, 3)).T
            blocks = assign_blocks(drives, seconds)
            difference = compute_paired_difference(
                self._scores[name, model], self._scores[name, reference], blocks, labels
            )
            rows[name] = {
                "title": _format_title(measure, labels),
                "outcome": classify_difference(difference, measure),
                "model": difference.model,
                "reference": difference.reference,
                "interval": difference.interval,
                "frames": len(drives),
                "blocks": difference.block_count,
            }
        return rows


def classify_difference(difference: Difference, measure: Measure) -> str:
    """Return SAME for an interval within the margin, else BETTER or WORSE if it excludes 0."""
    if difference.interval is None:
        return UNCLEAR
    low, high = difference.interval
    if max(-low, high) <= measure.margin:
        return SAME
    if low <= 0 <= high:
        return UNCLEAR
    return BETTER if (low > 0) != measure.lower_is_better else WORSE


def _format_title(measure: Measure, labels: Array) -> str:
    """With frames of only one class, a balanced accuracy is a recall or a specificity."""
    if measure.unit != _BALANCED_ACCURACY or np.ptp(labels):
        return f"{measure.subject}, {measure.unit}"
    if labels.all():
        return f"{measure.subject} (every frame has one), recall"
    return f"false positives for {measure.subject} (no frame has one), specificity"


def _compute_f1(predicted: set[str], expected: set[str]) -> float:
    total = len(predicted) + len(expected)
    return 2 * len(predicted & expected) / total if total else 1.0
