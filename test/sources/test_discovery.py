import pickle
import shutil
import sqlite3

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.commands import run_cli
from support.files import (
    EPOCH,
    make_camera_messages,
    make_compressed_message,
    make_image_message,
    make_twist_message,
    read_frames,
    render_drive,
    write_bag,
    write_image,
    write_video,
)

from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.frame import MalformedFrameCounter, subsample_frames
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources.descriptor import describe_recording, open_recording
from ruap_ros.sources.discovery import open_source

FRAMES = render_drive(6)
TOPIC = "/camera/image_raw"


def assert_all_frames_read(path):
    frames = read_frames(path)
    np.testing.assert_array_equal([frame.decode() for frame in frames], FRAMES)
    assert [frame.stamp for frame in frames] == [EPOCH + i * 10**8 for i in range(6)]


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
@pytest.mark.parametrize("compression", [None, "FILE", "MESSAGE"])
def test_ros2_bag_opens_as_directory_without_metadata_and_as_bare_file(
    tmp_path, storage, compression
):
    bag = write_bag(tmp_path / "bag", {TOPIC: make_camera_messages(FRAMES)}, storage, compression)
    assert_all_frames_read(bag)
    (bag / "metadata.yaml").unlink()
    assert_all_frames_read(bag)
    assert_all_frames_read(next(bag.iterdir()))


def test_ros1_bag_of_compressed_images_opens(tmp_path):
    assert_all_frames_read(
        write_bag(
            tmp_path / "old.bag",
            {f"{TOPIC}/compressed": make_camera_messages(FRAMES, make=make_compressed_message)},
        )
    )


def test_split_bag_without_definitions_is_one_ordered_recording(tmp_path):
    (tmp_path / "run").mkdir()
    for number, messages in (
        (2, make_camera_messages(FRAMES)[:3]),
        (10, make_camera_messages(FRAMES)[3:]),
    ):
        part = next(write_bag(tmp_path / str(number), {TOPIC: messages}, "sqlite3").glob("*.db3"))
        with sqlite3.connect(part) as database:
            database.execute("DROP TABLE message_definitions")
        shutil.copy(part, tmp_path / "run" / f"run_{number}.db3")
    assert len(open_source(tmp_path / "run")) == 1
    assert_all_frames_read(tmp_path / "run")


def test_choose_cameras_lists_cameras_without_outputs(tmp_path):
    topics = dict.fromkeys(
        ("/a/image", "/b/image", "/a/attention/overlay", "/a/depth/image"),
        make_camera_messages(FRAMES),
    )
    bag = write_bag(tmp_path / "bag", topics)
    with pytest.raises(SourceError, match=r"--topic: /a/image, /b/image$"):
        read_frames(bag)
    with pytest.raises(SourceError, match=r"no camera topic /c; .*/a/image, /b/image"):
        read_frames(bag, "/c")
    assert len(read_frames(bag, "a/image", "/b/image")) == 12


def test_subsample_frames_uses_recorder_clock_for_zero_stamps(tmp_path):
    bag = write_bag(tmp_path / "bag", {TOPIC: [make_image_message(rgb, stamp=0) for rgb in FRAMES]})
    assert [frame.name[-1] for frame in subsample_frames(read_frames(bag), 5)] == ["0", "2", "4"]


def test_decreasing_stamps_keep_recorded_order(tmp_path):
    messages = make_camera_messages(FRAMES)[::-1]
    frames = read_frames(write_bag(tmp_path / "bag", {TOPIC: messages}, as_given=True))
    np.testing.assert_array_equal([frame.decode() for frame in frames], FRAMES[::-1])
    assert len(list(subsample_frames(frames, 5))) == 3


def test_directory_is_sorted_naturally_and_strays_are_skipped(tmp_path):
    for name in ("10.jpg", "2.JPG", "2.png", "sub/1.jpeg"):
        write_image(tmp_path / name, FRAMES[0])
    for name in ("notes.txt", "._2.jpg", "broken.jpg"):
        (tmp_path / name).write_text("?")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    counter = MalformedFrameCounter()
    assert [frame.name for frame, _ in counter.decode_frames(read_frames(tmp_path))] == [
        "2.JPG",
        "2.png",
        "10.jpg",
        "sub/1.jpeg",
    ]
    assert counter.count == 1
    assert {frame.stamp for frame in read_frames(tmp_path)} == {None}


def test_video_frames_keep_their_times(tmp_path):
    frames = read_frames(write_video(tmp_path / "a.mp4", FRAMES, rate=25))
    assert [frame.seconds for frame in frames] == pytest.approx([i / 25 for i in range(6)])
    assert np.abs(frames[3].decode().astype(int) - FRAMES[3]).mean() < 6


