"""The crop and rotation from a source frame to the model's image, and their inverse."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ruap_ros.core.arrays import Array
from ruap_ros.core.camera import Camera
from ruap_ros.core.errors import FrameError

_ROTATE_CODES = {
    90: cv2.ROTATE_90_CLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_COUNTERCLOCKWISE,
}
_MIN_SIDE_PIXELS = 8


class CropTransform(NamedTuple):
    """A crop in normalized frame coordinates, followed by `rotate` degrees clockwise."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0
    rotate: int = 0

    @classmethod
    def from_camera(cls, camera: Camera, width: int, height: int) -> "CropTransform":
        """Create the transform of `camera` for a frame of `width` x `height` pixels.

        Raises:
            FrameError: `camera.crop` does not fit the frame.
        """
        if camera.crop is None:
            return cls(rotate=camera.rotate)
        size = (width, height)
        is_normalized = max(camera.crop) <= 1
        corners = np.reshape(camera.crop, (2, 2)).cumsum(0) / (1 if is_normalized else size)
        crop_size = (corners[1] - corners[0]) * size
        if corners.max() > 1 + 1e-3 or crop_size.min() < _MIN_SIDE_PIXELS:
            raise FrameError(
                f"the crop [{', '.join(f'{n:g}' for n in camera.crop)}] does not fit a frame of "
                f"{width}x{height}; give x, y, width and height, before any rotation"
            )
        left, top, right, bottom = corners.clip(0, 1).ravel().tolist()
        return cls(left, top, right, bottom, camera.rotate)

    @property
    def normalized_size(self) -> tuple[float, float]:
        """The crop's width and height in the frame, before the rotation."""
        return self.right - self.left, self.bottom - self.top

    def crop_image(self, image: Array) -> Array:
        """Crop and rotate `image`, an image or a map of any size that spans the frame."""
        cropped = image[self._get_slices(image.shape)]
        return cv2.rotate(cropped, _ROTATE_CODES[self.rotate]) if self.rotate else cropped

    def paste_heatmap(self, heatmap: Array) -> Array:
        """Map `heatmap` from the crop to the frame. It keeps its shape, and its sum of 1."""
        pasted = self._paste_map(heatmap, cv2.INTER_AREA)
        return np.asarray(pasted / pasted.sum())

    def paste_mask(self, mask: Array) -> Array:
        """Map a `mask` of class indices from the crop to the frame, with 0 outside the crop."""
        return self._paste_map(mask, cv2.INTER_NEAREST_EXACT)

    def to_frame(self, points: ArrayLike) -> Array:
        """Map N x 2 normalized `points` from the upright crop to the frame."""
        unrotated = _rotate_points(np.asarray(points, float).reshape(-1, 2), -self.rotate)
        return np.asarray(unrotated * self.normalized_size + (self.left, self.top))

    def from_frame(self, points: ArrayLike) -> Array:
        """Invert `to_frame`. `points` outside the crop get coordinates beyond 0..1."""
        shifted = np.asarray(points, float).reshape(-1, 2) - (self.left, self.top)
        return _rotate_points(shifted / self.normalized_size, self.rotate)

    def _paste_map(self, values: Array, interpolation: int) -> Array:
        pasted = np.zeros_like(values)
        if self.rotate:
            values = cv2.rotate(values, _ROTATE_CODES[360 - self.rotate])
        target = pasted[self._get_slices(pasted.shape)]
        target[:] = cv2.resize(values, target.shape[::-1], interpolation=interpolation)
        return pasted

    def _get_slices(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        rows, columns = shape[:2]
        top = min(round(self.top * rows), rows - 1)
        left = min(round(self.left * columns), columns - 1)
        bottom = max(round(self.bottom * rows), top + 1)
        right = max(round(self.right * columns), left + 1)
        return slice(top, bottom), slice(left, right)


IDENTITY_TRANSFORM = CropTransform()


def _rotate_points(points: Array, degrees: int) -> Array:
    for _ in range(degrees % 360 // 90):
        points = np.column_stack([1 - points[:, 1], points[:, 0]])
    return points
