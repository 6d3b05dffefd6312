"""Validating and filtering one topic's speed, and choosing among topics."""

import math

import numpy as np
import pytest
from support.files import EPOCH
from support.sensors import (
    make_odometry,
    make_twist_stamped,
    make_twist_with_covariance,
    make_velocity_report,
)

from ruap_ros.core.frame import SECOND
from ruap_ros.sources.speed import SpeedEstimator
from ruap_ros.sources.speed_topics import rank_vehicle_topics, select_speed

ODOMETRY = "nav_msgs/msg/Odometry"
TWIST = "geometry_msgs/msg/TwistStamped"
ZERO = (0, 0, 0)


def estimate_speeds(make_message, rate=20, duration_s=4, topic="/odom"):
    """Feed `make_message(seconds, stamp)` as the node does, and query after each message."""
    estimator = SpeedEstimator(topic)
    speeds = []
    warnings = set()
    for index in range(round(rate * duration_s)):
        stamp = EPOCH + round(index * SECOND / rate)
        estimator.add_message(make_message(index / rate, stamp), stamp)
        speeds.append(estimator.get_speed(stamp, stamp))
        warnings.add(estimator.warning)
    return speeds, " ".join(filter(None, warnings))


def get_noise(seconds, sigma):
    return np.random.default_rng(round(seconds * 1000)).normal(0, sigma, 3)


VALID = {
    "odometry": (lambda t, s: make_odometry((10 * t, 0, 0), (10, 0, 0), s), 10),
    "odometry without a pose": (lambda t, s: make_odometry(ZERO, (10, 0, 0), s), 10),
    "standing": (lambda t, s: make_odometry((3, 3, 0), ZERO, s), 0),
    "standing, with jitter": (lambda t, s: make_odometry(get_noise(t, 0.01), ZERO, s), 0),
    "standing, relocalized": (lambda t, s: make_odometry((5 * (t > 2), 0, 0), ZERO, s), 0),
    "optical frame": (lambda t, s: make_odometry((0, 0, 10 * t), (0, 0, 10), s, "optical"), 10),
    "optical frame, no pose": (lambda t, s: make_twist_stamped((0.05, 0, 10), s), 10),
    "covariance": (lambda t, s: make_twist_with_covariance((6, 8, 0), s), 10),
    "velocity report": (lambda t, s: make_velocity_report(10.0, s), 10),
    "reversing": (lambda t, s: make_odometry((-2 * t, 0, 0), (-2, 0, 0), s), -2),
    "reversing, no pose": (lambda t, s: make_velocity_report(-2.0, s), -2),
    "westwards in a world frame": (lambda t, s: make_twist_stamped((-4, 0, 0), s, "map"), 4),
    "westwards, by its pose": (
        lambda t, s: make_odometry((-4 * t, 0, 0), (-4, 0, 0), s, yaw=math.pi),
        4,
    ),
    "too fast to be reversing": (lambda t, s: make_twist_stamped((-10, 0, 0), s), 10),
    "no stamps": (lambda t, s: make_twist_stamped((10, 0, 0), 0), 10),
    "a constant stamp": (lambda t, s: make_twist_stamped((10, 0, 0), EPOCH), 10),
    "stamps on another clock": (lambda t, s: make_twist_stamped((10, 0, 0), s + 37 * SECOND), 10),
}


@pytest.mark.parametrize("case", VALID)
def test_estimator_reads_valid_speed_without_warning(case):
    make_message, expected = VALID[case]
    speeds, warning = estimate_speeds(make_message)
    assert speeds[3:] == pytest.approx([expected] * 77, abs=0.01)
    assert not warning


CONTRADICTED = {
    "zero": lambda t, s: make_odometry((6 * t, 8 * t, 0), ZERO, s),
    "noise": lambda t, s: make_odometry((10 * t, 0, 0), get_noise(t, 0.05), s),
    "displacement per message": lambda t, s: make_odometry((10 * t, 0, 0), (0.5, 0, 0), s),
    "km/h": lambda t, s: make_odometry((10 * t, 0, 0), (36, 0, 0), s),
    "NaN": lambda t, s: make_odometry((10 * t, 0, 0), (math.nan, 0, 0), s),
    "a pose at 2 Hz": lambda t, s: make_odometry((5 * int(2 * t), 0, 0), ZERO, s),
}


@pytest.mark.parametrize("case", CONTRADICTED)
def test_estimator_takes_speed_from_pose_when_twist_contradicts_it(case):
    speeds, warning = estimate_speeds(CONTRADICTED[case])
    assert speeds[16:] == pytest.approx([10] * 64, rel=0.02)
    assert "taken from its pose" in warning


