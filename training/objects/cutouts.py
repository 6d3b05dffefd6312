"""Cut-outs for copy-paste augmentation: extracted from frames, or drawn."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import get_aspect_ratio
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, LIGHT_CLASSES, PERSON_CLASSES
from ruap_ros.postprocessing.detection import compute_areas, compute_intersections
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.objects.labels import GroundTruthBoxes

_MAX_CUTOUTS_PER_GROUP = 1500
_MAX_HEIGHT_PX = 192
_MIN_HEIGHTS = {"person": 0.14, "rider": 0.1, "stop_sign": 0.04, "red_light": 0.025}
"""Normalized, for each class that is extracted."""
_MARGIN = 0.2
_OCTAGON = np.array([(3, 0), (7, 0), (10, 3), (10, 7), (7, 10), (3, 10), (0, 7), (0, 3)]) / 10
_LAMP_HUE_RANGES = {"red_light": (-16, 14), "yellow_light": (32, 52), "green_light": (140, 182)}
_Polygons = Sequence[Sequence[float]]


class Cutout(NamedTuple):
    """An object at its true aspect ratio. With no label it is a hard negative."""

    label: str | None
    rgba: Array
    box: Array
    """The object's box, normalized to the size of `rgba`."""
    brightness: float
    """The mean level of the frame that it came from."""


def compute_brightness(rgb: Pixels) -> float:
    """Compute the mean level of `rgb`, plus 1 so that it can be a divisor."""
    return float(rgb[::8, ::8].mean()) + 1


def extract_cutouts(
    samples: Sequence[Sample], truths: Sequence[GroundTruthBoxes], store: SampleStore
) -> dict[str, list[Cutout]]:
    """Extract the unoccluded hazards by class; people with a polygon are under `outlined`."""
    cutouts: dict[str, list[Cutout]] = {name: [] for name in (*_MIN_HEIGHTS, "outlined")}
    for sample, truth in zip(samples, truths, strict=True):
        rgb = None
        for class_name, box, polygons in _iter_candidates(sample, truth, store):
            group = cutouts["outlined" if polygons and class_name in PERSON_CLASSES else class_name]
            if len(group) < _MAX_CUTOUTS_PER_GROUP:
                rgb = store.read_image(sample) if rgb is None else rgb
                group.append(_extract_cutout(rgb, class_name, box, polygons))
    return cutouts


def draw_traffic_light(rng: Generator, brightness: float, *, grey: bool = False) -> Cutout:
    """Draw a three-lamp signal with one lamp lit, or with none as a hard negative.

    Args:
        rng: The source of randomness.
        brightness: The mean level of the frame that it is for.
        grey: Whether that frame has no colour. Green is then as common as red, so that a housing
            alone predicts nothing. Otherwise yellow is favoured, since it is rare in real frames.
    """
    probabilities = (0.35, 0.1, 0.35, 0.2) if grey else (0.42, 0.25, 0.18, 0.15)
    lit_index = int(rng.choice(4, p=probabilities))
    y, x = np.mgrid[-40:40, -28:28].astype(np.float32) + 0.5
    radius = rng.uniform(4.5, 6.5)
    half_width = rng.uniform(8, 13)
    half_height = rng.uniform(22, 26)
    alpha = ((np.abs(x) < half_width) & (np.abs(y) < half_height)).astype(np.float32)
    housing_color = rng.uniform(0.04, 0.5) * brightness * rng.uniform(0.85, 1.15, 3)
    premultiplied = alpha[..., None] * housing_color
    lamp_distances = [np.hypot(x, y - lamp_y) for lamp_y in (-15, 0, 15)]
    for distance in lamp_distances:
        premultiplied[distance < radius + 1] *= 0.5
    label = LIGHT_CLASSES[lit_index] if lit_index < len(LIGHT_CLASSES) else None
    if label:
        distance = lamp_distances[lit_index]
        hue = rng.uniform(*_LAMP_HUE_RANGES[label]) % 360
        hsv = np.array([[[hue, rng.uniform(0.6, 1), rng.uniform(150, 255)]]], np.float32)
        lamp_color = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0]
        bloom = rng.uniform(0.7, 1.3) * (1.7 if brightness < 50 else 1)
        glow = np.clip(1.6 * np.exp(-((distance / (radius * bloom)) ** 2)), 0, 1)[..., None]
        core = rng.uniform(0, 1) ** 2 * np.exp(-((distance / (0.7 * radius)) ** 2))[..., None]
        premultiplied = premultiplied * (1 - glow) + glow * lamp_color + core * (255, 235, 200)
        alpha = np.maximum(alpha, glow[..., 0])
    rgba = np.dstack([premultiplied / np.maximum(alpha, 1e-3)[..., None], 255 * alpha]).clip(0, 255)
    box = 0.5 + np.array([-half_width, -half_height, half_width, half_height]) / (56, 80, 56, 80)
    if rng.random() < 0.15:
        rgba = rgba.transpose(1, 0, 2)
        box = box[[1, 0, 3, 2]]
    return Cutout(label, np.ascontiguousarray(rgba, np.uint8), box, brightness)


