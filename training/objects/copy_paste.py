"""Copy-paste augmentation: cut-outs pasted into frames at plausible positions and sizes."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import DEFAULT_CAMERA_HEIGHT_M, get_aspect_ratio
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, LIGHT_CLASSES, PERSON_CLASSES
from ruap_ros.postprocessing.detection import compute_areas, compute_intersections
from ruap_training.objects.cutouts import (
    Cutout,
    compute_brightness,
    draw_hard_negative,
    draw_traffic_light,
)
from ruap_training.objects.labels import GroundTruthBoxes
from ruap_training.objects.light_color import is_grey

_DEFAULT_HORIZON_Y = 0.47
_PERSON_HEIGHT_M = 1.7


def estimate_horizon(truth: GroundTruthBoxes) -> float:
    """Estimate the normalized horizon from the roofs in `truth`, which are at a camera's height."""
    vehicles = truth.boxes[truth.match_classes("vehicle")]
    if not len(vehicles):
        return _DEFAULT_HORIZON_Y
    return float(np.median(0.85 * vehicles[:, 1] + 0.15 * vehicles[:, 3]))


def sample_cutout(
    source: str, cutouts: Mapping[str, Sequence[Cutout]], rgb: Pixels, rng: Generator
) -> Cutout | None:
    """Sample a cut-out for the frame `rgb`, or return None if `source` has none.

    `source` is `drawn_light`, `decoy`, or a key of `cutouts`.
    """
    brightness = compute_brightness(rgb)
    if source == "drawn_light":
        return draw_traffic_light(rng, brightness, grey=is_grey(rgb))
    if source == "decoy":
        return draw_hard_negative(rgb, rng)
    if not (group := cutouts.get(source)):
        return None
    # A cut-out with no outline brings its background, which should be as bright as the frame.
    candidate_count = 1 if source.startswith("outlined") else 4
    candidates = [group[index] for index in rng.integers(len(group), size=candidate_count)]
    cutout: Cutout = min(candidates, key=lambda one: abs(np.log(one.brightness / brightness)))
    return cutout._replace(rgba=cutout.rgba[:, ::-1].copy()) if rng.random() < 0.5 else cutout


def get_placement_class(source: str, cutout: Cutout) -> str:
    """Return the class whose size and position `cutout`, from `source`, should have."""
    return cutout.label or ("red_light" if source == "drawn_light" else "person")


def sample_placement(class_name: str, horizon_y: float, rng: Generator) -> tuple[float, float]:
    """Sample the normalized height and centre y of an object of `class_name`."""
    if class_name in PERSON_CLASSES:
        height = float(np.exp(rng.uniform(np.log(0.07), np.log(0.75))))
        camera_height_m = DEFAULT_CAMERA_HEIGHT_M * rng.uniform(0.75, 1.2)
        return height, horizon_y + height * (camera_height_m / _PERSON_HEIGHT_M - 0.5)
    is_light = class_name in LIGHT_CLASSES
    height = float(np.exp(rng.uniform(np.log(0.022), np.log(0.13 if is_light else 0.2))))
    elevation = rng.uniform(1.2, 6) if is_light else rng.uniform(0.8, 2.5)
    return height, horizon_y - height * elevation


def compute_pasted_size(cutout: Cutout, height_px: float, rgb: Pixels, matrix: Array) -> Array:
    """Compute the width and height in pixels of `cutout` in the view `matrix` of frame `rgb`."""
    pixel_aspect_ratio = abs(matrix[0, 0]) / get_aspect_ratio(rgb) / matrix[1, 1]
    width, height = (cutout.box[2:] - cutout.box[:2]) * cutout.rgba.shape[1::-1]
    return np.asarray(height_px * np.array([pixel_aspect_ratio * width / height, 1]))


def sample_gain(
    cutout: Cutout, class_name: str, brightness: float, min_gain: float, rng: Generator
) -> Array:
    """Sample RGB gains that match `cutout` to a frame of `brightness`. A light keeps its own."""
    gain = np.ones(3, np.float32)
    if class_name not in LIGHT_CLASSES:
        gain *= np.clip(brightness / cutout.brightness * rng.uniform(0.6, 1.3), min_gain, 1.2)
    if class_name in PERSON_CLASSES:
        gain *= rng.uniform(0.85, 1.15, 3)
    return gain


def paste_cutout(
    image: Pixels, cutout: Cutout, center: Sequence[float], size: Array, gain: Array
) -> Array:
    """Blend `cutout` into `image`, in place, and return the object's box in pixels.

    Args:
        image: The RGB image to modify.
        cutout: What to paste.
        center: The x and y of the object's box, in pixels.
        size: Its width and height, in pixels.
        gain: A factor for each colour channel.
    """
    full_size = np.maximum(np.rint(size / (cutout.box[2:] - cutout.box[:2])), 2).astype(int)
    origin = np.rint(center - full_size / 2).astype(int)
    (left, top), (right, bottom) = np.clip([origin, origin + full_size], 0, image.shape[1::-1])
    if right > left and bottom > top:
        interpolation = cv2.INTER_AREA if full_size[1] < len(cutout.rgba) else cv2.INTER_LINEAR
        rgba = cv2.resize(cutout.rgba, full_size.tolist(), interpolation=interpolation)
        rgba = rgba[top - origin[1] : bottom - origin[1], left - origin[0] : right - origin[0]]
        alpha = rgba[..., 3:] / np.float32(255)
        background = image[top:bottom, left:right]
        background[:] = np.minimum(rgba[..., :3] * gain, 255) * alpha + background * (1 - alpha)
    box: Array = np.tile(origin, 2) + cutout.box * np.tile(full_size, 2)
    return box


def add_pasted_box(truth: GroundTruthBoxes, label: str | None, box: Array) -> GroundTruthBoxes:
    """Return `truth` with `box` added if it has a `label`, and what it occludes made uncertain."""
    overlaps = compute_intersections(truth.boxes, box[None])[:, 0]
    is_certain = truth.is_certain & (overlaps <= 0.5 * compute_areas(truth.boxes))
    if label is None:
        return truth._replace(is_certain=is_certain)
    return truth._replace(
        labels=np.append(truth.labels, CLASS_NAMES.index(label)),
        boxes=np.vstack([truth.boxes, box]),
        is_certain=np.append(is_certain, True),
    )
