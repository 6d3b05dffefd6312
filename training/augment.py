"""Camera augmentation: framing, which moves the labels too, and image quality."""

from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import DEFAULT_ASPECT_RATIO
from ruap_ros.model.input_format import Preprocessing
from ruap_training import corruptions
from ruap_training.recipes.schema import AugmentationSpec


@dataclass(frozen=True)
class ViewTransform:
    """The part of a frame that a view shows. `center` and `size` are normalized."""

    center: tuple[float, float] = (0.5, 0.5)
    size: tuple[float, float] = (1.0, 1.0)
    roll: float = 0.0
    """In radians."""
    mirror: bool = False

    @classmethod
    def sample_position(
        cls, rng: Generator, size: tuple[float, float], roll: float = 0.0
    ) -> "ViewTransform":
        """Sample a view of `size` and `roll` at a random position within the frame."""
        x, y = (rng.uniform(side / 2, 1 - side / 2) for side in size)
        return cls((x, y), size, roll)

    @classmethod
    def sample_mounting(cls, rng: Generator, min_width: float) -> "ViewTransform":
        """Sample an offset, an aspect ratio, a small roll, and a width of at least `min_width`."""
        width = rng.uniform(min_width, 1)
        height = rng.uniform((1 + 2 * min_width) / 3, 1)
        return cls.sample_position(rng, (width, height), rng.normal(0, 0.06 * (1 - min_width)))

    def warp_image(self, image: Array, width: int, height: int) -> Array:
        """Resample this view of `image`, which spans the frame, to `width` x `height`."""
        cos = np.cos(self.roll)
        sin = np.sin(self.roll)
        rotation = np.array([[cos, -sin / DEFAULT_ASPECT_RATIO], [sin * DEFAULT_ASPECT_RATIO, cos]])
        extent = rotation * (-self.size[0] if self.mirror else self.size[0], self.size[1])
        source_size = np.array(image.shape[1::-1])
        target_size = np.array((width, height))
        linear = source_size[:, None] * extent / target_size
        offset = source_size * self.center - 0.5 - linear @ (target_size - 1) / 2
        return cv2.warpAffine(
            image,
            np.column_stack([linear, offset]),
            (width, height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )

    def to_network_input(self, rgb: Pixels, preprocessing: Preprocessing) -> Pixels:
        """Resample this view of the frame `rgb` as `preprocessing` resizes a whole frame."""
        factor = preprocessing.supersample
        image = self.warp_image(rgb, preprocessing.width * factor, preprocessing.height * factor)
        return preprocessing.resize_image(image)

    def warp_planes(self, planes: Array, width: int, height: int) -> Array:
        """Resample this view of each of `planes`, to plane x `height` x `width` in float32."""
        return np.stack([self.warp_image(one.astype(np.float32), width, height) for one in planes])


def warp_normalized(
    image: Array, matrix: Array, size: tuple[int, int], fill: float | None = 0
) -> Array:
    """Resample `image`, which spans the frame.

    Args:
        image: Height x width, with or without channels.
        matrix: 2x3, from normalized frame coordinates to output pixels.
        size: The output's width and height.
        fill: The value outside the frame. None repeats the frame's edge.
    """
    linear = matrix[:, :2] / image.shape[1::-1]
    offset = matrix[:, 2] + linear.sum(1) / 2 - 0.5
    return cv2.warpAffine(
        image,
        np.column_stack([linear, offset]),
        size,
        borderMode=cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT,
        borderValue=(fill or 0,) * 4,
    )


def transform_boxes(boxes: Array, matrix: Array) -> Array:
    """Map N x 4 normalized `boxes` to pixels by the 2x3 `matrix`. A roll does not enlarge them."""
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2 @ matrix[:, :2].T + matrix[:, 2]
    half_sizes = (boxes[:, 2:] - boxes[:, :2]) / 2 * np.abs(matrix.diagonal())
    return np.hstack([centers - half_sizes, centers + half_sizes])


def degrade_image(rgb: Pixels, probabilities: AugmentationSpec, rng: Generator) -> Pixels:
    """Change the exposure of `rgb`, blur it, add noise and compress it, by `probabilities`."""
    if rng.random() < probabilities.exposure:
        rgb = augment_exposure(rgb, rng)
    if rng.random() < probabilities.blur:
        rgb = corruptions.apply_motion_blur(rgb, rng, 15, rng.uniform(1, 6))
    if rng.random() < probabilities.noise:
        if rng.random() < 0.5:
            rgb = corruptions.add_gaussian_noise(rgb, rng, rng.uniform(0.01, 0.12))
        else:
            rgb = corruptions.add_impulse_noise(rgb, rng, rng.uniform(0.005, 0.06))
    if rng.random() < probabilities.compression:
        rgb = corruptions.apply_jpeg_compression(rgb, rng, rng.uniform(12, 70))
    return rgb


def degrade_lightly(rgb: Pixels, rng: Generator) -> Pixels:
    """Degrade `rgb` mildly enough that a traffic light of a few pixels stays visible."""
    if rng.random() < 0.8:
        rgb = augment_exposure(rgb, rng)
    if rng.random() < 0.3:
        blurred = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.5, 1.1))
        sharpness = float(rng.choice([0.0, 1.8]))
        rgb = cv2.addWeighted(rgb, sharpness, blurred, 1 - sharpness, 0)
    if rng.random() < 0.12:
        rgb = corruptions.add_gaussian_noise(rgb, rng, rng.uniform(0.01, 0.05))
    if rng.random() < 0.2:
        rgb = corruptions.apply_jpeg_compression(rgb, rng, rng.uniform(30, 85))
    return rgb


def augment_exposure(rgb: Pixels, rng: Generator) -> Pixels:
    """Apply a random gamma, gain, veiling glare, white balance and saturation to `rgb`."""
    levels = np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, 0.3))
    glare = rng.exponential(0.06)
    levels = (levels * (1 - glare) + glare) * np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.05, 3))
    exposed = cv2.LUT(rgb, np.clip(255 * levels, 0, 255).astype(np.uint8)[None])
    return scale_saturation(exposed, rng.uniform(0.6, 1.5))


def scale_saturation(rgb: Pixels, factor: float) -> Pixels:
    """Multiply each pixel's distance from its own grey by `factor`."""
    return cv2.transform(rgb, factor * np.eye(3) + (1 - factor) / 3)


def convert_to_grey(rgb: Pixels, rng: Generator) -> Pixels:
    """Convert `rgb` to three equal channels, with a random sensor's response to each colour."""
    weighted_sum = cv2.transform(rgb, rng.dirichlet((4, 5, 1.5))[None])
    max_channel = reduce(cv2.max, cv2.split(rgb))
    max_weight = rng.uniform(0.4, 1)
    grey = cv2.addWeighted(weighted_sum, 1 - max_weight, max_channel, max_weight, 0)
    return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)


def remove_color(rgb: Pixels) -> Pixels:
    """Convert `rgb` to three channels that each hold its luminance."""
    return cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
