"""The vehicle's own lane changes, from the camera's offset within the ego lane."""

import cmath
import math
from collections import deque
from dataclasses import dataclass, field

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import LANE_WIDTH_M, GroundPlane
from ruap_ros.core.timing import compute_decay

LANE_CHANGE_WINDOW_S = 3.0
_MIN_TRAVEL = 0.3
"""In lane widths. A smaller lateral move is no lane change, so neither is driving along a line."""
_MAX_LATERAL_RATE = 0.7
"""In lane widths a second. A faster change of the offset is an error of the estimate."""
_WARM_UP_S = 0.6
_OFFSET_TIME_CONSTANT_S = 0.15
_MAX_SAMPLE_COUNT = 1024
_PATCH_OFFSETS_M, _PATCH_DISTANCES_M = np.meshgrid(
    np.linspace(-LANE_WIDTH_M, LANE_WIDTH_M, 70, endpoint=False, dtype=np.float32),
    np.linspace(5, 14, 24, dtype=np.float32),
)
"""The patch of road that is searched for lane markings."""
_LANE_PHASES = np.exp(2j * np.pi * _PATCH_OFFSETS_M[0] / LANE_WIDTH_M)
_MARKING_KERNEL = np.ones((1, 7), np.uint8)
_MIN_MARKING_CONTRAST = 25
_MIN_PHASE_AGREEMENT = 0.7
"""Lane lines are a lane width apart. Zebra stripes, arrows and rails are not."""
_MIN_MARKING_FRACTION = 0.015
"""The fraction of the patch that must be markings, at the period of the lane width."""


def estimate_lane_offset(rgb: Pixels, road_map: Array, plane: GroundPlane) -> float | None:
    """Estimate the camera's offset to the right of its lane's centre, in lane widths.

    The offset is the phase of the markings in `rgb` where `road_map` exceeds 0.5, or None if there
    are too few. The lane mask cannot give it: on a line, its ego lane stays centred on the camera.
    """
    x, y = plane.project_points(_PATCH_OFFSETS_M, _PATCH_DISTANCES_M)
    patch, road_patch = (
        cv2.remap(image, x * image.shape[1] - 0.5, y * len(image) - 0.5, cv2.INTER_LINEAR)
        for image in (rgb, road_map)
    )
    grey_patch = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY)
    ridges = cv2.morphologyEx(grey_patch, cv2.MORPH_TOPHAT, _MARKING_KERNEL)
    marked = ((ridges > _MIN_MARKING_CONTRAST) & (road_patch > 0.5)).mean(0)
    harmonic = complex((marked * _LANE_PHASES).mean())
    if abs(harmonic) <= max(_MIN_MARKING_FRACTION / 2, _MIN_PHASE_AGREEMENT * marked.mean()):
        return None
    return -cmath.phase(-harmonic) / (2 * math.pi)


def estimate_offset_in_mask(rgb: Pixels, lane_mask: Array, plane: GroundPlane) -> float | None:
    """Run `estimate_lane_offset` on the drivable part of `lane_mask`, with the lines in between."""
    return estimate_lane_offset(rgb, cv2.dilate(lane_mask, _MARKING_KERNEL), plane)


@dataclass
class LaneChangeDetector:
    """Reports a lane change while a crossed line lies within the last LANE_CHANGE_WINDOW_S."""

    time: float = 0.0
    measured_s: float = 0.0
    """The duration of the frames with an offset, since `offsets` was last empty."""
    times: deque[float] = field(default_factory=lambda: deque(maxlen=_MAX_SAMPLE_COUNT))
    offsets: deque[float] = field(default_factory=lambda: deque(maxlen=_MAX_SAMPLE_COUNT))
    """Lane widths to the right of the centre of the first lane, at each of `times`."""

    def detect_lane_change(self, lane_offset: float | None, dt: float) -> str | None:
        """Return `left`, `right` or None for a frame `dt` seconds after the previous one.

        `lane_offset` is in lane widths to the right of the ego lane's centre, or None if unknown.
        """
        self.time += dt
        while self.times and self.times[0] < self.time - LANE_CHANGE_WINDOW_S:
            self.times.popleft()
            self.offsets.popleft()
        if lane_offset is not None:
            self.offsets.append(self._unwrap_offset(lane_offset, dt))
            self.times.append(self.time)
            self.measured_s += dt
        else:
            self.measured_s *= bool(self.offsets)
        if self.measured_s < _WARM_UP_S:
            # The first offsets are not smoothed yet, so none of them may start a lane change.
            while len(self.offsets) > 1:
                self.times.popleft()
                self.offsets.popleft()
            return None
        first = self.offsets[0]
        last = self.offsets[-1]
        if round(first) == round(last) or abs(last - first) < _MIN_TRAVEL:
            return None
        return "right" if last > first else "left"

    def _unwrap_offset(self, lane_offset: float, dt: float) -> float:
        """Smooth `lane_offset`, without its jump of one lane width at each line."""
        if not self.offsets:
            return lane_offset
        previous = self.offsets[-1]
        change = math.remainder(lane_offset - previous, 1)
        change *= 1 - compute_decay(dt, _OFFSET_TIME_CONSTANT_S)
        max_change = _MAX_LATERAL_RATE * dt
        return previous + min(max(change, -max_change), max_change)
