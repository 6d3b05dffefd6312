"""Tests of the attention node, over real DDS."""

import signal
import time
from importlib.util import find_spec

import numpy as np
import pytest

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import DescribeParameters
from sensor_msgs.msg import CompressedImage
from support.commands import read_results, run_cli, run_cli_expecting_error
from support.files import EPOCH, make_camera_messages, render_drive, write_bag
from support.ros import (
    CAMERA_TOPIC,
    DECISION_TOPIC,
    HEATMAP_TOPIC,
    build_image_message,
    get_status_values,
)

from ruap_ros import RuapError
from ruap_ros.node.parameters import Parameters
from ruap_ros.sources.serialization import DETECTIONS
from ruap_ros.sources.synthetic import Scene, render_scene


def get_scores(status):
    return {name: float(value) for name, value in get_status_values(status).items()}


@pytest.mark.slow
@pytest.mark.parametrize("reliable", [True, False])
def test_node_publishes_the_results_of_a_1080p_frame_with_its_header(harness, predictor, reliable):
    rgb = render_scene(Scene(seed=2, car=10), (1920, 1080))
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    overlays = harness.subscribe("camera/attention/overlay")
    decisions = harness.subscribe(DECISION_TOPIC, DiagnosticArray)
    publisher = harness.create_publisher(reliable=reliable)
    harness.spawn_node(smoothing=0, backend="cpu")
    harness.publish_until(publisher, rgb, lambda: heatmaps and overlays and decisions)

    message = build_image_message(rgb, EPOCH + 7)
    publisher.publish(message)
    topics = (heatmaps, overlays, decisions)
    harness.wait_until(lambda: all(messages[-1].header == message.header for messages in topics))

    expected = predictor(rgb)
    heatmap = heatmaps[-1]
    assert heatmap.encoding == "32FC1"
    values = np.frombuffer(heatmap.data, np.float32).reshape(heatmap.height, heatmap.width)
    np.testing.assert_allclose(values, expected.heatmap, rtol=1e-4)
    overlay = overlays[-1]
    assert (overlay.encoding, overlay.width, overlay.height) == ("bgr8", 960, 540)
    decision, actions, reasons = decisions[-1].status
    assert decision.message == str(expected.decision)
    assert (actions.name, reasons.name) == ("actions", "reasons")
    assert get_scores(actions) == pytest.approx(expected.actions, abs=1e-4)
    assert get_scores(reasons) == pytest.approx(expected.reasons, abs=1e-4)
    harness.wait_until(lambda: harness.get_status(CAMERA_TOPIC).get("subscription"))
    status = harness.get_status(CAMERA_TOPIC)
    assert status["subscription"].endswith("reliable" if reliable else "best effort")
    assert (status["backend"], status["precision"]) == ("cpu", predictor.backend.precision)
    assert "on the cpu back end" in harness.log


@pytest.mark.slow
def test_bad_frames_of_one_camera_are_counted_and_do_not_affect_others(harness, street, capfd):
    front_heatmaps = harness.subscribe("front_image/attention/heatmap")
    side_heatmaps = harness.subscribe("side_image/attention/heatmap")
    rear_heatmaps = harness.subscribe("rear/attention/heatmap")
    front = harness.create_publisher("front_image")
    side = harness.create_publisher("side_image")
    rear = harness.create_publisher("rear/image/compressed", CompressedImage)
    harness.start_node(image_topics="[front_image, side_image, rear/image/compressed]")
    truncated = build_image_message(street, 1)
    truncated.data = truncated.data[:100]

    def publish_frames():
        front.publish(build_image_message(street, time.time_ns()))
        rear.publish(build_image_message(street, time.time_ns(), jpeg=True))
        side.publish(truncated)

    def count_bad_frames():
        return int(harness.get_status("side_image").get("bad_frames", 0))

    harness.wait_until(
        lambda: front_heatmaps and rear_heatmaps and count_bad_frames() > 10, publish_frames
    )
    assert harness.has_diagnostic_message("640x360 rgb8", "side_image")
    assert not side_heatmaps
    assert 0 < capfd.readouterr().err.count("skipped a frame") < 5
    harness.publish_until(
        side,
        street,
        lambda: side_heatmaps and not harness.has_diagnostic_message("bad frame", "side_image"),
    )


