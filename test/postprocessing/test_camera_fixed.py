import cv2
import numpy as np
import pytest
from support.tracks import PATH, make_detections

from ruap_ros.postprocessing.camera_fixed import CameraFixedFilter
from ruap_ros.postprocessing.tracking import Tracker

DT = 0.1
CORNER_BOX = np.array([0.05, 0.08, 0.15, 0.25])
DASHBOARD_BOX = np.array([0.7, 0.75, 0.8, 0.95])
SIZE = (256, 144)
GENERATOR = np.random.default_rng(1)
TEXTURE = cv2.resize(
    np.random.default_rng(0).integers(80, 160, (18, 200, 3), dtype=np.uint8), (1600, SIZE[1])
)


def draw_frame(shift, box, noise_sigma=0):
    """Draw the scene moved by `shift` pixels, with a striped object in the normalized `box`."""
    rgb = TEXTURE[:, shift : shift + SIZE[0]].copy()
    left, top, right, bottom = (box * (SIZE * 2)).astype(int)
    rgb[top:bottom, left:right] = 255 * (np.arange(right - left) // 6 % 2)[:, None]
    noise = GENERATOR.normal(0, noise_sigma, rgb.shape) if noise_sigma else 0
    return np.clip(rgb + noise, 0, 255).astype(np.uint8)


def list_kept(label, shifts, boxes, speed=None, **options):
    """Return whether the object of `label` is kept in each frame of `shifts` and `boxes`."""
    tracker = Tracker()
    fixed_filter = CameraFixedFilter()
    kept = []
    for shift, box in zip(shifts, np.broadcast_to(boxes, (len(shifts), 4)), strict=True):
        tracks = tracker.update_tracks(make_detections((label, 0.8, box)), DT)
        rgb = draw_frame(shift, box, **options)
        kept.append(len(fixed_filter.remove_fixed_tracks(tracks, rgb, PATH, speed, DT).ids) == 1)
    return kept


DRIVE = list(range(0, 300, 10))
DRIVE_THEN_WAIT = DRIVE + [300] * 40


@pytest.mark.parametrize(("label", "box"), [("stop_sign", CORNER_BOX), ("person", DASHBOARD_BOX)])
def test_overlay_is_removed_while_driving_and_then_at_rest(label, box):
    assert not any(list_kept(label, DRIVE_THEN_WAIT, box)[15:])


def test_overlay_that_looks_like_a_light_is_removed_only_while_driving():
    kept = list_kept("red_light", DRIVE_THEN_WAIT, CORNER_BOX)
    assert not any(kept[20:30])
    assert all(kept[35:])


@pytest.mark.parametrize("label", ["red_light", "stop_sign"])
def test_signal_is_kept_while_waiting_with_sensor_noise(label):
    assert all(list_kept(label, [0] * 40, CORNER_BOX, noise_sigma=10))


def test_light_is_kept_at_zero_speed_while_the_scene_moves():
    assert all(list_kept("red_light", DRIVE, CORNER_BOX, speed=0))


@pytest.mark.parametrize(("label", "first_kept"), [("red_light", 0), ("stop_sign", 10)])
def test_approached_signal_is_kept_through_the_wait(label, first_kept):
    offsets = np.interp(np.arange(len(DRIVE_THEN_WAIT)), (0, 30), (0.55, 0.8))
    boxes = CORNER_BOX + offsets[:, None] * (1, 0, 1, 0)
    assert all(list_kept(label, DRIVE_THEN_WAIT, boxes)[first_kept:])


@pytest.mark.parametrize("box", [(0.45, 0.48, 0.55, 0.62), (0.75, 0.45, 0.95, 0.7)])
def test_vehicle_that_keeps_pace_is_kept(box):
    assert all(list_kept("vehicle", DRIVE, np.array(box)))
