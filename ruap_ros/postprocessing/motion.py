"""Each track's position and velocity relative to the camera, from a Kalman filter on its boxes.

The filter measures distance as the class's usual height over the box's height. The object's real
height and the focal length scale that distance and its rate alike, so the time to collision depends
only on the box's rate of growth. Box heights do not change with the camera's pitch.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import GroundPlane
from ruap_ros.core.timing import compute_decay
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.box_flow import BoxFlow
from ruap_ros.postprocessing.detection import Detections
from ruap_ros.postprocessing.geometry import CLASS_HEIGHTS_M, compute_size_factors
from ruap_ros.postprocessing.tracking import MAX_LOST_S, Tracks

_SIZE_NOISE_BY_SCORE = ((0.3, 0.7), (0.1, 0.05))
"""Scores, and at each the standard deviation of a box's height as a fraction of that height."""
_ABSOLUTE_SIZE_NOISE = 0.002
"""The same for the smallest boxes, in normalized coordinates."""
_NOISE_CORRELATION_S = 0.07
"""Frames closer in time than this share their box errors, so each counts for less."""
_ACCELERATION_DENSITY = 2.0
"""The process noise, in square metres per cubic second."""
_INITIAL_SPEED_SIGMA_MPS = 15.0
_MAX_INNOVATION_SIGMAS = 2.5
"""A measurement that is further from its prediction is rejected as an outlier."""
_MAX_OUTLIER_S = 0.15
"""Outliers for longer mean that the box now covers something else, so its filter restarts."""
_TRUNCATED_NOISE_FACTOR = 3.0
_BORDER_MARGIN = 0.01
"""A box edge this close to the image border, in normalized coordinates, may be truncated."""
_WIDTH_WINDOW_S = 0.5
_IN_LINE_WIDTH_WINDOW_S = 3.0
MAX_IN_LINE_OFFSET_M = 1.2
_VEHICLE = CLASS_NAMES.index("vehicle")
_MIN_DISTANCE_M = 0.5
_MIN_CLOSING_SIGMAS = 1.0
"""A lower closing speed cannot be told from noise, and gives no time to collision."""
_MAX_SETTLED_SPEED_SIGMA_MPS = 6.0
_MIN_YAW_TRACK_COUNT = 3
_MIN_YAW_DISTANCE_M = 15.0
_YAW_TIME_CONSTANT_S = 0.3

# The rows of the state. Each column is a track, in units of its nominal height.
_X, _Z, _X_RATE, _Z_RATE, _POSITION_VARIANCE, _COVARIANCE, _RATE_VARIANCE = range(7)
_WIDTH, _OUTLIER_TIME, _AGE, _MISSED = range(7, 11)
_STATE_SIZE = 11


class TrackMotion(NamedTuple):
    """For each track, in metres and seconds, with x to the right of the ego path."""

    distance: Array
    """To the object's near face."""
    lateral_offset: Array
    width: Array
    closing_speed: Array
    """Positive as the distance falls."""
    lateral_speed: Array
    """In the camera's frame, so it includes the effect of `yaw_rate`."""
    speed_sigma: Array
    """The standard deviation of `closing_speed`."""
    time_to_collision: Array
    """Infinite for an object that is not measurably closing."""
    age: Array
    yaw_rate: float
    """The camera's, in radians a second, positive in a right turn."""


