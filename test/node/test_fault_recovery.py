"""Faults around the node appear in /diagnostics, and clear with their cause."""

import os
import signal
import sys
import time

import numpy as np
import pytest

pytest.importorskip("rclpy")

from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from std_msgs.msg import String
from support.files import EPOCH
from support.ros import CAMERA_TOPIC, HEATMAP_TOPIC, build_image_message

from ruap_ros.node.middleware import PROFILE_VARIABLES

SUBSCRIBER_SCRIPT = """
import rclpy, sys, time
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("listener")
def on_image(_):
    print("callback ran", flush=True)
    time.sleep(float(sys.argv[2]))
node.create_subscription(Image, sys.argv[1], on_image, 1)
try:
    rclpy.spin(node)
except KeyboardInterrupt:
    pass
"""
LOSSY_CAMERA_SCRIPT = """
import array, rclpy, sys, time
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("camera")
publisher = node.create_publisher(Image, sys.argv[1], rclpy.qos.qos_profile_sensor_data)
frames = [
    Image(height=h, width=w, step=3 * w, encoding="rgb8", data=array.array("B", bytes(3 * w * h)))
    for w, h in ((64, 36), (3840, 2160))
]
try:
    while True:
        for frame in frames:
            publisher.publish(frame)
            time.sleep(0.1)
except KeyboardInterrupt:
    pass
"""


def publish_moving_frame(publisher, rgb):
    """Publish `rgb` with a time-dependent shift and the current stamp; return its header."""
    now = time.time_ns()
    message = build_image_message(np.roll(rgb, now // 10**7 % 50, 1), now)
    publisher.publish(message)
    return message.header


def spawn_subscriber(harness, topic_name, callback_duration_s):
    topic = f"{harness.namespace}/camera/attention/{topic_name}"
    command = [sys.executable, "-c", SUBSCRIBER_SCRIPT, topic, callback_duration_s]
    return harness.spawn_process(command)


def is_camera_ok(harness):
    return harness.get_status(CAMERA_TOPIC).get("message") == "ok"


@pytest.mark.slow
def test_a_looping_bag_is_reported_and_gives_the_same_results_again(harness, street):
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    publisher = harness.create_publisher()
    harness.start_node(model="medirl", backend="cpu")
    harness.publish_until(publisher, street, lambda: heatmaps)
    harness.spin_for(0.3)

    def compute_heatmap(index):
        message = build_image_message(np.roll(street, index, 1), EPOCH + index * 10**8)
        heatmaps.clear()
        publisher.publish(message)
        harness.wait_until(lambda: heatmaps and heatmaps[-1].header == message.header)
        return bytes(heatmaps[-1].data)

    first_pass = [compute_heatmap(index) for index in range(6)]
    assert [compute_heatmap(index) for index in range(6)] == first_pass
    harness.wait_until(lambda: harness.get_status(CAMERA_TOPIC).get("time_jumps") == "2")
    compute_heatmap(0)
    harness.wait_until(lambda: harness.has_diagnostic_message("time jumped back"), timeout_s=3)
    harness.wait_until(
        lambda: is_camera_ok(harness), lambda: publish_moving_frame(publisher, street)
    )


@pytest.mark.slow
@pytest.mark.parametrize("topic_name", ["overlay", "heatmap"])
def test_a_hung_subscriber_is_named_and_blocks_nobody(harness, street, topic_name):
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    publisher = harness.create_publisher()

    def run_round_trip():
        header = publish_moving_frame(publisher, street)
        harness.wait_until(lambda: heatmaps and heatmaps[-1].header == header, timeout_s=5)

    harness.start_node()
    subscriber = spawn_subscriber(harness, topic_name, 0)
    harness.wait_until(
        lambda: "callback ran" in harness.log and heatmaps,
        lambda: publish_moving_frame(publisher, street),
    )
    harness.wait_until(lambda: is_camera_ok(harness), run_round_trip)
    subscriber.send_signal(signal.SIGSTOP)
    try:
        expected_message = f"slow subscriber on {topic_name}: /listener"
        harness.wait_until(lambda: harness.has_diagnostic_message(expected_message), run_round_trip)
        assert harness.get_status(CAMERA_TOPIC)["level"] == 1
    finally:
        subscriber.send_signal(signal.SIGCONT)
    callback_count = harness.log.count("callback ran")
    harness.wait_until(lambda: is_camera_ok(harness), run_round_trip)
    assert harness.log.count("callback ran") > callback_count + 5


@pytest.mark.slow
def test_a_slow_callback_costs_other_subscribers_no_result(harness, street):
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    publisher = harness.create_publisher()
    harness.start_node()
    spawn_subscriber(harness, "heatmap", 1)
    harness.wait_until(
        lambda: "callback ran" in harness.log and heatmaps,
        lambda: publish_moving_frame(publisher, street),
    )
    for _ in range(40):
        header = publish_moving_frame(publisher, street)
        harness.wait_until(lambda header=header: heatmaps[-1].header == header, timeout_s=5)
    assert harness.log.count("callback ran") < 40


@pytest.mark.slow
def test_a_subscriber_of_a_slow_camera_is_not_reported(harness, street):
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    publisher = harness.create_publisher()
    harness.spawn_node(silence_timeout=30)
    harness.wait_until(
        lambda: heatmaps and is_camera_ok(harness), lambda: publish_moving_frame(publisher, street)
    )
    for _ in range(12):
        publish_moving_frame(publisher, street)
        harness.spin_for(0.3)
        assert is_camera_ok(harness)


@pytest.mark.slow
@pytest.mark.parametrize("has_loss_event", [True, False])
def test_frames_lost_in_transport_are_counted(harness, monkeypatch, has_loss_event):
    if not has_loss_event:
        if not hasattr(Subscription, "CallbackType"):
            pytest.skip("this rclpy passes no sequence numbers, and these frames have no stamps")
        monkeypatch.setattr(
            "ruap_ros.node.subscription.SubscriptionEventCallbacks",
            lambda **_: SubscriptionEventCallbacks(use_default_callbacks=False),
        )
    harness.start_node()
    environment = {
        name: value for name, value in os.environ.items() if name not in PROFILE_VARIABLES
    }
    command = [sys.executable, "-c", LOSSY_CAMERA_SCRIPT, f"{harness.namespace}/{CAMERA_TOPIC}"]
    harness.spawn_process(command, env=environment)
    harness.wait_until(lambda: harness.has_diagnostic_message("frames are lost on the way"))
    assert harness.has_diagnostic_message("ruap dds-profile")
    assert int(harness.get_status(CAMERA_TOPIC)["lost"]) > 0


def test_the_frame_size_may_change_within_a_stream(harness, street, predictor):
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    overlays = harness.subscribe("camera/attention/overlay")
    publisher = harness.create_publisher()
    harness.start_node(backend="cpu")
    for rgb in (street, street[:201, :333]):
        harness.publish_until(
            publisher, rgb, lambda width=rgb.shape[1]: overlays and overlays[-1].width == width
        )
        harness.spin_for(0.2)
        # The tracker keeps state from earlier frames, so the heatmap is not exactly a still's.
        heatmap = np.frombuffer(heatmaps[-1].data, np.float32)
        assert np.corrcoef(heatmap, predictor(rgb).heatmap.ravel())[0, 1] > 0.97


def test_a_camera_topic_of_another_type_is_reported(harness):
    harness.create_publisher(message_class=String)
    harness.start_node()
    harness.wait_until(lambda: harness.has_diagnostic_message("carries std_msgs/msg/String"))
    assert harness.get_status(CAMERA_TOPIC)["level"] == 2
