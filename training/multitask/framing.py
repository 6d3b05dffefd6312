"""Random views of a frame, as affine matrices from normalized coordinates to input pixels."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import DEFAULT_ASPECT_RATIO
from ruap_ros.model.architecture import SHARED_INPUT
from ruap_training.augment import warp_normalized

INPUT_SIZE = (SHARED_INPUT.width, SHARED_INPUT.height)
_ROLL_SIGMA_DEGREES = 1.8
_MAX_ZOOM = 5.0


class Framing(NamedTuple):
    """A view of a frame."""

    matrix: Array
    """2x3, from normalized frame coordinates to pixels of the network's input."""

    @property
    def zoom(self) -> float:
        """The linear magnification, which is 1 for the whole frame."""
        return float(np.sqrt(abs(np.linalg.det(self.matrix[:, :2])) / np.prod(INPUT_SIZE)))

    @property
    def is_mirrored(self) -> bool:
        """Whether left and right are swapped."""
        return bool(self.matrix[0, 0] < 0)

    def warp_image(self, image: Array, stride: int = 1, fill: float | None = 0) -> Array:
        """Resample `image`, which spans the frame, to the input size divided by `stride`.

        Args:
            image: Height x width, with or without channels.
            stride: Input pixels for each output value.
            fill: The value outside the frame. None repeats the frame's edge.
        """
        size = (INPUT_SIZE[0] // stride, INPUT_SIZE[1] // stride)
        return warp_normalized(image, self.matrix / stride, size, fill)


WHOLE_FRAME = Framing(np.diag([*INPUT_SIZE, 1.0])[:2])


def sample_mounting(rng: Generator) -> Framing:
    """Sample the view of a camera with another lens, aspect ratio and mount."""
    draw = rng.random()
    if draw < 0.25:
        extent = np.ones(2)
    elif draw < 0.9:
        extent = rng.uniform((0.66, 0.64), 1)
    else:
        extent = rng.uniform(1, 1.4, 2)
    return _build_framing(rng.random(2) * (1 - extent), extent, rng)


def sample_view_around(
    point: Array, zoom: float, aspect_ratio: float, rng: Generator, margin: float = 0.2
) -> Framing:
    """Sample an undistorted view that shows `point`.

    Args:
        point: Normalized x and y.
        zoom: The frame's height over the view's.
        aspect_ratio: The frame's width over its height.
        rng: The source of randomness.
        margin: The minimum normalized distance of `point` from the view's edge.
    """
    x_scale = np.exp(rng.uniform(-0.28, 0.28))
    extent = np.array([x_scale * DEFAULT_ASPECT_RATIO / aspect_ratio, 1]) / min(zoom, _MAX_ZOOM)
    origin = point - extent * rng.uniform(margin, 1 - margin, 2)
    origin = np.clip(origin, np.minimum(1 - extent, 0), np.maximum(1 - extent, 0))
    return _build_framing(origin, extent, rng)


def _build_framing(origin: Array, extent: Array, rng: Generator) -> Framing:
    """Show the rectangle at `origin` of size `extent`, with random mirroring and roll."""
    scale = INPUT_SIZE / extent
    matrix = np.eye(3)
    matrix[:2] = np.column_stack([np.diag(scale), -origin * scale])
    if rng.random() < 0.5:
        matrix[0] = (0, 0, INPUT_SIZE[0]) - matrix[0]
    degrees = rng.normal(0, _ROLL_SIGMA_DEGREES) if rng.random() < 0.5 else 0.0
    roll = cv2.getRotationMatrix2D((INPUT_SIZE[0] / 2, INPUT_SIZE[1] / 2), degrees, 1)
    return Framing(roll @ matrix)
