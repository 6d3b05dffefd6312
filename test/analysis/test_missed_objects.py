from dataclasses import replace

import cv2
import numpy as np
import pytest

from ruap_ros.analysis.missed_objects import MissedObjectDetector
from ruap_ros.core.prediction import Decision, Prediction, RoadObject
from ruap_ros.sources.gaze import GazeSample, parse_gaze_sample
from ruap_ros.sources.serialization import build_header, build_image_message, build_message

PERSON = RoadObject(100, 100, 40, 100, 0.4, "person", 0.9, 1)
CAR = RoadObject(400, 120, 100, 80, 0.3, "vehicle", 0.9, 2)
PARKED_CAR = RoadObject(560, 280, 60, 60, 0.0, "vehicle", 0.9, 3)
ON_PERSON = (120, 150)
ON_CAR = (450, 160)
ON_SKY = (320, 10)


def make_prediction(*objects, **fields):
    """Return a prediction whose attention covers PERSON and CAR, but not PARKED_CAR."""
    heatmap = np.zeros((36, 64), np.float32)
    heatmap[10:20, :52] = 1
    return Prediction(heatmap / heatmap.sum(), objects=objects, size=(640, 360), **fields)


def find_missed_ids(detector, stamp, gaze_point, prediction=None):
    prediction = prediction or make_prediction(PERSON, CAR, PARKED_CAR)
    if gaze_point:
        detector.add_gaze(GazeSample(stamp, np.array([gaze_point], float)))
    missed = detector.find_missed_objects(prediction, stamp)
    return missed and [prediction.objects[item.object_index].id for item in missed]


@pytest.fixture
def detector():
    return MissedObjectDetector()


def test_attended_object_is_missed_until_gaze_visits_it(detector):
    points = (ON_SKY, ON_CAR, ON_SKY, (150, 150), ON_SKY)
    missed = [find_missed_ids(detector, index / 10, point) for index, point in enumerate(points)]
    assert missed == [[1, 2], [1], [1], [], []]


def test_stop_reason_is_missed_without_attention(detector):
    stop = Decision(("stop",), ("car_ahead",), objects={"car_ahead": (0,)})
    assert find_missed_ids(detector, 0, ON_SKY, make_prediction(PARKED_CAR, decision=stop)) == [3]


def test_gaze_timeout_gives_none_but_a_blink_or_off_frame_gaze_does_not(detector):
    assert find_missed_ids(detector, 0.0, None) is None
    assert find_missed_ids(detector, 0.1, ON_CAR) == [1]
    assert find_missed_ids(detector, 0.4, None) == [1]
    assert find_missed_ids(detector, 0.9, None) is None
    detector.add_gaze(GazeSample(1.0, np.array([[-500.0, 900.0]])))
    missed = detector.find_missed_objects(make_prediction(PERSON, CAR), 1.0)
    assert missed == [(0, pytest.approx(0.1))]


def test_early_gaze_waits_for_its_frame(detector):
    moved = make_prediction(replace(PERSON, x=250))
    detector.add_gaze(GazeSample(0.3, np.array([[270.0, 150.0]])))
    assert find_missed_ids(detector, 0.0, None, make_prediction(PERSON)) == [1]
    assert find_missed_ids(detector, 0.1, None, moved) == [1]
    assert find_missed_ids(detector, 0.3, None, moved) == []


def test_late_gaze_is_tested_against_the_boxes_of_its_frame(detector):
    moved = make_prediction(replace(PERSON, x=250))
    assert find_missed_ids(detector, 0.0, None, make_prediction(PERSON)) is None
    assert find_missed_ids(detector, 0.1, None, moved) is None
    detector.add_gaze(GazeSample(0.0, np.array([ON_PERSON], float)))
    assert find_missed_ids(detector, 0.2, None, moved) == []


def test_visit_outlasts_an_occlusion_but_not_a_time_jump(detector):
    assert find_missed_ids(detector, 5.0, ON_PERSON, make_prediction(PERSON)) == []
    assert find_missed_ids(detector, 5.3, ON_SKY, make_prediction()) == []
    assert find_missed_ids(detector, 5.6, ON_SKY, make_prediction(PERSON)) == []
    assert find_missed_ids(detector, 1.0, ON_SKY, make_prediction(PERSON)) == [1]


@pytest.mark.parametrize(("encoding", "dtype"), [("mono8", np.uint8), ("32FC1", np.float32)])
def test_gaze_map_counts_at_its_peaks(detector, encoding, dtype):
    def parse_map(values):
        message = build_image_message(build_header(0, ""), values.astype(dtype), encoding)
        return parse_gaze_sample(message, 0)

    values = np.zeros((90, 160), np.float32)
    assert not len(parse_map(values).points)
    values[40, 112] = 1
    values = cv2.normalize(cv2.GaussianBlur(values, (0, 0), 8), None, 0, 255, cv2.NORM_MINMAX)
    detector.add_gaze(parse_map(values))
    assert find_missed_ids(detector, 0, None) == [1]


@pytest.mark.parametrize(
    ("value", "is_normalized"), [(np.nan, False), (0.0, False), (-1.0, False), (0.4, True)]
)
def test_placeholder_and_normalized_gaze_miss_nothing(detector, value, is_normalized):
    point = build_message("geometry_msgs/Point", value, value, 0.0)
    message = build_message("geometry_msgs/PointStamped", build_header(0, ""), point)
    detector.add_gaze(parse_gaze_sample(message, 0))
    assert find_missed_ids(detector, 0, None) is None
    assert detector.has_normalized_gaze == is_normalized
