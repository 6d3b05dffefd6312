"""Selecting and drawing the few frames that a report shows."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.prediction import Prediction
from ruap_ros.render import overlay

LABEL_COLOR = (255, 0, 255)
"""Magenta, for ground truth. The overlay does not use it."""
_WIDTH = 640
_CROP_SIDE = 192
_MAX_CROP_COUNT = 4


class GalleryImage(NamedTuple):
    """An overlay for the report, with any enlarged crops of the same frame, all as JPEG."""

    rank: float
    caption: str
    jpeg: bytes
    crops: Sequence[bytes] = ()


class Gallery:
    """Keeps the `size` images of highest rank, and at most one from each group of frames."""

    def __init__(self, size: int = 4) -> None:
        self._size = size
        self._images: dict[int, GalleryImage] = {}

    def has_room(self, group: int, rank: float) -> bool:
        """Return True if an image of `rank` would be kept, so that it is worth drawing."""
        replaced = self._images.get(self._find_replaced_group(group))
        return replaced is None or rank > replaced.rank

    def add_image(
        self, group: int, rank: float, caption: str, bgr: Pixels, crops: Sequence[Pixels] = ()
    ) -> None:
        """Add the image `bgr`, for which `has_room` returned True."""
        self._images.pop(self._find_replaced_group(group), None)
        jpeg, *crop_jpegs = (cv2.imencode(".jpg", image)[1].tobytes() for image in (bgr, *crops))
        self._images[group] = GalleryImage(rank, caption, jpeg, crop_jpegs)

    def list_images(self) -> list[GalleryImage]:
        """Return the images by descending rank."""
        return sorted(self._images.values(), reverse=True)

    def _find_replaced_group(self, group: int) -> int:
        if group in self._images or len(self._images) < self._size:
            return group
        return min(self._images, key=self._images.__getitem__)


def draw_overlay(
    rgb: Pixels, prediction: Prediction, masks: Sequence[Array] = (), boxes: Array | None = None
) -> Pixels:
    """Return a BGR overlay, with the outlines of boolean `masks` and normalized `boxes` on it."""
    image = overlay(rgb, prediction, _WIDTH)
    size = image.shape[1::-1]
    for mask in masks:
        resized = cv2.resize(mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
        contours, _ = cv2.findContours(resized, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(image, contours, -1, LABEL_COLOR, 2, cv2.LINE_AA)
    if boxes is not None:
        for box in boxes * (size * 2) + (-5, -5, 5, 5):
            left, top, right, bottom = map(round, box)
            cv2.rectangle(image, (left, top), (right, bottom), LABEL_COLOR, 2)
    return image


def draw_side_by_side(rgb: Pixels, left: Prediction, right: Prediction) -> Pixels:
    """Return the BGR overlays of the predictions `left` and `right` next to each other."""
    first = draw_overlay(rgb, left)
    gap = np.full((len(first), 8, 3), 255, np.uint8)
    return np.hstack([first, gap, draw_overlay(rgb, right)])


def crop_objects(rgb: Pixels, boxes: Array) -> list[Pixels]:
    """Return a square BGR crop, with no overlay, around each of the tallest normalized `boxes`."""
    height, width = rgb.shape[:2]
    pixel_boxes = sorted(boxes * (width, height, width, height), key=lambda box: box[1] - box[3])
    crops = []
    for left, top, right, bottom in pixel_boxes[:_MAX_CROP_COUNT]:
        side = min(max(32, round(1.5 * max(right - left, bottom - top))), width, height)
        x = int(np.clip((left + right - side) / 2, 0, width - side))
        y = int(np.clip((top + bottom - side) / 2, 0, height - side))
        interpolation = cv2.INTER_AREA if side > _CROP_SIDE else cv2.INTER_CUBIC
        crop = rgb[y : y + side, x : x + side]
        crop = cv2.resize(crop, (_CROP_SIDE, _CROP_SIDE), interpolation=interpolation)
        crops.append(cv2.cvtColor(crop, cv2.COLOR_RGB2BGR))
    return crops
