from fractions import Fraction

import av
import numpy as np
import pytest
from support.files import EPOCH, make_camera_messages, render_drive, write_bag, write_image

from ruap_ros import RuapError
from ruap_ros.core.frame import SECOND
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources.discovery import open_source
from ruap_ros.sources.selection import Selection, trim_recording

FRAMES = render_drive(40, (64, 48))
CLOSED, OPEN = "keyint=8:scenecut=0", "keyint=8:scenecut=0:open-gop=1:b-adapt=0"


def write_h264(path, settings, first=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"x264-params": settings})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        for index, rgb in enumerate(FRAMES):
            video_frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
            video_frame.pts = first + index
            video_frame.time_base = Fraction(1, 10)
            container.mux(stream.encode(video_frame))
        container.mux(stream.encode())
    return path


def describe_frames(frames):
    return [(frame.name, frame.stamp, frame.decode().tobytes()) for frame in frames]


@pytest.mark.parametrize(
    ("name", "settings", "first", "seeks"),
    [
        ("a.mp4", CLOSED, 0, True),
        ("open.mp4", OPEN, 0, True),
        ("trimmed.mp4", CLOSED, -3, True),
        ("a.mkv", OPEN, 0, True),
        ("late.ts", CLOSED, 500, True),
        ("a.avi", CLOSED + ":bframes=0", 0, True),
        ("reordered.avi", CLOSED, 0, False),
        ("bare.h264", CLOSED, 0, False),
    ],
)
def test_trimmed_video_gives_same_frames_as_whole(tmp_path, name, settings, first, seeks):
    (video,) = open_source(write_h264(tmp_path / name, settings, first))
    expected = describe_frames(video.frames())
    with collect_skipped_items() as report:
        for start in range(36):
            assert (
                describe_frames(trim_recording(video, start / 10, start / 10 + 0.3).frames())
                == expected[start:][:3]
            )
        assert describe_frames(trim_recording(video, 3.0).frames()) == expected[30:]
    assert not report.items
    assert (len([*video.frames.read_from(expected[30][1])]) < 20) == seeks


@pytest.mark.parametrize("name", ["mcap", "sqlite3", "ros1.bag"])
def test_trimmed_bag_starts_at_first_frame_and_skips_earlier_data(tmp_path, name):
    large = make_camera_messages(render_drive(1, (640, 360)) * 40)
    bag = write_bag(
        tmp_path / name, {"/a": large, "/late": make_camera_messages(FRAMES)[10:]}, name
    )
    early, late = open_source(bag)
    assert (
        describe_frames(trim_recording(early, 3, 3.5).frames())
        == describe_frames(early.frames())[30:35]
    )
    assert (
        describe_frames(trim_recording(late, 3, 3.5).frames())
        == describe_frames(late.frames())[20:25]
    )
    sizes = [len(data) for *_, data in early.bag[0].read_messages(["/a"], EPOCH + 3 * SECOND)]
    assert not any(sizes[:27])
    assert all(sizes[30:])


def test_trim_recording_twice_counts_from_same_start(tmp_path):
    (video,) = open_source(write_h264(tmp_path / "a.mp4", CLOSED))
    twice = trim_recording(trim_recording(video, 1, 2), 1.8, 3)
    assert [frame.seconds for frame in twice.frames()] == [1.8, 1.9]
    assert len({video.key, trim_recording(video, 1, 2).key, twice.key}) == 3


def test_selection_applies_settings_to_named_camera_and_changes_key(tmp_path):
    bag = write_bag(
        tmp_path / "bag",
        {"/a": make_camera_messages(FRAMES[:2]), "/b": make_camera_messages(FRAMES[:2])},
    )
    (tmp_path / "camera.yaml").write_text("/b: {rotate: 180}")
    a, b = Selection.from_options(tmp_path / "camera.yaml", None, None).select_recordings(
        open_source(bag)
    )
    assert (a.camera.rotate, b.camera.rotate) == (0, 180)
    assert (a.key == a.name, b.key == b.name) == (True, False)
    (tmp_path / "camera.yaml").write_text("/c: {rotate: 180}")
    with pytest.raises(RuapError, match=r"names /c.*its cameras are /a, /b"):
        Selection.from_options(tmp_path / "camera.yaml", None, None).select_recordings(
            open_source(bag)
        )


@pytest.mark.parametrize(
    ("source", "start", "end", "expected_message"),
    [
        ("a.mp4", 2, 1, "--end 1 is not after --start 2"),
        ("a.mp4", None, 0, "not after"),
        ("a.mp4", -1, None, "--start is -1"),
        ("a.mp4", np.nan, None, "--start is nan"),
        ("a.mp4", 1.01, 1.02, "no frame from 1.01 s to 1.02 s"),
        ("a.mp4", 1.7e9, None, "are not stamps"),
        ("a.png", 1, None, "still images"),
    ],
)
def test_selection_rejects_empty_time_range(tmp_path, source, start, end, expected_message):
    write_h264(tmp_path / "a.mp4", CLOSED)
    write_image(tmp_path / "a.png", FRAMES[0])
    with pytest.raises(RuapError, match=expected_message):
        Selection.from_options(None, start, end).select_recordings(open_source(tmp_path / source))


def test_selection_reports_recordings_outside_time_range(tmp_path):
    write_h264(tmp_path / "a.mp4", CLOSED)
    write_bag(tmp_path / "short", {"/a": make_camera_messages(FRAMES[:5])})
    write_image(tmp_path / "photos/a.png", FRAMES[0])
    with collect_skipped_items() as report:
        (kept,) = Selection(start=2).select_recordings(open_source(tmp_path))
    assert kept.name == "a.mp4"
    assert [item.name for item in report.items] == ["photos", "short/a"]
