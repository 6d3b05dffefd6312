"""The foveated state: sharp around past fixations, and blurred elsewhere."""

from collections.abc import Collection

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.timing import compute_decay
from ruap_ros.model.heads.medirl.grid import CELL_DISTANCE, COLUMNS, ROWS
from ruap_ros.model.heads.medirl.planes import PLANES, fuse_planes

DETAIL_TIME_CONSTANT_S = 0.5
_BLUR_SIGMA = 1.0
_FOVEA_MASKS = (CELL_DISTANCE <= 2).reshape(-1, ROWS, COLUMNS, 1)


class Fovea:
    """`state` is the paper's O. Each update makes a new array, so a shallow copy is independent.

    Args:
        without: The features to leave out, as in MedirlSpec.
    """

    def __init__(self, without: Collection[str] = ()) -> None:
        self._without = without
        self.state: Array = np.zeros(())
        self._sharp: Array = self.state
        self._blurred: Array = self.state

    def update_frame(self, planes: Array, dt: float | None = None) -> None:
        """Take a frame's `planes`. Earlier detail decays over `dt` seconds; None discards it."""
        decay = 0.0 if dt is None else compute_decay(dt, DETAIL_TIME_CONSTANT_S)
        detail = decay * (self.state - self._blurred)
        self._sharp = self._blurred = fuse_planes(planes, self._without)
        if "fovea" not in self._without:
            self._blurred = cv2.GaussianBlur(
                self._sharp, (5, 5), _BLUR_SIGMA, borderType=cv2.BORDER_REPLICATE
            )
            self._blurred[..., PLANES["depth"]] = 0
        self.state = (self._blurred + detail).astype(np.float32)

    def fixate_cell(self, cell: int) -> None:
        """Sharpen a disc around `cell`: O = E x H + (1 - E) x O."""
        self.state = np.where(_FOVEA_MASKS[cell], self._sharp, self.state)
