"""One camera's subscriptions, result topics and diagnostics."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
from rclpy.utilities import get_rmw_implementation_identifier

from ruap_ros.core.camera import DEFAULT_CAMERA_SETTINGS, Camera
from ruap_ros.core.cues import Cues
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.node.auxiliary_processors import (
    AuxiliaryProcessor,
    MissedObjectsPublisher,
    RankedDetectionsPublisher,
)
from ruap_ros.node.diagnostics import CameraDiagnostics
from ruap_ros.node.frame_loss import LostFrameCounter
from ruap_ros.node.marker_publisher import MarkerPublisher
from ruap_ros.node.middleware import get_large_message_hint
from ruap_ros.node.parameters import CameraConfig
from ruap_ros.node.publisher import ResultPublisher
from ruap_ros.node.sensors import CalibrationInput, DepthInput, SpeedInput
from ruap_ros.node.subscription import ReceivedMessage, Subscription
from ruap_ros.outputs.messages import OutputTopics, OverlayStyle
from ruap_ros.sources.serialization import (
    IMAGE_TYPES,
    get_stamp,
    read_leading_stamp,
    serialize_message,
)

_FINGERPRINT_SIZE = (64, 36)


class ReceivedImage(NamedTuple):
    """A serialized image with its camera."""

    camera: "CameraPipeline"
    message: ReceivedMessage


class CameraPipeline:
    """Receives the inputs of one camera, and publishes its results.

    Args:
        node: The rclpy node.
        config: The camera's topics.
        output_topics: The result topics to advertise under `config.output_prefix`.
        on_image: Called on the executor's thread with each image.
        speed_input: The vehicle's speed, which the node's cameras share.
        settings: The camera's settings, from its file.
    """

    def __init__(
        self,
        node: Any,
        config: CameraConfig,
        output_topics: OutputTopics,
        on_image: Callable[[ReceivedImage], None],
        speed_input: SpeedInput | None = None,
        settings: Camera = DEFAULT_CAMERA_SETTINGS,
    ) -> None:
        self.topic = config.image_topic
        self.settings = settings
        middleware_hint = get_large_message_hint(get_rmw_implementation_identifier())
        self.diagnostics = CameraDiagnostics(time.monotonic(), middleware_hint)
        self.input_values = _describe_inputs(Cues(), "", "")
        """The diagnostic values that name the speed and the calibration of the latest frame."""
        self._logger = node.get_logger()
        self._prefix = prefix = config.output_prefix
        self._on_image = on_image
        warn = self._record_warning

        self._loss_counter = LostFrameCounter()
        self._images = Subscription(
            node,
            self.topic,
            IMAGE_TYPES,
            self._on_message,
            on_loss=self._loss_counter.add_loss_event,
        )
        self._speed_input = speed_input
        self._depth_input = DepthInput(node, config.depth_topic) if config.depth_topic else None
        self._calibration_input = CalibrationInput(node, self.topic, warn)

        self._publishers = [
            (ResultPublisher(node, output.message_type, f"{prefix}/{name}", warn), output)
            for name, output in output_topics.items()
        ]
        self._markers = MarkerPublisher(node, prefix, warn)
        self._processors: list[AuxiliaryProcessor] = []
        if config.detection_topic:
            self._processors.append(RankedDetectionsPublisher(node, config, warn))
        if config.gaze_topic:
            self._processors.append(MissedObjectsPublisher(node, config, warn))

        self._inputs: list[Subscription | CalibrationInput | AuxiliaryProcessor] = [
            self._calibration_input,
            *self._processors,
        ]
        if speed_input:
            self._inputs += speed_input.subscriptions
        if self._depth_input:
            self._inputs.append(self._depth_input.subscription)

    def match_publishers(self) -> None:
        """Subscribe to each input with the type and QoS that its publishers have now."""
        for auxiliary_input in self._inputs:
            auxiliary_input.match_publishers()
        images = self._images
        images.match_publishers()
        now = time.monotonic()
        if images.is_matched and images.description != self.diagnostics.subscription:
            self._logger.info(f"{self.topic} ({images.description}) -> {self._prefix}/...")
        self.diagnostics.update_subscription(images.description, images.type_error, now)
        if lost_count := self._loss_counter.take_lost_count(images.publisher_ids):
            self.diagnostics.record_lost(lost_count, now)

    def read_cues(self, stamp: int, received_time: float, image_size: tuple[int, int]) -> Cues:
        """Return the speed, depth and intrinsics of a frame; None for each that is unusable.

        Args:
            stamp: The frame's header stamp, in nanoseconds.
            received_time: Its receive time, in monotonic seconds.
            image_size: Its width and height, as it was sent.
        """
        warn = self._record_warning
        cues = Cues()
        speed_topic = ""
        if self._speed_input:
            speed, speed_topic = self._speed_input.read_speed(stamp, received_time, warn)
            cues = cues._replace(speed=speed)
        if self._depth_input:
            cues = cues._replace(depth=self._depth_input.read_depth(stamp, received_time, warn))
        if not self.settings.fov:
            cues = cues._replace(lens=self._calibration_input.read_intrinsics(image_size))
        self.input_values = _describe_inputs(cues, speed_topic, self._calibration_input.topic)
        return cues

    def publish_result(
        self, result: FrameResult, style: OverlayStyle, received_time: float
    ) -> None:
        """Build and publish the messages of `result` on the topics that have subscribers."""
        for processor in self._processors:
            processor.on_result(result, received_time)
        for publisher, output in self._publishers:
            if publisher.has_subscribers:
                publisher.publish_message(serialize_message(output.build_message(result, style)))
        self._markers.publish_result(result)
        assert result.load_image is not None
        fingerprint = cv2.resize(result.load_image(), _FINGERPRINT_SIZE).tobytes()
        self.diagnostics.record_processed(
            result.prediction,
            get_stamp(result.header),
            fingerprint,
            received_time,
            time.monotonic(),
        )

    def unsubscribe(self) -> None:
        """Destroy all subscriptions, until the next `match_publishers`."""
        self._images.unsubscribe()
        self._loss_counter.reset()
        for auxiliary_input in self._inputs:
            auxiliary_input.unsubscribe()
        self.diagnostics.update_subscription("", "", time.monotonic())

    def close(self) -> None:
        self.unsubscribe()
        for publisher, _ in self._publishers:
            publisher.close()
        for processor in self._processors:
            processor.close()
        self._markers.close()

    def _record_warning(self, message: str) -> None:
        self.diagnostics.record_warning(message, time.monotonic())

    def _on_message(self, message: ReceivedMessage) -> None:
        stamp = read_leading_stamp(message.data)
        self.diagnostics.record_received(message.time)
        self._loss_counter.add_frame(stamp, message.sequence_number)
        for processor in self._processors:
            processor.on_image(stamp)
        self._on_image(ReceivedImage(self, message))


def _describe_inputs(cues: Cues, speed_topic: str, camera_info_topic: str) -> dict[str, object]:
    return {
        "calibrated": cues.lens is not None,
        "camera_info_topic": camera_info_topic if cues.lens else "",
        "speed": "" if cues.speed is None else round(cues.speed, 2),
        "speed_topic": speed_topic,
    }
