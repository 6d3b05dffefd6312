"""The size and standardisation of a network input, as stored in a bundle."""

from typing import Literal

import cv2
from pydantic import Field

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.spec import Spec


class Preprocessing(Spec):
    """Resize to `width` x `height`; the network itself scales to 0..1 and standardises.

    `supersample` 2 resizes bilinearly to twice the size and averages 2x2 blocks. That reduces
    aliasing and sensor noise at a tenth of the cost of an area resize, and a GPU does the same.
    """

    width: int = Field(224, gt=0, le=2048, multiple_of=32)
    height: int = Field(128, gt=0, le=2048, multiple_of=32)
    supersample: Literal[1, 2] = 2
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)

    @property
    def min_decode_width(self) -> int:
        """The minimum width of a frame that is decoded at a reduced size."""
        return self.supersample**2 * max(self.width, self.height)

    def resize_image(self, rgb: Pixels, out: Pixels | None = None) -> Pixels:
        """Resize `rgb` to `height` x `width` x 3 in uint8, into the array `out` if given."""
        size = (self.width, self.height)
        if self.supersample == 1:
            return cv2.resize(rgb, size, dst=out)
        supersampled = cv2.resize(rgb, (2 * self.width, 2 * self.height))
        return cv2.resize(supersampled, size, dst=out, interpolation=cv2.INTER_AREA)