@pytest.mark.parametrize("rate", [2, 10, 100, 400])
def test_estimator_never_reports_zero_for_a_moving_pose(rate):
    speeds, _ = estimate_speeds(CONTRADICTED["zero"], rate, 2)
    assert [speed for speed in speeds if speed is not None] == pytest.approx(
        [10] * (len(speeds) - speeds.count(None)), rel=1e-3
    )
    assert None not in speeds[rate // 5 + 1 :]


@pytest.mark.parametrize(
    "make_message",
    [
        lambda t, s: make_twist_stamped((math.inf, 0, 0), s),
        lambda t, s: make_twist_stamped((655.35, 0, 0), s),
        lambda t, s: make_twist_with_covariance(ZERO, s, variance=-1),
        lambda t, s: make_odometry(ZERO, ZERO, s, variance=9999),
    ],
)
def test_estimator_ignores_invalid_velocity(make_message):
    speeds, warning = estimate_speeds(make_message)
    assert set(speeds) == {None}
    assert "ignored" in warning


@pytest.mark.parametrize("outlier", [0, 3, 30])
def test_estimator_filters_single_outlier(outlier):
    speeds, _ = estimate_speeds(
        lambda t, s: make_twist_stamped((outlier if t == 2 else 10, 0, 0), s), rate=10
    )
    assert set(speeds) == {10}


def test_estimator_gives_no_speed_during_dropout_to_zero():
    speeds, warning = estimate_speeds(
        lambda t, s: make_twist_stamped((0 if 1 <= t < 5 else 10, 0, 0), s), duration_s=6
    )
    assert set(speeds) == {10, None}
    assert speeds[-1] == 10
    assert "faster than a vehicle can brake" in warning


@pytest.mark.parametrize("rate", [5, 50])
@pytest.mark.parametrize("has_pose", [False, True])
def test_estimator_follows_emergency_stop(rate, has_pose):
    def make_message(seconds, stamp):
        seconds = min(seconds, 2)
        position = (18 * seconds - 4.5 * seconds**2) * has_pose
        return make_odometry((position, 0, 0), (18 - 9 * seconds, 0, 0), stamp)

    speeds, warning = estimate_speeds(make_message, rate)
    expected = [max(18 - 9 * index / rate, 0) for index in range(4 * rate)]
    assert speeds == pytest.approx(expected, abs=1.3)
    assert speeds[-1] == 0
    assert not warning


def test_estimator_ignores_frozen_publisher():
    speeds, warning = estimate_speeds(lambda t, s: make_twist_stamped(ZERO, min(s, EPOCH + SECOND)))
    assert speeds[-1] is None
    assert "no longer advances" in warning


def test_estimator_restarts_when_clock_jumps_back():
    estimator = SpeedEstimator()
    for seconds, speed in ((100, 20), (100.1, 20), (1, 0), (1.1, 0)):
        stamp = round(seconds * SECOND)
        estimator.add_message(make_twist_stamped((speed, 0, 0), stamp), stamp)
    assert estimator.get_speed(SECOND, SECOND) == 0


@pytest.mark.parametrize(
    ("camera", "topics", "expected"),
    [
        ("/carla/ego/rgb/image", ["/carla/a/odom", "/carla/ego/odom"], ["/carla/ego/odom"]),
        ("/robot2/cam/image", ["/robot1/odom", "/robot2/odom"], ["/robot2/odom"]),
        ("/robot2/cam/image", ["/robot1/odom"], []),
        ("/robot_b/cam/image", ["/robot_a/odom"], []),
        ("/carla/ego_vehicle/rgb/image", ["/carla/tesla/odom"], []),
        ("/cam/image", ["/car_b/odom", "/hero/odom"], ["/hero/odom"]),
        ("/cam/image", ["/npc/odom", "/lead_vehicle/odom"], []),
        ("/cam/image", ["/planning/target_twist", "/cmd_vel", "/twist"], ["/twist"]),
        ("/cam/image", ["/control/desired_twist", "/twist_ref"], []),
        ("/zed/left/image", ["/vehicle/twist", "/zed/odom"], ["/zed/odom", "/vehicle/twist"]),
        ("/cam/image", ["/a/twist", "/b/odom"], ["/b/odom", "/a/twist"]),
    ],
)
def test_rank_vehicle_topics(camera, topics, expected):
    topic_types = {topic: ODOMETRY if "odom" in topic else TWIST for topic in topics}
    assert rank_vehicle_topics(topic_types, camera) == expected


@pytest.mark.parametrize(
    ("speeds", "expected_index"),
    [([10, 11], 0), ([0, 10], 1), ([None, 0], 1), ([10, 36], 0), ([-2, 2], 0), ([None], None)],
)
def test_select_speed_prefers_first_unless_another_is_much_higher(speeds, expected_index):
    assert select_speed(speeds) == expected_index
