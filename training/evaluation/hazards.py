"""Scores against boxes: the recall and false-positive rate of `stop` with the right reason."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.attention import compute_attention_peaks
from ruap_ros.core.crop_transform import IDENTITY_TRANSFORM, CropTransform
from ruap_ros.core.prediction import Prediction
from ruap_ros.model.heads.objects.spec import PERSON_CLASSES
from ruap_ros.postprocessing.detection import compute_iou
from ruap_ros.sources.datasets.camera_settings import transform_annotation
from ruap_ros.sources.datasets.class_names import to_ignore_region
from ruap_ros.sources.datasets.example import Annotation
from ruap_training.evaluation.statistics import divide_counts

CLIP_RATE = 10.0
"""The frames a second at which clips with boxes are scored."""
HAZARD_REASONS = {"red_light": ("red_light",), "person": ("person_ahead", "rider_ahead")}
_POSSIBLE_RED_LIGHTS = ("light", to_ignore_region("light"), to_ignore_region("red_light"))
_POSSIBLE_PEOPLE = tuple(map(to_ignore_region, PERSON_CLASSES))
_MIN_RED_LIGHT_PIXELS = 7
_PERSON_HEIGHT_M = 1.7
_ROUNDING_TOLERANCE = 2e-5
_MAX_FLICKER_FRAMES = 3
_MIN_CITED_IOU = 0.3
_MAX_STORED_MAPS = 2000
_STORED_MAP_SIZE = (112, 64)


class _Zone(NamedTuple):
    min_height: float
    """As a fraction of the frame's height."""
    max_offset_m: float
    """From the frame's middle column."""


_PATH_ZONE = _Zone(0.1, 1.5)
_NEARBY_ZONE = _Zone(0.05, 4.0)
_ATTENTION_ZONE = _Zone(0.1, 5.0)


class HazardLabel(NamedTuple):
    """The ground truth of one hazard in one frame."""

    present: bool | None
    """None if the hazard is neither clearly present nor clearly absent."""
    boxes: Array
    """N x 4 normalized corners of every object of its class."""
    attended: Array
    """Those of `boxes` that count for the shuffled AUC."""


def derive_hazard_labels(
    annotation: Annotation, rgb: Pixels, transform: CropTransform = IDENTITY_TRANSFORM
) -> dict[str, HazardLabel]:
    """Return a label for each hazard that `annotation` covers, judged on `rgb` after `transform`.

    The labels' boxes are in the coordinates of `rgb`.
    """
    if transform == IDENTITY_TRANSFORM:
        return _label_hazards(annotation, *rgb.shape[:2])

    def to_source_frame(boxes: Array) -> Array:
        return np.sort(transform.to_frame(boxes).reshape(-1, 2, 2), axis=1).reshape(-1, 4)

    height, width = transform.crop_image(rgb).shape[:2]
    labels = _label_hazards(transform_annotation(transform, annotation), height, width)
    return {
        hazard: HazardLabel(present, to_source_frame(boxes), to_source_frame(attended))
        for hazard, (present, boxes, attended) in labels.items()
    }


def is_detected(hazard: str, prediction: Prediction) -> bool:
    """Return True if the decision of `prediction` is `stop`, with `hazard` as a reason."""
    decision = prediction.decision
    return "stop" in decision.actions and any(r in decision.reasons for r in HAZARD_REASONS[hazard])


def count_short_transitions(flags: Sequence[bool]) -> int:
    """Return how many changes in `flags` are undone within three frames."""
    run_lengths = [len(list(run)) for _, run in groupby(flags)]
    return sum(length <= _MAX_FLICKER_FRAMES for length in run_lengths[1:-1])


def compute_shuffled_auc(maps: Sequence[Array], boxes: Sequence[Array]) -> float | None:
    """Return the mean of `compute_shuffled_auc_per_box`, or None if there is too little data."""
    if len(maps) < 2 or not any(map(len, boxes)):
        return None
    return float(compute_shuffled_auc_per_box(maps, boxes).mean())


