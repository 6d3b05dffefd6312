import cv2
import numpy as np
import pytest
from support.tracks import PATH, make_detections

from ruap_ros.postprocessing.box_flow import BoxFlowEstimator
from ruap_ros.postprocessing.motion import MotionEstimator
from ruap_ros.postprocessing.tracking import Tracker

SIZE = (640, 360)
NOISE = np.random.default_rng(0).integers(256, size=(36, 64, 3), dtype=np.uint8)
TEXTURE = cv2.resize(NOISE, SIZE, interpolation=cv2.INTER_CUBIC)
BOX = np.array([0.4, 0.35, 0.6, 0.65])


def zoom_texture(scale, shift=0.0):
    matrix = cv2.getRotationMatrix2D((SIZE[0] / 2, SIZE[1] / 2), 0, scale)
    matrix[0, 2] += shift * SIZE[0]
    return cv2.warpAffine(TEXTURE, matrix, SIZE)


def measure_pair(first, second, dt=0.1, box=BOX):
    tracks = Tracker().update_tracks(make_detections(("vehicle", 0.8, box)), None)
    estimator = BoxFlowEstimator(target_ids=[0])
    assert estimator.measure_flows(first, tracks, 0.0) == {}
    return estimator.measure_flows(second, tracks, dt)


def test_flow_measures_growth_and_sideways_motion():
    flow = measure_pair(TEXTURE, zoom_texture(1.05, 0.01))[0]
    assert flow.growth_rate == pytest.approx(0.5, abs=0.05)
    assert flow.x_velocity == pytest.approx(0.1, abs=0.01)


def test_no_flow_without_texture_or_after_a_long_interval_or_a_new_size():
    blank = np.zeros_like(TEXTURE)
    assert measure_pair(blank, blank) == {}
    assert measure_pair(TEXTURE, TEXTURE, dt=0.5) == {}
    assert measure_pair(TEXTURE, TEXTURE[:300]) == {}
    assert measure_pair(TEXTURE, TEXTURE, box=(0.99, 0.99, 1, 1)) == {}


def test_flow_overrules_a_box_that_grows_on_a_still_image():
    tracker = Tracker()
    flow_estimator = BoxFlowEstimator(target_ids=[0])
    with_flow = MotionEstimator()
    without_flow = MotionEstimator()
    for index in range(7):
        box = 0.5 + (BOX - 0.5) * 1.05**index
        tracks = tracker.update_tracks(make_detections(("vehicle", 0.8, box)), 0.1)
        flows = flow_estimator.measure_flows(TEXTURE, tracks, 0.1)
        motion = with_flow.estimate_motion(tracks, PATH, 0.1, flows)
        box_motion = without_flow.estimate_motion(tracks, PATH, 0.1)
    assert box_motion.time_to_collision[0] < 2.5
    assert motion.time_to_collision[0] > 6
