"""The result topics that need a second input topic: `ranked` and `missed`."""

import threading
import time
from abc import ABC, abstractmethod
from typing import Any

from ruap_ros.analysis.detection_ranking import BoxSpace, DetectionRanker
from ruap_ros.analysis.missed_objects import GAZE_TIMEOUT_S, MissedObjectDetector
from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import SECOND
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.node.parameters import CameraConfig
from ruap_ros.node.publisher import ResultPublisher, WarningCallback
from ruap_ros.node.session import describe_missing_package, get_message_class
from ruap_ros.node.subscription import PolledSubscription, ReceivedMessage, Subscription
from ruap_ros.outputs.messages import build_object_detections
from ruap_ros.sources.gaze import GAZE_TYPES, GazeSample, parse_gaze_sample
from ruap_ros.sources.serialization import (
    DETECTIONS,
    deserialize_message,
    get_stamp,
    serialize_message,
)

_DETECTOR_TIMEOUT_S = 5.0
_GAZE_QUEUE_DEPTH = 256
"""The samples that a 1,000 Hz tracker sends between two polls."""


class AuxiliaryProcessor(ABC):
    """Combines the messages of `subscription` with a camera's results, and publishes detections.

    The output topic is `name` under `prefix`, and `warn` is called about problems of the input.
    """

    name: str

    def __init__(
        self, node: Any, subscription: Subscription, prefix: str, warn: WarningCallback
    ) -> None:
        self._subscription = subscription
        self._warn = warn
        self._publisher = ResultPublisher(node, DETECTIONS, f"{prefix}/{self.name}", warn)
        self._has_output_type = get_message_class(DETECTIONS) is not None
        self._last_receive_time = time.monotonic()

    def match_publishers(self) -> None:
        """Match the input's publishers, and report what prevents that."""
        self._subscription.match_publishers()
        if not self._has_output_type:
            self._report_problem(describe_missing_package(DETECTIONS))
        if not self._subscription.is_matched:
            self._report_problem(self._subscription.type_error or "nobody publishes this topic")

    def unsubscribe(self) -> None:
        self._subscription.unsubscribe()

    def close(self) -> None:
        self._publisher.close()

    def on_image(self, stamp: int) -> None:  # noqa: B027
        """Handle the `stamp` of each received frame, in nanoseconds."""

    @abstractmethod
    def on_result(self, result: FrameResult, received_time: float) -> None:
        """Handle `result` on a worker thread. `received_time` is in monotonic seconds."""

    @abstractmethod
    def _process_message(self, received: ReceivedMessage) -> None:
        """Handle one message of the input topic. Raises FrameError."""

    def _on_message(self, received: ReceivedMessage) -> None:
        self._last_receive_time = received.time
        try:
            self._process_message(received)
        except FrameError as error:
            self._report_problem(f"bad message: {error}")

    def _report_problem(self, message: str) -> None:
        self._warn(f"{self.name}: {self._subscription.topic}: {message}")


class RankedDetectionsPublisher(AuxiliaryProcessor):
    """Publishes the detections of `config.detection_topic` by descending attention."""

    name = "ranked"

    def __init__(self, node: Any, config: CameraConfig, warn: WarningCallback) -> None:
        subscription = Subscription(node, config.detection_topic, [DETECTIONS], self._on_message)
        super().__init__(node, subscription, config.output_prefix, warn)
        self._lock = threading.Lock()
        box_space = BoxSpace.from_text(config.detection_size)
        self._ranker = DetectionRanker(box_space, self._report_problem)

    def on_image(self, stamp: int) -> None:
        with self._lock:
            self._ranker.record_frame_stamp(stamp)

    def on_result(self, result: FrameResult, received_time: float) -> None:
        now = time.monotonic()
        with self._lock:
            self._publish_messages(self._ranker.add_frame(result.header, result.prediction, now))
        if not self._subscription.is_matched:
            self._last_receive_time = now
        elif now - self._last_receive_time > _DETECTOR_TIMEOUT_S:
            self._report_problem(f"the detector has sent nothing for {_DETECTOR_TIMEOUT_S:g} s")

    def _process_message(self, received: ReceivedMessage) -> None:
        with self._lock:
            self._publish_messages(self._ranker.add_detections(received.data, received.time))

    def _publish_messages(self, messages: list[bytes]) -> None:
        for message in messages:
            if self._publisher.has_subscribers:
                self._publisher.publish_message(message)


class MissedObjectsPublisher(AuxiliaryProcessor):
    """Publishes the attended objects that the gaze on `config.gaze_topic` has not visited."""

    name = "missed"

    def __init__(self, node: Any, config: CameraConfig, warn: WarningCallback) -> None:
        self._gaze = PolledSubscription(
            node, config.gaze_topic, GAZE_TYPES, self._on_message, depth=_GAZE_QUEUE_DEPTH
        )
        super().__init__(node, self._gaze, config.output_prefix, warn)
        self._detector = MissedObjectDetector()
        self._latest_sample: GazeSample | None = None
        self._has_frame_stamps = True
        self._clock_offset_s = 0.0
        """Converts a receive time to the frames' clock, for gaze that has no stamp."""

    def on_result(self, result: FrameResult, received_time: float) -> None:
        self._has_frame_stamps = bool(result.stamp)
        stamp_s = result.stamp or received_time
        self._clock_offset_s = stamp_s - received_time
        self._gaze.poll_messages()
        missed_objects = self._detector.find_missed_objects(result.prediction, stamp_s)
        if missed_objects is None:
            self._report_problem(self._describe_missing_gaze(stamp_s))
        elif self._publisher.has_subscribers:
            indices = [missed.object_index for missed in missed_objects]
            message = build_object_detections(result.header, result.prediction, indices)
            self._publisher.publish_message(serialize_message(message))

    def _process_message(self, received: ReceivedMessage) -> None:
        message = deserialize_message(received.data, received.message_type)
        stamp_s = get_stamp(message.header) / SECOND
        if not (stamp_s and self._has_frame_stamps):
            stamp_s = received.time + self._clock_offset_s
        self._latest_sample = parse_gaze_sample(message, stamp_s)
        self._detector.add_gaze(self._latest_sample)

    def _describe_missing_gaze(self, stamp_s: float) -> str:
        """Return why there is no usable gaze for the frame at `stamp_s`."""
        summary = "gaze is silent, so nothing is called missed"
        sample = self._latest_sample
        if sample is None or time.monotonic() - self._last_receive_time > GAZE_TIMEOUT_S / 2:
            return summary
        if self._detector.has_normalized_gaze:
            return "gaze stays in 0..1; publish it in the pixels of the camera's frames"
        if not len(sample.points) or abs(sample.stamp - stamp_s) <= GAZE_TIMEOUT_S:
            return f"{summary}: its messages hold no point"
        side = "ahead of" if sample.stamp > stamp_s else "behind"
        return (
            f"{summary}: its stamps match no frame, as they are {side} the camera's; use one clock"
        )
