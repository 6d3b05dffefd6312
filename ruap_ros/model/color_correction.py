"""A correction of one camera's colours, which `ruap train adapt` stores in a bundle."""

from functools import cached_property

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.spec import Spec

OPPONENT_AXES = np.array([[1, 1, 1], [1, -1, 0], [0.5, 0.5, -1]]) / np.sqrt([3, 2, 1.5])[:, None]
"""Brightness, red against green, and yellow against blue."""
_UNCLIPPED_RANGE = ((0, 0, 0), (249, 249, 249))
_ADDED_TINT_RAMP = (0.1, 0.2)
"""A correction fades out as it adds this much tint to a frame. Few roads have over 0.2."""
_GREY_MATRIX = np.full((3, 3), 1 / 3)
MatrixRow = tuple[float, float, float]


def compute_tint(colors: Array) -> Array:
    """Compute the two chroma OPPONENT_AXES of N x RGB `colors`, for a unit of brightness."""
    brightness, chroma = np.split(colors @ OPPONENT_AXES.T, [1], axis=1)
    return np.asarray((brightness * chroma).sum(0) / (np.square(brightness).sum() + 1e-9))


def find_unclipped_pixels(rgb: Pixels) -> Pixels:
    """Return a mask of the pixels of `rgb` with no saturated channel, whose hue is known."""
    return cv2.inRange(rgb, *_UNCLIPPED_RANGE)


class ColorCorrection(Spec):
    """`matrix` maps the camera's RGB to the colours that the model was trained on."""

    matrix: tuple[MatrixRow, MatrixRow, MatrixRow]

    @cached_property
    def _matrix(self) -> Array:
        return np.array(self.matrix)

    def correct_colors(self, rgb: Pixels) -> Pixels:
        """Apply `matrix` to `rgb`, unless that would add a tint, as for another camera's frame.

        A clipped pixel becomes grey, since removing its tint would invent a hue.
        """
        colors = cv2.resize(rgb, (48, 27)).reshape(-1, 3).astype(float)
        tint_before = np.hypot(*compute_tint(colors))
        tint_after = np.hypot(*compute_tint(colors @ self._matrix.T))
        strength = np.interp(tint_after - tint_before, _ADDED_TINT_RAMP, (1, 0))
        if not strength:
            return rgb
        identity_part = (1 - strength) * np.eye(3)
        corrected = cv2.transform(rgb, strength * self._matrix + identity_part)
        grey = cv2.transform(rgb, strength * _GREY_MATRIX + identity_part)
        return cv2.copyTo(corrected, find_unclipped_pixels(rgb), grey)
