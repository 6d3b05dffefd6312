"""A driver's gaze from its messages: points in the frame's pixels, or a map over the frame."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.sources.decode import decode_message, get_image_samples
from ruap_ros.sources.serialization import IMAGE_TYPES

GAZE_TYPES = (*IMAGE_TYPES, "geometry_msgs/msg/PointStamped", "geometry_msgs/msg/PolygonStamped")
_PEAK_GRID_SIZE = (64, 36)
_MIN_PEAK_FRACTION = 0.5


class GazeSample(NamedTuple):
    """The gaze at `stamp`, in seconds. It has no points if the tracker lost the eyes."""

    stamp: float
    points: Array
    """N x 2 rows of x and y, which may lie outside the frame."""
    in_pixels: bool = True
    """If False, `points` are normalized by the frame's size."""


def get_gaze_points(message: Any) -> list[tuple[float, float]]:
    """Return the x and y, in pixels, of each point of a PointStamped or PolygonStamped."""
    points = message.polygon.points if hasattr(message, "polygon") else [message.point]
    return [(point.x, point.y) for point in points]


def decode_gaze_map(
    message: Any, size: tuple[int, int], interpolation: int = cv2.INTER_LINEAR
) -> Array:
    """Decode the image `message`, where brighter is more gaze, to float32 of `size`.

    `size` is width and height, and `interpolation` is OpenCV's flag for resizing.
    """
    if getattr(message, "encoding", "") == "32FC1":
        values = np.nan_to_num(get_image_samples(message, np.float32, 1, message.height), posinf=0)
        return cv2.resize(values.clip(0), size, interpolation=interpolation)
    grey = cv2.cvtColor(decode_message(message), cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, size, interpolation=interpolation).astype(np.float32) / 255


def parse_gaze_sample(message: Any, stamp: float) -> GazeSample:
    """Parse `message`, one of GAZE_TYPES, at `stamp` seconds. A map is reduced to its peaks.

    Raises:
        FrameError: The map cannot be decoded.
    """
    if not hasattr(message, "data"):
        points = np.array(get_gaze_points(message), float).reshape(-1, 2)
        return GazeSample(stamp, points[np.isfinite(points).all(1)])
    grid = decode_gaze_map(message, _PEAK_GRID_SIZE, cv2.INTER_AREA)
    is_peak = grid == cv2.dilate(grid, np.ones((3, 3), np.uint8))
    is_peak &= grid > grid.min() + _MIN_PEAK_FRACTION * np.ptp(grid)
    points = (np.argwhere(is_peak)[:, ::-1] + 0.5) / _PEAK_GRID_SIZE
    return GazeSample(stamp, points, in_pixels=False)
