"""Tests of `ranked`, `missed`, `markers` and per-camera settings on the live node."""

from itertools import count

import numpy as np
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PointStamped
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import String
from support.detections import make_box_array
from support.files import EPOCH, make_image_message
from support.ros import HEATMAP_TOPIC, build_image_message
from visualization_msgs.msg import MarkerArray

from ruap_ros import Camera, Cues, Predictor
from ruap_ros.core.frame import SECOND
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.model.heads.objects.spec import PERSON_CLASSES
from ruap_ros.node.auxiliary_topics import build_camera_info
from ruap_ros.node.session import get_message_class
from ruap_ros.sources.serialization import DETECTIONS, build_header, get_stamp, serialize_message
from ruap_ros.sources.synthetic import Scene, render_scene

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("message_stubs")]


@pytest.fixture
def stamps():
    return count(EPOCH, SECOND // 10)


def build_gaze_message(stamp, x, y):
    message = PointStamped()
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp, SECOND)
    message.point.x = float(x)
    message.point.y = float(y)
    return message


def get_labels(message):
    return [detection.results[0].hypothesis.class_id for detection in message.detections]


def has_person(message):
    return any(label in PERSON_CLASSES for label in get_labels(message))


def find_person(prediction):
    return next(item for item in prediction.objects if item.label in PERSON_CLASSES)


def test_ranked_uses_the_frame_of_late_detections_and_reports_faults(harness, predictor, stamps):
    has_message = harness.has_diagnostic_message
    frames = [
        render_scene(Scene(seed=1, person=8, person_offset=offset), (640, 360))
        for offset in (-1.5, 1.5)
    ]
    ranked = harness.subscribe_raw("camera/attention/ranked", DETECTIONS)
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    camera = harness.create_publisher()
    wrong_type_publisher = harness.create_publisher("boxes", String)
    harness.start_node(detection_topics="boxes", smoothing=0, backend="cpu")
    harness.wait_until(lambda: has_message("boxes: the topic carries std_msgs/msg/String"))
    harness.node.destroy_publisher(wrong_type_publisher)
    detector = harness.create_publisher("boxes", get_message_class(DETECTIONS), reliable=False)
    people = [find_person(predictor(rgb)) for rgb in frames]
    boxes = [(person.x, person.y, person.width, person.height) for person in people]
    centered_boxes = [(x + w / 2, y + h / 2, w, h) for x, y, w, h in boxes]

    def process_frame(rgb, stamp):
        camera.publish(build_image_message(rgb, stamp))
        harness.wait_until(lambda: heatmaps and get_stamp(heatmaps[-1].header) == stamp)
        return stamp

    def publish_detections(stamp, boxes=centered_boxes):
        detector.publish(serialize_message(make_box_array(stamp, boxes)))

    harness.wait_until(
        lambda: ranked, lambda: publish_detections(process_frame(frames[0], next(stamps)))
    )
    # These frames are so far apart that the tracker keeps no state between them.
    frame_stamps = [
        process_frame(rgb, next(stamps) + 5 * n * SECOND) for n, rgb in enumerate(frames, 1)
    ]
    for stamp, rgb, expected_ids in zip(frame_stamps, frames, ("01", "10"), strict=True):
        publish_detections(stamp)
        harness.wait_until(lambda stamp=stamp: ranked[-1].header == build_header(stamp, "lens"))
        detections = ranked[-1].detections
        assert [detection.id for detection in detections] == list(expected_ids)
        assert get_labels(ranked[-1]) == ["2", "2"]
        expected_share = max(predictor(rgb).attention_in(boxes))[0]
        assert detections[0].results[1].hypothesis.score == pytest.approx(expected_share, rel=1e-4)

    harness.wait_until(
        lambda: has_message("boxes lie outside"),
        lambda: publish_detections(frame_stamps[1], [(1500, 800, 90, 90)]),
    )
    harness.wait_until(
        lambda: has_message("stamps match no frame, as they are behind"),
        lambda: publish_detections(5),
    )


