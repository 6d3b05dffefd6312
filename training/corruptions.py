"""The six corruptions of DriverAttention-C, at ImageNet-C's five severities.

Fog and snow are procedural. The paper's come from CycleGANs, so their scores do not compare.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Array, Pixels

REFERENCE_WIDTH = 224
"""The width for which the severities' lengths in pixels were set."""


def _to_pixels(values: Array) -> Pixels:
    return np.asarray(np.clip(values, 0, 255) + 0.5, np.uint8)


def add_gaussian_noise(rgb: Pixels, rng: Generator, sigma: float) -> Pixels:
    """Add noise to `rgb`, with the standard deviation `sigma` as a fraction of 255."""
    return _to_pixels(rgb + rng.standard_normal(rgb.shape, np.float32) * (255 * sigma))


def add_impulse_noise(rgb: Pixels, rng: Generator, fraction: float) -> Pixels:
    """Set a `fraction` of the values of `rgb` to 0 or 255."""
    samples = rng.random(rgb.shape, np.float32)
    return np.where(samples < fraction, (samples < fraction / 2) * np.uint8(255), rgb)


def _blur_along_line(values: Array, degrees: float, radius: float, sigma: float) -> Array:
    """Convolve `values` with a one-sided Gaussian line, scaled to the image's width."""
    scale = values.shape[1] / REFERENCE_WIDTH
    taps = np.arange(round(2 * radius * scale) + 1)
    weights = np.exp(-(taps**2) / (2 * (sigma * scale) ** 2))
    taps = taps[weights > 1e-3]
    weights = weights[weights > 1e-3]
    x = np.rint(taps * np.cos(np.radians(degrees))).astype(int)
    y = np.rint(taps * np.sin(np.radians(degrees))).astype(int)
    kernel = np.zeros((np.ptp(y) + 1, np.ptp(x) + 1), np.float32)
    np.add.at(kernel, (y - y.min(), x - x.min()), weights / weights.sum())
    anchor = (int(-x.min()), int(-y.min()))
    return cv2.filter2D(values, -1, kernel, anchor=anchor, borderType=cv2.BORDER_REPLICATE)


def apply_motion_blur(rgb: Pixels, rng: Generator, radius: float, sigma: float) -> Pixels:
    """Blur `rgb` at a random angle. `radius` and `sigma` are in pixels at REFERENCE_WIDTH."""
    return _blur_along_line(rgb, rng.uniform(-45, 45), radius, sigma)


def apply_jpeg_compression(rgb: Pixels, _rng: Generator, quality: float) -> Pixels:
    """Encode `rgb` as a JPEG of `quality`, from 0 to 100, and decode it."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1]
    decoded = cv2.imdecode(data, cv2.IMREAD_COLOR)
    assert decoded is not None
    return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)


def _generate_plasma(rng: Generator, decay: float) -> Array:
    """Return a tileable 256x256 diamond-square fractal, in 0..1."""
    grid = np.zeros((1, 1), np.float32)
    amplitude = 100.0
    while (side := len(grid)) < 256:
        jitter = amplitude * rng.uniform(-amplitude, amplitude, (3, side, side))
        right = np.roll(grid, -1, 1)
        below = np.roll(grid, -1, 0)
        center = (grid + right + below + np.roll(right, -1, 0)) / 4 + jitter[0]
        finer = np.empty((2 * side, 2 * side), np.float32)
        finer[::2, ::2] = grid
        finer[1::2, 1::2] = center
        finer[::2, 1::2] = (grid + right + center + np.roll(center, 1, 0)) / 4 + jitter[1]
        finer[1::2, ::2] = (grid + below + center + np.roll(center, 1, 1)) / 4 + jitter[2]
        grid = finer
        amplitude /= decay
    cloud: Array = (grid - grid.min()) / np.ptp(grid)
    return cloud


def add_fog(rgb: Pixels, rng: Generator, strength: float, decay: float) -> Pixels:
    """Add fog of `strength` to `rgb`. A lower `decay` gives it finer detail."""
    cloud = cv2.resize(
        _generate_plasma(rng, decay)[:REFERENCE_WIDTH, :REFERENCE_WIDTH], rgb.shape[1::-1]
    )
    peak = int(rgb.max()) / 255
    return _to_pixels((rgb + 255 * strength * cloud[..., None]) * peak / (peak + strength))


def add_snow(rgb: Pixels, rng: Generator, *settings: float) -> Pixels:
    """Add snow to `rgb`. `settings` are one of the rows for `snow` in _SEVERITIES."""
    mean, zoom, threshold, radius, sigma, blend = settings
    side = round(REFERENCE_WIDTH / zoom)
    flakes = cv2.resize(rng.normal(mean, 0.3, (side, side)), (REFERENCE_WIDTH, REFERENCE_WIDTH))
    flakes = np.clip(flakes * (flakes >= threshold), 0, 1).astype(np.float32)
    flakes = _blur_along_line(flakes, rng.uniform(-135, -45), radius, sigma)
    flakes = cv2.resize(flakes + flakes[::-1, ::-1], rgb.shape[1::-1])
    glare = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None] * np.float32(1.5) + 127.5
    return _to_pixels(blend * rgb + (1 - blend) * np.maximum(rgb, glare) + 255 * flakes[..., None])


_SEVERITIES: dict[str, tuple[Callable[..., Pixels], list[tuple[float, ...]]]] = {
    "gaussian_noise": (add_gaussian_noise, [(0.08,), (0.12,), (0.18,), (0.26,), (0.38,)]),
    "impulse_noise": (add_impulse_noise, [(0.03,), (0.06,), (0.09,), (0.17,), (0.27,)]),
    "motion_blur": (apply_motion_blur, [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)]),
    "jpeg_compression": (apply_jpeg_compression, [(25,), (18,), (15,), (10,), (7,)]),
    "fog": (add_fog, [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)]),
    "snow": (
        add_snow,
        [
            (0.1, 3, 0.5, 10, 4, 0.8),
            (0.2, 2, 0.5, 12, 4, 0.7),
            (0.55, 4, 0.9, 12, 8, 0.7),
            (0.55, 4.5, 0.85, 12, 8, 0.65),
            (0.55, 2.5, 0.85, 12, 12, 0.55),
        ],
    ),
}
CORRUPTIONS = tuple(_SEVERITIES)


def corrupt_image(rgb: Pixels, corruption: str, severity: int, rng: Generator) -> Pixels:
    """Apply `corruption`, one of CORRUPTIONS, to `rgb` at a `severity` from 1 to 5."""
    apply_corruption, settings = _SEVERITIES[corruption]
    return apply_corruption(rgb, rng, *settings[severity - 1])