def test_video_with_rotation_tag_is_upright(tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.ascontiguousarray(np.rot90(FRAMES[0]))])
    data = path.read_bytes()
    one = 1 << 16
    matrix = data.index(b"tkhd") + 44
    clockwise = np.array([0, one, 0, -one, 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    path.write_bytes(data[:matrix] + clockwise + data[matrix + 36 :])
    assert np.abs(read_frames(path)[0].decode().astype(int) - FRAMES[0]).mean() < 6


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_image_with_rotation_tag_is_upright(tmp_path, suffix):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(FRAMES[0])).save(tmp_path / f"a{suffix}", exif=tags)
    assert np.abs(read_frames(tmp_path)[0].decode().astype(int) - FRAMES[0]).mean() < 8


@pytest.mark.parametrize("name", ["a.mp4", "a.bag", "a.db3", "a.mcap", "a.mcap.zstd", "a.txt"])
@pytest.mark.parametrize("content", [b"", b"not what its name says" * 20])
def test_open_source_rejects_unreadable_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SourceError, match=name):
        read_frames(tmp_path / name)


def test_third_party_bags_decode_or_are_rejected_as_depth(data):
    for path in (data / "bags").iterdir():
        outcomes = set()
        for frame in (frame for recording in open_source(path) for frame in recording.frames()):
            try:
                outcomes.add(frame.decode().shape[2])
            except FrameError as error:
                outcomes.add("depth" if "depth image" in str(error) else str(error))
        assert outcomes
        assert outcomes <= ({"depth"} if "Depth" in path.name else {3, "depth"})


def list_recording_names(path):
    return {recording.name for recording in open_source(path)}


def test_unreadable_files_are_reported_and_others_are_read(tmp_path):
    write_bag(tmp_path / "good.bag", {"/image": make_camera_messages(FRAMES)})
    write_bag(tmp_path / "no_camera.bag", {"/twist": [make_twist_message(1.0, EPOCH)]})
    write_video(tmp_path / "overlay.mp4", FRAMES)
    for name in ("empty.bag", "empty.mp4"):
        (tmp_path / name).touch()
    with collect_skipped_items() as report:
        assert list_recording_names(tmp_path) == {"good.bag/image", "overlay.mp4"}
    for item, name in zip(report.items, ("empty.bag", "empty.mp4", "no_camera.bag"), strict=True):
        assert name in item.name


def test_results_hide_only_files_that_command_wrote(tmp_path):
    write_video(tmp_path / "clips/near_miss.mp4", FRAMES[:2])
    write_video(tmp_path / "overlay_mine.mp4", FRAMES[:2])
    run_cli("predict", tmp_path / "overlay_mine.mp4", "--out", tmp_path, "--video")
    run_cli("events", tmp_path / "overlay_mine.mp4", "--out", tmp_path)
    run_cli("extract", tmp_path / "overlay_mine.mp4", "--out", tmp_path / "frames")
    write_image(tmp_path / "heatmaps/mine.png", FRAMES[0])
    with collect_skipped_items() as report:
        files = [file for one in open_source(tmp_path) for file in one.files]
    assert [file.relative_to(tmp_path).parts[0] for file in files] == [
        "overlay_mine.mp4",
        "clips",
        "frames",
        "heatmaps",
    ]
    assert "results of an earlier run" in " ".join(report.notes)


def test_choose_cameras_reports_bags_that_lack_topic(tmp_path):
    for name, topic in (("a", "/front"), ("b", "/rear"), ("c", "/depth/image")):
        write_bag(tmp_path / f"{name}.bag", {topic: make_camera_messages(FRAMES)})
    with collect_skipped_items() as report:
        assert len(read_frames(tmp_path, "/front")) == 6
        assert len(read_frames(tmp_path)) == 12
    assert [(item.cause, item.name.removeprefix(f"{tmp_path}/")) for item in report.items] == [
        ("recordings that lack /front", "b.bag, whose cameras are /rear"),
        ("recordings that lack /front", "c.bag, whose cameras are /depth/image"),
        ("bags with depth images only", "c.bag"),
    ]


def test_open_recording_restores_each_source_from_pickled_descriptor(tmp_path):
    write_bag(tmp_path / "bag", dict.fromkeys(("/a", "/b"), make_camera_messages(FRAMES)))
    write_video(tmp_path / "videos/a.mp4", FRAMES)
    write_image(tmp_path / "images/a.png", FRAMES[0])
    recordings = open_source(tmp_path)
    descriptors = pickle.loads(pickle.dumps([describe_recording(one) for one in recordings]))
    assert len(descriptors) == 4
    for recording, descriptor in zip(recordings, descriptors, strict=True):
        names = [frame.name for frame in open_recording(descriptor).frames()]
        assert names == [frame.name for frame in recording.frames()]
