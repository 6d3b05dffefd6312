"""Choosing the frames of the report's galleries, as the evaluation runs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.crop_transform import CropTransform
from ruap_ros.core.frame import Frame
from ruap_ros.core.prediction import ADJACENT_LANE, EGO_LANE, Prediction
from ruap_training.evaluation.gallery import Gallery, crop_objects, draw_overlay
from ruap_training.evaluation.hazards import HAZARD_REASONS, HazardLabel, is_detected
from ruap_training.evaluation.metrics import compute_cc

_HAZARD_GALLERY_SIZE = 12
_SIDE_GALLERY_SIZE = 3


class ScoredFrame(NamedTuple):
    """A decoded frame, with each model's prediction and latency in seconds."""

    frame: Frame
    rgb: Pixels
    transform: CropTransform
    predictions: Mapping[str, Prediction]
    latencies: Mapping[str, float]


class ErrorKey(NamedTuple):
    """Identifies a model's misses, or its false positives, for one hazard or side."""

    target: str
    model: str
    is_miss: bool


class ReportImages:
    """The galleries of each model's errors, and of example frames for `first_model`."""

    def __init__(self, first_model: str) -> None:
        self.examples: dict[str, Gallery] = defaultdict(Gallery)
        self.errors: dict[ErrorKey, Gallery] = {}
        self._first_model = first_model

    def add_gaze_example(self, step: ScoredFrame, group: int, gaze_map: Array, cc: float) -> None:
        """Offer `step`, on which the first model scored `cc`, as a best or a worst frame."""
        caption = f"{step.frame.name}: CC {cc:.2f}"
        masks = [gaze_map > gaze_map.max() / 3]
        self._add_example("Best frames", step, group, cc, caption, masks)
        self._add_example("Worst frames", step, group, -cc, caption, masks)

    def add_unlabeled_example(
        self, step: ScoredFrame, group: int, previous: ScoredFrame | None
    ) -> None:
        """Offer `step` for its action scores, and for its difference from the `previous` frame."""
        prediction = step.predictions[self._first_model]
        for action in sorted({"forward", "stop"} & prediction.actions.keys()):
            score = prediction.actions[action]
            caption = f"{step.frame.name}: {score:.2f}"
            self._add_example(f"Highest {action} scores", step, group, score, caption, [])
        if previous and step.frame.time is not None:
            cc = compute_cc(prediction.heatmap, previous.predictions[self._first_model].heatmap)
            caption = f"{step.frame.name}: CC {cc:.2f} with the frame before"
            self._add_example("Least steady frames", step, group, -cc, caption, [])

    def add_hazard_error(
        self, step: ScoredFrame, group: int, model: str, hazard: str, label: HazardLabel
    ) -> None:
        """Offer `step` if `model` is wrong about `hazard`. The most confident errors are kept."""
        prediction = step.predictions[model]
        if label.present in (None, is_detected(hazard, prediction)):
            return
        score = max(prediction.reasons.get(name, 0) for name in HAZARD_REASONS[hazard])
        key = ErrorKey(hazard, model, bool(label.present))
        gallery = self.errors.setdefault(key, Gallery(_HAZARD_GALLERY_SIZE))
        if gallery.has_room(group, rank := abs(score - 0.5)):
            image = draw_overlay(step.rgb, prediction, boxes=label.boxes)
            caption = f"{step.frame.name}: score {score:.2f}"
            gallery.add_image(group, rank, caption, image, crop_objects(step.rgb, label.boxes))

    def add_side_errors(
        self, step: ScoredFrame, group: int, model: str, sides: Mapping[str, bool], mask: Array
    ) -> None:
        """Offer `step` for each of `sides` on which `model` disagrees with the lane `mask`."""
        prediction = step.predictions[model]
        for side, has_lane in sides.items():
            if has_lane == (side in prediction.decision.actions):
                continue
            score = prediction.actions.get(side, 0)
            key = ErrorKey(side, model, has_lane)
            gallery = self.errors.setdefault(key, Gallery(_SIDE_GALLERY_SIZE))
            if gallery.has_room(group, rank := abs(score - 0.5)):
                image = draw_overlay(
                    step.rgb, prediction, [mask == EGO_LANE, mask == ADJACENT_LANE]
                )
                gallery.add_image(group, rank, f"{step.frame.name}: score {score:.2f}", image)

    def _add_example(
        self,
        title: str,
        step: ScoredFrame,
        group: int,
        rank: float,
        caption: str,
        masks: list[Array],
    ) -> None:
        if self.examples[title].has_room(group, rank):
            image = draw_overlay(step.rgb, step.predictions[self._first_model], masks)
            self.examples[title].add_image(group, rank, caption, image)
