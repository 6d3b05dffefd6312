"""Camera intrinsics: the mapping from image points to viewing rays."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import DEFAULT_FOCAL_LENGTH

_MAX_PINHOLE_FOV_DEGREES = 130.0
_FISHEYE_COEFFICIENT_COUNT = 4
_PINHOLE_COEFFICIENT_COUNTS = (4, 5, 8, 12, 14)
_MAX_RAY_ANGLE = math.radians(85)


class CameraIntrinsics(NamedTuple):
    """`focal` and `centre` are normalized by the frame's width and height, so they fit any size."""

    focal: tuple[float, float]
    centre: tuple[float, float] = (0.5, 0.5)
    distortion: tuple[float, ...] = ()
    """Coefficients in OpenCV's order."""
    fisheye: bool = False

    @classmethod
    def from_field_of_view(cls, degrees: float, aspect: float) -> "CameraIntrinsics":
        """Build from a horizontal field of view in `degrees`, and `aspect`, width over height.

        A lens wider than _MAX_PINHOLE_FOV_DEGREES is modelled as an equidistant fisheye.
        """
        half_angle = math.radians(degrees) / 2
        is_fisheye = degrees > _MAX_PINHOLE_FOV_DEGREES
        focal = 0.5 / (half_angle if is_fisheye else math.tan(half_angle))
        return cls((focal, focal * aspect), fisheye=is_fisheye)

    @property
    def coefficients(self) -> Array:
        """`distortion`, padded with zeros or truncated to a length that OpenCV accepts."""
        counts = (_FISHEYE_COEFFICIENT_COUNT,) if self.fisheye else _PINHOLE_COEFFICIENT_COUNTS
        count = next((count for count in counts if count >= len(self.distortion)), counts[-1])
        return np.array([*self.distortion, *[0.0] * count][:count])

    def compute_rays(self, points: ArrayLike) -> Array:
        """Return N x 2 rays, as x / z and y / z, for N x 2 normalized image `points`."""
        distorted: Array = (np.asarray(points, float).reshape(-1, 2) - self.centre) / self.focal
        if not len(distorted) or not (self.distortion or self.fisheye):
            return distorted
        if not self.fisheye:
            return cv2.undistortPoints(distorted[:, None], np.eye(3), self.coefficients)[:, 0]
        distorted *= np.minimum(1, _MAX_RAY_ANGLE / (np.hypot(*distorted.T)[:, None] + 1e-9))
        rays = cv2.fisheye.undistortPoints(distorted[:, None], np.eye(3), self.coefficients)[:, 0]
        max_slope = math.tan(_MAX_RAY_ANGLE)
        return np.asarray(rays.clip(-max_slope, max_slope))


def get_default_intrinsics(aspect: float) -> CameraIntrinsics:
    """Return the intrinsics assumed for an uncalibrated camera. `aspect` is width over height."""
    return CameraIntrinsics((DEFAULT_FOCAL_LENGTH, DEFAULT_FOCAL_LENGTH * aspect))