def test_missed_lists_a_person_until_valid_gaze_visits_them(harness, predictor, stamps):
    has_message = harness.has_diagnostic_message
    rgb = render_scene(Scene(seed=1, person=8), (640, 360))
    person = find_person(predictor(rgb))
    missed = harness.subscribe_raw("camera/attention/missed", DETECTIONS)
    camera = harness.create_publisher()
    tracker = harness.create_publisher("gaze", PointStamped)
    harness.start_node(gaze_topics="gaze", backend="cpu")

    def publish_until(condition, gaze_point=None, clock_offset=0):
        def publish_frame():
            stamp = next(stamps)
            if gaze_point:
                tracker.publish(build_gaze_message(stamp + clock_offset, *gaze_point))
            camera.publish(build_image_message(rgb, stamp))

        harness.wait_until(condition, publish_frame)

    publish_until(lambda: has_message("gaze is silent"))
    publish_until(lambda: has_message("gaze stays in 0..1"), (0.51, 0.62))
    publish_until(lambda: has_message("they are ahead of the camera's"), (5, 5), 99 * SECOND)
    assert not missed
    publish_until(lambda: missed and has_person(missed[-1]), (5, 5))
    assert missed[-1].header.frame_id == "lens"
    publish_until(lambda: not has_person(missed[-1]), (person.x + 5, person.y + 20))
    missed.clear()
    publish_until(lambda: len(missed) > 12, (5, 5))
    assert not any(map(has_person, missed))


def test_each_camera_has_its_own_settings_calibration_and_view(harness, tmp_path, stamps):
    has_message = harness.has_diagnostic_message
    rgb = render_scene(Scene(seed=1, person=8), (640, 360))
    rotated = np.ascontiguousarray(rgb[::-1, ::-1])
    rotated_10_bit = rotated.astype(np.uint16) << 2
    rotated_10_bit[0, :] = 65535
    (tmp_path / "a.yaml").write_text("{rotate: 180, bits: 10, height: 2}")
    (tmp_path / "c.yaml").write_text("crop: [0, 0, 1000, 100]")
    markers = harness.subscribe("a/attention/markers", MarkerArray)
    transforms = harness.subscribe_raw("/tf_static", "tf2_msgs/msg/TFMessage")
    cameras = {name: harness.create_publisher(f"{name}/image") for name in "abc"}
    info_publisher = harness.create_publisher("a/camera_info", CameraInfo, latched=True)
    info_publisher.publish(serialize_message(build_camera_info(90, make_image_message(rotated))))
    harness.start_node(
        image_topics="a/image,b/image,c/image",
        camera_files=f"[{tmp_path / 'a.yaml'}, none, {tmp_path / 'c.yaml'}]",
        odometry_topic="twist",
        smoothing=0,
        backend="cpu",
    )

    def publish_frames():
        stamp = next(stamps)
        cameras["a"].publish(serialize_message(make_image_message(rotated_10_bit, "rgb16", stamp)))
        cameras["b"].publish(build_image_message(np.zeros_like(rgb), stamp))
        cameras["c"].publish(build_image_message(rgb, stamp))

    for condition in (
        lambda: harness.get_status("a/image").get("calibrated") == "True",
        lambda: harness.get_status("a/image")["view"] == "road",
        lambda: has_message("going without twist", "a/image"),
        lambda: has_message("the view is blank", "b/image"),
        lambda: has_message("640x360", "c/image"),
        lambda: len(markers) > 3 and transforms,
    ):
        harness.wait_until(condition, publish_frames)
    assert harness.get_status("c/image")["errors"] == "0"

    predictor = Predictor(backend="cpu", camera=Camera(rotate=180, height=2))
    cues = Cues(lens=CameraIntrinsics.from_field_of_view(90, 16 / 9))
    expected_distance = predictor(rotated, cues=cues).objects[0].distance
    assert expected_distance < 0.8 * predictor(rotated).objects[0].distance
    box = next(marker for marker in markers[-1].markers if marker.ns == "objects")
    assert box.pose.position.z == pytest.approx(expected_distance, rel=0.05)
    road = next(
        transform
        for message in transforms
        for transform in message.transforms
        if transform.child_frame_id == f"{harness.namespace[1:]}/a/attention"
    )
    assert (road.header.frame_id, road.transform.translation.y) == ("lens", -2)
