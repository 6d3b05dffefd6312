"""H.264 and H.265 in bags."""

from fractions import Fraction

import av
import numpy as np
import pytest
from support.commands import read_results, run_cli
from support.files import EPOCH, read_frames, render_drive, write_bag

from ruap_ros.core.frame import MalformedFrameCounter
from ruap_ros.sources import serialization
from ruap_ros.sources.discovery import open_source
from ruap_ros.sources.selection import trim_recording
from ruap_training.evaluation.metrics import compute_cc

FFMPEG, FOXGLOVE = serialization.PACKET_TYPES
FRAMES = render_drive(12, (320, 192))
PERIOD = 10**8


def encode_packets(encoder, message_type, text, *, reordered=False):
    context = av.CodecContext.create(encoder, "w")
    context.width, context.height = 320, 192
    context.pix_fmt = "yuv420p"
    context.time_base = Fraction(1, 10)
    settings = f"keyint=6:min-keyint=6:bframes={2 * reordered}:repeat-headers=1:b-adapt=0"
    quiet = ":log-level=none:pools=none" if encoder == "libx265" else ""
    context.options = {"crf": "16", "preset": "veryfast", f"{encoder[3:]}-params": settings + quiet}
    video_frames = [av.VideoFrame.from_ndarray(rgb, format="rgb24") for rgb in FRAMES]
    for index, video_frame in enumerate(video_frames):
        video_frame.pts = index
    message_class = serialization.get_typestore_for_type(message_type, False).types[message_type]
    for packet in (
        packet for video_frame in (*video_frames, None) for packet in context.encode(video_frame)
    ):
        header = serialization.build_header(EPOCH + packet.pts * PERIOD, "lens")
        data = np.frombuffer(bytes(packet), np.uint8)
        if message_type == FFMPEG:
            yield message_class(
                header, 320, 192, text, packet.pts, int(packet.is_keyframe), False, data
            )
        elif message_type == FOXGLOVE:
            yield message_class(header.stamp, "lens", data, text)
        else:
            yield message_class(header, text, data)


def write_packet_bag(path, messages):
    return write_bag(path, {"/camera/image_raw/ffmpeg": list(messages)}, as_given=True)


@pytest.mark.parametrize(
    ("encoder", "message_type", "text", "name"),
    [
        ("libx264", FFMPEG, "libx264", "bag"),
        ("libx264", FFMPEG, "h264_nvenc", "old.bag"),
        ("libx265", FFMPEG, "hevc;yuv420p;bgr8;bgr8", "bag"),
        ("libx264", FOXGLOVE, "h264", "bag"),
        ("libx265", FOXGLOVE, "h265", "bag"),
        ("libx264", serialization.COMPRESSED_IMAGE, "h264", "bag"),
    ],
)
def test_decode_packets_gives_each_frame_with_its_stamp(
    tmp_path, predictor, encoder, message_type, text, name
):
    frames = read_frames(
        write_packet_bag(
            tmp_path / name,
            encode_packets(encoder, message_type, text, reordered=message_type == FFMPEG),
        )
    )
    assert [frame.stamp for frame in frames] == [EPOCH + i * PERIOD for i in range(12)]
    assert [frame.time for frame in frames] == [frame.stamp for frame in frames]
    assert {frame.header.frame_id for frame in frames} == {"lens"}
    for frame, rgb in zip(frames, FRAMES, strict=True):
        assert np.abs(frame.decode().astype(int) - rgb).mean() < 4
    assert compute_cc(predictor(frames[-1].decode()).heatmap, predictor(FRAMES[-1]).heatmap) >= 0.95


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
def test_decode_packets_counts_packets_before_first_keyframe(tmp_path, encoder):
    late = list(encode_packets(encoder, FFMPEG, encoder))[2:]
    counter = MalformedFrameCounter()
    stamps = [
        frame.stamp
        for frame, _ in counter.decode_frames(read_frames(write_packet_bag(tmp_path / "bag", late)))
    ]
    assert stamps == [EPOCH + i * PERIOD for i in range(6, 12)]
    assert counter.count == 4
    assert "keyframe" in counter.names[0]


def test_decode_packets_names_unsupported_codec(tmp_path):
    counter = MalformedFrameCounter()
    assert not list(
        counter.decode_frames(
            read_frames(
                write_packet_bag(tmp_path / "bag", encode_packets("libx264", FOXGLOVE, "vp9"))
            )
        )
    )
    assert "'vp9' is not H.264 or H.265" in counter.describe_empty_source()


def test_predict_writes_packet_results_under_camera_namespace(tmp_path):
    bag = write_packet_bag(tmp_path / "bag", encode_packets("libx264", FOXGLOVE, "h264"))
    run_cli("predict", bag, "--out", tmp_path / "out", "--bag")
    assert len(read_results(tmp_path / "out")) == 12
    assert b"/camera/attention/heatmap" in (tmp_path / "out/results.mcap").read_bytes()


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
@pytest.mark.parametrize("lead_in", [0, 0.5])
def test_trim_recording_decodes_from_previous_keyframe(tmp_path, monkeypatch, encoder, lead_in):
    monkeypatch.setattr("ruap_ros.sources.bag._MAX_KEYFRAME_INTERVAL", lead_in * 1e9)
    monkeypatch.setattr("ruap_ros.sources.bag.WARM_UP", 0)
    (recording,) = open_source(
        write_packet_bag(tmp_path / "bag", encode_packets(encoder, FFMPEG, encoder))
    )
    expected = list(recording.frames())[9:]
    trimmed = list(trim_recording(recording, 0.9).frames())
    assert [frame.name for frame in trimmed] == [frame.name for frame in expected]
    np.testing.assert_array_equal(trimmed[0].decode(), expected[0].decode())
