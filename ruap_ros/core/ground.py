"""The geometry of a flat road. The default camera is 1.4 m high, with a 60 degree field of view."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array

DEFAULT_CAMERA_HEIGHT_M = 1.4
DEFAULT_FOCAL_LENGTH = 0.85
"""In image widths."""
DEFAULT_ASPECT_RATIO = 16 / 9
LANE_WIDTH_M = 3.5


def get_aspect_ratio(rgb: Array) -> float:
    """Return the width of `rgb` over its height.

    No road camera is square, so a square image is assumed to have been resized from 2:1.
    """
    height, width = rgb.shape[:2]
    return 2.0 if width == height else float(width / height)


class GroundPlane(NamedTuple):
    """The road as a pinhole camera sees it. Image coordinates are normalized to 0..1."""

    vanishing_x: float
    horizon_y: float
    aspect_ratio: float
    focal_length: float = DEFAULT_FOCAL_LENGTH
    """In image widths."""
    camera_height: float = DEFAULT_CAMERA_HEIGHT_M
    """In metres."""
    principal_x: float = 0.5
    undistort_points: Callable[[Array], Array] | None = None
    """For a lens that distorts: maps N x 2 image points to their pinhole positions."""

    @classmethod
    def from_default_camera(cls, rgb: Array) -> "GroundPlane":
        """Create the plane for an image `rgb` from a level camera with default parameters."""
        return cls(0.5, 0.5, get_aspect_ratio(rgb))

    def project_points(self, lateral_offset: Array, distance: Array) -> tuple[Array, Array]:
        """Project road points to image x and y. Both arguments are metres: right, and ahead."""
        return (
            self.vanishing_x + self.focal_length * lateral_offset / distance,
            self.horizon_y + self.focal_length * self.aspect_ratio * self.camera_height / distance,
        )

    def estimate_distance(self, height_m: Array | float, box_height: Array | float) -> Array:
        """Estimate the metres to an object of `height_m` from its normalized `box_height`."""
        return np.asarray(self.focal_length * self.aspect_ratio * height_m / box_height)

    def undistort_boxes(self, boxes: Array) -> Array:
        """Undistort N x 4 `boxes` (left, top, right, bottom) by the midpoint of each side."""
        if self.undistort_points is None or not len(boxes):
            return boxes
        left, top, right, bottom = boxes.T
        x = (left + right) / 2
        y = (top + bottom) / 2
        midpoints = np.column_stack([left, y, x, top, right, y, x, bottom]).reshape(-1, 2)
        return self.undistort_points(midpoints).reshape(-1, 8)[:, [0, 3, 4, 7]]

    def compute_inverse_distances(self, row_count: int) -> Array:
        """Compute 1 / metres for each of a map's `row_count` rows; zero above the horizon."""
        y = (np.arange(row_count, dtype=np.float32) + 0.5) / row_count
        scale = np.float32(self.focal_length * self.aspect_ratio * self.camera_height)
        return np.maximum(y - self.horizon_y, 0) / scale

    def compute_corridor_mask(self, shape: tuple[int, ...]) -> Array:
        """Compute the fraction of each cell of a `shape` map that a straight ego lane covers."""
        rows, columns = shape
        offsets = np.abs((np.arange(columns, dtype=np.float32) + 0.5) / columns - self.vanishing_x)
        inverse_distances = self.compute_inverse_distances(rows)[:, None]
        half_widths = self.focal_length * LANE_WIDTH_M / 2 * inverse_distances
        cover: Array = np.clip((half_widths - offsets) * columns + 0.5, 0, 1) * (half_widths > 0)
        return cover


def estimate_ground_plane(vanishing_map: Array, level_plane: GroundPlane) -> GroundPlane:
    """Move the vanishing point of the camera's `level_plane` to the peak of `vanishing_map`."""
    weights = np.square(np.square(vanishing_map / max(float(vanishing_map.max()), 1e-6))) + 1e-9
    return level_plane._replace(
        vanishing_x=_compute_centroid(weights.sum(0)), horizon_y=_compute_centroid(weights.sum(1))
    )


def _compute_centroid(weights: Array) -> float:
    return float(weights @ np.arange(0.5, len(weights))) / len(weights) / float(weights.sum())
