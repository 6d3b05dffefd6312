"""Conversion of samples of 10 to 16 bits to the 8 bits that the model takes."""

from collections.abc import Callable

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.timing import compute_decay

Normalizer = Callable[[Array], Pixels]
"""Converts uint16 samples of any shape to uint8 samples of the same shape."""

_SENSOR_WHITE_LEVELS = [(1 << bits) - 1 for bits in (8, 10, 12, 14, 16)]
_PEAK_BREAKPOINTS = [fraction * white for white in _SENSOR_WHITE_LEVELS for fraction in (0.5, 1)]
"""A peak in the upper half of a sensor's range selects that sensor's white level."""
_NARROW_BAND_RATIOS = (0.4, 0.6)
"""Contrast stretching is blended in as darkest / brightest rises through this interval."""
_CONTRAST_MARGIN = 0.05
_MIN_STRETCHED_RANGE = 64
_SUBSAMPLED_SIDE = 160
_TIME_CONSTANT_S = 2.0
_MAX_RANGE_RATIO = 8
"""If the smoothed range is this many times the frame's own, the levels change at once."""


class BitDepthNormalizer:
    """The black and white levels of one stream, smoothed over time unless `bits` fixes them.

    Pass a stream's stamped frames from one thread at a time.
    """

    def __init__(self, bits: int | None = None) -> None:
        self._bits = bits
        self._previous: tuple[float, Array] | None = None
        self.frame_count = 0

    def __call__(self, samples: Array, stamp: float | None = None) -> Pixels:
        """Convert uint16 `samples` to uint8. Without `stamp`, in seconds, no state is used."""
        if self._bits:
            black, white = 0.0, float((1 << self._bits) - 1)
        else:
            black, white = self._update_levels(samples, stamp).tolist()
        self.frame_count += 1
        gain = 255 / (white - black)
        rows = samples.reshape(len(samples), -1)
        scaled = cv2.addWeighted(rows, gain, rows, 0, -black * gain, dtype=cv2.CV_8U)
        return scaled.reshape(samples.shape)

    def _update_levels(self, samples: Array, stamp: float | None) -> Array:
        darkest, median, brightest = _compute_percentiles(samples)
        levels = _compute_levels(darkest, brightest)
        if stamp is None:
            return levels
        previous_stamp, previous_levels = self._previous or (stamp, levels)
        is_in_range = previous_levels[0] <= median <= previous_levels[1]
        has_contrast = np.ptp(previous_levels) < _MAX_RANGE_RATIO * np.ptp(levels)
        if is_in_range and has_contrast and stamp > previous_stamp:
            decay = compute_decay(stamp - previous_stamp, _TIME_CONSTANT_S)
            levels += (previous_levels - levels) * decay
        self._previous = (stamp, levels)
        return levels


def _compute_percentiles(samples: Array) -> list[float]:
    """Return percentiles 0.1, 50 and 99.9, without hot pixels, dead columns and telemetry rows."""
    # An odd step samples every colour of a Bayer mosaic.
    step = max(samples.shape[:2]) // _SUBSAMPLED_SIDE | 1
    subsampled = np.ascontiguousarray(np.atleast_3d(samples)[::step, ::step, :3])
    filtered = cv2.medianBlur(subsampled, 3)
    interior = filtered[1:-1, 1:-1] if min(filtered.shape[:2]) > 2 else filtered
    return list(np.percentile(interior, (0.1, 50, 99.9)).tolist())


def _compute_levels(darkest: float, brightest: float) -> Array:
    """Return the black and white levels, as continuous functions of `darkest` and `brightest`."""
    white = np.interp(brightest, _PEAK_BREAKPOINTS, np.repeat(_SENSOR_WHITE_LEVELS, 2))
    sensor_levels = np.array([0, white])
    half_range = max((brightest - darkest) * (0.5 + _CONTRAST_MARGIN), _MIN_STRETCHED_RANGE / 2)
    stretched_levels = (darkest + brightest) / 2 + np.array([-half_range, half_range])
    ratio = darkest / max(brightest, _SENSOR_WHITE_LEVELS[0])
    weight = np.interp(ratio, _NARROW_BAND_RATIOS, (0, 1))
    return np.asarray(sensor_levels + weight * (stretched_levels - sensor_levels))


PER_FRAME_NORMALIZER: Normalizer = BitDepthNormalizer()
"""Normalizes each frame independently of the others."""
