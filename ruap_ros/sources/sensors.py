"""Decoding depth images."""

import struct
from typing import Any

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import FrameError
from ruap_ros.sources.decode import decode_file, get_image_format, get_image_samples

DEPTH_TOLERANCE = 0.2
"""The largest offset between a frame and its depth image, in seconds."""

_DEPTH_SAMPLE_TYPES = {"16uc1": np.uint16, "mono16": np.uint16, "32fc1": np.float32}
_COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")
_METRES_PER_UNIT = np.float32(0.001)


def decode_depth(message: Any) -> Array:
    """Return height x width metres from `message`: an Image, or the PNG form of compressedDepth.

    Integer samples are millimetres. Raises FrameError.
    """
    image_format = get_image_format(message)
    sample_type = _DEPTH_SAMPLE_TYPES.get(image_format.partition(";")[0].strip().lower())
    is_compressed = hasattr(message, "format")
    if sample_type is None or (is_compressed and "compresseddepth" not in image_format.lower()):
        raise FrameError(f"{image_format!r} is no depth image; use 16UC1, 32FC1 or compressedDepth")
    values: Array
    if not is_compressed:
        values = get_image_samples(message, sample_type, 1, message.height)[..., 0]
    else:
        values = decode_file(message.data[_COMPRESSED_DEPTH_HEADER.size :])
        if sample_type is np.float32:
            _, scale, shift = _COMPRESSED_DEPTH_HEADER.unpack_from(message.data)
            with np.errstate(all="ignore"):
                values = np.where(values > 0, scale / (values - shift), 0)
    return values if sample_type is np.float32 else values * _METRES_PER_UNIT