def draw_hard_negative(rgb: Pixels, rng: Generator) -> Cutout:
    """Cut a random blob from the frame `rgb`, so that a pasted edge alone predicts nothing."""
    top, left = (int(rng.integers(max(1, side - 64))) for side in rgb.shape[:2])
    size = (int(rng.integers(20, 56)), 64)
    patch = cv2.resize(rgb[top : top + size[1], left : left + size[0]], size)
    noise = cv2.resize(rng.random((4, 3), np.float32), size, interpolation=cv2.INTER_CUBIC)
    alpha = np.clip((_make_feathered_alpha(size) / 255 * (noise + 0.5) - 0.6) * 2000, 0, 255)
    rgba = np.dstack([patch, alpha.astype(np.uint8)])
    return Cutout(None, rgba, np.array([0.1, 0.1, 0.9, 0.9]), compute_brightness(rgb))


def _iter_candidates(
    sample: Sample, truth: GroundTruthBoxes, store: SampleStore
) -> Iterator[tuple[str, Array, _Polygons]]:
    """Yield the class, box and polygons of each hazard that is large, whole and separable."""
    annotated = store.read_annotation(sample).boxes if sample.boxes else ()
    occluders = truth.boxes[truth.labels != CLASS_NAMES.index("vehicle")]
    for class_name, min_height in _MIN_HEIGHTS.items():
        for box in truth.boxes[truth.match_classes(class_name)]:
            matches = (one.polygons for one in annotated if np.allclose(one.corners, box))
            polygons = next(matches, ())
            if class_name == "stop_sign":
                polygons = [(box[:2] + _OCTAGON * (box[2:] - box[:2])).ravel().tolist()]
            overlap = compute_intersections(box[None], occluders).sum()
            is_isolated = overlap < 1.05 * compute_areas(box)
            is_whole = box.min() > 0.005 and box.max() < 0.995
            if box[3] - box[1] >= min_height and is_whole and (is_isolated or polygons):
                yield class_name, box, polygons


def _extract_cutout(rgb: Pixels, class_name: str, box: Array, polygons: _Polygons) -> Cutout:
    extent = (box[2:] - box[:2]) * (1 + 2 * _MARGIN)
    origin = box[:2] - _MARGIN * (box[2:] - box[:2])
    height = int(np.clip(extent[1] * len(rgb), 8, _MAX_HEIGHT_PX))
    size = (max(4, round(height * extent[0] * get_aspect_ratio(rgb) / extent[1])), height)
    frame_size = np.array(rgb.shape[1::-1])
    patch_size = np.ceil(extent * frame_size).astype(int).tolist()
    patch = cv2.getRectSubPix(rgb, patch_size, ((origin + extent / 2) * frame_size).tolist())
    patch = cv2.resize(patch, size, interpolation=cv2.INTER_AREA)
    if polygons:
        points = [(np.reshape(one, (-1, 2)) - origin) / extent * size - 0.5 for one in polygons]
        fixed_point = [(16 * one).astype(np.int32) for one in points]
        alpha: Array = np.zeros(size[::-1], np.uint8)
        cv2.fillPoly(alpha, fixed_point, (255,), cv2.LINE_AA, 4)
    else:
        alpha = _make_feathered_alpha(size)
    inner_box = np.array([_MARGIN, _MARGIN, 1 + _MARGIN, 1 + _MARGIN]) / (1 + 2 * _MARGIN)
    return Cutout(class_name, np.dstack([patch, alpha]), inner_box, compute_brightness(rgb))


def _make_feathered_alpha(size: tuple[int, int]) -> Array:
    x, y = (np.clip((1 - np.abs(np.linspace(-1, 1, count))) * 3.2, 0, 1) for count in size)
    return np.asarray(255 * y[:, None] * x, np.uint8)
