"""The decoder of Image and CompressedImage messages and of image files, for the node and bags."""

import io
import re
import struct
import zlib
from contextlib import suppress
from typing import Any

import av
import cv2
import numpy as np
import zstandard
from PIL import Image, ImageOps
from rosbags.image.image import ENCODINGMAP, convert_color

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.bit_depth import PER_FRAME_NORMALIZER, Normalizer
from ruap_ros.core.errors import FrameError
from ruap_ros.core.limits import MAX_BYTES, MAX_PIXELS, check_frame_size
from ruap_ros.sources.serialization import build_message

_ENCODING_ALIASES = {
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "16uc3": "bgr16",
    "16uc4": "bgra16",
}
_DEPTH_ENCODINGS = ("16uc1", "16sc1", "32fc1", "64fc1")
_SEMI_PLANAR_ENCODINGS = ("nv12", "nv21")
_FILE_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")
_READ_AS_STORED = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
_REDUCED_READ_FLAGS = {4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
_CODEC_PATTERNS = {"h264": r"264|\bavc", "hevc": r"265|hevc"}
_JPEG_MAGIC = b"\xff\xd8"
_UNDECODABLE_MESSAGE = "the data is not a whole JPEG, PNG or other known image"
_ZSTD_TRANSPORT_HEADER = struct.Struct("<IIBII")


def get_image_format(message: Any) -> str:
    """Return the format of a CompressedImage `message`, or the encoding of an Image."""
    return str(message.format if hasattr(message, "format") else message.encoding)


def get_video_codec(message: Any) -> str | None:
    """Return `h264` or `hevc` if the format of `message` names that codec or an encoder of it."""
    name = get_image_format(message).lower()
    matches = (codec for codec, pattern in _CODEC_PATTERNS.items() if re.search(pattern, name))
    return next(matches, None)


def get_image_size(message: Any) -> tuple[int, int] | None:
    """Return the width and height of the image in `message` without decoding it, if possible."""
    if hasattr(message, "width"):
        return (message.width, message.height) if min(message.width, message.height) > 0 else None
    try:
        return _read_image_header(message.data).size
    except FrameError:
        return None


def decode_message(message: Any, normalizer: Normalizer = PER_FRAME_NORMALIZER) -> Pixels:
    """Decode an Image or CompressedImage `message` to RGB. `rgb8` is returned as a view.

    `normalizer` converts samples of over 8 bits. Raises FrameError.
    """
    return decode_reduced(message, MAX_PIXELS, normalizer)[0]


def decode_reduced(
    message: Any, min_width: int, normalizer: Normalizer = PER_FRAME_NORMALIZER
) -> tuple[Pixels, int]:
    """Decode as `decode_message` does, and return the pixels and their reduction: 1, 2 or 4.

    A JPEG is decoded at a half or a quarter of its size if that leaves `min_width` pixels.
    """
    try:
        if not hasattr(message, "format"):
            return _decode_raw(message, normalizer), 1
        if "bayer" not in message.format.lower() and message.data[:2].tobytes() == _JPEG_MAGIC:
            width, height = _read_image_header(message.data).size
            for divisor, flags in _REDUCED_READ_FLAGS.items():
                if width >= divisor * min_width and width % divisor == height % divisor == 0:
                    return _decode_compressed(message, normalizer, flags), divisor
        return _decode_compressed(message, normalizer), 1
    except cv2.error as error:
        raise FrameError(f"OpenCV cannot convert the frame: {error.err}") from error


def _read_image_header(data: bytes) -> Image.Image:
    """Parse only the header of `data`, so that an oversized image is rejected unallocated."""
    try:
        header = Image.open(io.BytesIO(data), formats=_FILE_FORMATS)
    except Image.DecompressionBombError as error:
        raise FrameError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, ValueError) as error:
        raise FrameError(_UNDECODABLE_MESSAGE) from error
    check_frame_size(*header.size)
    return header


