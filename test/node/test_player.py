"""Tests of `ruap play` and `ruap demo`."""

import os
import sys
import time

import av
import pytest
from support.commands import CLI_COMMAND, run_cli, run_cli_expecting_error
from support.files import (
    EPOCH,
    make_camera_messages,
    make_compressed_message,
    make_image_message,
    make_twist_message,
    render_drive,
    write_bag,
    write_video,
)

from ruap_ros.cli.main import run_command
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.node.auxiliary_topics import build_camera_info
from ruap_ros.sources.calibration import CalibrationTracker
from ruap_ros.sources.discovery import open_source
from ruap_ros.sources.serialization import (
    CAMERA_INFO,
    VELOCITY_REPORT_TYPES,
    build_header,
    build_message,
    get_stamp,
)
from ruap_ros.sources.synthetic import Scene, render_scene

FRAME_PERIOD = 10**8
TWIST = "geometry_msgs/msg/TwistStamped"


def get_frame_indices(messages):
    return [(get_stamp(message.header) - EPOCH) / FRAME_PERIOD for message in messages]


def count_video_frames(path):
    with av.open(str(path)) as video:
        return sum(1 for _ in video.decode(video=0))


@pytest.fixture
def upside_down_bag(tmp_path):
    """Return a bag of 40 frames of a red light, whose settings are in `tmp_path`/camera.yaml."""
    (tmp_path / "camera.yaml").write_text("/front/image: {rotate: 180}")
    rgb = render_scene(Scene(seed=5, car=11, light="red"), (640, 360))[::-1, ::-1]
    return write_bag(tmp_path / "bag", {"/front/image": make_camera_messages([rgb] * 40, rate=30)})


@pytest.mark.slow
def test_play_keeps_the_topics_headers_and_clock_of_a_ros1_bag(harness, tmp_path):
    raw_topic = f"{harness.namespace}/a/image"
    compressed_topic = f"{harness.namespace}/b/image/compressed"
    frames = render_drive(5)
    topics = {
        raw_topic: make_camera_messages(frames),
        compressed_topic: make_camera_messages(frames, make=make_compressed_message),
    }
    bag = write_bag(tmp_path / "drive.bag", topics)
    images = harness.subscribe(raw_topic)
    compressed_images = harness.subscribe_raw(compressed_topic, "sensor_msgs/msg/CompressedImage")
    clocks = harness.subscribe_raw("/clock", "rosgraph_msgs/msg/Clock")
    options = ["--topic", raw_topic, "--topic", compressed_topic, "--loop", "--clock", "--wait", 30]
    harness.spawn_process([*CLI_COMMAND, "play", bag, *options])
    harness.wait_until(lambda: len(images) > 6 and len(compressed_images) > 6 and clocks)
    assert get_frame_indices(images[:7]) == [0, 1, 2, 3, 4, 0, 1]
    assert images[0].data.tobytes() == frames[0].tobytes()
    assert EPOCH // 10**9 in {message.clock.sec for message in clocks}


@pytest.mark.slow
def test_play_publishes_a_time_range_with_its_calibration_and_speed(harness, tmp_path):
    image_topic, info_topic, twist_topic = (
        f"{harness.namespace}/{name}" for name in ("image", "camera_info", "twist")
    )
    frames = render_drive(9)
    topics = {
        image_topic: make_camera_messages(frames),
        info_topic: [build_camera_info(90, make_image_message(frames[0]))],
        twist_topic: [make_twist_message(float(n), EPOCH + n * FRAME_PERIOD) for n in range(9)],
    }
    bag = write_bag(tmp_path / "a.bag", topics)
    images = harness.subscribe(image_topic)
    infos = harness.subscribe_raw(info_topic, CAMERA_INFO)
    twists = harness.subscribe_raw(twist_topic, TWIST)
    options = ["--start", 0.3, "--end", 0.6, "--speed-topic", twist_topic, "--wait", 30, "--loop"]
    harness.spawn_process([*CLI_COMMAND, "play", bag, *options])
    harness.wait_until(lambda: len(images) > 3 and len(infos) > 3 and len(twists) > 3)
    assert get_frame_indices(images[:4]) == [3, 4, 5, 3]
    assert set(get_frame_indices(infos)) == {3, 4, 5}
    assert infos[0].k[0] == pytest.approx(80)
    assert {message.twist.linear.x for message in twists} == {3, 4, 5}
    assert "has no topic /odom" in run_cli_expecting_error("play", bag, "--also", "odom")


