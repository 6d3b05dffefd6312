"""Speed, calibration and depth on the live node: a bad one is repaired or ignored, and reported."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TwistStamped, TwistWithCovarianceStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo, Image
from support.files import EPOCH, make_image_message
from support.ros import (
    CAMERA_TOPIC,
    DECISION_TOPIC,
    HEATMAP_TOPIC,
    build_image_message,
    get_status_values,
)

from ruap_ros import Cues
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.model.heads.objects.spec import PERSON_CLASSES
from ruap_ros.node.auxiliary_topics import build_camera_info
from ruap_ros.sources.serialization import DETECTIONS, serialize_message
from ruap_ros.sources.synthetic import Scene, render_scene

pytestmark = pytest.mark.slow
TRUE_SPEED = 10.0
TRUE_FOV_DEGREES = 70
FRAME_PERIOD_S = 0.1
MIN_FRAME_COUNT = 8


@pytest.fixture(scope="module")
def crossing():
    return render_scene(Scene(seed=1, person=14), (640, 360))


def build_odometry(elapsed_s, pose_speed=TRUE_SPEED, child_frame_id="base_link", **linear):
    message = Odometry(child_frame_id=child_frame_id)
    message.pose.pose.position.x = pose_speed * elapsed_s
    message.pose.pose.orientation.w = 1.0
    for axis, value in linear.items():
        setattr(message.twist.twist.linear, axis, value)
    return message


def build_twist(speed):
    message = TwistStamped()
    message.twist.linear.x = speed
    return message


def build_twist_with_covariance(speed):
    message = TwistWithCovarianceStamped()
    message.twist.twist.linear.x = speed
    return message


def run_stream(harness, rgb, speed_sources=None):
    """Publish `rgb` with a message from each of `speed_sources`; return the camera's status.

    `speed_sources` maps a topic to a function of the elapsed seconds that builds its message.
    """
    speed_sources = speed_sources or {}
    camera = harness.create_publisher()
    publishers = {
        topic: harness.create_publisher(topic, type(build(0.0)))
        for topic, build in speed_sources.items()
    }
    harness.start_node(odometry_topic=",".join(speed_sources) or "none", backend="cpu")
    all_publishers = [camera, *publishers.values()]
    harness.wait_until(lambda: all(item.get_subscription_count() for item in all_publishers))
    indices = count()

    def publish_frame():
        elapsed_s = next(indices) * FRAME_PERIOD_S
        image = build_image_message(rgb, EPOCH + round(elapsed_s * 1e9))
        for topic, publisher in publishers.items():
            message = speed_sources[topic](elapsed_s)
            message.header.stamp = image.header.stamp
            publisher.publish(message)
        camera.publish(image)

    harness.wait_until(
        lambda: int(harness.get_status(CAMERA_TOPIC).get("processed", 0)) >= MIN_FRAME_COUNT,
        publish_frame,
    )
    return harness.get_status(CAMERA_TOPIC)


@pytest.mark.parametrize(
    ("speed_sources", "expected_topic", "expected_message"),
    [
        pytest.param({"odom": build_odometry}, "odom", "from its pose", id="zero twist"),
        pytest.param(
            {"odom": lambda t: build_odometry(t, 0.0, "camera_optical", x=0.05, z=TRUE_SPEED)},
            "odom",
            "",
            id="optical frame",
        ),
        pytest.param(
            {"odom": lambda t: build_odometry(t, 0.0), "twist": lambda _: build_twist(TRUE_SPEED)},
            "twist",
            "",
            id="dead odometry and a good twist",
        ),
        pytest.param(
            {"twist": lambda _: build_twist_with_covariance(TRUE_SPEED)},
            "twist",
            "",
            id="twist with covariance",
        ),
        pytest.param({"twist": lambda _: build_twist(np.nan)}, "", "going without twist", id="NaN"),
    ],
)
def test_a_faulty_speed_never_removes_the_stop(
    harness, crossing, speed_sources, expected_topic, expected_message
):
    decisions = harness.subscribe(DECISION_TOPIC, DiagnosticArray)
    status = run_stream(harness, crossing, speed_sources)
    assert "stop" in get_status_values(decisions[-1].status[0])["actions"]
    assert status["speed_topic"] == expected_topic
    assert expected_message in status["message"]
    if expected_topic:
        assert float(status["speed"]) == pytest.approx(TRUE_SPEED, rel=0.05)


@pytest.mark.parametrize("speed", [0.0, -2.0])
def test_standing_and_reversing_are_reported_as_such(harness, crossing, speed):
    status = run_stream(harness, crossing, {"odom": lambda t: build_odometry(t, speed, x=speed)})
    assert float(status["speed"]) == speed


def scale_matrices(info, factor):
    scale = np.array([[factor], [factor], [1]])
    k = (info.k.reshape(3, 3) * scale).ravel()
    return replace(info, k=k, p=(info.p.reshape(3, 4) * scale).ravel())


def set_placeholder_matrix(info):
    k = np.array([[1, 0, info.width / 2], [0, 1, info.height / 2], [0, 0, 1]])
    return replace(info, k=k.ravel(), p=(k @ np.eye(3, 4)).ravel())


@pytest.mark.parametrize(
    ("corrupt", "is_usable", "expected_message"),
    [
        pytest.param(lambda info: scale_matrices(info, 0.5), True, "rescaled", id="half size"),
        pytest.param(lambda info: replace(info, k=np.zeros(9)), True, "P is used", id="only P"),
        pytest.param(set_placeholder_matrix, False, "is ignored", id="placeholder"),
    ],
)
def test_a_faulty_calibration_is_repaired_or_ignored(
    message_stubs, harness, predictor, crossing, corrupt, is_usable, expected_message
):
    decisions = harness.subscribe(DECISION_TOPIC, DiagnosticArray)
    objects = harness.subscribe_raw("camera/attention/objects", DETECTIONS)
    info = corrupt(build_camera_info(TRUE_FOV_DEGREES, make_image_message(crossing)))
    publisher = harness.create_publisher("camera/camera_info", CameraInfo, latched=True)
    publisher.publish(serialize_message(info))
    status = run_stream(harness, crossing)

    assert "stop" in get_status_values(decisions[-1].status[0])["actions"]
    assert status["calibrated"] == str(is_usable)
    assert status["camera_info_topic"].endswith("camera/camera_info") == is_usable
    assert expected_message in status["message"]
    lens = CameraIntrinsics.from_field_of_view(TRUE_FOV_DEGREES, 16 / 9) if is_usable else None
    expected_objects = predictor(crossing, cues=Cues(lens=lens)).objects
    expected = next(item for item in expected_objects if item.label in PERSON_CLASSES)
    classes = [detection.results[0] for detection in objects[-1].detections]
    person = next(result for result in classes if result.hypothesis.class_id in PERSON_CLASSES)
    assert person.pose.pose.position.z == pytest.approx(expected.distance, rel=0.05)


def test_medirl_uses_depth_and_reports_its_absence(harness, street, medirl):
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    camera = harness.create_publisher()
    depth_publisher = harness.create_publisher("depth", reliable=False)
    harness.start_node(model="medirl", backend="cpu", depth_topics="depth")
    harness.publish_until(
        camera, street, lambda: harness.has_diagnostic_message("going without depth")
    )

    metres = np.full((9, 16), 6, np.float32)
    image = build_image_message(street, EPOCH)
    depth = Image(
        header=image.header, height=9, width=16, step=64, encoding="32FC1", data=metres.tobytes()
    )
    expected = medirl(street, cues=Cues(depth=metres)).heatmap.ravel()
    assert not np.allclose(expected, medirl(street).heatmap.ravel(), rtol=0.01)

    def publish_frame():
        depth_publisher.publish(depth)
        camera.publish(image)

    harness.wait_until(
        lambda: np.allclose(np.frombuffer(heatmaps[-1].data, np.float32), expected, rtol=1e-4),
        publish_frame,
    )