@pytest.mark.slow
def test_diagnostics_follow_a_camera_that_starts_late_stops_and_changes_qos(harness, street):
    has_message = harness.has_diagnostic_message
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    harness.create_publisher("other/image")
    harness.start_node(silence_timeout=0.5)
    other_topic = f"{harness.namespace}/other/image"
    harness.wait_until(lambda: has_message("no frames yet") and has_message(other_topic))

    publisher = harness.create_publisher()
    harness.publish_until(publisher, street, lambda: heatmaps and has_message("frozen"))
    harness.publish_until(publisher, np.zeros_like(street), lambda: has_message("no picture"))
    harness.wait_until(lambda: has_message("no frames arrive") and has_message("ruap dds-profile"))
    harness.node.destroy_publisher(publisher)
    harness.wait_until(lambda: has_message("the camera is gone"))

    heatmaps.clear()
    harness.publish_until(harness.create_publisher(reliable=False), street, lambda: heatmaps)


@pytest.mark.slow
def test_a_burst_is_skipped_and_every_frame_is_accounted_for(harness, street):
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    publisher = harness.create_publisher()
    harness.spawn_node()
    harness.publish_until(publisher, street, lambda: heatmaps)
    harness.wait_until(lambda: harness.has_diagnostic_message("no frames arrive"))
    initial = harness.get_status(CAMERA_TOPIC)
    message = build_image_message(street[::4, ::4], 0)
    for second in range(1, 301):
        message.header.stamp.sec = second
        publisher.publish(message)
        time.sleep(0.001)
    harness.wait_until(lambda: heatmaps[-1].header.stamp.sec == 300)
    harness.spin_for(1)
    harness.wait_until(lambda: harness.has_diagnostic_message("no frames arrive"))
    final = harness.get_status(CAMERA_TOPIC)
    counts = {
        name: int(final[name]) - int(initial[name])
        for name in ("received", "lost", "processed", "skipped")
    }
    assert counts["skipped"] > 0
    assert counts["received"] == counts["processed"] + counts["skipped"]
    assert counts["received"] + counts["lost"] == 300


@pytest.mark.slow
def test_parameters_are_described_validated_and_dynamic(harness, street):
    overlays = harness.subscribe("elsewhere/attention/overlay")
    publisher = harness.create_publisher("lens/raw")
    harness.start_node("-r", f"{CAMERA_TOPIC}:=lens/raw", output_namespaces="elsewhere")
    names = list(Parameters.model_fields)
    response = harness.call_service(DescribeParameters, "describe_parameters", names=names)
    descriptors = dict(zip(names, response.descriptors, strict=True))
    assert all(descriptor.description for descriptor in descriptors.values())
    assert descriptors["overlay_opacity"].floating_point_range[0].to_value == 1

    assert harness.set_parameter("overlay_width", 320).successful
    assert harness.set_parameter("smoothing", 0).successful
    assert not harness.set_parameter("overlay_width", 3).successful
    assert "unconfigured" in harness.set_parameter("model", "other").reason
    harness.publish_until(publisher, street, lambda: overlays)
    assert overlays[-1].width == 320

    assert harness.set_parameter("max_rate", 1.0).successful
    harness.publish_until(
        publisher, street, lambda: int(harness.get_status(CAMERA_TOPIC).get("skipped", 0)) > 20
    )
    status = harness.get_status(CAMERA_TOPIC)
    assert float(status["output_hz"]) < float(status["input_hz"])


@pytest.mark.slow
def test_lifecycle_transitions_while_frames_arrive(harness, street):
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    publisher = harness.create_publisher()
    harness.spawn_node(autostart=False, model="missing")
    harness.node.create_timer(
        0.02, lambda: publisher.publish(build_image_message(street, time.time_ns()))
    )
    assert harness.get_status()["message"] == "unconfigured"
    assert not harness.trigger_transition("configure")
    assert "'missing'" in harness.log
    assert harness.set_parameter("model", "default").successful
    for _ in range(2):
        assert harness.trigger_transition("configure")
        assert harness.trigger_transition("activate")
        assert not harness.trigger_transition(1), "configure, by id, while active"
        harness.wait_until(lambda: heatmaps)
        assert harness.trigger_transition("deactivate")
        harness.spin_for(0.3)
        heatmaps.clear()
        harness.spin_for(0.2)
        assert not heatmaps
        assert harness.trigger_transition("cleanup")
    assert harness.trigger_transition("shutdown")


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_node_exits_cleanly_on_a_repeated_signal(harness, street, signal_number):
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    publisher = harness.create_publisher()
    process = harness.spawn_node()
    harness.publish_until(publisher, street, lambda: heatmaps)
    process.send_signal(signal_number)
    process.send_signal(signal_number)
    assert process.wait(20) == 0
    assert "Traceback" not in harness.log


