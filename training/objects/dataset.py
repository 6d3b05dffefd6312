"""Augmented views of frames for the detector: crops around hazards, with more pasted in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import DEFAULT_ASPECT_RATIO, get_aspect_ratio
from ruap_ros.model.heads.objects.spec import LIGHT_CLASSES
from ruap_training import augment
from ruap_training.cache import Arrays
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.loop import SampleKey, SeededDataset
from ruap_training.objects import copy_paste
from ruap_training.objects.cutouts import Cutout, compute_brightness
from ruap_training.objects.labels import GroundTruthBoxes
from ruap_training.objects.light_color import is_grey
from ruap_training.objects.targets import DetectorLayout, build_detection_targets
from ruap_training.recipes.schema import OptimizerSpec

_CROP_SIZE = (320, 256)
_CROPS_PER_HAZARD = {"person": 1, "rider": 2, "red_light": 2, "yellow_light": 3, "stop_sign": 4}
_MAX_HAZARDS_PER_CLASS = 3
_MIN_HAZARD_HEIGHTS = {"person": 0.07, "rider": 0.06}
_DEFAULT_MIN_HAZARD_HEIGHT = 0.018
_PASTE_PROBABILITIES = (
    ("outlined", 0.22),
    ("person", 0.1),
    ("rider", 0.05),
    ("decoy", 0.2),
    ("red_light", 0.3),
    ("drawn_light", 0.35),
    ("stop_sign", 0.08),
)
_GREY_PASTE_PROBABILITIES = (("drawn_light", 0.8),) * 4
"""Added for a grey frame, in which few real lights can be classified."""
_KEEP_COLOR_PROBABILITY = 0.25
"""How often a grey frame's pasted lamps keep their hue, so that hue is not forgotten."""
_REMOVE_COLOR_PROBABILITY = 0.03
_MIN_PASTE_GAIN = 0.4


class CropCenter(NamedTuple):
    """A frame's index among the samples, and a normalized point that its crop must show."""

    sample_index: int
    point: tuple[float, float] | None = None


def sample_crop_centers(truths: Sequence[GroundTruthBoxes]) -> list[CropCenter]:
    """List each frame of `truths` once, and again for each hazard in it."""
    centers = [CropCenter(index) for index in range(len(truths))]
    for index, truth in enumerate(truths):
        for class_name, crop_count in _CROPS_PER_HAZARD.items():
            boxes = truth.boxes[truth.match_classes(class_name)]
            min_height = _MIN_HAZARD_HEIGHTS.get(class_name, _DEFAULT_MIN_HAZARD_HEIGHT)
            boxes = boxes[boxes[:, 3] - boxes[:, 1] >= min_height][:_MAX_HAZARDS_PER_CLASS]
            points = ((boxes[:, :2] + boxes[:, 2:]) / 2).tolist()
            centers += crop_count * [CropCenter(index, (x, y)) for x, y in points]
    return centers


def scale_batch_to_full_size(settings: OptimizerSpec, layout: DetectorLayout) -> OptimizerSpec:
    """Return `settings` with a batch of full-size views that has as many pixels as its crops."""
    batch_size = round(settings.batch * float(np.prod(_CROP_SIZE) / np.prod(layout.size)))
    return settings.model_copy(update={"batch": max(2, batch_size)})


