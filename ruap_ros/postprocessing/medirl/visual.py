"""MEDIRL's visual module: lights that come on, and nearness."""

from dataclasses import dataclass

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import GroundPlane
from ruap_ros.core.timing import compute_decay
from ruap_ros.model.heads.medirl.grid import COLUMNS, ROWS, to_grid

NEAR_DISTANCE_M = 5.0
"""Nearness is this over the distance, and at most 1."""
_PATCHES_PER_SIDE = 4
"""Each grid cell is sampled in this many patches along each side."""
_PATCH_GRID_SIZE = (COLUMNS * _PATCHES_PER_SIDE, ROWS * _PATCHES_PER_SIDE)
_BRIGHTNESS_TIME_CONSTANT_S = 2.0
_ANOMALY_GAIN = 4.0
"""Scales a lit lamp, which fills only part of a patch, to the range of the other planes."""


@dataclass
class LightAnomaly:
    """Measures how far the brightness of vehicles and traffic lights exceeds its recent mean."""

    mean_brightness: Array | None = None

    def compute_anomaly(self, rgb: Pixels, lamp_map: Array, dt: float) -> Array:
        """Compute the ROWS x COLUMNS anomaly of `rgb`, `dt` seconds after the previous frame.

        `lamp_map` is a map in 0..1 of the objects that carry lamps.
        """
        _, saturation, value = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV))
        # Lamps are coloured; a white car that moves is bright too, but not saturated.
        chroma = cv2.multiply(saturation, value, scale=1 / 255)
        patches = cv2.resize(chroma, _PATCH_GRID_SIZE, interpolation=cv2.INTER_AREA)
        brightness = patches / np.float32(255)
        # Subtracting the frame's mean cancels a change of exposure.
        brightness -= brightness.mean()
        if self.mean_brightness is None:
            self.mean_brightness = brightness.copy()
        excess = brightness - self.mean_brightness
        self.mean_brightness += (1 - compute_decay(dt, _BRIGHTNESS_TIME_CONSTANT_S)) * excess
        anomaly = _ANOMALY_GAIN * np.maximum(excess, 0) * cv2.resize(lamp_map, _PATCH_GRID_SIZE)
        cells = anomaly.reshape(ROWS, _PATCHES_PER_SIDE, COLUMNS, _PATCHES_PER_SIDE)
        return np.asarray(cells.max((1, 3)))


def estimate_flat_road_nearness(plane: GroundPlane, upright_map: Array) -> Array:
    """Estimate each cell's nearness on `plane`. An object in `upright_map` has that of its base."""
    row_count, column_count = upright_map.shape
    by_row = np.minimum(NEAR_DISTANCE_M * plane.compute_inverse_distances(row_count), 1)
    nearness = np.repeat(by_row[:, None], column_count, 1)
    is_upright = upright_map > 0.5
    for row in reversed(range(row_count - 1)):
        np.copyto(nearness[row], nearness[row + 1], where=is_upright[row])
    return to_grid(nearness)


def compute_measured_nearness(depth_m: Array) -> Array:
    """Compute each cell's mean nearness over the positive, finite `depth_m`; 0 if it has none."""
    depth_m = depth_m.astype(np.float32, copy=False)
    sampled = cv2.resize(depth_m, _PATCH_GRID_SIZE, interpolation=cv2.INTER_NEAREST)
    is_known = np.isfinite(sampled) & (sampled > 0)
    nearness = np.where(is_known, NEAR_DISTANCE_M / np.fmax(sampled, NEAR_DISTANCE_M), 0)
    known_fractions = np.maximum(to_grid(is_known.astype(np.float32)), 1e-6)
    return np.asarray(to_grid(nearness.astype(np.float32)) / known_fractions)
