import dataclasses
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.image.image import ENCODINGMAP
from support.files import make_compressed_message, make_image_message

from ruap_ros.core.errors import FrameError
from ruap_ros.sources import serialization
from ruap_ros.sources.decode import decode_message, decode_reduced
from ruap_ros.sources.sensors import decode_depth
from ruap_training.evaluation.metrics import compute_cc


def to_bayer(rgb, pattern):
    raw = np.empty(rgb.shape[:2], rgb.dtype)
    for index, colour in enumerate(pattern):
        y, x = divmod(index, 2)
        raw[y::2, x::2] = rgb[y::2, x::2, "rgb".index(colour)]
    return raw


def make_semi_planar_message(rgb, encoding):
    height, width = rgb.shape[:2]
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    chroma = planes[height:].reshape(2, -1)[:: 1 if encoding == "nv12" else -1]
    message = make_image_message(
        np.vstack([planes[:height], chroma.T.reshape(-1, width)]), encoding
    )
    return dataclasses.replace(message, height=height)


def to_uint16(rgb, bits=16):
    return np.rint(rgb * (((1 << bits) - 1) / 255)).astype(np.uint16)


COLOUR = {
    "bgr8": lambda rgb: make_image_message(rgb[..., ::-1], "bgr8"),
    "8UC3": lambda rgb: make_image_message(rgb[..., ::-1], "8UC3"),
    "rgba8": lambda rgb: make_image_message(cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA), "rgba8"),
    "bgra8": lambda rgb: make_image_message(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA), "bgra8"),
    "bgra16": lambda rgb: make_image_message(
        to_uint16(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA)), "bgra16"
    ),
    **{
        f"rgb16 of {n} bits": lambda rgb, n=n: make_image_message(to_uint16(rgb, n), "rgb16")
        for n in (10, 12, 16)
    },
    "big-endian": lambda rgb: dataclasses.replace(
        make_image_message(to_uint16(rgb).byteswap(), "rgb16"), is_bigendian=1
    ),
    "big-endian flag on 8 bits": lambda rgb: dataclasses.replace(
        make_image_message(rgb), is_bigendian=1
    ),
    "padded rows": lambda rgb: dataclasses.replace(
        make_image_message(np.pad(rgb, ((0, 0), (0, 7), (0, 0)))), width=rgb.shape[1]
    ),
    **{
        f"bayer_{p}8": lambda rgb, p=p: make_image_message(to_bayer(rgb, p), f"bayer_{p}8")
        for p in ("rggb", "bggr", "gbrg", "grbg")
    },
    "bayer_rggb16": lambda rgb: make_image_message(
        to_uint16(to_bayer(rgb, "rggb"), 12), "bayer_rggb16"
    ),
    **{
        n: lambda rgb, n=n: make_image_message(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_UYVY), n)
        for n in ("uyvy", "yuv422")
    },
    **{
        n: lambda rgb, n=n: make_image_message(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YUY2), n)
        for n in ("yuyv", "yuv422_yuy2")
    },
    **{n: lambda rgb, n=n: make_semi_planar_message(rgb, n) for n in ("nv12", "nv21")},
    "png": make_compressed_message,
    "jpeg": lambda rgb: make_compressed_message(rgb, ".jpg", "jpeg"),
    "jpeg with no format": lambda rgb: make_compressed_message(rgb, ".jpg", ""),
    "png stored as rgb8": lambda rgb: make_compressed_message(
        rgb[..., ::-1], ".png", "rgb8; png compressed rgb8"
    ),
    "png with alpha": lambda rgb: make_compressed_message(
        np.dstack([rgb[..., 0] * 0 + 255, rgb]), ".png", "rgba8; png compressed bgra8"
    ),
    "jpeg from libavcodec": lambda rgb: make_compressed_message(rgb, ".jpg", "mjpeg (libavcodec)"),
    "bayer jpeg": lambda rgb: make_compressed_message(
        to_bayer(rgb, "rggb"), ".jpg", "bayer_rggb8; jpeg compressed "
    ),
}
GREY = {
    "mono8": lambda grey: make_image_message(grey, "mono8"),
    "8UC1": lambda grey: make_image_message(grey, "8UC1"),
    "mono16": lambda grey: make_image_message(to_uint16(grey), "mono16"),
    "16-bit png": lambda grey: make_compressed_message(
        to_uint16(grey), ".png", "mono16; png compressed "
    ),
    "8 bits called 16UC1": lambda grey: make_compressed_message(
        grey, ".png", "16UC1; jpeg compressed "
    ),
    "mislabelled": lambda grey: make_compressed_message(
        grey, ".png", "yuv422_yuy2; jpeg compressed mono8"
    ),
}


@pytest.mark.parametrize("name", COLOUR)
def test_decode_message_gives_same_pixels_and_attention_in_each_encoding(name, street, predictor):
    rgb = decode_message(COLOUR[name](street))
    assert np.abs(rgb.astype(int) - street).mean() < 3
    assert compute_cc(predictor(rgb).heatmap, predictor(street).heatmap) >= 0.95


@pytest.mark.parametrize("name", GREY)
def test_decode_message_reads_grey_exactly_at_odd_size(name, street):
    grey = cv2.cvtColor(street, cv2.COLOR_RGB2GRAY)[:357, :639]
    np.testing.assert_array_equal(decode_message(GREY[name](grey)), np.dstack([grey] * 3))