@pytest.mark.slow
def test_node_and_predict_agree_on_the_same_frames_and_stamps(harness, tmp_path):
    frames = render_drive(6) + render_drive(6, seed=4)
    bag = write_bag(tmp_path / "bag", {"/camera/image_raw": make_camera_messages(frames)})
    run_cli("predict", bag, "--out", tmp_path / "out")
    decisions = harness.subscribe(DECISION_TOPIC, DiagnosticArray)
    publisher = harness.create_publisher()
    harness.start_node()
    harness.publish_until(publisher, frames[0], lambda: decisions)
    for index, (rgb, record) in enumerate(zip(frames, read_results(tmp_path / "out"), strict=True)):
        message = build_image_message(rgb, EPOCH + index * 10**8)
        publisher.publish(message)
        harness.wait_until(lambda header=message.header: decisions[-1].header == header)
        decision, actions, _ = decisions[-1].status
        assert decision.message == record["decision"]["text"]
        assert get_scores(actions) == pytest.approx(record["actions"], abs=2e-4)


def test_node_publishes_the_vision_msgs_topics_and_the_lane_mask(
    message_stubs, harness, street, medirl
):
    topics = {
        "actions": "vision_msgs/msg/Classification",
        "reasons": "vision_msgs/msg/Classification",
        "regions": DETECTIONS,
        "scanpath": DETECTIONS,
    }
    expected = medirl(street)
    if expected.lane_mask is not None:
        topics["lane_mask"] = "sensor_msgs/msg/Image"
    received = {
        name: harness.subscribe_raw(f"camera/attention/{name}", message_type)
        for name, message_type in topics.items()
    }
    publisher = harness.create_publisher()
    harness.start_node(model="medirl", backend="cpu")
    # A repeated stamp resets the stream, so each frame gives the result of a still.
    message = build_image_message(street, EPOCH)
    harness.wait_until(lambda: all(received.values()), lambda: publisher.publish(message))

    points = [detection.bbox.center.position for detection in received["scanpath"][-1].detections]
    assert [(point.x, point.y) for point in points] == list(expected.scanpath)
    actions = {result.class_id: result.score for result in received["actions"][-1].results}
    assert actions == pytest.approx(expected.actions, abs=1e-4)
    assert [result.class_id for result in received["reasons"][-1].results] == list(expected.reasons)
    detection = received["regions"][-1].detections[0]
    region = expected.regions[0]
    assert (detection.bbox.center.position.x, detection.bbox.size_y) == (region.x + 40, 45)
    assert detection.results[0].hypothesis.score == pytest.approx(region.share, abs=1e-4)
    if expected.lane_mask is not None:
        assert received["lane_mask"][-1].data.tobytes() == expected.lane_mask.tobytes()


@pytest.mark.skipif(find_spec("vision_msgs") is not None, reason="vision_msgs is installed")
def test_node_names_the_topics_that_it_cannot_publish(harness, capfd):
    harness.start_node(gaze_topics="gaze")
    log = capfd.readouterr().err
    assert "cannot publish actions, reasons, objects, regions, missed: vision_msgs is not" in log
    assert "ros-$ROS_DISTRO-vision-msgs" in log
    assert "scanpath: the model has no such output" in log


def test_node_says_that_it_cannot_detect_slow_subscribers_on_zenoh(harness, capfd, monkeypatch):
    target = "ruap_ros.node.attention.get_rmw_implementation_identifier"
    monkeypatch.setattr(target, lambda: "rmw_zenoh_cpp")
    harness.start_node()
    assert "cannot detect slow subscribers: rmw_zenoh_cpp" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("parameters", "expected_error"),
    [
        ({"overlay_widht": 300}, "did you mean 'overlay_width'"),
        ({"overlay_opacity": 7.0}, "overlay_opacity"),
        ({"image_topics": "my-camera"}, "not a ROS topic name"),
    ],
)
def test_node_refuses_a_bad_parameter(harness, parameters, expected_error):
    with pytest.raises(RuapError, match=expected_error):
        harness.start_node(**parameters)


@pytest.mark.slow
def test_node_command_reports_a_failed_start_in_one_line():
    assert "'/no/such'" in run_cli_expecting_error("node", "--ros-args", "-p", "model:=/no/such")
