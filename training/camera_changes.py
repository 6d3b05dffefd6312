"""Simulating other cameras on real frames, to measure how stable a model's decisions are."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.camera import DEFAULT_CAMERA_SETTINGS, Camera


class CameraChange(NamedTuple):
    """A transform of an RGB frame, with the settings that a user of such a camera would give."""

    apply: Callable[[Pixels], Pixels]
    camera: Camera = DEFAULT_CAMERA_SETTINGS


def _add_black_borders(rgb: Pixels, x_fraction: float = 0, y_fraction: float = 0) -> Pixels:
    rows = round(y_fraction * rgb.shape[0])
    columns = round(x_fraction * rgb.shape[1])
    return np.pad(rgb, ((rows, rows), (columns, columns), (0, 0)))


def _crop_edges(rgb: Pixels, side: float = 0, top: float = 0, bottom: float = 0) -> Pixels:
    height, width = rgb.shape[:2]
    left = round(side * width)
    return rgb[round(top * height) : round((1 - bottom) * height), left : width - left]


def _add_dashboard(rgb: Pixels) -> Pixels:
    covered = rgb.copy()
    top = round(0.75 * len(rgb))
    covered[top:] = np.linspace(55, 25, len(rgb) - top)[:, None, None]
    return covered


def _add_round_border(rgb: Pixels) -> Pixels:
    height, width = rgb.shape[:2]
    mask = np.zeros_like(rgb)
    cv2.circle(mask, (width // 2, height // 2), width // 2, (255, 255, 255), -1)
    return rgb & mask


def _make_stereo_pair(rgb: Pixels) -> Pixels:
    return np.hstack([rgb, np.roll(rgb, -rgb.shape[1] // 80, axis=1)])


def _convert_to_grey(rgb: Pixels) -> Pixels:
    return cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _simulate_infrared(rgb: Pixels) -> Pixels:
    """Simulate a color sensor with no infrared filter: desaturated and pink."""
    channel_mixing = np.array([[0.62, 0.5, 0.03], [0.3, 0.5, 0.0], [0.3, 0.42, 0.3]])
    return cv2.GaussianBlur(cv2.transform(rgb, channel_mixing), (0, 0), rgb.shape[1] / 1000)


def _simulate_night(rgb: Pixels) -> Pixels:
    """Simulate a small sensor in sodium light: dark shadows, a tint, blur and noise."""
    intensity = cv2.GaussianBlur((rgb / np.float32(255)) ** 2, (0, 0), rgb.shape[1] / 800)
    noise = np.random.default_rng(int(rgb.sum())).normal(0, 15, rgb.shape)
    return np.asarray((intensity * (210, 170, 120) + 12 + noise).clip(0, 255), np.uint8)


def _simulate_fisheye(rgb: Pixels) -> Pixels:
    """Project `rgb` into the middle of a wide, round view."""
    height, width = rgb.shape[:2]
    rows, columns = np.mgrid[:height, :width]
    x = (columns - width / 2) / width
    y = (rows - height / 2) / width
    angle = np.minimum(np.hypot(x, y) * 2.6 + 1e-6, 1.5)
    scale = 1.5 * width * np.tan(angle) / angle
    map_x = np.asarray(width / 2 + scale * x, np.float32)
    map_y = np.asarray(height / 2 + scale * y, np.float32)
    return cv2.remap(cv2.GaussianBlur(rgb, (0, 0), 0.6), map_x, map_y, cv2.INTER_LINEAR)


CHANGES = {
    "letterbox": CameraChange(partial(_add_black_borders, y_fraction=1 / 6)),
    "pillarbox": CameraChange(partial(_add_black_borders, x_fraction=1 / 6)),
    "a sixth of the brightness": CameraChange(partial(cv2.convertScaleAbs, alpha=1 / 6)),
    "top sixth cut": CameraChange(partial(_crop_edges, top=1 / 6)),
    "bottom fifth cut": CameraChange(partial(_crop_edges, bottom=1 / 5)),
    "dashboard": CameraChange(_add_dashboard),
    "fisheye's border": CameraChange(_add_round_border),
    "a fifth narrower": CameraChange(partial(_crop_edges, side=0.1, top=0.1, bottom=0.1)),
    "turned, with rotate": CameraChange(np.rot90, Camera(rotate=90)),
    "stereo pair, with crop": CameraChange(_make_stereo_pair, Camera(crop=(0, 0, 0.5, 1))),
}
"""Changes that a model should tolerate without adaptation."""

KINDS = {
    "grey": _convert_to_grey,
    "infrared": _simulate_infrared,
    "night": _simulate_night,
    "fisheye": _simulate_fisheye,
}
"""Cameras that differ more, on which adaptation is measured."""
