from dataclasses import replace
from fractions import Fraction
from functools import partial

import av
import cv2
import numpy as np
import pytest
from av.filter import Graph
from support.files import (
    make_camera_messages,
    make_compressed_message,
    make_image_message,
    write_bag,
    write_image,
)

from ruap_ros import Camera
from ruap_ros.core.bit_depth import BitDepthNormalizer
from ruap_ros.model.preprocessing import preprocess_frame
from ruap_ros.sources.bit_depth import normalize_bit_depth
from ruap_ros.sources.discovery import open_source


@pytest.fixture(scope="module")
def grey(street):
    return cv2.cvtColor(cv2.resize(street, (160, 90)), cv2.COLOR_RGB2GRAY)


def to_uint16(pixels, white, black=0):
    return np.rint(black + pixels * ((white - black) / 255)).astype(np.uint16)


def decode_frames(path, **settings):
    (recording,) = open_source(path)
    frames = [*normalize_bit_depth(replace(recording, camera=Camera(**settings))).frames()]
    # Threads may decode them in any order.
    return [frame.decode() for frame in frames[::-1]][::-1]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_normalizer_ignores_hot_pixels_and_stuck_column(tmp_path, street, bits):
    samples = to_uint16(street, 2**bits - 1)
    samples[::50, ::70] = samples[:, 300] = 65535
    (rgb,) = decode_frames(write_image(tmp_path / "hot.tiff", samples))
    np.testing.assert_array_equal(rgb[samples < 65535], street[samples < 65535])


def test_normalizer_stretches_thermal_band_but_not_dark_noise(grey):
    thermal = to_uint16(grey, 29300, 29000)
    thermal[-1] = 0
    scaled = BitDepthNormalizer()(thermal)
    assert np.corrcoef(scaled[:-1].ravel(), grey[:-1].ravel())[0, 1] > 0.99
    assert np.ptp(scaled[:-1]) > 220
    for pedestal in (10, 200, 4000):
        noise = np.random.default_rng(0).normal(pedestal, 3, (90, 160, 3)).clip(0)
        assert preprocess_frame(BitDepthNormalizer()(noise.astype(np.uint16))).is_blank


@pytest.mark.parametrize(
    "make", [partial(make_image_message, encoding="mono16"), make_compressed_message]
)
def test_normalize_bit_depth_does_not_flicker_with_intermittent_lamp(tmp_path, grey, make):
    frames = [to_uint16(grey, 1023) for _ in range(8)]
    for frame in frames[1::2]:
        frame[:10, :10] = 1400
    scaled = decode_frames(
        write_bag(tmp_path / "bag", {"/a": make_camera_messages(frames, 30, make)})
    )
    assert np.abs(np.diff([rgb[10:].mean() for rgb in scaled])).max() < 3
    assert np.ptp([BitDepthNormalizer()(frame)[10:].mean() for frame in frames]) > 30


def test_normalizer_follows_slow_change_and_jumps_when_out_of_range(grey):
    normalizer = BitDepthNormalizer()
    normalizer(np.zeros_like(grey, np.uint16), 0.0)
    np.testing.assert_array_equal(normalizer(to_uint16(grey, 4095), 0.1), grey)
    dusk = [normalizer(to_uint16(grey, 1023), 0.2 + index / 10) for index in range(150)]
    assert dusk[0].mean() < grey.mean() / 3
    assert np.abs(dusk[-1].astype(int) - grey).max() <= 1


def test_bits_setting_fixes_scale_of_stills_bags_and_videos(tmp_path, grey):
    dim = to_uint16(grey // 8, 4095)
    write_image(tmp_path / "a.png", dim)
    write_bag(tmp_path / "bag", {"/a": [make_image_message(dim, "mono16")]})
    write_lossless_video(tmp_path / "a.mkv", av.VideoFrame.from_ndarray(dim, "gray16le"))
    for name in ("a.png", "bag", "a.mkv"):
        np.testing.assert_array_equal(decode_frames(tmp_path / name, bits=12)[0][..., 0], grey // 8)
        assert decode_frames(tmp_path / name)[0].mean() > 3 * grey.mean() / 8


def write_lossless_video(path, video_frame):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 10)
        codec = stream.codec_context
        codec.width, codec.height = video_frame.width, video_frame.height
        codec.pix_fmt = video_frame.format.name
        for tag in ("color_trc", "color_primaries", "colorspace", "color_range"):
            setattr(codec, tag, getattr(video_frame, tag))
        container.mux([*stream.encode(video_frame), *stream.encode()])
    return path


def to_pq(rgb):
    """Convert `rgb` by BT.2087 and BT.2100, with white at BT.2408's 203 candelas."""
    mix = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    light = ((rgb / 255) ** 2.4 @ np.transpose(mix) * 203 / 10000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * light) / (1 + 18.6875 * light)) ** 78.84375


@pytest.mark.slow
def test_hdr_video_is_tone_mapped_to_standard_range(tmp_path, street):
    source = av.VideoFrame.from_ndarray(np.rint(to_pq(street) * 65535).astype(np.uint16), "rgb48le")
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(width=640, height=360, format=source.format, time_base=Fraction(1)),
        graph.add("scale", "out_color_matrix=bt2020:out_range=tv"),
        graph.add("format", "yuv444p10le"),
        graph.add("setparams", "color_trc=smpte2084:color_primaries=bt2020"),
        graph.add("buffersink"),
    ).configure()
    graph.push(source)
    video_frame = graph.pull()
    (rgb,) = decode_frames(write_lossless_video(tmp_path / "pq.mkv", video_frame))
    assert np.abs(video_frame.to_ndarray(format="rgb24").astype(int) - street).mean() > 15
    assert np.abs(rgb.astype(int) - street).mean() < 4
