"""The vehicle's speed from one topic's messages: parsing, validation and filtering.

Bags and the live node share this module. A speed that is too low shortens the range in which a
hazard counts, so every doubt is resolved towards the higher speed, or towards no speed.
"""

import math
import re
from collections import deque
from itertools import pairwise
from statistics import median, median_high
from typing import Any, NamedTuple

from ruap_ros.core.frame import SECOND
from ruap_ros.sources.serialization import VELOCITY_REPORT_TYPES, get_stamp
from ruap_ros.sources.synchronizer import Times, TimeSynchronizer, interpolate_value

SPEED_TYPES = (
    "nav_msgs/msg/Odometry",
    *VELOCITY_REPORT_TYPES,
    "geometry_msgs/msg/TwistStamped",
    "geometry_msgs/msg/TwistWithCovarianceStamped",
    "geometry_msgs/msg/TwistWithCovariance",
    "geometry_msgs/msg/Twist",
)
"""In order of preference."""
SPEED_TOLERANCE = SECOND
"""The largest offset between a frame and a reading, in nanoseconds."""
FILTER_RADIUS = SECOND // 4
"""A frame's speed is the median of the readings within this many nanoseconds of it."""

_MAX_SPEED = 120.0
_MAX_REVERSE_SPEED = 6.0
_MAX_DECELERATION = 8.0
_DROP_MARGIN = 1.5
"""Metres a second by which a reading may fall faster than _MAX_DECELERATION allows."""
_MAX_DROP_DURATION_S = 0.5
_STANDING_SPEED = 0.5
_UNIT_FACTORS = {"km/h": 3.6, "mph": 2.237}
_UNKNOWN_VARIANCE = 1e3
_MIN_CLOCK_OFFSET = 5 * SECOND
"""Stamps that are further than this from the camera's are on another clock, and not just late."""
_MIN_READING_INTERVAL_S = 0.009
_MIN_POSE_INTERVAL_S = 0.09
_POSE_WINDOW_S = 0.55
_MAX_POSE_HOLD_S = 1.1
_WORLD_FRAME = re.compile(
    r"(?<![a-z])(map|odom|world|earth|enu|ned|utm|ecef|gps|gnss|navsat|fix)(?![a-z])", re.IGNORECASE
)
_WORLD_TOPIC = re.compile(r"gps|gnss|navsat|fix|ublox|velocity_local|_enu|_ned", re.IGNORECASE)

Vector = tuple[float, float, float]
_ZERO: Vector = (0.0, 0.0, 0.0)


def _get_twist(message: Any) -> Any:
    while hasattr(message, "twist"):
        message = message.twist
    return message


def get_yaw_rate(message: Any) -> float:
    """Return the yaw rate of `message`, one of SPEED_TYPES, in radians a second."""
    if hasattr(message, "heading_rate"):
        return float(message.heading_rate)
    return float(_get_twist(message).angular.z)


def _get_velocity(message: Any) -> Vector | None:
    """Return the linear velocity of `message`, or None if the message marks it as unknown."""
    if hasattr(message, "longitudinal_velocity"):
        velocity = (message.longitudinal_velocity, message.lateral_velocity, 0.0)
    else:
        twist: Any = message if hasattr(message, "covariance") else getattr(message, "twist", None)
        if hasattr(twist, "covariance"):
            variances = twist.covariance[:15:7]  # The diagonal's linear x, y and z.
            if variances[0] < 0 or min(variances) >= _UNKNOWN_VARIANCE:
                return None
        linear = _get_twist(message).linear
        velocity = (linear.x, linear.y, linear.z)
    return velocity if math.hypot(*velocity) <= _MAX_SPEED else None


class PoseDifferentiator:
    """Estimates the velocity from consecutive positions, robustly to jitter and to jumps."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Vector]] = deque()
        self._first_time: float | None = None
        self._velocity: Vector | None = None

    def update_velocity(self, time_s: float, position: Vector) -> Vector | None:
        """Add `position` at `time_s`, and return the velocity in the pose's frame, if known."""
        samples = self._samples
        if self._first_time is None:
            self._first_time = time_s
            samples.append((time_s, position))
        elapsed = time_s - samples[-1][0]
        if elapsed < _MIN_POSE_INTERVAL_S:
            return self._velocity
        if position == samples[-1][1]:
            # A pose may be republished unchanged between the updates of a slower source.
            has_stopped = len(samples) > 1 and elapsed > 2.5 * (samples[-1][0] - samples[-2][0])
            if self._velocity is None or has_stopped or elapsed > _MAX_POSE_HOLD_S:
                self._velocity = _ZERO
            if elapsed > _MAX_POSE_HOLD_S:
                self._samples = deque([(time_s, position)])
            return self._velocity
        samples.append((time_s, position))
        while len(samples) > 3 and time_s - samples[0][0] > _POSE_WINDOW_S:
            samples.popleft()
        # A single step after a standstill may be a relocalization.
        if len(samples) > 2 or samples[0][0] == self._first_time:
            self._velocity = self._compute_median_velocity()
        return self._velocity

    def _compute_median_velocity(self) -> Vector:
        steps = [
            [(b - a) / (end_time - start_time) for a, b in zip(start, end, strict=True)]
            for (start_time, start), (end_time, end) in pairwise(self._samples)
        ]
        if len(steps) == 2:
            steps.append([0.0, 0.0, 0.0])
        x, y, z = (median(component) for component in zip(*steps, strict=True))
        return x, y, z


