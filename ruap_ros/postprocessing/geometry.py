"""Positions on the road from boxes, assuming that each object has its class's usual size."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import GroundPlane, estimate_ground_plane
from ruap_ros.core.timing import compute_decay
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import CLASS_GROUPS

CORRIDOR_HALF_WIDTH_M = 1.0
CLASS_HEIGHTS_M = np.array([1.7, 1.7, 1.55, 1.0, 1.0, 1.0, 0.75])
"""For each of CLASS_NAMES."""
_PERSON = CLASS_NAMES.index("person")
_VEHICLE = CLASS_NAMES.index("vehicle")
_VEHICLE_WIDTH_M = 1.8
_MAX_SIZE_FACTOR = 2.0
_HORIZON_TIME_CONSTANT_S = 2.0


class GroundPositions(NamedTuple):
    """For each box, in metres: its edges to the right of the path's centre, and its distance."""

    left: Array
    right: Array
    distance: Array

    @property
    def lateral_offset(self) -> Array:
        """Metres from the path's centre to each box's centre, positive to the right."""
        return np.asarray((self.left + self.right) / 2)

    def compute_overlap(self, low: float, high: float) -> Array:
        """Compute each box's metres within the offsets `low` to `high`; negative if outside."""
        return np.asarray(np.minimum(self.right, high) - np.maximum(self.left, low))


def estimate_ego_path(vanishing_map: Array, level_plane: GroundPlane) -> GroundPlane:
    """Estimate a straight path, halfway between the peak of `vanishing_map` and the camera axis."""
    plane = estimate_ground_plane(vanishing_map, level_plane)
    return plane._replace(vanishing_x=(plane.vanishing_x + plane.principal_x) / 2)


@dataclass
class HorizonFilter:
    """Averages a stream's horizon, since a camera's pitch hardly changes from frame to frame."""

    horizon_y: float = 0.5

    def smooth_horizon(self, path: GroundPlane, dt: float | None) -> GroundPlane:
        """Return `path` with the horizon averaged over `dt` seconds; None restarts the average."""
        decay = 0.0 if dt is None else compute_decay(dt, _HORIZON_TIME_CONSTANT_S)
        self.horizon_y = path.horizon_y + decay * (self.horizon_y - path.horizon_y)
        return path._replace(horizon_y=self.horizon_y)


def estimate_ground_positions(labels: Array, boxes: Array, path: GroundPlane) -> GroundPositions:
    """Estimate positions relative to `path` from class indices and N x 4 normalized `boxes`."""
    boxes = path.undistort_boxes(boxes)
    widths, heights = np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-4).T
    distance = path.estimate_distance(CLASS_HEIGHTS_M[labels], heights)
    distance = distance * compute_size_factors(labels, widths * distance / path.focal_length)
    # People cross at junctions, where the vanishing point often lies down a side street.
    person_path_x = (path.vanishing_x + path.principal_x) / 2
    path_x = np.where(CLASS_GROUPS[labels] == _PERSON, person_path_x, path.vanishing_x)
    left, right = (boxes[:, ::2].T - path_x) * distance / path.focal_length
    return GroundPositions(left, right, distance)


def compute_size_factors(labels: Array, nominal_widths_m: Array) -> Array:
    """Compute how many times taller than its class's usual height each object is.

    `nominal_widths_m` are the widths that objects of the usual height would have. A lorry is
    taller than a car but hardly wider, so a vehicle that seems too narrow is a tall one.
    """
    factors = np.minimum(np.maximum(_VEHICLE_WIDTH_M / nominal_widths_m, 1), _MAX_SIZE_FACTOR)
    return np.where(labels == _VEHICLE, factors, 1)


def sample_road_below(boxes: Array, road_map: Array) -> Array:
    """Return the maximum of `road_map` around the bottom centre of each normalized box."""
    row_count, column_count = road_map.shape
    rows = np.minimum(boxes[:, 3, None] * row_count + (0, 1), row_count - 1).astype(int)
    centres = (boxes[:, 0, None] + boxes[:, 2, None]) / 2 * column_count
    columns = np.clip(centres + np.array([-0.7, 0, 0.7]), 0, column_count - 1).astype(int)
    return np.asarray(road_map[rows[:, :, None], columns[:, None]].max((1, 2)))
