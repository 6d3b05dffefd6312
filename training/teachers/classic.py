"""A teacher with no weights: spectral residual saliency (Hou and Zhang, CVPR 2007)."""

from collections.abc import Sequence

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_training.cache import Arrays
from ruap_training.datasets.samples import Sample

_MAP_SIZE = (64, 48)


def compute_spectral_residual(rgb: Pixels) -> Array:
    """Compute the saliency of `rgb` without its spectrum's smooth trend, with a sum of 1."""
    grey = cv2.resize(
        cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), _MAP_SIZE, interpolation=cv2.INTER_AREA
    )
    spectrum = np.fft.fft2(grey)
    log_amplitude = np.log(np.abs(spectrum) + 1)
    residual = np.exp(log_amplitude - cv2.blur(log_amplitude, (3, 3)) + 1j * np.angle(spectrum))
    saliency = cv2.GaussianBlur(np.abs(np.fft.ifft2(residual)) ** 2, (0, 0), 2.5)
    return np.asarray(saliency / saliency.sum(), np.float32)


class ClassicTeacher:
    """A labeler that is much weaker than the readouts, and independent of them."""

    name = key = "spectral_residual"
    terms: tuple[str, ...] = ()

    def __call__(self, frames: Sequence[Pixels], _samples: Sequence[Sample]) -> list[Arrays]:
        return [{"map": compute_spectral_residual(rgb)} for rgb in frames]
