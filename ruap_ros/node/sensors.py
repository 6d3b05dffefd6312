"""Subscriptions to the inputs that accompany a frame: speed, depth and calibration.

Validation is the same code as for bags. Each `read_*` method runs on a worker thread, and reports
through `warn` what it repaired or ignored.
"""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import SECOND
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.node.publisher import WarningCallback
from ruap_ros.node.subscription import PolledSubscription, ReceivedMessage
from ruap_ros.sources.calibration import CalibrationTracker
from ruap_ros.sources.sensors import DEPTH_TOLERANCE, decode_depth
from ruap_ros.sources.serialization import (
    CAMERA_INFO,
    IMAGE_TYPES,
    deserialize_message,
    read_leading_stamp,
)
from ruap_ros.sources.speed import SPEED_TYPES, SpeedEstimator
from ruap_ros.sources.speed_topics import select_speed
from ruap_ros.sources.synchronizer import TimeSynchronizer
from ruap_ros.sources.topics import list_camera_info_topics

_SPEED_QUEUE_DEPTH = 64
"""The messages that a 300 Hz sensor sends between two polls."""
_DEPTH_IMAGE_COUNT = 3
_STAMP_END_OFFSET = 12
"""In a serialized message that starts with a header."""


def _to_nanoseconds(seconds: float) -> int:
    return round(seconds * SECOND)


def _describe_missing_input(subscription: PolledSubscription) -> str:
    cause = subscription.type_error or "no usable message there is near the frame's stamp"
    return f"going without {subscription.topic}: {cause}"


class SpeedInput:
    """The vehicle's speed, from `topics` in order of preference. Cameras may share one."""

    def __init__(self, node: Any, topics: Sequence[str]) -> None:
        self._lock = threading.Lock()
        self._estimators = [SpeedEstimator(topic) for topic in topics]
        self.subscriptions = [
            PolledSubscription(
                node,
                topic,
                SPEED_TYPES,
                partial(self._on_message, estimator),
                depth=_SPEED_QUEUE_DEPTH,
            )
            for topic, estimator in zip(topics, self._estimators, strict=True)
        ]

    def read_speed(
        self, stamp: int, received_time: float, warn: WarningCallback
    ) -> tuple[float | None, str]:
        """Return a frame's speed in metres a second and its topic, or None and an empty name.

        `stamp` is the frame's, in nanoseconds, and `received_time` is in monotonic seconds.
        """
        for subscription in self.subscriptions:
            subscription.poll_messages()
        received = _to_nanoseconds(received_time)
        with self._lock:
            speeds = [estimator.get_speed(stamp, received) for estimator in self._estimators]
            warnings = [estimator.warning for estimator in self._estimators]
        selected_index = select_speed(speeds)
        if selected_index is not None:
            topic = self.subscriptions[selected_index].topic
            if warnings[selected_index]:
                warn(f"speed: {topic}: {warnings[selected_index]}")
            return speeds[selected_index], topic
        for subscription, warning in zip(self.subscriptions, warnings, strict=True):
            if warning:
                warn(f"going without {subscription.topic}: {warning}")
            else:
                warn(_describe_missing_input(subscription))
        return None, ""

    def _on_message(self, estimator: SpeedEstimator, received: ReceivedMessage) -> None:
        try:
            message = deserialize_message(received.data, received.message_type)
        except FrameError:
            return
        with self._lock:
            estimator.add_message(message, _to_nanoseconds(received.time))


class DepthInput:
    """One camera's depth images on `topic`, which stay serialized until a frame needs one."""

    def __init__(self, node: Any, topic: str) -> None:
        self._lock = threading.Lock()
        self._images = TimeSynchronizer[ReceivedMessage](
            _to_nanoseconds(DEPTH_TOLERANCE), _DEPTH_IMAGE_COUNT
        )
        self.subscription = PolledSubscription(
            node, topic, IMAGE_TYPES, self._on_message, depth=_DEPTH_IMAGE_COUNT
        )

    def read_depth(self, stamp: int, received_time: float, warn: WarningCallback) -> Array | None:
        """Return the depth in metres nearest to the frame's `stamp` or `received_time`, if any."""
        self.subscription.poll_messages()
        with self._lock:
            match = self._images.find_nearest(stamp, _to_nanoseconds(received_time))
        if match is None:
            warn(_describe_missing_input(self.subscription))
            return None
        try:
            return decode_depth(deserialize_message(match.value.data, match.value.message_type))
        except FrameError as error:
            warn(f"going without {self.subscription.topic}: {error}")
            return None

    def _on_message(self, received: ReceivedMessage) -> None:
        stamp = read_leading_stamp(received.data)
        with self._lock:
            self._images.add_item(received, stamp, _to_nanoseconds(received.time))


class CalibrationInput:
    """A camera's intrinsics, from the `camera_info` topic that belongs to `image_topic`."""

    def __init__(self, node: Any, image_topic: str, warn: WarningCallback) -> None:
        remapped_topic = node.resolve_topic_name(image_topic)
        self.topic = ""
        """The topic of the latest message."""
        self._warn = warn
        self._lock = threading.Lock()
        self._tracker = CalibrationTracker(remapped_topic)
        self._last_body = b""
        self._subscriptions = [
            PolledSubscription(
                node, topic, [CAMERA_INFO], partial(self._on_message, topic), depth=1, latched=True
            )
            for topic in list_camera_info_topics(remapped_topic)
        ]

    def match_publishers(self) -> None:
        """Subscribe to the first of the candidate topics that has a publisher."""
        is_matched = False
        for subscription in self._subscriptions:
            if is_matched:
                subscription.unsubscribe()
            else:
                subscription.match_publishers()
                is_matched = subscription.is_matched

    def unsubscribe(self) -> None:
        for subscription in self._subscriptions:
            subscription.unsubscribe()

    def read_intrinsics(self, image_size: tuple[int, int]) -> CameraIntrinsics | None:
        """Return the validated intrinsics for frames of `image_size`, as width and height."""
        for subscription in self._subscriptions:
            subscription.poll_messages()
        with self._lock:
            intrinsics = self._tracker.get_intrinsics(image_size)
            if self._tracker.warning:
                self._warn(f"calibration: {self.topic}: {self._tracker.warning}")
        return intrinsics

    def _on_message(self, topic: str, received: ReceivedMessage) -> None:
        # Usually only the stamp changes, and parsing can be skipped.
        body = received.data[_STAMP_END_OFFSET:]
        if body == self._last_body:
            return
        try:
            message = deserialize_message(received.data, received.message_type)
        except FrameError as error:
            self._warn(f"going without {topic}: {error}")
            return
        with self._lock:
            self._tracker.add_message(message)
            self._last_body = body
            self.topic = topic
