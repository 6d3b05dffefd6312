"""Drawn images that show no road, and the overlays that cameras add to a frame."""

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Array, Pixels

CARD_SIZE = (256, 144)
_WIDTH, _HEIGHT = CARD_SIZE
_PURE_COLORS = np.array(list(np.ndindex(2, 2, 2))) * 255
_TEXT_COLORS = ((255, 255, 255), (255, 255, 0), (255, 150, 0), (0, 255, 0))
_TEXT_CHARACTERS = list("0123456789:/- KMHCA")


def draw_covered_lens(rng: Generator) -> Pixels:
    """Draw a cap, tape, a finger or glare: smooth shading and noise, often with a timestamp."""
    level = rng.choice([0, rng.uniform(0, 40), rng.uniform(0, 255)])
    color = level * rng.uniform(0.6, 1.1, 3) ** rng.choice([0, 1, 3])
    shading = rng.normal(0, rng.choice([0, 3, 12, 30]), (*rng.integers(1, 5, 2), 1)) * np.ones(3)
    image = color + cv2.resize(shading, CARD_SIZE, interpolation=cv2.INTER_CUBIC)
    noise = rng.normal(0, rng.choice([0, 2, 6, 20]), (_HEIGHT, _WIDTH, rng.choice([1, 3])))
    rgb = _to_pixels(image + noise)
    return draw_timestamp(rgb, rng) if rng.random() < 0.75 else rgb


def draw_test_pattern(rng: Generator) -> Pixels:
    """Draw bars, ramps, chequers, rings or noise, in one to three bands, with shapes and text."""
    rgb = _draw_band(rng)
    for top in np.sort(rng.uniform(0.3, 0.9, rng.integers(3))):
        rgb[int(top * _HEIGHT) :] = _draw_band(rng)[int(top * _HEIGHT) :]
    for _ in range(rng.choice([0, 0, 1, 3, 8])):
        start, end = (rng.integers(CARD_SIZE).tolist() for _ in range(2))
        color = _sample_colors(rng).tolist()
        thickness = int(rng.choice([cv2.FILLED, 1, 3]))
        if rng.random() < 0.4:
            cv2.circle(rgb, start, int(rng.integers(4, 80)), color, thickness)
        elif rng.random() < 0.5:
            cv2.rectangle(rgb, start, end, color, thickness)
        else:
            cv2.line(rgb, start, end, color, abs(thickness))
    return draw_timestamp(rgb, rng, anywhere=True) if rng.random() < 0.3 else rgb


def draw_timestamp(rgb: Pixels, rng: Generator, *, anywhere: bool = False) -> Pixels:
    """Return `rgb` with a dashcam's line or two of digits, near an edge unless `anywhere`."""
    rgb = rgb.copy()
    height, width = rgb.shape[:2]
    color = _TEXT_COLORS[rng.choice(4, p=(0.7, 0.1, 0.1, 0.1))]
    for _ in range(rng.integers(1, 3)):
        text = "".join(rng.choice(_TEXT_CHARACTERS, rng.integers(5, 28)))
        y_choices = [rng.uniform(0.04, 0.15), rng.uniform(0.85, 0.99), rng.random()]
        y = rng.choice(y_choices, p=(0.4, 0.5, 0.1))
        x = rng.uniform(0, 0.65) ** 1.5
        origin = (int(x * width), int(height * (rng.random() if anywhere else y)))
        font_scale = rng.uniform(0.15, 0.55) * width / _WIDTH
        cv2.putText(rgb, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, color, 1, cv2.LINE_AA)
    return rgb


def draw_dashboard(rgb: Pixels, rng: Generator) -> Pixels:
    """Return `rgb` with a plain, perhaps arched, dashboard or bonnet over up to a third of it."""
    height, width = rgb.shape[:2]
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(0, 1, height), sparse=True)
    is_covered = y > rng.uniform(0.64, 0.9) + rng.choice([0, 0.08]) * x * x
    color = rng.choice([rng.uniform(0, 60), rng.uniform(0, 200)]) * rng.uniform(0.85, 1.15, 3)
    shading = cv2.resize(rng.normal(0, rng.choice([0, 8]), (3, 5)), (width, height))
    return _to_pixels(np.where(is_covered[..., None], color + shading[..., None], rgb))


def draw_fisheye_border(rgb: Pixels, rng: Generator) -> Pixels:
    """Return `rgb` with black outside an ellipse."""
    height, width = rgb.shape[:2]
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height), sparse=True)
    radius_x = rng.uniform(0.56, 1.15)
    radius_y = rng.uniform(1, 1.9)
    return _to_pixels(rgb * ((x / radius_x) ** 2 + (y / radius_y) ** 2 < 1)[..., None])


def _to_pixels(values: Array) -> Pixels:
    return np.ascontiguousarray(values.clip(0, 255), np.uint8)


def _sample_colors(rng: Generator, *shape: int) -> Array:
    """Sample an array of `shape` x RGB whose colours are all pure, all grey, or arbitrary."""
    choices = (
        rng.choice(_PURE_COLORS, shape) * rng.choice([0.75, 1]),
        rng.uniform(0, 255, (*shape, 1)).repeat(3, -1),
        rng.uniform(0, 255, (*shape, 3)),
    )
    return np.asarray(choices[rng.choice(3, p=(0.55, 0.3, 0.15))], np.float32)


def _draw_band(rng: Generator) -> Pixels:
    """Draw a chequerboard, waves, random cells or bars, at CARD_SIZE."""
    design = rng.integers(7)
    count = int(rng.integers(2, 17))
    if design == 0:
        parity = np.indices((count, int(count * rng.uniform(1, 2)))).sum(0) % 2
        colors = _sample_colors(rng, 2) if rng.random() < 0.5 else _PURE_COLORS[[0, -1]] * 1.0
        cells = colors[parity]
    elif design == 1:
        x, y = np.meshgrid(np.linspace(-1.8, 1.8, 128), np.linspace(-1, 1, 72))
        wave = np.sin(count * [x * x + y * y, np.arctan2(y, x), x + y][rng.integers(3)])
        cells = _sample_colors(rng, 2)[(wave > 0).astype(int)]
    elif design == 2:
        scale = int(rng.choice([1, 2, 4, 16]))
        cells = _sample_colors(rng, 9 * scale, 16 * scale)
    else:
        bar_shapes = [(1, count), (1, 7), (count, 1), (2, count)]
        cells = _sample_colors(rng, *bar_shapes[design - 3])
    interpolation = cv2.INTER_LINEAR if rng.random() < 0.25 else cv2.INTER_NEAREST
    return _to_pixels(cv2.resize(cells, CARD_SIZE, interpolation=interpolation))
