import json
import re

import numpy as np
import pytest
from support.files import (
    EPOCH,
    make_camera_messages,
    make_image_message,
    make_twist_message,
    render_drive,
    write_bag,
    write_eyecar,
    write_image,
    write_video,
)

from ruap_ros.core.errors import SourceError
from ruap_ros.sources.datasets.auxiliary_topics import AuxiliaryTopics, read_speeds
from ruap_ros.sources.datasets.catalog import open_recordings, open_sources
from ruap_training.datasets.samples import Clip
from ruap_training.medirl.demonstrations import build_demonstrations, select_stopping_events
from ruap_training.medirl.feature_cache import CachedFrame
from ruap_training.recipes.load import load_recipe

RECIPE = load_recipe("default").medirl


def make_frame(index, fixations, off_road=(), speed=None):
    return CachedFrame(
        str(index), 1 / 3 if index else None, index / 3, speed, fixations, [*off_road], True
    )


def read_scanpaths(directory):
    (example,) = open_sources([directory])[0].frames()
    return {
        name: (path * (160, 96)).round().tolist()
        for name, path in example.gaze(example.decode()).paths.items()
    }


def test_table_gives_each_observers_fixations_in_order(tmp_path):
    write_image(tmp_path / "a.png", render_drive(1)[0])
    rows = (
        "Image;Order;Observer;X;Y\na.png;10;p;3;3\na.png;2;P;1;1\na.png;1;q;5;5\na.png;3;q;900;5\n"
    )
    (tmp_path / "fixations.csv").write_text(rows)
    assert read_scanpaths(tmp_path) == {"p": [[1, 1], [3, 3]], "q": [[5, 5]]}


@pytest.mark.parametrize(
    "rows", ["image,x,y\na.png,1,1\na.png,2,2", "image,x,y,order\na.png,1,1,0\na.png,2,2,0"]
)
def test_unknown_order_is_never_guessed(tmp_path, rows):
    write_image(tmp_path / "a.png", render_drive(1)[0])
    (tmp_path / "fixations.csv").write_text(rows)
    assert read_scanpaths(tmp_path) == {}


def test_eyecar_joins_participants_to_videos_and_skips_padding_saccades_and_copies(tmp_path):
    write_eyecar(tmp_path / "frame-data/ID1Frame.csv", {"Day_1": [(0.25, 0.5), None, (0.5, 0.5)]})
    write_eyecar(
        tmp_path / "frame-data/ID2Frame.csv", {"Day_1": [None, (0.75, 0.25)], "Gone": [(0, 0)]}
    )
    (tmp_path / "frame-data/ID3Frame.csv").write_bytes(
        (tmp_path / "frame-data/ID2Frame.csv").read_bytes()
    )
    with pytest.raises(SourceError, match=r"not public; add them, named like Day_1\.mp4"):
        open_sources([tmp_path])
    write_video(tmp_path / "Videos/Day_1.mp4", render_drive(3))
    (recording,) = open_sources([tmp_path])
    points = [sorted(map(tuple, e.gaze(e.decode()).points)) for e in recording.frames()]
    assert points == [[(0.25, 0.5)], [(0.25, 0.5), (0.75, 0.25)], [(0.5, 0.5), (0.75, 0.25)]]


def test_sequence_with_over_40_percent_of_its_fixations_off_road_is_dropped():
    off_road = {0: "ab", 1: "ab", 2: "b"}
    frames = [make_frame(i, {"a": [i], "b": [9]}, off_road.get(i, "")) for i in range(5)]
    assert [one.cells for one in build_demonstrations(frames, RECIPE)] == [[0, 1, 2, 3, 4]]


def test_sequences_end_at_a_gap_and_after_ten_seconds():
    frames = [make_frame(i, {"a": [i]}) for i in range(45) if i != 40]
    assert [len(one.cells) for one in build_demonstrations(frames, RECIPE)] == [30, 10, 4]


