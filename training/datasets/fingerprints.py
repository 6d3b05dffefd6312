"""Perceptual hashes, which recognize a frame after it was renamed or re-encoded."""

from collections.abc import Sequence

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels

MAX_FINGERPRINTS = 200
_THUMBNAIL_SIZE = (64, 64)
_FREQUENCY_COUNT = 16
_MAX_HAMMING_DISTANCE = 12


def compute_fingerprint(rgb: Pixels) -> str:
    """Return the signs of the 16x16 lowest DCT coefficients of `rgb`, in hexadecimal."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    coefficients = cv2.dct(thumbnail.astype(np.float32))[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    return np.packbits(coefficients > 0).tobytes().hex()


class FingerprintIndex:
    """Answers `fingerprint in index` with True for a copy of any indexed frame."""

    def __init__(self, fingerprints: Sequence[str]) -> None:
        self._bits = _unpack_bits(fingerprints)

    def __contains__(self, fingerprint: str) -> bool:
        distances = (self._bits != _unpack_bits([fingerprint])).sum(1)
        return bool((distances <= _MAX_HAMMING_DISTANCE).any())


def _unpack_bits(fingerprints: Sequence[str]) -> Array:
    packed = np.frombuffer(bytes.fromhex("".join(fingerprints)), np.uint8)
    return np.unpackbits(packed).reshape(-1, _FREQUENCY_COUNT**2)
