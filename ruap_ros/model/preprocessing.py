"""From a source frame to the image that the network sees, with its camera geometry."""

import sys
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.camera import DEFAULT_CAMERA_SETTINGS, Camera
from ruap_ros.core.crop_transform import IDENTITY_TRANSFORM, CropTransform
from ruap_ros.core.ground import DEFAULT_CAMERA_HEIGHT_M, GroundPlane, get_aspect_ratio
from ruap_ros.core.intrinsics import CameraIntrinsics, get_default_intrinsics
from ruap_ros.model.color_correction import ColorCorrection
from ruap_ros.model.image_quality import (
    compute_brightness_gain,
    detect_letterbox,
    has_image_content,
    make_thumbnail,
)

_NO_BOXES = np.zeros((0, 4))


class PreprocessedFrame(NamedTuple):
    """A frame before it is resized for the network."""

    source_image: Pixels
    image: Pixels
    """`source_image` after `transform`: upright, without a letterbox, and bright enough."""
    transform: CropTransform
    lens: CameraIntrinsics
    """In the coordinates of `source_image`."""
    ground_plane: GroundPlane
    """In the coordinates of `image`, for a camera that is level and aligned with the road."""
    is_blank: bool
    ignored_boxes: Array = _NO_BOXES
    """The camera's `ignore`, as N x 4 normalized left, top, right and bottom in `image`."""

    @classmethod
    def from_image(cls, rgb: Pixels) -> "PreprocessedFrame":
        """Wrap `rgb` unchanged, as an image from the default camera."""
        plane = GroundPlane.from_default_camera(rgb)
        lens = get_default_intrinsics(plane.aspect_ratio)
        return cls(rgb, rgb, IDENTITY_TRANSFORM, lens, plane, is_blank=False)

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of `image`."""
        return self.image.shape[1], self.image.shape[0]

    @property
    def source_size(self) -> tuple[int, int]:
        """The width and height of `source_image`."""
        return self.source_image.shape[1], self.source_image.shape[0]


def preprocess_frame(
    rgb: Pixels,
    camera: Camera = DEFAULT_CAMERA_SETTINGS,
    lens: CameraIntrinsics | None = None,
    min_width: int = sys.maxsize,
    color_correction: ColorCorrection | None = None,
) -> PreprocessedFrame:
    """Crop and rotate `rgb`, remove any letterbox, and correct its brightness and colours.

    Args:
        rgb: uint8, height x width x 3.
        camera: The user's settings. Its `fov` overrides `lens`.
        lens: The calibration from `camera_info`.
        min_width: An image that has to be rotated or corrected is first downscaled, to no fewer
            than this many columns.
        color_correction: From an adapted bundle.
    """
    transform = CropTransform.from_camera(camera, rgb.shape[1], rgb.shape[0])
    image = transform._replace(rotate=0).crop_image(rgb)
    if transform.rotate:
        upright_width = image.shape[0 if transform.rotate % 180 else 1]
        image = _downscale_image(image, upright_width // min_width)
        image = CropTransform(rotate=transform.rotate).crop_image(image)
    thumbnail = make_thumbnail(image)
    if any(margins := detect_letterbox(image, thumbnail)):
        image, transform = _remove_letterbox(image, transform, margins)
        thumbnail = make_thumbnail(image)
    if (gain := compute_brightness_gain(image, thumbnail)) > 1:
        image = _downscale_image(image, image.shape[1] // min_width)
        image = cv2.convertScaleAbs(image, alpha=gain)
        thumbnail = cv2.convertScaleAbs(thumbnail, alpha=gain)
    if color_correction:
        image = _downscale_image(image, image.shape[1] // min_width)
        image = color_correction.correct_colors(image)
    lens, plane = _compute_camera_geometry(camera, lens, transform, get_aspect_ratio(image))
    frame = PreprocessedFrame(rgb, image, transform, lens, plane, not has_image_content(thumbnail))
    if camera.ignore:
        corners = transform.from_frame(camera.get_ignored_boxes(*frame.source_size))
        return frame._replace(ignored_boxes=np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4))
    return frame


def _downscale_image(rgb: Pixels, factor: int) -> Pixels:
    if factor <= 1:
        return rgb
    return cv2.resize(rgb, (rgb.shape[1] // factor, max(1, rgb.shape[0] // factor)))


def _remove_letterbox(
    image: Pixels, transform: CropTransform, margins: tuple[float, float]
) -> tuple[Pixels, CropTransform]:
    """Crop the normalized x and y `margins` off both sides of `image`, and narrow `transform`."""
    corners = np.array([margins, np.subtract(1, margins)])
    cropped = CropTransform(*corners.ravel().tolist()).crop_image(image)
    left, top, right, bottom = np.sort(transform.to_frame(corners), axis=0).ravel().tolist()
    return cropped, CropTransform(left, top, right, bottom, transform.rotate)


def _compute_camera_geometry(
    camera: Camera, lens: CameraIntrinsics | None, transform: CropTransform, aspect_ratio: float
) -> tuple[CameraIntrinsics, GroundPlane]:
    """Return the intrinsics of the source frame, and the ground plane of the cropped image."""
    if lens and not camera.fov:
        image_lens = _to_image_intrinsics(lens, transform)
    else:
        image_lens = get_default_intrinsics(aspect_ratio)
        if camera.fov:
            image_lens = CameraIntrinsics.from_field_of_view(camera.fov, aspect_ratio)
        lens = _to_frame_intrinsics(image_lens, transform)
    undistort = None
    if lens.distortion or lens.fisheye:
        undistort = partial(_undistort_points, lens, transform, image_lens)
    focal_x, focal_y = image_lens.focal
    centre_x, centre_y = image_lens.centre
    plane = GroundPlane(
        vanishing_x=centre_x,
        horizon_y=centre_y,
        aspect_ratio=focal_y / focal_x,
        focal_length=focal_x,
        camera_height=camera.height or DEFAULT_CAMERA_HEIGHT_M,
        principal_x=centre_x,
        undistort_points=undistort,
    )
    return lens, plane


def _to_frame_intrinsics(
    image_lens: CameraIntrinsics, transform: CropTransform
) -> CameraIntrinsics:
    focal_x, focal_y = image_lens.focal
    if transform.rotate % 180:
        focal_x, focal_y = focal_y, focal_x
    width, height = transform.normalized_size
    centre = (transform.left + width / 2, transform.top + height / 2)
    return image_lens._replace(focal=(focal_x * width, focal_y * height), centre=centre)


def _to_image_intrinsics(
    frame_lens: CameraIntrinsics, transform: CropTransform
) -> CameraIntrinsics:
    focal_x, focal_y = np.divide(frame_lens.focal, transform.normalized_size).tolist()
    if transform.rotate % 180:
        focal_x, focal_y = focal_y, focal_x
    ((centre_x, centre_y),) = transform.from_frame(frame_lens.centre).tolist()
    return CameraIntrinsics((focal_x, focal_y), (centre_x, centre_y))


def _undistort_points(
    frame_lens: CameraIntrinsics,
    transform: CropTransform,
    image_lens: CameraIntrinsics,
    points: Array,
) -> Array:
    """Map N x 2 normalized image `points` to where the pinhole `image_lens` would show them."""
    rays = frame_lens.compute_rays(transform.to_frame(points))
    upright_rays = CropTransform(rotate=transform.rotate).from_frame(rays + 0.5) - 0.5
    return np.asarray(upright_rays * image_lens.focal + image_lens.centre)
