"""Validating and repairing `camera_info`."""

import math

import cv2
import numpy as np
import pytest
from support.sensors import make_camera_info

from ruap_ros.sources.calibration import CalibrationTracker

SIZE = (640, 360)
K = (554, 554, 319.5, 179.5)
KITTI_SIZE = (1242, 375)
KITTI_P = (721.5, 721.5, 609.6, 172.9)
BARREL = (-0.37, 0.2, 0, 0, -0.07)


def validate_info(info, image_size=SIZE, topic="/camera/image_raw"):
    tracker = CalibrationTracker(topic)
    tracker.add_message(info)
    return tracker.get_intrinsics(image_size), tracker.warning


def scale_matrix(factor):
    return tuple(value * factor for value in K)


VALID = {
    "plain": make_camera_info(SIZE, K, d=BARREL),
    "resized frames": make_camera_info((1920, 1080), scale_matrix(3)),
    "binning": make_camera_info((2560, 1440), scale_matrix(4), binning=4),
    "binning and roi": make_camera_info(
        (2560, 1440), (1108, 1108, 1279.5, 719.5), binning=2, roi=(640, 360, 1280, 720, False)
    ),
    "no size": make_camera_info((0, 0), K),
    "an unknown model without distortion": make_camera_info(SIZE, K, model="none"),
    "a rational model": make_camera_info(
        SIZE, K, d=(0.5, -2.7, 0, 0, 1.6, 0.4, -2.5, 1.5), model="rational_polynomial"
    ),
}


@pytest.mark.parametrize("case", VALID)
def test_tracker_accepts_valid_calibration(case):
    intrinsics, warning = validate_info(VALID[case])
    assert intrinsics.focal == pytest.approx((554 / 640, 554 / 360))
    assert intrinsics.centre == pytest.approx((0.5, 0.5), abs=0.002)
    assert warning is None


def test_tracker_accepts_cropped_sky_and_wide_fisheye():
    intrinsics, warning = validate_info(make_camera_info(SIZE, (554, 554, 319.5, 89.5)))
    assert (intrinsics.centre, warning) == ((0.5, 0.25), None)
    fisheye = make_camera_info(SIZE, (170, 170, 319.5, 179.5), d=(0.02, 0, 0, 0), model="fisheye")
    assert validate_info(fisheye)[0].fisheye


REPAIRABLE = {
    "K for half the size": make_camera_info(SIZE, scale_matrix(0.5)),
    "K for three times the size": make_camera_info(SIZE, scale_matrix(3)),
    "K for 800x450": make_camera_info(SIZE, scale_matrix(1.25)),
    "calibrated after binning": make_camera_info((2560, 1440), K, binning=4),
    "the size of another mode": make_camera_info((640, 480), K),
    "width and height swapped": make_camera_info((360, 640), K),
    "only P": make_camera_info(SIZE, (), K),
}


@pytest.mark.parametrize("case", REPAIRABLE)
def test_tracker_repairs_unambiguous_calibration(case):
    intrinsics, warning = validate_info(REPAIRABLE[case])
    assert intrinsics.focal == pytest.approx((554 / 640, 554 / 360), rel=0.01)
    assert intrinsics.centre == pytest.approx((0.5, 0.5), abs=0.01)
    assert "ignored" not in warning


def test_tracker_uses_p_when_k_belongs_to_raw_sensor():
    info = make_camera_info(KITTI_SIZE, (959.8, 956.9, 696.0, 224.2), KITTI_P, BARREL)
    intrinsics, warning = validate_info(info, KITTI_SIZE)
    assert (intrinsics.focal[0], intrinsics.distortion) == (721.5 / 1242, ())
    assert "P is used" in warning


IMPLAUSIBLE = {
    "a placeholder": (make_camera_info(SIZE, (1, 1, 320, 180)), "field of view"),
    "millimetres": (make_camera_info(SIZE, (6, 6, 320, 180)), "field of view"),
    "degrees": (make_camera_info(SIZE, (60, 60, 320, 180)), "field of view"),
    "a telescope": (make_camera_info(SIZE, (9000, 9000, 320, 180)), "field of view"),
    "the identity": (make_camera_info(SIZE, (1, 1, 0, 0)), "positive"),
    "normalized": (make_camera_info(SIZE, (0.87, 1.54, 0.5, 0.5)), "principal point"),
    "NaN": (make_camera_info(SIZE, (math.nan, 554, 320, 180)), "positive"),
    "unequal focal lengths": (make_camera_info(SIZE, (554, 277, 320, 180)), "differ"),
    "K for another shape": (make_camera_info(SIZE, (277, 277, 160, 120)), "principal point"),
    "cropped or stretched": (make_camera_info((1280, 960), (900, 900, 640, 480)), "stretched"),
    "a roi outside": (make_camera_info(SIZE, K, roi=(600, 0, 320, 180, False)), "roi"),
    "wild distortion": (make_camera_info(SIZE, K, d=(40, -90, 0, 0, 0)), "distortion"),
    "NaN distortion": (make_camera_info(SIZE, K, d=(math.nan, 0, 0, 0, 0)), "distortion"),
    "an unknown model": (
        make_camera_info(SIZE, K, d=(-0.2, 0.6), model="double_sphere"),
        "distortion_model 'double_sphere'",
    ),
}


@pytest.mark.parametrize("case", IMPLAUSIBLE)
def test_tracker_ignores_implausible_calibration(case):
    info, expected_cause = IMPLAUSIBLE[case]
    intrinsics, warning = validate_info(info)
    assert intrinsics is None
    assert expected_cause in warning


def test_tracker_keeps_last_valid_calibration():
    tracker = CalibrationTracker("/camera/image_raw")
    tracker.add_message(make_camera_info(SIZE, ()))
    assert (tracker.get_intrinsics(SIZE), tracker.warning) == (None, None)
    focal_lengths = []
    for focal in (554, 1, 400):
        tracker.add_message(make_camera_info(SIZE, (focal, focal, 320, 180)))
        focal_lengths.append(tracker.get_intrinsics(SIZE).focal[0] * 640)
    assert focal_lengths == pytest.approx([554, 554, 400])


def test_tracker_rectifies_roi_of_rectified_image():
    p = (400, 400, 319.5, 179.5)
    info = make_camera_info(SIZE, K, p, BARREL, roi=(160, 90, 320, 180, True))
    corner = cv2.undistortPoints(
        np.array([[[160.0, 90.0]]]), info.k.reshape(3, 3), info.d, P=info.p.reshape(3, 4)
    )
    expected_width = 2 * (319.5 - corner[0, 0, 0])
    intrinsics, _ = validate_info(info, (320, 180), "/camera/image_rect")
    assert expected_width < 260
    assert intrinsics.focal[0] == pytest.approx(400 / expected_width, rel=0.01)
    assert validate_info(info, (320, 180))[0].focal[0] == 554 / 320