def _rotate_to_body(velocity: Vector, orientation: Any) -> Vector:
    """Rotate `velocity` by the inverse of the quaternion `orientation`."""
    x, y, z, w = orientation.x, orientation.y, orientation.z, orientation.w
    axes = (
        (1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)),
        (2 * (x * y - z * w), 1 - 2 * (x * x + z * z), 2 * (y * z + x * w)),
        (2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)),
    )
    forward, left, up = (sum(a * b for a, b in zip(axis, velocity, strict=True)) for axis in axes)
    return forward, left, up


def find_unit(speed: float, true_speed: float) -> str | None:
    """Return `km/h` or `mph` if `speed` is `true_speed`, in metres a second, in that unit."""
    for unit, factor in _UNIT_FACTORS.items():
        if math.isclose(speed, factor * true_speed, rel_tol=0.08):
            return unit
    return None


class _Reading(NamedTuple):
    time_s: float
    speed: float


class SpeedEstimator:
    """Turns every message of one topic into a validated, filtered speed for each frame.

    Not thread-safe. `topic` is a hint at whether the velocity is in a world frame.
    """

    def __init__(self, topic: str = "") -> None:
        self._is_world_frame = bool(_WORLD_TOPIC.search(topic))
        self._readings: TimeSynchronizer[float] = TimeSynchronizer(SPEED_TOLERANCE, capacity=512)
        self._last_stamp = 0
        self._last_received = 0
        self._last_query = Times(None)
        self._has_advancing_stamps = False
        self._last_time_s = -math.inf
        self._poses = PoseDifferentiator()
        self._twists: deque[_Reading] = deque()
        self._accepted: deque[_Reading] = deque(maxlen=3)
        self.warning: str | None = None
        """Why the latest message was repaired or ignored; None if it was used as it is."""

    def reset(self) -> None:
        """Discard the history, as after a jump in time."""
        self._readings.reset()
        self._poses = PoseDifferentiator()
        self._twists.clear()
        self._accepted.clear()

    def add_message(self, message: Any, received: int) -> None:
        """Validate `message`, one of SPEED_TYPES, which arrived at `received` nanoseconds."""
        stamp = self._validate_stamp(message, received)
        if stamp is None:
            return
        time_s = (stamp or received) / SECOND
        if time_s < self._last_time_s - _POSE_WINDOW_S:
            self.reset()
        elif time_s < self._last_time_s + _MIN_READING_INTERVAL_S:
            return
        self._last_time_s = time_s
        self.warning = None
        speed = self._measure_speed(message, time_s)
        if speed is not None and self._is_plausible(_Reading(time_s, abs(speed))):
            self._accepted.append(_Reading(time_s, abs(speed)))
            self._readings.add_item(speed, stamp, received)

    def get_speed(self, stamp: int | None, received: int) -> float | None:
        """Return the speed of a frame in metres a second, negative while reversing.

        Args:
            stamp: The frame's header stamp, in nanoseconds.
            received: Its receive time, on the clock of `add_message`.

        Returns:
            None if no valid reading lies within SPEED_TOLERANCE.
        """
        if not self._is_comparable(stamp, received):
            stamp = None
        nearby = self._readings.find_within(stamp, received, FILTER_RADIUS)
        if len(nearby) >= 3:
            speed = median(abs(match.value) for match in nearby)
            reverse_count = sum(match.value < 0 for match in nearby)
            return -speed if reverse_count > len(nearby) / 2 else speed
        return interpolate_value(self._readings, stamp, received)

    def _is_comparable(self, stamp: int | None, received: int) -> bool:
        """Return True if a frame's `stamp` advances, and is on the clock of the readings."""
        if stamp != self._last_query.stamp:
            self._last_query = Times(stamp, received)
        elif received - (self._last_query.received or 0) > FILTER_RADIUS:
            return False
        oldest = self._readings.oldest_stamp
        newest = self._readings.newest_stamp
        if not (stamp and oldest and newest):
            return False
        return oldest - _MIN_CLOCK_OFFSET <= stamp <= newest + _MIN_CLOCK_OFFSET

    def _validate_stamp(self, message: Any, received: int) -> int | None:
        """Return the stamp; 0 if the topic has no usable stamps; None for a repeated message."""
        stamp = get_stamp(message.header) if hasattr(message, "header") else 0
        if stamp != self._last_stamp:
            self._has_advancing_stamps = bool(self._last_stamp)
            self._last_stamp = stamp
            self._last_received = received
            return stamp
        if not stamp:
            return 0
        if received - self._last_received <= FILTER_RADIUS:
            return None
        if self._has_advancing_stamps:
            self.warning = "its stamp no longer advances, so its readings are ignored"
            return None
        return 0

    def _measure_speed(self, message: Any, time_s: float) -> float | None:
        """Return the signed speed of `message`, from its twist or from its pose."""
        velocity = _get_velocity(message)
        if velocity is None:
            self.warning = (
                f"its velocity is marked unknown, not finite or over {_MAX_SPEED:g} m/s, so it is "
                "ignored"
            )
        if hasattr(message, "pose"):
            return self._measure_odometry(message, velocity, time_s)
        frame_id = message.header.frame_id if hasattr(message, "header") else ""
        return None if velocity is None else self._compute_signed_speed(velocity, frame_id)

    def _measure_odometry(self, message: Any, twist: Vector | None, time_s: float) -> float | None:
        """Return the speed of `twist`, unless the pose of `message` contradicts it."""
        pose = message.pose.pose
        position = (pose.position.x, pose.position.y, pose.position.z)
        is_finite = all(map(math.isfinite, position))
        pose_velocity = self._poses.update_velocity(time_s, position) if is_finite else _ZERO
        twist_speed = math.hypot(*(twist or _ZERO))
        self._twists.append(_Reading(time_s, twist_speed))
        while time_s - self._twists[0].time_s > _MAX_POSE_HOLD_S:
            self._twists.popleft()
        if pose_velocity is None and twist_speed < _STANDING_SPEED:
            return None
        pose_speed = math.hypot(*(pose_velocity or _ZERO))
        if pose_velocity and _STANDING_SPEED < pose_speed <= _MAX_SPEED:
            body_velocity = _rotate_to_body(pose_velocity, pose.orientation)
            is_reversing = _is_reversing(body_velocity, message.child_frame_id)
            if problem := self._compare_twist(pose_speed):
                self.warning = f"its twist {problem}, so the speed is taken from its pose"
                return -pose_speed if is_reversing else pose_speed
            if not is_reversing:
                return twist_speed
        return None if twist is None else self._compute_signed_speed(twist, message.child_frame_id)

    def _compare_twist(self, pose_speed: float) -> str | None:
        """Describe how the recent twists contradict `pose_speed`, which lags behind them."""
        max_twist = max(reading.speed for reading in self._twists)
        min_twist = min(reading.speed for reading in self._twists)
        if pose_speed > 1.25 * max_twist + _STANDING_SPEED:
            return "is zero or too low for the motion of its pose"
        unit = find_unit(self._twists[-1].speed, pose_speed)
        return f"is in {unit}" if unit and min_twist > 1.5 * pose_speed else None

    def _compute_signed_speed(self, velocity: Vector, frame_id: str) -> float:
        """Return the norm of `velocity`, negated if it shows reversing in the frame `frame_id`."""
        speed = math.hypot(*velocity)
        # A vehicle does not move sideways, so such a velocity is in a world frame.
        if abs(velocity[1]) > max(speed / 2, 1.0):
            self._is_world_frame = True
        if self._is_world_frame or _WORLD_FRAME.search(frame_id):
            return speed
        return -speed if _is_reversing(velocity, frame_id) else speed

    def _is_plausible(self, reading: _Reading) -> bool:
        """Return False if the speed fell to `reading` faster than a vehicle can brake."""
        if not self._accepted:
            return True
        speed = median_high(previous.speed for previous in self._accepted)
        reference = max(previous for previous in self._accepted if previous.speed == speed)
        # Drivers send exactly zero when they lose their input, so time does not make it plausible.
        end_s = reading.time_s if reading.speed else min(reading.time_s, self._get_dropout_time())
        elapsed = end_s - reference.time_s
        if reference.speed - reading.speed <= _DROP_MARGIN + _MAX_DECELERATION * elapsed:
            return True
        if reading.speed and reading.time_s - self._accepted[-1].time_s > _MAX_DROP_DURATION_S:
            self._accepted.clear()
            return True
        self.warning = "its speed fell faster than a vehicle can brake, so readings are ignored"
        return False

    def _get_dropout_time(self) -> float:
        """Return the time at which the reading after the last accepted one was due."""
        last_time_s = self._accepted[-1].time_s
        if len(self._accepted) == 1:
            return last_time_s + _MAX_DROP_DURATION_S
        return 2 * last_time_s - self._accepted[-2].time_s


def _is_reversing(velocity: Vector, frame_id: str) -> bool:
    """Return True if `velocity`, in the body frame `frame_id`, points backwards at a low speed."""
    speed = math.hypot(*velocity)
    forward = velocity[2] if "optical" in frame_id else velocity[0]
    return speed <= _MAX_REVERSE_SPEED and forward < -0.8 * speed