def compute_shuffled_auc_per_box(maps: Sequence[Array], boxes: Sequence[Array]) -> Array:
    """Return how often each box has a higher peak in its own frame's map than in another's.

    `maps` and `boxes` have one entry for each frame.
    """
    frame_indices = np.repeat(np.arange(len(boxes)), [len(frame_boxes) for frame_boxes in boxes])
    corners = np.vstack(boxes)
    peaks = np.array([compute_attention_peaks(heatmap, corners) for heatmap in maps])
    own_peaks = peaks[frame_indices, np.arange(len(corners))]
    tie_counts = (peaks == own_peaks).sum(0) - 1
    return np.asarray(((peaks < own_peaks).sum(0) + tie_counts / 2) / (len(maps) - 1))


class HazardScores:
    """Accumulates the frames of each recording, in order."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._stop_flags: dict[str, list[list[bool]]] = defaultdict(list)
        self._maps: dict[str, list[Array]] = defaultdict(list)
        self._attended_boxes: list[dict[str, Array]] = []
        self._frame_count = 0
        self._map_stride = 1
        self._duration_s = 0.0
        self._previous_time: float | None = None

    def begin_recording(self) -> None:
        """Start the next recording."""
        self._previous_time = None

    def add_frame(
        self,
        predictions: Mapping[str, Prediction],
        labels: Mapping[str, HazardLabel],
        time: float | None,
    ) -> None:
        """Add the `predictions` by model for one frame. `time` is in seconds; None for a still."""
        for model, prediction in predictions.items():
            for hazard, label in labels.items():
                self._counts[model, hazard].update(_count_outcomes(hazard, label, prediction))
            if time is not None:
                if self._previous_time is None:
                    self._stop_flags[model].append([])
                self._stop_flags[model][-1].append("stop" in prediction.decision.actions)
        if time is not None:
            previous_time = self._previous_time
            self._duration_s += (
                1 / CLIP_RATE if previous_time is None else max(0, time - previous_time)
            )
        self._previous_time = time
        self._store_maps(predictions, labels)

    def summarize_scores(self) -> dict[str, Any]:
        """Return `hazards` of metrics.json. A rate is None if there is no frame to count on."""
        models: dict[str, dict[str, Any]] = defaultdict(dict)
        for (model, hazard), counts in self._counts.items():
            boxes = [frame.get(hazard, np.zeros((0, 4))) for frame in self._attended_boxes]
            row = {
                "frames_with": counts["positive"],
                "frames_without": counts["negative"],
                "called": divide_counts(counts["true_positive"], counts["positive"]),
                "falsely_called": divide_counts(counts["false_positive"], counts["negative"]),
                "shuffled_auc": compute_shuffled_auc(self._maps[model], boxes),
                "road_clear": divide_counts(counts["road_clear"], counts["positive"]),
            }
            if hazard == "person":
                row["cited_right"] = divide_counts(counts["cites_person"], counts["detected"])
            models[model][hazard] = row
            if self._duration_s:
                flicker_count = sum(map(count_short_transitions, self._stop_flags[model]))
                models[model]["blips_per_minute"] = 60 * flicker_count / self._duration_s
        return {"models": dict(models)} if models else {}

    def _store_maps(
        self, predictions: Mapping[str, Prediction], labels: Mapping[str, HazardLabel]
    ) -> None:
        """Keep the heatmaps of at most _MAX_STORED_MAPS evenly spaced frames."""
        if self._frame_count % self._map_stride == 0:
            self._attended_boxes.append({name: label.attended for name, label in labels.items()})
            for model, prediction in predictions.items():
                size = np.minimum(prediction.heatmap.shape[::-1], _STORED_MAP_SIZE).tolist()
                resized = cv2.resize(prediction.heatmap, size, interpolation=cv2.INTER_AREA)
                self._maps[model].append(resized)
        self._frame_count += 1
        if len(self._attended_boxes) == _MAX_STORED_MAPS:
            self._map_stride *= 2
            self._attended_boxes = self._attended_boxes[::2]
            self._maps.update({model: maps[::2] for model, maps in self._maps.items()})


def _label_hazards(annotation: Annotation, height: int, width: int) -> dict[str, HazardLabel]:
    labels = {}
    if "red_light" in annotation.labeled_classes:
        labels["red_light"] = _label_red_lights(annotation, height)
    if not set(PERSON_CLASSES).isdisjoint(annotation.labeled_classes):
        labels["person"] = _label_people(annotation, width / height)
    return labels


def _select_boxes(annotation: Annotation, class_names: Collection[str]) -> Array:
    corners = [box.corners for box in annotation.boxes if box.class_name in class_names]
    return np.reshape(corners, (-1, 4))


def _label_red_lights(annotation: Annotation, height: int) -> HazardLabel:
    boxes = _select_boxes(annotation, ["red_light"])
    tallest = boxes[np.argsort(boxes[:, 1] - boxes[:, 3])[:1]]
    pixel_heights = (tallest[:, 3] - tallest[:, 1] + _ROUNDING_TOLERANCE) * height
    if (pixel_heights >= _MIN_RED_LIGHT_PIXELS).any():
        return HazardLabel(True, boxes, tallest)
    is_uncertain = len(boxes) or len(_select_boxes(annotation, _POSSIBLE_RED_LIGHTS))
    return HazardLabel(None if is_uncertain else False, boxes, tallest)


def _label_people(annotation: Annotation, aspect_ratio: float) -> HazardLabel:
    boxes = _select_boxes(annotation, PERSON_CLASSES)
    offsets = np.abs(boxes[:, ::2].mean(1) - 0.5) * aspect_ratio
    attended = boxes[_is_in_zone(boxes, offsets, _ATTENTION_ZONE)]
    flags = [box.may_be_hazard for box in annotation.boxes if box.class_name in PERSON_CLASSES]
    if (_is_in_zone(boxes, offsets, _PATH_ZONE) & np.array(flags, bool)).any():
        return HazardLabel(True, boxes, attended)
    # Anyone in an ignore region may stand at its inner edge.
    regions = _select_boxes(annotation, _POSSIBLE_PEOPLE)
    region_offsets = np.abs(np.clip(0.5, regions[:, 0], regions[:, 2]) - 0.5) * aspect_ratio
    is_uncertain = (
        "person" not in annotation.labeled_classes
        or _is_in_zone(boxes, offsets, _NEARBY_ZONE).any()
        or _is_in_zone(regions, region_offsets, _NEARBY_ZONE).any()
    )
    return HazardLabel(None if is_uncertain else False, boxes, attended)


def _is_in_zone(boxes: Array, offsets: Array, zone: _Zone) -> Array:
    """`offsets` are from the middle column, as fractions of the frame's height."""
    heights = boxes[:, 3] - boxes[:, 1]
    is_tall = heights + _ROUNDING_TOLERANCE >= zone.min_height
    return np.asarray(is_tall & (offsets * _PERSON_HEIGHT_M / heights <= zone.max_offset_m))


def _count_outcomes(hazard: str, label: HazardLabel, prediction: Prediction) -> dict[str, int]:
    detected = is_detected(hazard, prediction)
    is_positive = label.present is True
    is_negative = label.present is False
    outcomes = {
        "positive": is_positive,
        "negative": is_negative,
        "detected": detected,
        "true_positive": detected and is_positive,
        "false_positive": detected and is_negative,
        "road_clear": is_positive and "road_clear" in prediction.decision.reasons,
        "cites_person": detected
        and hazard == "person"
        and _is_cited_object_labeled(prediction, label),
    }
    return {name: int(flag) for name, flag in outcomes.items()}


def _is_cited_object_labeled(prediction: Prediction, label: HazardLabel) -> bool:
    reasons = [name for name in HAZARD_REASONS["person"] if name in prediction.decision.reasons]
    indices = prediction.decision.objects.get(max(reasons, key=prediction.reasons.__getitem__))
    if not indices:
        return False
    cited = prediction.objects[indices[0]]
    corners = np.array([[cited.x, cited.y, cited.x + cited.width, cited.y + cited.height]])
    return bool((compute_iou(corners / (prediction.size * 2), label.boxes) >= _MIN_CITED_IOU).any())