def test_stopping_event_is_the_ten_seconds_before_a_stop():
    speeds = np.interp(np.arange(90) / 3, (0, 15, 20, 25, 30), (10, 10, 0, 0, 8))
    clip = Clip(None, [make_frame(i, {"a": [0]}, speed=speed) for i, speed in enumerate(speeds)])
    times = [one.time for one in select_stopping_events(clip).samples]
    assert (times[0], times[-1], len(times)) == (10, 20, 31)
    unknown = Clip(None, [make_frame(i, {"a": [0]}) for i in range(9)])
    assert select_stopping_events(unknown) == unknown


def test_datasets_speeds_are_in_seconds_and_metres(tmp_path):
    write_video(tmp_path / "bdda/test/camera_videos/7.mp4", render_drive(2))
    (tmp_path / "bdda/test/gps_jsons").mkdir()
    fixes = [{"timestamp": 5000 + 1000 * i, "speed": speed} for i, speed in enumerate((4, -1, 6))]
    (tmp_path / "bdda/test/gps_jsons/7.json").write_text(
        json.dumps({"startTime": 4500, "locations": fixes})
    )
    write_video(tmp_path / "dreyeve/40/video_garmin.avi", render_drive(2))
    (tmp_path / "dreyeve/40/speed_course_coord.txt").write_text(
        "25\t36\t90\t44.6\t10.9\n50\t18\t90\n"
    )
    found = [
        read_speeds(open_sources([tmp_path / name])[0]).tolist() for name in ("bdda", "dreyeve")
    ]
    assert found == [[[0.5, 4], [2.5, 6]], [[1, 10], [2, 5]]]


def test_bags_frames_get_the_speed_and_depth_of_their_time(tmp_path):
    topics = {
        "/image": make_camera_messages(render_drive(3), rate=1),
        "/range": [make_image_message(np.full((4, 4), 7000, np.uint16), "16UC1", EPOCH + 10**9)],
        "/twist": [
            make_twist_message(speed, EPOCH + i * 10**9 // 2) for i, speed in enumerate((3.0, 4.0))
        ],
    }
    cameras = open_recordings([write_bag(tmp_path / "bag", topics)])
    (recording,) = AuxiliaryTopics(depth_topic="range").select_cameras(cameras, ())
    cues = [frame.cues() for frame in recording.frames()]
    assert [one.speed for one in cues] == [3, 4, None]
    assert [one.depth is None for one in cues] == [True, False, True]
    assert cues[1].depth[0, 0] == pytest.approx(7)
    with pytest.raises(SourceError, match=r"no depth topic /other; .*/range"):
        AuxiliaryTopics(depth_topic="/other").select_cameras(cameras, ["/image"])


def read_paired_depths(tmp_path, frame_stamps, depth_stamps):
    """Return each frame's depth in centimetres, which is its depth image's number, from 1."""
    topics = {
        "/image": [
            make_image_message(np.zeros((4, 4, 3), np.uint8), stamp=stamp) for stamp in frame_stamps
        ],
        "/range": [
            make_image_message(np.full((4, 4), 10 * number, np.uint16), "16UC1", stamp)
            for number, stamp in enumerate(depth_stamps, 1)
        ],
    }
    cameras = open_recordings([write_bag(tmp_path / "bag", topics, as_given=True)])
    (recording,) = AuxiliaryTopics(depth_topic="range").select_cameras(cameras, ())
    depths = [frame.cues().depth for frame in recording.frames()]
    return [None if depth is None else round(100 * depth[0, 0]) for depth in depths]


STAMPS = [EPOCH + i * 10**8 for i in range(20)]


@pytest.mark.parametrize("depth_stamps", [[0] * 20, STAMPS, [t - EPOCH + 1 for t in STAMPS]])
def test_frames_without_stamps_pair_by_the_recorders_clock(tmp_path, depth_stamps):
    assert read_paired_depths(tmp_path, [0] * 20, depth_stamps) == list(range(1, 21))


def test_pairing_continues_after_stamps_jump_back(tmp_path):
    found = read_paired_depths(tmp_path, STAMPS[:17] + STAMPS, STAMPS + STAMPS)
    assert found[:17] == list(range(1, 18))
    assert found[20:] == list(range(24, 41))


def test_depth_on_another_clock_is_reported(tmp_path, caplog):
    assert read_paired_depths(tmp_path, STAMPS, range(1, 21)) == [None] * 20
    assert re.search(r"went without: 20 .* /range", caplog.text)
