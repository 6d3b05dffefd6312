from dataclasses import replace

import numpy as np
import pytest

from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.core.prediction import Decision, Fixation, Prediction, Region, RoadObject
from ruap_ros.outputs.messages import OUTPUT_TOPICS, OverlayStyle
from ruap_ros.render import overlay
from ruap_ros.sources.decode import decode_message
from ruap_ros.sources.serialization import (
    IMAGE,
    build_header,
    deserialize_message,
    serialize_message,
)

PERSON = RoadObject(
    *(464, 164, 32, 54.4, 0.3, "person", 0.6),
    id=7,
    distance=10.0,
    lane="ego",
    closing_speed=5.0,
    time_to_collision=2.0,
    collision_risk=0.8,
)
OVERTAKEN_VEHICLE = RoadObject(
    *(0, 100, 90, 90, 0.1, "vehicle", 0.9), lane="left", time_to_collision=0.5, collision_risk=0.0
)
PREDICTION = Prediction(
    np.full((36, 64), 1 / (36 * 64), np.float32),
    regions=(Region(0, 0, 80, 45, 0.2),),
    reasons={"person_ahead": 0.99},
    decision=Decision(("stop",), ("person_ahead",), objects={"person_ahead": (0,)}),
    scanpath=(Fixation(100, 100),),
    objects=(PERSON, OVERTAKEN_VEHICLE),
    size=(640, 360),
    lens=CameraIntrinsics.from_field_of_view(90, 640 / 360),
    lane_mask=np.arange(6, dtype=np.uint8).reshape(2, 3) % 3,
    collision_risk=0.8,
)


def serialize_result(name, prediction, rgb=None):
    result = FrameResult(
        prediction=prediction, header=build_header(1, "lens"), load_image=lambda: rgb
    )
    return serialize_message(OUTPUT_TOPICS[name].build_message(result, OverlayStyle()))


def get_message(name, prediction=PREDICTION):
    """Return the message of the topic `name`, after a serialization round trip."""
    return deserialize_message(serialize_result(name, prediction), OUTPUT_TOPICS[name].message_type)


def get_decision_values(prediction):
    return {pair.key: pair.value for pair in get_message("decision", prediction).status[0].values}


@pytest.fixture
def cv_bridge():
    if not np.__version__.startswith("1."):
        pytest.skip("cv_bridge needs NumPy 1")
    return pytest.importorskip("cv_bridge").CvBridge()


def test_objects_have_their_position_in_the_first_hypothesis():
    person = get_message("objects").detections[0]
    position = person.results[0].pose.pose.position
    assert person.id == "7"
    assert [position.x, position.y, position.z] == pytest.approx([5, 0.35, 10])


def test_the_best_hypothesis_of_an_object_is_its_class():
    results = get_message("objects").detections[0].results
    scores = {result.hypothesis.class_id: result.hypothesis.score for result in results}
    assert list(scores) == ["person", "attention", "reason.person_ahead"]
    assert scores["attention"] == PERSON.share
    assert scores["reason.person_ahead"] < scores["person"] == PERSON.score


@pytest.mark.parametrize("name", ["regions", "scanpath"])
def test_untracked_detections_have_no_id(name):
    assert [detection.id for detection in get_message(name).detections] == [""]


def test_decision_has_the_risk_and_the_time_to_collision_of_the_object_in_the_path():
    values = get_decision_values(PREDICTION)
    assert (values["collision_risk"], values["time_to_collision"]) == ("0.8000", "2.0000")
    assert values["object.lane"] == "ego,left"
    assert values["object.closing_speed"] == "5.0000,"
    without_person = replace(PREDICTION, objects=(OVERTAKEN_VEHICLE,))
    assert get_decision_values(without_person)["time_to_collision"] == ""


def test_lane_mask_is_mono8_and_empty_without_a_road():
    message = get_message("lane_mask")
    assert (message.encoding, message.height, message.width) == ("mono8", 2, 3)
    assert message.data.tolist() == [0, 1, 2, 0, 1, 2]
    assert not get_message("lane_mask", replace(PREDICTION, lane_mask=None)).data.any()


def test_cv_bridge_reads_the_published_images(cv_bridge, street):
    from rclpy import serialization
    from sensor_msgs.msg import Image

    expected_images = {
        "heatmap": PREDICTION.heatmap,
        "lane_mask": PREDICTION.lane_mask,
        "overlay": overlay(street, PREDICTION),
    }
    for name, expected in expected_images.items():
        message = serialization.deserialize_message(
            serialize_result(name, PREDICTION, street), Image
        )
        np.testing.assert_array_equal(cv_bridge.imgmsg_to_cv2(message), expected)


def test_an_image_from_cv_bridge_decodes_to_the_same_pixels(cv_bridge, street):
    from rclpy import serialization

    message = cv_bridge.cv2_to_imgmsg(street[..., ::-1].copy(), "bgr8")
    parsed = deserialize_message(serialization.serialize_message(message), IMAGE)
    np.testing.assert_array_equal(decode_message(parsed), street)
