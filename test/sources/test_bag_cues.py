"""The speed, calibration, position and clock that a bag gives its frames."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from support.commands import read_results, run_cli, run_cli_expecting_error
from support.files import (
    EPOCH,
    make_camera_messages,
    make_compressed_message,
    make_twist_message,
    read_frames,
    render_drive,
    write_bag,
)
from support.sensors import (
    make_camera_info,
    make_nav_sat_fix,
    make_odometry,
    make_twist_with_covariance,
    make_velocity_report,
)

from ruap_ros.core.frame import SECOND, get_frame_cues
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources.bag_cues import IGNORED_CALIBRATION, IGNORED_SPEED, read_motion
from ruap_ros.sources.descriptor import describe_recording, open_recording
from ruap_ros.sources.discovery import open_source
from ruap_ros.sources.selection import Selection, trim_recording
from ruap_ros.sources.serialization import build_message, build_time

SIZE = (32, 18)
FRAMES = render_drive(1, SIZE) * 30
CAMERA = {"/ego/front/image_raw": make_camera_messages(FRAMES)}
STORAGE_NAMES = ["mcap", "sqlite3", "ros1.bag"]
ZERO = (0, 0, 0)


def make_info(focal, stamp=EPOCH + 1):
    k = (focal, focal, 15.5, 8.5) if focal else ()
    p = (focal / 2, focal / 2, 15.5, 8.5) if focal else ()
    return make_camera_info(SIZE, k, p, (-0.2, 0, 0, 0, 0), stamp=stamp)


def sample_messages(make_message):
    """Call `make_message(seconds, stamp)` at 20 Hz for three seconds."""
    return [make_message(index / 20, EPOCH + index * SECOND // 20) for index in range(60)]


def read_cues(recording):
    return [get_frame_cues(frame) for frame in recording.frames()]


def make_twists(speed):
    return sample_messages(lambda _, stamp: make_twist_message(float(speed), stamp))


@pytest.mark.parametrize("name", STORAGE_NAMES)
def test_each_camera_gets_its_own_calibration_from_first_frame(tmp_path, name):
    topics = {
        "/front/image_raw/compressed": make_camera_messages(FRAMES, make=make_compressed_message),
        "/front/image_rect_color": make_camera_messages(FRAMES),
        "/front/camera_info": [make_info(0), make_info(64, EPOCH + 2)],
        "/rear/image_raw": make_camera_messages(FRAMES),
    }
    raw, rectified, rear = open_source(write_bag(tmp_path / name, topics, name))
    for recording in (raw, trim_recording(raw, 2.5)):
        lens = read_cues(recording)[0].lens
        assert (lens.focal[0], lens.distortion[0]) == (2, -0.2)
    lens = read_cues(rectified)[0].lens
    assert (lens.focal[0], lens.distortion) == (1, ())
    assert read_cues(rear)[0].lens is None


def test_calibration_follows_change_within_bag(tmp_path):
    infos = sample_messages(lambda t, s: make_info(1 if t < 1 else 32 if t < 2 else 64, s))
    with collect_skipped_items() as report:
        (recording,) = open_source(
            write_bag(tmp_path / "bag", {**CAMERA, "/ego/front/camera_info": infos})
        )
        cues = read_cues(recording)
    assert [cue.lens and cue.lens.focal[0] for cue in cues[5::10]] == [None, 1, 2]
    assert [item.cause for item in report.items] == [IGNORED_CALIBRATION]


def test_foxglove_calibration_under_another_name(tmp_path):
    info = make_info(32)
    fields = (*SIZE, "plumb_bob", info.d, info.k, info.r, info.p)
    message = build_message("foxglove_msgs/CameraCalibration", build_time(EPOCH), "", *fields)
    bag = write_bag(tmp_path / "bag", {**CAMERA, "/ego/front/calibration": [message]})
    assert read_cues(open_source(bag)[0])[0].lens.focal[0] == 1


def test_calibration_under_any_name_is_matched_by_frame_id(tmp_path):
    def set_frame_id(message, frame_id):
        return replace(message, header=replace(message.header, frame_id=frame_id))

    (image,) = make_camera_messages(FRAMES[:1])
    topics = {f"/{side}_image": [set_frame_id(image, side)] for side in ("left", "right", "top")}
    topics["/calibration/a"] = [set_frame_id(make_info(64), "right")]
    topics["/calibration/b"] = [set_frame_id(make_info(32), "left")]
    lenses = [read_cues(one)[0].lens for one in open_source(write_bag(tmp_path / "bag", topics))]
    assert [lens and lens.focal[0] for lens in lenses] == [1, 2, None]


@pytest.mark.parametrize("name", STORAGE_NAMES)
def test_speed_is_interpolated_while_readings_last(tmp_path, name):
    topics = {
        **CAMERA,
        "/cmd_vel": make_twists(0),
        "/twist": [make_twist_message(n * 5.0, EPOCH + n * SECOND // 2) for n in range(3)],
    }
    (recording,) = open_source(write_bag(tmp_path / name, topics, name))
    speeds = [cue.speed for cue in read_cues(recording)]
    assert speeds[:20] == pytest.approx([*range(10), *[10] * 10], abs=1e-3)
    assert speeds[21:] == [None] * 9
    assert [cue.speed for cue in read_cues(trim_recording(recording, 1.6))] == speeds[16:]


POSE_ONLY = sample_messages(lambda t, s: make_odometry((10 * t, 0, 0), ZERO, s))
STANDING = sample_messages(lambda t, s: make_odometry(ZERO, ZERO, s))
SPEED_CASES = {
    "a pose without a twist": ({"/Odometry": POSE_ONLY}, "/Odometry", 10),
    "dead odometry beside a twist": ({"/odom": STANDING, "/twist": make_twists(10)}, "/twist", 10),
    "another vehicle stands": ({"/a/odom": STANDING, "/ego/v": make_twists(10)}, "/ego/v", 10),
    "another vehicle moves": ({"/a/odom": POSE_ONLY, "/ego/odom": STANDING}, "/ego/odom", 0),
    "a commanded speed": (
        {"/planning/target_twist": make_twists(10), "/vehicle/twist": make_twists(0)},
        "/vehicle/twist",
        0,
    ),
    "a covariance": (
        {"/gnss/v": sample_messages(lambda _, s: make_twist_with_covariance((-6, 8, 0), s))},
        "/gnss/v",
        10,
    ),
    "a velocity report": (
        {"/status": sample_messages(lambda _, s: make_velocity_report(-2.0, s))},
        "/status",
        -2,
    ),
}


@pytest.mark.parametrize("case", SPEED_CASES)
def test_speed_topic_is_selected_and_named(tmp_path, case):
    topics, expected_topic, expected_speed = SPEED_CASES[case]
    (recording,) = open_source(write_bag(tmp_path / "bag", CAMERA | topics))
    with collect_skipped_items() as report:
        speeds = [cue.speed for cue in read_cues(recording)]
    assert speeds == pytest.approx([expected_speed] * 30, rel=1e-3)
    assert f"/ego/front/image_raw: speed from {expected_topic}" in report.notes
    has_warning = IGNORED_SPEED in report.summarize_items()
    assert has_warning == (case in ("a pose without a twist", "dead odometry beside a twist"))
    rows = read_motion(recording)
    assert len(rows) > 50
    np.testing.assert_allclose(rows[:, 1], expected_speed, rtol=1e-3)


def test_speed_topic_option_overrides_selection(tmp_path):
    bag = write_bag(tmp_path / "bag", {**CAMERA, "/cmd_vel": make_twists(3), "/v": make_twists(10)})
    for topic, expected in (("cmd_vel", 3), ("None", None), (None, 10)):
        selection = Selection.from_options(None, 1, 2, topic)
        (recording,) = selection.select_recordings(open_source(bag))
        reopened = open_recording(pickle.loads(pickle.dumps(describe_recording(recording))))
        assert reopened.key == recording.key
        assert [cue.speed for cue in read_cues(reopened)] == [expected] * 10


def test_predict_names_topics_and_rejects_unknown_speed_topic(tmp_path):
    topics = {**CAMERA, "/odom": POSE_ONLY, "/ego/front/camera_info": [make_info(32)]}
    arguments = ("predict", write_bag(tmp_path / "bag", topics), "--out", tmp_path / "out")
    error = run_cli_expecting_error(*arguments, "--speed-topic", "/odon")
    assert "no speed topic /odon; those of a supported type are /odom" in error
    stderr = run_cli(*arguments, "--end", 0.2).stderr
    assert "speed from /odom" in stderr
    assert "taken from its pose" in stderr
    assert "calibration from /ego/front/camera_info" in stderr
    assert [line["speed"] for line in read_results(tmp_path / "out")] == pytest.approx(
        [10, 10], rel=1e-3
    )


@pytest.mark.parametrize("name", ["mcap", "ros1.bag"])
def test_position_comes_from_nearest_valid_fix(tmp_path, name):
    fixes = [
        make_nav_sat_fix(0.0, 0.0, EPOCH),
        make_nav_sat_fix(1.0, 2.0, EPOCH + 1, status=-1),
        make_nav_sat_fix(48.1, 11.5, EPOCH + 5 * SECOND // 10),
    ]
    (recording,) = open_source(write_bag(tmp_path / name, {**CAMERA, "/fix": fixes}, name))
    assert [cue.position for cue in read_cues(recording)] == [(48.1, 11.5)] * 26 + [None] * 4


@pytest.mark.parametrize(("degrees_per_s", "expected_speed"), [(1e-4, None), (1e-6, 0)])
def test_zero_speed_is_ignored_while_position_moves(tmp_path, degrees_per_s, expected_speed):
    fixes = sample_messages(lambda t, s: make_nav_sat_fix(48 + degrees_per_s * t, 11.0, s))[::4]
    bag = write_bag(tmp_path / "bag", {**CAMERA, "/fix": fixes, "/twist": make_twists(0)})
    assert {cue.speed for cue in read_cues(open_source(bag)[0])[2:]} == {expected_speed}


def shift_stamps(messages, get_shift):
    def shift_message(index, message):
        stamp = build_time(EPOCH + index * SECOND // 10 + round(get_shift(index) * SECOND))
        return replace(message, header=replace(message.header, stamp=stamp))

    return [shift_message(*pair) for pair in enumerate(messages)]


@pytest.mark.parametrize("name", STORAGE_NAMES)
@pytest.mark.parametrize(
    "get_receive_time",
    [
        lambda index, stamp: EPOCH + index * SECOND // 200,
        lambda index, stamp: stamp + 3 * (stamp - EPOCH),
        lambda index, stamp: stamp + 9 * SECOND * (stamp > EPOCH + SECOND),
        lambda index, stamp: EPOCH,
    ],
    ids=["converted topic by topic", "slow simulator", "paused replay", "constant"],
)
def test_valid_stamps_outrank_recorder_clock(tmp_path, name, get_receive_time):
    twists = sample_messages(lambda t, stamp: make_twist_message(2 * t, stamp))
    bag = write_bag(tmp_path / name, {**CAMERA, "/v": twists}, name, clock=get_receive_time)
    (recording,) = open_source(bag)
    frames = list(trim_recording(recording, 1, 2).frames())
    assert [frame.time - EPOCH for frame in frames] == [n * SECOND // 10 for n in range(10, 20)]
    speeds = [get_frame_cues(frame).speed for frame in frames]
    assert speeds == pytest.approx([n / 5 for n in range(10, 20)], abs=0.06)
    assert recording.duration_s is None


@pytest.mark.parametrize(
    "get_shift",
    [
        lambda index: 20 * (index > 9),
        lambda index: -1.5 * (index > 19),
        lambda index: -index / 10,
        lambda index: -index * 0.0999,
    ],
    ids=["jump forwards", "jump back", "constant", "wrong unit"],
)
def test_invalid_stamps_leave_recorder_clock(tmp_path, get_shift):
    messages = shift_stamps(make_camera_messages(FRAMES), get_shift)
    bag = write_bag(tmp_path / "bag", {"/image": messages}, as_given=True)
    times = [frame.time - EPOCH for frame in read_frames(bag)]
    assert times == [n * SECOND // 10 for n in range(30)]
    assert open_source(bag)[0].duration_s == 2.9
