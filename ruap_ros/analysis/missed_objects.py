"""The attended objects that a driver's gaze has not visited since they came into view."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.frame import SECOND
from ruap_ros.core.labels import STOP_REASONS
from ruap_ros.core.prediction import ROAD, Prediction
from ruap_ros.core.timing import MAX_GAP_S, compute_dt
from ruap_ros.sources.gaze import GazeSample
from ruap_ros.sources.synchronizer import TimeSynchronizer

GAZE_TIMEOUT_S = 0.5
"""Gaze is silent if no sample is this near to a frame. A blink is shorter."""
_MIN_ATTENTION_PEAK = 0.5
"""An object is attended once the heatmap in its box reaches this fraction of its maximum."""
_ATTENTION_HOLD_S = 0.5
_GAZE_MARGIN_FRACTION = 0.03
"""Gaze visits a box from this fraction of the frame's width outside it: about 2 degrees."""
_MAX_NORMALIZED_COORDINATE = 2.0
"""Pixel coordinates up to this magnitude are normalized ones, or a tracker's placeholder."""
_MAX_LEAD_S = 0.02
"""A sample that is further ahead of the newest frame waits for a later frame."""
_MAX_PENDING_SAMPLES = 4096
_MAX_BUFFERED_FRAMES = 128


class MissedObject(NamedTuple):
    """An index into `Prediction.objects`, and how long the gaze is known to have missed it."""

    object_index: int
    unseen_duration_s: float


@dataclass
class _GazeHistory:
    """What is known about one tracked object. Times are stamps in seconds."""

    unseen_since: float
    last_detected: float
    last_attended: float = -math.inf
    is_visited: bool = False


class _FrameBoxes(NamedTuple):
    histories: list[_GazeHistory]
    corners: Array
    """N x (x0, y0, x1, y1) in source pixels, with the gaze margin."""

    def mark_visited(self, points: Array) -> None:
        """Mark the objects whose box contains one of the M x 2 `points`."""
        points = points[:, None]
        is_inside = (points >= self.corners[:, :2]) & (points <= self.corners[:, 2:])
        for index in np.flatnonzero(is_inside.all(axis=2).any(axis=0)):
            self.histories[index].is_visited = True


class MissedObjectDetector:
    """Follows one camera. Call `add_gaze` for each sample and `find_missed_objects` for each frame.

    A sample may arrive before its frame or up to GAZE_TIMEOUT_S after it, and on another thread.
    """

    def __init__(self) -> None:
        self._pending: deque[GazeSample] = deque(maxlen=_MAX_PENDING_SAMPLES)
        self._frames = TimeSynchronizer[_FrameBoxes](
            round(GAZE_TIMEOUT_S * SECOND), _MAX_BUFFERED_FRAMES
        )
        self._histories: dict[int, _GazeHistory] = {}
        self._previous_stamp: float | None = None
        self._nearest_gaze_stamp = -math.inf
        self.has_normalized_gaze = False
        """Whether the latest sample was set aside because it is in 0..1 and not in pixels."""

    def add_gaze(self, sample: GazeSample) -> None:
        """Queue one `sample` of the eye tracker."""
        if not len(sample.points):
            return
        # Normalized gaze is not rescaled, because trackers disagree on the direction of y.
        magnitude = float(np.abs(sample.points).max())
        if sample.in_pixels and magnitude <= _MAX_NORMALIZED_COORDINATE:
            self.has_normalized_gaze = bool(np.any(sample.points % 1))
            return
        self.has_normalized_gaze = False
        self._pending.append(sample)

    def find_missed_objects(
        self, prediction: Prediction, stamp: float
    ) -> list[MissedObject] | None:
        """Return the missed objects by decreasing attention, or None without usable gaze.

        `prediction` is in the pixels of the gaze, and `stamp` is in seconds on its clock.
        """
        histories = self._add_frame(prediction, stamp)
        self._apply_pending_gaze(prediction.size, stamp)
        if abs(stamp - self._nearest_gaze_stamp) > GAZE_TIMEOUT_S:
            for history in histories:
                history.unseen_since = stamp
            return None
        unseen = [index for index, history in enumerate(histories) if not history.is_visited]
        for index in _select_attended(prediction, unseen):
            histories[index].last_attended = stamp
        return [
            MissedObject(index, stamp - histories[index].unseen_since)
            for index in unseen
            if stamp - histories[index].last_attended <= _ATTENTION_HOLD_S
        ]

    def _add_frame(self, prediction: Prediction, stamp: float) -> list[_GazeHistory]:
        """Buffer the boxes of `prediction`, and return the history of each of its objects."""
        if prediction.view != ROAD or compute_dt(self._previous_stamp, stamp) is None:
            self._frames.reset()
            self._histories.clear()
        self._previous_stamp = stamp
        histories = []
        for item in prediction.objects:
            history = _GazeHistory(unseen_since=stamp, last_detected=stamp)
            if item.id is not None:
                history = self._histories.setdefault(item.id, history)
                history.last_detected = stamp
            histories.append(history)
        self._histories = {
            object_id: history
            for object_id, history in self._histories.items()
            if stamp - history.last_detected <= 2 * MAX_GAP_S
        }
        boxes = [
            (box.x, box.y, box.x + box.width, box.y + box.height) for box in prediction.objects
        ]
        margin = _GAZE_MARGIN_FRACTION * prediction.size[0]
        corners = np.reshape(boxes, (-1, 4)) + np.array([-margin, -margin, margin, margin])
        self._frames.add_item(_FrameBoxes(histories, corners), round(stamp * SECOND))
        return histories

    def _apply_pending_gaze(self, size: tuple[int, int], stamp: float) -> None:
        """Test each queued sample up to `stamp` against the boxes of its nearest frame."""
        early_samples = []
        points_by_frame: dict[int, tuple[_FrameBoxes, list[Array]]] = {}
        for sample in [self._pending.popleft() for _ in range(len(self._pending))]:
            lead = sample.stamp - stamp
            if abs(lead) < abs(self._nearest_gaze_stamp - stamp):
                self._nearest_gaze_stamp = sample.stamp
            if lead > _MAX_LEAD_S:
                if lead <= 2 * MAX_GAP_S:
                    early_samples.append(sample)
            elif match := self._frames.find_nearest(round(sample.stamp * SECOND)):
                _, points = points_by_frame.setdefault(match.stamp, (match.value, []))
                points.append(sample.points if sample.in_pixels else sample.points * size)
        self._pending.extendleft(reversed(early_samples))
        for frame, points in points_by_frame.values():
            frame.mark_visited(np.concatenate(points))


def _select_attended(prediction: Prediction, indices: Sequence[int]) -> list[int]:
    """Return those of the object `indices` that are attended, or that are a reason to stop."""
    if not indices:
        return []
    hazards = {
        index
        for reason, cited in prediction.decision.objects.items()
        if reason in STOP_REASONS
        for index in cited
    }
    objects = [prediction.objects[index] for index in indices]
    attention = prediction.attention_in([(box.x, box.y, box.width, box.height) for box in objects])
    return [
        index
        for index, (_, peak) in zip(indices, attention, strict=True)
        if peak >= _MIN_ATTENTION_PEAK or index in hazards
    ]
