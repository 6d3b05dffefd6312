"""A seeded property test: no corrupt speed or calibration loses the stop for a person ahead."""

import math

import numpy as np
import pytest
from support.files import EPOCH, make_camera_messages, read_frames, write_bag
from support.sensors import make_camera_info, make_odometry, make_twist_stamped

from ruap_ros import Cues
from ruap_ros.core.frame import SECOND, get_frame_cues
from ruap_ros.sources.synthetic import Scene, render_scene

SIZE = (640, 360)
FOCAL = 544
CAMERA_TOPIC = "/car1/front/image_raw"
ZERO = (0, 0, 0)


def generate_speed_topics(rng):
    """Return topics of a vehicle at 9 to 20 m/s, with a random fault."""
    speed = rng.uniform(9, 20)
    yaw = rng.uniform(-math.pi, math.pi)
    world_velocity = speed * np.array([math.cos(yaw), math.sin(yaw), 0])
    rate = int(rng.choice([10, 20, 50]))

    def sample_odometry(get_twist, pose_velocity=world_velocity, **options):
        return [
            make_odometry(
                pose_velocity * index / rate + 3,
                get_twist(index),
                EPOCH + index * SECOND // rate,
                yaw=yaw,
                **options,
            )
            for index in range(2 * rate)
        ]

    def sample_twists(get_speed, delay=0):
        return [
            make_twist_stamped((get_speed(index), 0, 0), EPOCH + index * SECOND // rate + delay)
            for index in range(2 * rate)
        ]

    standing = sample_odometry(lambda _: ZERO, np.zeros(3))
    measured = sample_twists(lambda _: speed)
    factor = rng.choice([0, 1 / rate, 1 / 3.6, 3.6, -1, 1000, math.nan])
    faults = [
        lambda: {"/odom": sample_odometry(lambda _: (factor * speed, 0, 0))},
        lambda: {"/odom": sample_odometry(lambda _: rng.normal(0, 0.05, 3))},
        lambda: {"/odom": sample_odometry(lambda _: (0.05, 0, speed), child_frame_id="optical")},
        lambda: {"/odom": sample_odometry(lambda _: world_velocity)},
        lambda: {"/odom": sample_odometry(lambda i: (speed * (i < rate // 2), 0, 0))},
        lambda: {"/odom": sample_odometry(lambda _: ZERO, np.zeros(3), variance=9999)},
        lambda: {"/a/odom": standing, "/vehicle/twist": measured},
        lambda: {"/car0/odom": standing, "/car1/twist": measured},
        lambda: {"/car0/odom": standing},
        lambda: {"/cmd_vel": sample_twists(lambda _: 0), "/planning/twist": standing},
        lambda: {"/twist": sample_twists(lambda i: speed * (i < 3 or rng.random() > 0.4))},
        lambda: {"/twist": sample_twists(lambda i: speed * (i < rate // 2))},
        lambda: {"/twist": sample_twists(lambda _: -speed)},
        lambda: {"/twist": sample_twists(lambda _: 0, delay=-30 * SECOND)},
    ]
    return faults[rng.integers(len(faults))]()


def generate_camera_info(rng):
    """Return the camera's calibration, with a random fault."""
    k = np.array([FOCAL, FOCAL, 320, 180])
    scale = rng.choice([0.25, 0.4, 0.5, 0.8, 1.25, 2, 3])
    placeholder = rng.choice([0.85, 1, 3.6, 25, 60, 1e5])
    faults = [
        lambda: make_camera_info(SIZE, (*k * scale,)),
        lambda: make_camera_info((int(640 * scale), int(360 * scale)), (*k,), binning=2),
        lambda: make_camera_info(SIZE, (placeholder, placeholder, 320, 180)),
        lambda: make_camera_info(SIZE, (FOCAL, FOCAL * rng.choice([0.1, 0.5, 2]), 320, 180)),
        lambda: make_camera_info(SIZE, (FOCAL, FOCAL, *rng.choice([0, 1, 2000], 2))),
        lambda: make_camera_info(SIZE, (), (*k,)),
        lambda: make_camera_info(SIZE, (*k,), d=rng.normal(0, 50, 5)),
        lambda: make_camera_info(SIZE, (*k * 2.5,), d=(1.6, 0.3), model="omni"),
        lambda: make_camera_info((1280, 1024), (1088, 1088, 640, 512)),
        lambda: make_camera_info(SIZE, (*k * math.nan,)),
    ]
    return faults[rng.integers(len(faults))]()


def has_stop_for_person(prediction):
    return "stop" in prediction.decision.actions and "person_ahead" in prediction.decision.reasons


@pytest.fixture(scope="module")
def crossing(predictor):
    """A person who is too far for the stop at rest, and near enough without a speed."""
    rgb = render_scene(Scene(seed=3, person=15), SIZE)
    assert has_stop_for_person(predictor(rgb))
    assert not has_stop_for_person(predictor(rgb, cues=Cues(speed=0)))
    return rgb


@pytest.mark.parametrize("seed", range(50))
def test_corrupt_speed_and_calibration_keep_stop_for_person(tmp_path, predictor, crossing, seed):
    rng = np.random.default_rng(seed)
    # The cues depend on the frames' size and stamps only, so two frames stand for the stream.
    topics = {
        CAMERA_TOPIC: make_camera_messages([crossing] * 2, rate=rng.uniform(0.55, 2)),
        "/car1/front/camera_info": [generate_camera_info(rng)],
        **generate_speed_topics(rng),
    }
    for frame in read_frames(write_bag(tmp_path / "bag", topics)):
        cues = get_frame_cues(frame)
        assert cues.speed is None or cues.speed > 7, cues
        assert has_stop_for_person(predictor(crossing, cues=cues)), cues