@dataclass
class MotionEstimator:
    """A constant-velocity Kalman filter for each track of one stream.

    Both axes use the same gains. An error in a box's size moves its measured position along the
    line of sight, so with equal gains it does not change the predicted miss distance.
    """

    ids: Array = field(default_factory=lambda: np.zeros(0, int))
    state: Array = field(default_factory=lambda: np.zeros((_STATE_SIZE, 0)))
    yaw_rate: float = 0.0

    def estimate_motion(
        self,
        tracks: Tracks,
        path: GroundPlane,
        dt: float | None,
        flows: Mapping[int, BoxFlow] | None = None,
    ) -> TrackMotion:
        """Advance by `dt` seconds, None for a first frame, and measure the boxes of `tracks`.

        `flows` has the optical flow of some of them, by row.
        """
        assert tracks.ids is not None
        labels = tracks.detections.labels
        dt = dt or 0.0
        self._predict_state(dt)
        columns, is_new = self._find_columns(tracks.ids)
        state = self.state[:, columns]
        measurement = _measure_boxes(tracks.detections, path, state, is_new, dt)
        _correct_state(state, measurement, tracks.is_detected & ~is_new, dt)
        is_new |= state[_OUTLIER_TIME] > max(_MAX_OUTLIER_S, dt)
        if is_new.any():
            _initialize_state(state, measurement, is_new)
        for row, flow in (flows or {}).items():
            _correct_velocity(state[:, row], flow, path.focal_length)
        self.state[:, columns] = state

        scale = compute_size_factors(labels, state[_WIDTH])
        x, z, x_rate, z_rate = state[: _Z_RATE + 1] * scale
        speed_sigma = np.sqrt(state[_RATE_VARIANCE]) * scale
        self._update_yaw_rate(z, x_rate, speed_sigma, dt)
        lateral_offset = x - z * (path.vanishing_x - path.principal_x) / path.focal_length
        closing_speed = -z_rate
        is_closing = closing_speed > _MIN_CLOSING_SIGMAS * speed_sigma
        times = np.divide(z, closing_speed, out=np.full(len(z), np.inf), where=is_closing)
        return TrackMotion(
            distance=z,
            lateral_offset=lateral_offset,
            width=state[_WIDTH] * scale,
            closing_speed=closing_speed,
            lateral_speed=x_rate,
            speed_sigma=speed_sigma,
            time_to_collision=times,
            age=state[_AGE],
            yaw_rate=self.yaw_rate,
        )

    def _predict_state(self, dt: float) -> None:
        """Advance every filter by `dt` seconds, and drop those of tracks that have ended."""
        state = self.state
        state[_X : _Z + 1] += dt * state[_X_RATE : _Z_RATE + 1]
        np.maximum(state[_Z], _MIN_DISTANCE_M, out=state[_Z])
        noise = _ACCELERATION_DENSITY * dt
        state[_POSITION_VARIANCE] += dt * (2 * state[_COVARIANCE] + dt * state[_RATE_VARIANCE])
        state[_POSITION_VARIANCE] += noise * dt**2 / 3
        state[_COVARIANCE] += dt * state[_RATE_VARIANCE] + noise * dt / 2
        state[_RATE_VARIANCE] += noise
        state[_AGE:] += dt
        is_alive = state[_MISSED] <= MAX_LOST_S + dt
        if not is_alive.all():
            self.ids = self.ids[is_alive]
            self.state = state[:, is_alive]

    def _find_columns(self, ids: Array) -> tuple[Array, Array]:
        """Return the column of each of `ids`, and whether it had to be added."""
        known_ids = set(self.ids.tolist())
        is_new = np.array([track_id not in known_ids for track_id in ids.tolist()], bool)
        if is_new.any():
            all_ids = np.concatenate([self.ids, ids[is_new]])
            order = all_ids.argsort()
            self.ids = all_ids[order]
            self.state = np.hstack([self.state, np.ones((_STATE_SIZE, is_new.sum()))])[:, order]
        return self.ids.searchsorted(ids), is_new

    def _update_yaw_rate(self, z: Array, x_rate: Array, speed_sigma: Array, dt: float) -> None:
        """Estimate the yaw rate from distant objects, most of which do not move across the road."""
        is_usable = (z > _MIN_YAW_DISTANCE_M) & (speed_sigma < _MAX_SETTLED_SPEED_SIGMA_MPS)
        rates = sorted((-x_rate / z)[is_usable].tolist())
        measured = rates[len(rates) // 2] if len(rates) >= _MIN_YAW_TRACK_COUNT else 0.0
        decay = compute_decay(dt, _YAW_TIME_CONSTANT_S)
        self.yaw_rate = measured + decay * (self.yaw_rate - measured)


class _Measurement(NamedTuple):
    """What each box shows, in the units of the state."""

    x: Array
    z: Array
    relative_variance: Array
    """Of `z`, as a fraction of its square."""
    width: Array
    width_gain: Array
    """The weight of `width` in the track's average; 0 for a truncated box."""


def _measure_boxes(
    detections: Detections, path: GroundPlane, state: Array, is_new: Array, dt: float
) -> _Measurement:
    """Measure the boxes of `detections`. A truncated side is replaced from the track's `state`."""
    labels, scores, boxes = detections
    cut_left, cut_top = (boxes[:, :2] < _BORDER_MARGIN).T
    cut_right, cut_bottom = (boxes[:, 2:] > 1 - _BORDER_MARGIN).T
    left, top, right, bottom = path.undistort_boxes(boxes).T
    heights = np.maximum(bottom - top, 1e-4)
    angular_widths = np.maximum(right - left, 1e-4) / path.focal_length
    z = path.estimate_distance(CLASS_HEIGHTS_M[labels], heights)
    noise = np.interp(scores, *_SIZE_NOISE_BY_SCORE) ** 2 + (_ABSOLUTE_SIZE_NOISE / heights) ** 2
    bearings = ((left + right) / 2 - path.principal_x) / path.focal_length

    has_width = ~(cut_left | cut_right) | is_new
    has_height = ~(cut_top | cut_bottom) | is_new
    by_width = state[_WIDTH] / angular_widths
    # The box of a vehicle straight ahead spans only its rear, so its width is as good a measure.
    is_in_line = (labels == _VEHICLE) & (np.abs(state[_X]) < MAX_IN_LINE_OFFSET_M) & ~is_new
    is_in_line &= has_width & has_height
    widths = angular_widths * z
    z = np.where(is_in_line, (z + by_width) / 2, z)
    if not has_height.all():
        bound = np.minimum(z, by_width)
        z = np.where(has_height, z, np.where(has_width, by_width, bound))
        noise = np.where(has_height | has_width, noise, noise * _TRUNCATED_NOISE_FACTOR**2)
        widths = np.where(has_height, widths, angular_widths * z)
    hidden_widths = np.maximum(state[_WIDTH] - widths, 0) * ~has_width
    x = bearings * z + hidden_widths * (cut_right * 0.5 - cut_left * 0.5)

    windows_s = np.where(is_in_line, _IN_LINE_WIDTH_WINDOW_S, _WIDTH_WINDOW_S)
    width_gain = has_height * dt / (np.minimum(windows_s, state[_AGE]) + dt + 1e-9)
    width_gain *= has_width | (hidden_widths == 0)
    return _Measurement(x, z, noise, widths, width_gain)


def _correct_state(state: Array, measurement: _Measurement, is_detected: Array, dt: float) -> None:
    """Apply the Kalman update in place to the columns of `state` where `is_detected`."""
    x_error = measurement.x - state[_X]
    z_error = measurement.z - state[_Z]
    # Scaling the noise by the measured distance would bias the filter toward near measurements.
    noise = measurement.relative_variance * state[_Z] ** 2
    is_outlier = z_error**2 > _MAX_INNOVATION_SIGMAS**2 * (state[_POSITION_VARIANCE] + noise)
    is_measured = is_detected & ~is_outlier
    state[_OUTLIER_TIME] = ~is_measured * (state[_OUTLIER_TIME] + dt * is_detected)
    variance = state[_POSITION_VARIANCE] + noise * (max(_NOISE_CORRELATION_S / dt, 1) if dt else 1)
    position_gain, rate_gain = state[_POSITION_VARIANCE:_RATE_VARIANCE] * (is_measured / variance)
    state[_X] += position_gain * x_error
    state[_Z] += position_gain * z_error
    state[_X_RATE] += rate_gain * x_error
    state[_Z_RATE] += rate_gain * z_error
    state[_RATE_VARIANCE] -= rate_gain * state[_COVARIANCE]
    state[_POSITION_VARIANCE:_RATE_VARIANCE] *= 1 - position_gain
    state[_WIDTH] += is_measured * measurement.width_gain * (measurement.width - state[_WIDTH])
    state[_MISSED] *= ~is_detected


def _correct_velocity(state: Array, flow: BoxFlow, focal_length: float) -> None:
    """Apply the Kalman update with `flow` in place to one track's `state`."""
    x, z, x_rate, z_rate, position_variance, covariance, rate_variance = state[:_WIDTH].tolist()
    x_error = flow.x_velocity / focal_length * z - flow.growth_rate * x - x_rate
    z_error = -flow.growth_rate * z - z_rate
    variance = rate_variance + (flow.growth_sigma * z) ** 2
    position_gain = covariance / variance
    rate_gain = rate_variance / variance
    state[:_WIDTH] = (
        x + position_gain * x_error,
        max(z + position_gain * z_error, _MIN_DISTANCE_M),
        x_rate + rate_gain * x_error,
        z_rate + rate_gain * z_error,
        position_variance - position_gain * covariance,
        covariance * (1 - rate_gain),
        rate_variance * (1 - rate_gain),
    )


def _initialize_state(state: Array, measurement: _Measurement, is_new: Array) -> None:
    """Start the columns of `state` where `is_new` at `measurement`, with an unknown velocity."""
    initial = np.zeros_like(state)
    initial[_X] = measurement.x
    initial[_Z] = measurement.z
    initial[_WIDTH] = measurement.width
    initial[_POSITION_VARIANCE] = measurement.relative_variance * measurement.z**2
    initial[_RATE_VARIANCE] = _INITIAL_SPEED_SIGMA_MPS**2
    np.copyto(state, initial, where=is_new)