def decode_file(data: bytes, flags: int = _READ_AS_STORED) -> Array:
    """Decode the image file `data` with OpenCV's `flags`, to upright grey or BGR samples."""
    header = _read_image_header(data)
    with suppress(cv2.error, OSError, SyntaxError, ValueError):
        if header.format == "WEBP":
            # OpenCV 4 ignores the orientation tag in this format alone.
            mode = "RGB" if flags & (cv2.IMREAD_ANYCOLOR | cv2.IMREAD_COLOR) else "L"
            upright = np.asarray(ImageOps.exif_transpose(header).convert(mode))
            return upright if mode == "L" else cv2.cvtColor(upright, cv2.COLOR_RGB2BGR)
        if (image := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is not None:
            return image
    raise FrameError(_UNDECODABLE_MESSAGE)


def convert_decoded_to_rgb(image: Array, normalizer: Normalizer = PER_FRAME_NORMALIZER) -> Pixels:
    """Convert `image`, a result of `decode_file`, to 8-bit RGB with `normalizer`."""
    return _to_rgb(image, "mono8" if image.ndim == 2 else "bgr8", normalizer)


def get_image_samples(message: Any, sample_type: Any, channel_count: int, row_count: int) -> Array:
    """Return the data of the Image `message` as `row_count` x width x `channel_count` samples.

    The result has `sample_type` in native byte order, and no row padding. Raises FrameError.
    """
    check_frame_size(message.width, message.height)
    dtype = np.dtype(sample_type).newbyteorder(">" if message.is_bigendian else "<")
    pixel_bytes = channel_count * dtype.itemsize
    if message.step < message.width * pixel_bytes or len(message.data) < row_count * message.step:
        raise FrameError(
            f"{len(message.data)} bytes with step {message.step} cannot hold "
            f"{message.width}x{message.height} {message.encoding}"
        )
    shape = (row_count, message.width, channel_count)
    strides = (message.step, pixel_bytes, dtype.itemsize)
    image: Array = np.ndarray(shape, dtype, message.data, strides=strides)
    return image.astype(sample_type, copy=False)


def _create_depth_error(encoding: str) -> FrameError:
    return FrameError(f"{encoding!r} is a depth image; use the camera's colour or mono topic")


def _decode_raw(message: Any, normalizer: Normalizer) -> Pixels:
    encoding = message.encoding.strip().lower()
    if encoding in _DEPTH_ENCODINGS:
        raise _create_depth_error(message.encoding)
    encoding = _ENCODING_ALIASES.get(encoding, encoding)
    if _is_passthrough_jpeg(message):
        return convert_decoded_to_rgb(decode_file(message.data))
    if encoding == "nv24":
        return _decode_nv24(message)
    if encoding not in ENCODINGMAP:
        raise FrameError(
            f"encoding {message.encoding!r} is not supported; publish RGB, BGR, mono, Bayer, "
            "YUV 4:2:2, NV12, NV21 or NV24"
        )
    _, _, sample_type, channel_count = ENCODINGMAP[encoding]
    is_semi_planar = encoding in _SEMI_PLANAR_ENCODINGS
    height, width = message.height, message.width
    row_count = height * 3 // 2 if is_semi_planar else height
    image = get_image_samples(message, sample_type, channel_count, row_count)
    extra_rows = height % 2 if is_semi_planar else 0
    extra_columns = width % 2 if is_semi_planar or channel_count == 2 else 0
    if not extra_rows and not extra_columns:
        return _to_rgb(image, encoding.replace("16", "8"), normalizer)
    # Chroma is shared by pairs of pixels, so an unpaired last row or column copies its neighbour.
    even = np.vstack([image[: height - extra_rows], image[height:]])[:, : width - extra_columns]
    rgb = _to_rgb(even, encoding, normalizer)
    return cv2.copyMakeBorder(rgb, 0, extra_rows, 0, extra_columns, cv2.BORDER_REPLICATE)


def _is_passthrough_jpeg(message: Any) -> bool:
    """Return True if the Image `message` holds a JPEG of its stated size, as some drivers send."""
    if message.data[:3].tobytes() == _JPEG_MAGIC + b"\xff":
        with suppress(FrameError):
            return bool(_read_image_header(message.data).size == (message.width, message.height))
    return False


def _decode_nv24(message: Any) -> Pixels:
    """Decode a luma plane, followed by a full-size plane of interleaved chroma."""
    height, width = message.height, message.width
    luma = get_image_samples(message, np.uint8, 1, 3 * height)[:height, :, 0]
    plane_bytes = height * message.step
    chroma = message.data[plane_bytes : 3 * plane_bytes].reshape(height, -1)
    planes = np.stack([luma, chroma[:, : 2 * width : 2], chroma[:, 1 : 2 * width : 2]])
    video_frame = av.VideoFrame.from_ndarray(planes, format="yuv444p")
    return np.asarray(video_frame.to_ndarray(format="rgb24"))


def _decode_zstd_transport(message: Any, normalizer: Normalizer) -> Pixels:
    """Decode an Image's layout and encoding, followed by its pixels in zstd or, usually, gzip."""
    try:
        header = _ZSTD_TRANSPORT_HEADER.unpack_from(message.data)
        height, width, is_bigendian, step, encoding_length = header
        check_frame_size(width, height)
        data_offset = _ZSTD_TRANSPORT_HEADER.size + encoding_length
        encoding = message.data[_ZSTD_TRANSPORT_HEADER.size : data_offset].tobytes()
        compressed = message.data[data_offset:]
        max_bytes = min(3 * height * step, MAX_BYTES) + 1
        if compressed[:4].tobytes() == zstandard.FRAME_HEADER:
            data = zstandard.ZstdDecompressor().stream_reader(compressed.tobytes()).read(max_bytes)
        else:
            data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(compressed, max_bytes)
    except (struct.error, zlib.error, zstandard.ZstdError) as error:
        raise FrameError("the data is not a whole image of the zstd transport") from error
    layout = (height, width, encoding.decode(errors="replace"), is_bigendian, step)
    pixels = np.frombuffer(data, np.uint8)
    image = build_message("sensor_msgs/Image", message.header, *layout, pixels)
    return _decode_raw(image, normalizer)


def _decode_compressed(
    message: Any, normalizer: Normalizer, flags: int = _READ_AS_STORED
) -> Pixels:
    """Decode a CompressedImage. Its format is usually `ENCODING; CODEC compressed STORED_ORDER`."""
    encoding, _, codec = (part.strip() for part in message.format.lower().partition(";"))
    if "compresseddepth" in encoding + codec:
        raise _create_depth_error(message.format)
    if get_video_codec(message):
        raise FrameError(
            f"{message.format!r} is video, which is read from bags alone; decode it with "
            "image_transport's `republish`"
        )
    if encoding == "zstd":
        return _decode_zstd_transport(message, normalizer)
    image = decode_file(message.data, flags)
    if encoding in _DEPTH_ENCODINGS and image.dtype != np.uint8:
        raise _create_depth_error(message.format)
    if image.ndim == 2 and encoding.startswith("bayer_") and encoding in ENCODINGMAP:
        return _to_rgb(image, encoding.replace("16", "8"), normalizer)
    # The TIFF form names no stored order, because it keeps that of the source encoding.
    is_rgb = " rgb" in codec or (codec == "tiff compressed" and encoding.startswith("rgb"))
    if image.ndim == 3 and is_rgb:
        return _to_rgb(image, "rgb8", normalizer)
    return convert_decoded_to_rgb(image, normalizer)


def _to_rgb(image: Array, encoding: str, normalizer: Normalizer) -> Pixels:
    if image.dtype == np.uint16:
        image = normalizer(image)
    elif image.dtype != np.uint8:
        raise FrameError(f"samples of type {image.dtype} are not supported; use 8 or 16 bits")
    return convert_color(image, encoding, "rgb8")