@pytest.mark.slow
def test_play_continues_into_the_next_part_of_a_split_drive(harness, tmp_path):
    topic = f"{harness.namespace}/image"
    messages = make_camera_messages(render_drive(8))
    first_part = write_bag(tmp_path / "drive_0.bag", {topic: messages[:4]})
    write_bag(tmp_path / "drive_1.bag", {topic: messages[4:]})
    images = harness.subscribe(topic)
    options = ["--start", 0.2, "--end", 0.6, "--wait", 30]
    player = harness.spawn_process([*CLI_COMMAND, "play", first_part, *options])
    harness.wait_until(lambda: player.poll() is not None)
    assert get_frame_indices(images) == [2, 3, 4, 5]


def test_playlist_converts_velocity_reports_without_autoware(ros, tmp_path, monkeypatch):
    from ruap_ros.node.playlist import Playlist

    monkeypatch.setattr("ruap_ros.node.playlist.get_message_class", lambda _: None)
    report_type = VELOCITY_REPORT_TYPES[0].replace("/msg/", "/")
    report = build_message(report_type, build_header(EPOCH, "base_link"), 10.0, 0.0, 0.25)
    topics = {"/image": make_camera_messages(render_drive(2)), "/velocity": [report]}
    recordings = open_source(write_bag(tmp_path / "bag", topics))
    playlist = Playlist(recordings, "/image", auxiliary_topics=["/velocity"])
    assert playlist.get_auxiliary_types() == {"/velocity": TWIST}
    (twist,) = [item.message.twist for item in playlist.iter_messages() if not item.is_frame]
    assert (twist.linear.x, twist.angular.z) == (10, 0.25)


@pytest.mark.slow
def test_play_applies_camera_settings_and_keeps_a_videos_intervals(harness, tmp_path):
    video = write_video(tmp_path / "a.mp4", render_drive(11), rate=10)
    topic = f"{harness.namespace}/front"
    images = harness.subscribe(topic)
    infos = harness.subscribe_raw("camera_info", CAMERA_INFO)
    camera_file = tmp_path / "camera.yaml"
    camera_file.write_text("{rotate: 90, crop: [0, 0, 120, 96], fov: 170}")
    options = ["--topic", topic, "--wait", 30, "--camera", camera_file, "--speed", 2]
    player = harness.spawn_process([*CLI_COMMAND, "play", video, *options])
    harness.wait_until(lambda: len(images) == 11 and player.poll() == 0)
    assert (images[0].width, images[0].height) == (96, 120)
    tracker = CalibrationTracker(topic)
    tracker.add_message(infos[-1])
    intrinsics = tracker.get_intrinsics((96, 120))
    assert intrinsics.fisheye
    assert intrinsics.focal == pytest.approx(CameraIntrinsics.from_field_of_view(170, 0.8).focal)
    assert get_stamp(images[-1].header) - get_stamp(images[0].header) == pytest.approx(1e9)
    assert abs(get_stamp(images[-1].header) - time.time_ns()) < 60e9


@pytest.mark.slow
def test_demo_runs_under_zenoh_and_keeps_an_existing_video(ros, tmp_path, upside_down_bag):
    (tmp_path / "ruap_demo.mp4").write_text("existing")
    environment = os.environ | {"RMW_IMPLEMENTATION": "rmw_zenoh_cpp"}
    options = ["--camera", "camera.yaml", "--end", 1]
    completed = run_cli("demo", upside_down_bag, *options, cwd=tmp_path, env=environment)
    assert "stop: " in completed.stdout + completed.stderr
    assert "Sent 30 frames" in completed.stdout
    assert (tmp_path / "ruap_demo.mp4").read_text() == "existing"
    assert count_video_frames(tmp_path / "ruap_demo_2.mp4") > 5


def test_demo_writes_the_video_without_rclpy(tmp_path, upside_down_bag, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    monkeypatch.chdir(tmp_path)
    assert not run_command(
        ["demo", str(upside_down_bag), "--camera", "camera.yaml", "--end", "0.3"]
    )
    output = capsys.readouterr()
    assert "stop: " in output.out + output.err
    assert "rclpy is not installed" in output.out
    assert count_video_frames(tmp_path / "ruap_demo.mp4") == 9


def test_demo_refuses_a_missing_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_command(["demo", "--model", "missing"]) == 1
    assert "'missing'" in capsys.readouterr().err
