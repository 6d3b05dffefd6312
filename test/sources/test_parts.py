"""Drives that are split into several files."""

import pickle
from fractions import Fraction

import av
import numpy as np
import pytest
from support.files import (
    EPOCH,
    make_camera_messages,
    make_image_message,
    read_frames,
    render_drive,
    write_bag,
    write_video,
)
from support.sensors import make_camera_info

from ruap_ros.core.frame import SECOND, get_frame_cues
from ruap_ros.sources.descriptor import describe_recording, open_recording
from ruap_ros.sources.discovery import open_source, open_with_following_parts
from ruap_ros.sources.parts import join_consecutive_parts
from ruap_ros.sources.selection import trim_recording

MESSAGES = make_camera_messages(render_drive(1, (32, 18)) * 30)


def render_pan(count, seed=0):
    """Return frames that pan over a smooth random texture, so that no two are alike."""
    texture = np.random.default_rng(seed).integers(256, size=(6, 60, 3), dtype=np.uint8)
    pixels = av.VideoFrame.from_ndarray(texture).reformat(480, 48).to_ndarray()
    return [np.ascontiguousarray(pixels[:, 2 * index :][:, :64]) for index in range(count)]


FRAMES = render_pan(70)


def reopen_recording(recording):
    return open_recording(pickle.loads(pickle.dumps(describe_recording(recording))))


@pytest.mark.parametrize(
    "names",
    [
        ("drive_9.bag", "drive_10.bag", "drive_11.bag"),
        tuple(f"2026-05-04-10-00-0{n}_{n}.bag" for n in range(3)),
    ],
)
def test_ros1_parts_are_one_recording_with_latched_calibration(tmp_path, names):
    latched = {"/cam/camera_info": [make_camera_info((32, 18), (32, 32, 15.5, 8.5))]}
    for index, name in enumerate(names):
        topics = {"/cam/image": MESSAGES[10 * index :][:10]}
        write_bag(tmp_path / name, topics if index else topics | latched)
    (recording,) = open_source(tmp_path)
    separate = [one for name in names for one in open_source(tmp_path / name)]
    for joined in (
        recording,
        reopen_recording(recording),
        *join_consecutive_parts(separate),
        *open_with_following_parts(tmp_path / names[0]),
    ):
        assert (joined.length, joined.part_offsets) == (30, (0, 1, 2))
        last = list(trim_recording(joined, 2.5).frames())[-1]
        assert last.name == f"{names[0]}/cam/image/000029"
        assert get_frame_cues(last).lens.focal[0] == 1


def test_unrelated_bags_stay_separate(tmp_path):
    later = [make_image_message(FRAMES[0], stamp=EPOCH + 60 * SECOND)]
    for name, messages in (("a_0", MESSAGES), ("a_1", MESSAGES), ("a_2", later)):
        write_bag(tmp_path / f"{name}.bag", {"/image": messages})
    for number in range(2):
        write_bag(
            tmp_path / f"converted_{number}.bag",
            {"/image": MESSAGES},
            clock=lambda index, _, n=number: EPOCH + (30 * n + index) * SECOND // 200,
        )
    assert len(open_source(tmp_path)) == 5


def assert_continuous(recording):
    for one in (recording, reopen_recording(recording)):
        frames = list(one.frames())
        assert [frame.seconds for frame in frames] == pytest.approx([n / 10 for n in range(70)])
        assert np.abs(np.array([frame.decode() for frame in frames], int) - FRAMES).mean() < 8
    names = [frame.name for frame in trim_recording(recording, 4.5, 5).frames()]
    assert names == [frame.name for frame in frames[45:50]]


@pytest.mark.parametrize("overlap_count", [0, 10, 17])
@pytest.mark.parametrize(
    "names",
    [
        ("FILE0009.MP4", "FILE0010.MP4"),
        ("105958.mkv", "110001.mkv"),
        ("2026_0504_105958_07F.mp4", "2026_0504_110001_08F.mp4"),
    ],
)
def test_dashcam_files_are_joined_without_their_overlap(tmp_path, names, overlap_count):
    write_video(tmp_path / names[0], FRAMES[: 30 + overlap_count], rate=10)
    write_video(tmp_path / names[1], FRAMES[30:], rate=10)
    (recording,) = open_source(tmp_path)
    assert recording.part_offsets == pytest.approx((0, 3))
    assert_continuous(recording)


def test_duplicated_packets_give_overlap_without_decoding(tmp_path, monkeypatch):
    monkeypatch.delattr("ruap_ros.sources.video_continuity._match_frames")
    whole = write_video(tmp_path / "whole.mp4", FRAMES, rate=10)
    (tmp_path / "card").mkdir()
    for number, indices in enumerate((range(48), range(36, 70))):
        with av.open(whole) as source, av.open(tmp_path / f"card/{number}.mp4", "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            for packet in list(source.demux())[indices.start : indices.stop]:
                packet.pts -= int(Fraction(indices.start, 10) / packet.time_base)
                packet.dts = packet.pts
                packet.stream = stream
                target.mux(packet)
    (recording,) = open_source(tmp_path / "card")
    assert_continuous(recording)


def test_front_and_rear_channels_are_joined_separately(tmp_path):
    for channel, frames in ((1, FRAMES), (2, render_pan(70, seed=1))):
        write_video(tmp_path / f"20260504_100000_{channel}.mp4", frames[:30], rate=10)
        write_video(tmp_path / f"20260504_100003_{channel}.mp4", frames[30:], rate=10)
    channels = [[file.stem[-1] for file in one.files] for one in open_source(tmp_path)]
    assert channels == [["1", "1"], ["2", "2"]]


def test_unrelated_videos_stay_separate(tmp_path):
    videos = {
        "other_1": FRAMES[:20],
        "other_2": render_pan(20, seed=1),
        "copy_1": FRAMES[:20],
        "copy_2": FRAMES[:20],
        "parked_1": FRAMES[:1] * 20,
        "parked_2": FRAMES[:1] * 20,
        "20260504_100000": FRAMES[:20],
        "20260504_100100": FRAMES[20:40],
    }
    for name, frames in videos.items():
        write_video(tmp_path / f"{name}.mp4", frames, rate=10)
    assert len(open_source(tmp_path)) == 8
    assert len(read_frames(tmp_path)) == 160