@dataclass
class DetectionDataset(SeededDataset):
    """Yields `pixels`, the same view before degradation as `clean`, and each level's targets.

    Without augmentation, a view is the whole frame.
    """

    samples: Sequence[Sample]
    truths: Sequence[GroundTruthBoxes]
    centers: Sequence[CropCenter]
    store: SampleStore
    layout: DetectorLayout
    cutouts: Mapping[str, Sequence[Cutout]] = field(default_factory=dict)
    is_full_size: bool = False
    """Whether augmented views have the detector's input size too, instead of a crop's."""

    def __len__(self) -> int:
        return len(self.centers)

    def __getitem__(self, key: SampleKey) -> Arrays:
        index, seed = key
        sample_index, point = self.centers[index]
        rgb = self.store.read_image(self.samples[sample_index])
        frame_truth = self.truths[sample_index]
        size = self.layout.size
        if seed is None:
            image = cv2.resize(rgb, size)
            truth = frame_truth._replace(boxes=frame_truth.boxes * (size * 2))
            targets = build_detection_targets(truth, size, self.layout.levels)
            return {"pixels": image, "clean": image} | targets
        rng = np.random.default_rng(seed)
        if not self.is_full_size:
            size = (min(_CROP_SIZE[0], size[0]), min(_CROP_SIZE[1], size[1]))
        matrix = self._sample_view_matrix(rgb, point, size, rng)
        image = augment.warp_normalized(rgb, matrix, size)
        truth = self._paste_hazards(image, frame_truth, rgb, matrix, rng)
        if rng.random() < _REMOVE_COLOR_PROBABILITY:
            image = augment.remove_color(image)
            needs_color = truth.match_classes(*LIGHT_CLASSES, "stop_sign")
            truth = truth._replace(is_certain=truth.is_certain & ~needs_color)
        pixels = image
        if is_grey(rgb) and rng.random() >= _KEEP_COLOR_PROBABILITY:
            pixels = augment.convert_to_grey(image, rng)
        targets = build_detection_targets(truth, size, self.layout.levels)
        return {"pixels": augment.degrade_lightly(pixels, rng), "clean": image} | targets

    def _sample_view_matrix(
        self, rgb: Pixels, point: Sequence[float] | None, size: tuple[int, int], rng: Generator
    ) -> Array:
        """Sample a 2x3 matrix from normalized coordinates to a view of `size` showing `point`."""
        x_scale = np.exp(rng.uniform(-0.2, 0.3)) * get_aspect_ratio(rgb) / DEFAULT_ASPECT_RATIO
        zoom = np.exp(np.clip(rng.normal(0.08, 0.27), -0.45, 0.75))
        frame_size = zoom * np.multiply(self.layout.size, (x_scale, 1))
        slack = frame_size - size
        if point is None:
            origin = rng.random(2) * slack
        else:
            origin = frame_size * point - size * rng.uniform(0.15, 0.85, 2)
            origin = np.clip(origin, np.minimum(slack, 0), np.maximum(slack, 0))
        matrix = np.eye(3)
        matrix[:2] = np.column_stack([np.diag(frame_size), -origin])
        if rng.random() < 0.5:
            matrix[0] = (0, 0, size[0]) - matrix[0]
        roll = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), rng.normal(0, 1.5), 1)
        return np.asarray(roll @ matrix)

    def _paste_hazards(
        self,
        image: Pixels,
        frame_truth: GroundTruthBoxes,
        rgb: Pixels,
        matrix: Array,
        rng: Generator,
    ) -> GroundTruthBoxes:
        """Paste into `image`, the view `matrix` of `rgb`, and return all boxes in its pixels."""
        truth = frame_truth._replace(boxes=augment.transform_boxes(frame_truth.boxes, matrix))
        horizon_y = copy_paste.estimate_horizon(frame_truth)
        brightness = compute_brightness(rgb)
        probabilities = list(_PASTE_PROBABILITIES)
        if is_grey(rgb):
            probabilities += _GREY_PASTE_PROBABILITIES
        for source, probability in probabilities:
            if rng.random() >= probability:
                continue
            if (cutout := copy_paste.sample_cutout(source, self.cutouts, rgb, rng)) is None:
                continue
            class_name = copy_paste.get_placement_class(source, cutout)
            height, y = copy_paste.sample_placement(class_name, horizon_y, rng)
            center = (rng.uniform(0, image.shape[1]), matrix[1] @ (0.5, y, 1))
            size = copy_paste.compute_pasted_size(cutout, height * matrix[1, 1], rgb, matrix)
            gain = copy_paste.sample_gain(cutout, class_name, brightness, _MIN_PASTE_GAIN, rng)
            box = copy_paste.paste_cutout(image, cutout, center, size, gain)
            truth = copy_paste.add_pasted_box(truth, cutout.label, box)
        return truth


def build_full_frame_dataset(
    samples: Sequence[Sample],
    truths: Sequence[GroundTruthBoxes],
    store: SampleStore,
    layout: DetectorLayout,
) -> DetectionDataset:
    """Build a data set that has each of `samples` once, for validation."""
    centers = [CropCenter(index) for index in range(len(samples))]
    return DetectionDataset(samples, truths, centers, store, layout)