@pytest.mark.parametrize("name", ["uyvy", "yuyv", "nv12", "nv21", "bayer_rggb8", "bgr8"])
def test_decode_message_reads_colour_at_odd_size(name, street):
    message = COLOUR[name](street)
    rows = message.data.reshape(-1, message.step)
    data = np.delete(rows, 359, 0).ravel()
    rgb = decode_message(dataclasses.replace(message, width=639, height=359, data=data))
    assert np.abs(rgb.astype(int) - street[:359, :639]).mean() < 3


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("16UC1; compressedDepth png", "depth image"),
        ("16UC1; png compressed ", "depth image"),
        ("h264", "read from bags alone"),
    ],
)
def test_decode_message_rejects_depth_and_video_formats(street, text, expected_message):
    with pytest.raises(FrameError, match=expected_message):
        decode_message(make_compressed_message(to_uint16(street[..., 0]), ".png", text))


@pytest.mark.parametrize(
    ("size", "divisor"), [((1280, 720), 1), ((1920, 1080), 2), ((3840, 2160), 4), ((1921, 1080), 1)]
)
def test_decode_reduced_shrinks_large_jpeg_and_keeps_attention(street, predictor, size, divisor):
    message = make_compressed_message(cv2.resize(street, size), ".jpg", "jpeg")
    rgb, reduction = decode_reduced(message, predictor.get_min_decode_width(960))
    assert (reduction, rgb.shape[1] * reduction) == (divisor, size[0])
    reduced = predictor(rgb).scale_coordinates(reduction)
    full_size = predictor(decode_message(message))
    assert compute_cc(reduced.heatmap, full_size.heatmap) > 0.995
    assert (reduced.regions[0].x, reduced.regions[0].height) == (
        full_size.regions[0].x,
        full_size.regions[0].height,
    )


def test_decode_depth_returns_metres_in_each_encoding():
    metres = np.array([[0, 2.5, 10]], np.float32)
    inverse = np.array([[0, 4100, 1100]], np.uint16)

    def make_compressed_depth(values, text):
        data = struct.pack("<iff", 0, 10000, 100) + cv2.imencode(".png", values)[1].tobytes()
        return dataclasses.replace(
            make_compressed_message(values, text=text), data=np.frombuffer(data, np.uint8)
        )

    millimetres = (1000 * metres).astype(np.uint16)
    for message in (
        make_image_message(metres, "32FC1"),
        make_image_message(millimetres, "16UC1"),
        make_compressed_depth(millimetres, "16UC1; compressedDepth png"),
        make_compressed_depth(inverse, "32FC1; compressedDepth"),
    ):
        np.testing.assert_allclose(decode_depth(message), metres, rtol=1e-6)
    with pytest.raises(FrameError, match="no depth image"):
        decode_depth(make_image_message(millimetres, "rgb8"))


def test_decode_message_returns_view_for_rgb8(street):
    data = serialization.serialize_message(make_image_message(street))
    assert np.shares_memory(
        decode_message(serialization.deserialize_message(data, serialization.IMAGE)),
        np.frombuffer(data, np.uint8),
    )


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"encoding": "16UC1"}, "depth image"),
        ({"encoding": "32FC1"}, "depth image"),
        ({"encoding": "h264"}, "'h264' is not supported"),
        ({"step": 1280}, "cannot hold"),
        ({"height": 361}, "cannot hold"),
        ({"width": 0}, "empty"),
        ({"width": 60000, "height": 60000}, "over the limit"),
    ],
)
def test_decode_message_names_cause_of_malformed_frame(street, changes, expected_message):
    with pytest.raises(FrameError, match=expected_message):
        decode_message(dataclasses.replace(make_image_message(street), **changes))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.sampled_from(sorted(ENCODINGMAP)),
    *[st.integers(0, 9)] * 2,
    st.integers(0, 80),
    st.integers(0, 900),
)
def test_decode_message_returns_stated_size_or_raises_frame_error(
    encoding, height, width, step, size
):
    data = np.arange(size).astype(np.uint8)
    message = serialization.build_message(
        "sensor_msgs/Image",
        serialization.build_header(0, ""),
        height,
        width,
        encoding,
        0,
        step,
        data,
    )
    try:
        rgb = decode_message(message)
    except FrameError:
        return
    assert (rgb.shape, rgb.dtype) == ((height, width, 3), np.uint8)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.sampled_from([make_image_message, make_compressed_message]),
    st.integers(0, 120),
    st.binary(max_size=6),
)
def test_decode_message_handles_corrupt_bytes(make, offset, corruption):
    message = make(np.full((4, 4, 3), 9, np.uint8))
    data = serialization.serialize_message(message)
    try:
        rgb = decode_message(
            serialization.deserialize_message(
                data[:offset] + corruption + data[offset + 4 :], message.__msgtype__
            )
        )
    except FrameError:
        return
    assert rgb.shape[2] == 3


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_decode_message_rejects_truncated_image(street, suffix):
    message = make_compressed_message(street, suffix)
    with pytest.raises(FrameError, match="not a whole"):
        decode_message(dataclasses.replace(message, data=message.data[: len(message.data) // 2]))


@pytest.mark.parametrize("side", [9000, 30000])
def test_decode_message_rejects_oversized_jpeg_from_header(street, side):
    data = make_compressed_message(street, ".jpg").data.tobytes()
    size = data.index(b"\xff\xc0") + 5
    oversized = np.frombuffer(
        data[:size] + side.to_bytes(2, "big") * 2 + data[size + 4 :], np.uint8
    )
    with pytest.raises(FrameError, match="over the limit"):
        decode_message(dataclasses.replace(make_compressed_message(street), data=oversized))
