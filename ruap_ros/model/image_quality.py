"""Checks on a frame's pixels alone: a letterbox, too little light, or no content at all."""

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels

_MIN_CONTRAST = 4.0
# A letterbox bar is dark, flat, and ends in a step. These three are in 8-bit levels.
_MAX_BAR_LEVEL = 32
_MAX_BAR_DEVIATION = 3
_MIN_BAR_STEP = 4
_MIN_STEP_FRACTION = 0.5
"""The fraction of a bar's edge that must show the step. A fisheye's round border has less."""
_MIN_FLAT_FRACTION = 0.6
"""The rest of a line in a bar may be a date or a logo."""
_MIN_BAR_SIZE = 0.015
_MAX_BAR_SIZE = 0.4
_DIM_PEAK_RAMP = (110.0, 170.0)
"""An image with its peak below the first level gets the full gain; above the second, none."""
_MIN_PEAK = 10.0
_TARGET_PEAK = 250.0
_MAX_GAIN = 8.0
_PEAK_FRACTION = 0.0005
"""The fraction of the samples that lie above an image's peak level."""


def make_thumbnail(rgb: Pixels) -> Pixels:
    """Make a 128x72 grey copy of `rgb`, for the other functions of this module."""
    return cv2.cvtColor(cv2.resize(rgb, (128, 72)), cv2.COLOR_RGB2GRAY)


def has_image_content(thumbnail: Pixels) -> bool:
    """Return False if `thumbnail` has only noise and smooth shading, as from a covered lens."""
    grey = thumbnail.astype(np.float32)
    coarse = cv2.resize(grey, (32, 18), interpolation=cv2.INTER_AREA)
    detail = (coarse - cv2.blur(coarse, (3, 3)))[1:-1, 1:-1]
    noise = float(cv2.mean(cv2.absdiff(grey[:, 1:], grey[:, :-1]))[0])
    return float(np.abs(detail).max()) > _MIN_CONTRAST + noise


def detect_letterbox(rgb: Pixels, thumbnail: Pixels) -> tuple[float, float]:
    """Return the normalized width of each black side bar of `rgb`, and the height of each other."""
    bar_width = _measure_bars(rgb.swapaxes(0, 1)) if _has_dark_end_rows(thumbnail.T) else 0.0
    bar_height = _measure_bars(rgb) if _has_dark_end_rows(thumbnail) else 0.0
    return bar_width, bar_height


def _has_dark_end_rows(thumbnail: Pixels) -> bool:
    return bool(cv2.mean(thumbnail[:: len(thumbnail) - 1].copy())[0] < _MAX_BAR_LEVEL)


def _measure_bars(rgb: Pixels) -> float:
    """Return the normalized height of the top and bottom bars of `rgb`, or 0 if it has none.

    Bars come in equal pairs, which a night sky and a dark bonnet do not.
    """
    row_count, column_count = rgb.shape[:2]
    max_rows = int(_MAX_BAR_SIZE * row_count)
    samples = rgb[:, :: max(1, column_count // 48), 1].astype(np.int16)
    ends = [samples[:max_rows], samples[::-1][:max_rows]]
    black_level = np.median(samples[[0, -1]])
    bar_rows = min(_count_flat_rows(end, black_level) for end in ends)
    if not max(2, _MIN_BAR_SIZE * row_count) <= bar_rows < max_rows - 3:
        return 0.0
    has_edge = any(_has_step_edge(end, bar_rows, black_level) for end in ends)
    return bar_rows / row_count if has_edge else 0.0


def _count_flat_rows(rows: Array, black_level: float) -> int:
    """Count the leading `rows` that are at `black_level`."""
    is_flat = (np.abs(rows - black_level) <= _MAX_BAR_DEVIATION).mean(1) > _MIN_FLAT_FRACTION
    return int(np.argmin(np.append(is_flat, False)))


def _has_step_edge(rows: Array, edge_row: int, black_level: float) -> bool:
    in_bar, in_image = np.abs(rows[[edge_row - 2, edge_row + 2]] - black_level)
    has_step = (in_image >= _MIN_BAR_STEP + 2 * in_bar) & (in_bar <= 2 * _MAX_BAR_DEVIATION)
    return bool(has_step.mean() >= _MIN_STEP_FRACTION)


def compute_brightness_gain(rgb: Pixels, thumbnail: Pixels) -> float:
    """Compute the gain that brings a dim `rgb` to full brightness; 1 for a night with any lamp.

    The top and the bottom eighth do not count, since cameras write the date there.
    """
    if thumbnail[9:-9].max() > _DIM_PEAK_RAMP[1]:
        return 1.0
    middle = cv2.resize(rgb, (384, 216), interpolation=cv2.INTER_NEAREST)[27:-27]
    counts = cv2.calcHist([middle.reshape(len(middle), -1)], [0], None, [256], [0, 256]).ravel()
    peak = 255 - float(np.argmax(counts[::-1].cumsum() > _PEAK_FRACTION * middle.size))
    if peak < _MIN_PEAK:
        return 1.0
    return float(min(_TARGET_PEAK / peak, _MAX_GAIN) ** np.interp(peak, _DIM_PEAK_RAMP, (1, 0)))
