"""Classifying a traffic light by the hue, the strength and the position of its lit lamp."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels

_PATCH_SIZE = (12, 20)
_STRONG_CONTRAST = 45.0
"""Levels by which the colour of a lamp that is certainly lit exceeds its surroundings'."""
_WEAK_CONTRAST = 22.0
"""The same for a lamp that may be lit."""
_MAX_NIGHT_LEVEL = 70
_MIN_TALL_RATIO = 1.3
"""The height over the width from which a box is a vertical housing."""
_MAX_GREY_CHROMA = 12


class LightColor(NamedTuple):
    """The classes that a light may have. Unless `is_certain`, each is ignored in training."""

    labels: tuple[str, ...] = ()
    is_certain: bool = True


class _Spot(NamedTuple):
    """The strongest spot of one colour in a light's box."""

    contrast: float
    hue: float
    """In degrees, with red at 0 and magenta below it."""
    value: float
    y: float
    """From 0 at the top of the box to 1 at its bottom."""
    area_fraction: float


def is_grey(rgb: Pixels) -> bool:
    """Return True if the frame `rgb` has no colour."""
    return bool(np.ptp(rgb[::8, ::8], axis=2).max() < _MAX_GREY_CHROMA)


def classify_light_color(rgb: Pixels, box: Sequence[float], aspect_ratio: float) -> LightColor:
    """Classify the traffic light in the frame `rgb`.

    Args:
        rgb: The frame.
        box: The light's normalized left, top, right and bottom.
        aspect_ratio: The scene's width over its height.
    """
    patch = _crop_patch(rgb, box, 0.0)
    height_ratio = (box[3] - box[1]) / max((box[2] - box[0]) * aspect_ratio, 1e-6)
    if is_grey(rgb):
        return _classify_by_position(patch, height_ratio)
    surroundings = _crop_patch(rgb, box, 1.5)
    red = _find_spot(patch, surroundings, _measure_red)
    green = _find_spot(patch, surroundings, _measure_green)
    amber = _find_spot(patch, surroundings, _measure_amber)
    is_night = float(np.median(rgb[: len(rgb) // 2 : 8, ::8])) < _MAX_NIGHT_LEVEL
    if green.contrast > max(_WEAK_CONTRAST, 0.6 * red.contrast):
        if red.contrast > _STRONG_CONTRAST:
            return LightColor(("green_light", "red_light"), is_certain=False)
        return LightColor(("green_light",), is_certain=green.contrast > 1.3 * _WEAK_CONTRAST)
    if red.contrast > _WEAK_CONTRAST and red.hue < 22:
        return _classify_red_spot(red, height_ratio, is_night)
    is_amber = amber.contrast > 1.6 * _STRONG_CONTRAST and amber.value > 170
    if is_amber and (is_night or amber.area_fraction < 0.3):
        is_middle_lamp = 0.36 < amber.y < 0.64 and height_ratio > _MIN_TALL_RATIO
        if is_middle_lamp and amber.area_fraction < 0.35 and 27 < amber.hue < 58:
            return LightColor(("yellow_light",), is_certain=amber.value > 200)
        return LightColor(("red_light", "yellow_light"), is_certain=False)
    # A lamp can be too small or too bright to keep its colour.
    if red.contrast > max(_WEAK_CONTRAST / 2, green.contrast) and red.hue < 15:
        return LightColor(("red_light",), is_certain=False)
    return LightColor(("green_light", "yellow_light"), is_certain=False)


def _crop_patch(rgb: Pixels, box: Sequence[float], margin: float) -> Array:
    """Crop `box`, enlarged on each side by `margin` times its size, to _PATCH_SIZE in float32."""
    height, width = rgb.shape[:2]
    left, top, right, bottom = np.multiply(box, (width, height, width, height))
    margin_x = margin * (right - left)
    margin_y = margin * (bottom - top)
    rows = slice(min(max(0, round(top - margin_y)), height - 1), round(bottom + margin_y) + 1)
    columns = slice(min(max(0, round(left - margin_x)), width - 1), round(right + margin_x) + 1)
    return cv2.resize(rgb[rows, columns], _PATCH_SIZE).astype(np.float32)


def _find_spot(patch: Array, surroundings: Array, measure: Callable[[Array], Array]) -> _Spot:
    """Find where `measure` of `patch` most exceeds that of its `surroundings`."""
    excess = measure(patch) - max(0.0, float(np.percentile(measure(surroundings), 30)))
    contrast = float(excess.max())
    weights = np.maximum(excess - 0.6 * contrast, 0) + 1e-6
    mean = np.average(patch.reshape(-1, 3), 0, weights.ravel()).astype(np.float32)
    hue = float(cv2.cvtColor(mean[None, None], cv2.COLOR_RGB2HSV)[0, 0, 0])
    y = float(np.average(np.linspace(0, 1, len(patch)), weights=weights.sum(1)))
    area_fraction = float((excess > 0.5 * contrast).mean())
    return _Spot(contrast, (hue + 90) % 360 - 90, float(mean.max()), y, area_fraction)


def _measure_red(patch: Array) -> Array:
    red, green, blue = cv2.split(patch)
    return np.asarray(red - green - 0.8 * np.maximum(green - blue, 0))


def _measure_green(patch: Array) -> Array:
    red, green, blue = cv2.split(patch)
    return np.asarray(np.minimum(green, blue + 25) - red - 2 * np.maximum(blue - green - 8, 0))


def _measure_amber(patch: Array) -> Array:
    red, green, blue = cv2.split(patch)
    return np.asarray(np.minimum(red - blue, 2.5 * (green - blue)))


def _classify_by_position(patch: Array, height_ratio: float) -> LightColor:
    """Classify a grey `patch` by its bright spot in a dark housing: red above, green below."""
    spots = cv2.morphologyEx(patch.mean(2), cv2.MORPH_TOPHAT, np.ones((9, 9), np.uint8))
    top, middle, bottom = (float(third.max()) for third in np.array_split(spots[1:-1, 3:-3], 3))
    if height_ratio > _MIN_TALL_RATIO:
        if top > _WEAK_CONTRAST + max(middle, 1.3 * bottom):
            return LightColor(("red_light",))
        if bottom > _WEAK_CONTRAST + max(middle, 1.3 * top):
            return LightColor(("green_light",))
    return LightColor(("red_light", "yellow_light", "green_light"), is_certain=False)


def _classify_red_spot(red: _Spot, height_ratio: float, is_night: bool) -> LightColor:
    """Tell a red lamp, at the top of a tall housing, from a square and more orange walk signal.

    At night a box often holds only the glow, so the hue alone decides.
    """
    if height_ratio > _MIN_TALL_RATIO and red.y < 0.4:
        return LightColor(("red_light",), red.contrast > 0.7 * _STRONG_CONTRAST and red.hue < 16)
    if red.hue > 8:
        return LightColor(("yellow_light",), is_certain=False)
    if height_ratio < 0.6 or is_night:
        return LightColor(("red_light",), red.contrast > _STRONG_CONTRAST and red.hue < 1)
    if height_ratio < 1.15 and red.contrast > _STRONG_CONTRAST:
        return LightColor()
    return LightColor(("red_light",), is_certain=False)
