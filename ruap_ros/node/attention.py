"""The `attention` lifecycle node."""

import gc
import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.utilities import get_rmw_implementation_identifier

from ruap_ros.core.errors import RuapError
from ruap_ros.model.backends.cpu import choose_thread_count
from ruap_ros.node.camera_pipeline import CameraPipeline, ReceivedImage
from ruap_ros.node.declaration import declare_parameters
from ruap_ros.node.marker_publisher import TRANSFORM_TOPIC, TRANSFORM_TYPE
from ruap_ros.node.middleware import supports_acknowledgements
from ruap_ros.node.parameters import DYNAMIC_PARAMETERS, NODE_NAME, Parameters
from ruap_ros.node.rclpy_adapter import reject_invalid_transitions
from ruap_ros.node.sensors import SpeedInput
from ruap_ros.node.session import (
    build_qos_profile,
    describe_missing_package,
    get_message_class,
    open_ros_session,
    spin_until_stopped,
)
from ruap_ros.node.worker import InferenceWorker
from ruap_ros.outputs.markers import MARKER_ARRAY_TYPE
from ruap_ros.outputs.messages import (
    OK,
    OUTPUT_TOPICS,
    OutputTopics,
    build_diagnostic_status,
    get_output_topics,
)
from ruap_ros.predictor import Predictor
from ruap_ros.sources.serialization import (
    DETECTIONS,
    IMAGE_TYPES,
    build_header,
    build_message,
    serialize_message,
)
from ruap_ros.sources.topics import is_output

_MATCH_PERIOD_S = 0.2
_DIAGNOSTICS_PERIOD_S = 0.5
_LOG_DELAY_S = 3.0
"""A diagnostic message is logged once it has persisted for this long."""


class _RosLogHandler(logging.Handler):
    """Forwards Python log records to the ROS `logger`."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())


class AttentionNode(LifecycleNode):  # type: ignore[misc]
    """Configuring loads the model; activating subscribes to the cameras.

    `node_options` are rclpy's, such as `namespace` and `cli_args`.
    """

    def __init__(self, **node_options: Any) -> None:
        super().__init__(NODE_NAME, **node_options)
        self.settings = declare_parameters(self)
        self._configure_error: RuapError | None = None
        self._predictor: Predictor | None = None
        self._worker: InferenceWorker | None = None
        self._cameras: list[CameraPipeline] = []
        self._problems: dict[str, tuple[str, float]] = {}
        """For each camera, its diagnostic message and the time at which that appeared."""
        self._diagnostics_publisher = self.create_publisher(
            DiagnosticArray, "/diagnostics", build_qos_profile(10)
        )
        self.add_on_set_parameters_callback(self._on_set_parameters)
        reject_invalid_transitions(self)
        # A steady clock keeps these timers running while a bag is paused.
        clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(_MATCH_PERIOD_S, self._match_publishers, clock=clock)
        self.create_timer(_DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, clock=clock)

    def apply_autostart(self) -> None:
        """Configure and activate the node, if `autostart` is set. Raises RuapError."""
        if not self.settings.autostart:
            return
        if self.trigger_configure() != TransitionCallbackReturn.SUCCESS:
            raise self._configure_error or RuapError("the node failed to configure; see its log")
        self.trigger_activate()

    def on_configure(self, _state: Any) -> Any:
        settings = self.settings
        try:
            predictor = self._load_predictor()
        except RuapError as error:
            # `apply_autostart` raises the error; under a lifecycle manager it is logged.
            self._configure_error = error
            if self.executor:
                self.get_logger().error(str(error))
            return TransitionCallbackReturn.FAILURE
        output_topics = get_output_topics(predictor.bundle)
        speed_input = SpeedInput(self, settings.speed_topics)
        self._predictor = predictor
        self._cameras = [
            CameraPipeline(
                self,
                config,
                output_topics,
                self._submit_image,
                speed_input,
                predictor.cameras[config.image_topic],
            )
            for config in settings.get_camera_configs(self.get_namespace())
        ]
        backend = predictor.backend
        self.get_logger().info(
            f"model {settings.model} on the {backend.name} back end ({backend.precision}), "
            f"for {', '.join(camera.topic for camera in self._cameras)}; "
            f"speed from {', '.join(settings.speed_topics) or 'no topic'}"
        )
        self._log_unavailable_features(output_topics)
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, _state: Any) -> Any:
        assert self._predictor is not None
        self._predictor.reset()
        self._worker = InferenceWorker(self._predictor, lambda: self.settings, self.get_logger())
        self._match_publishers()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, _state: Any) -> Any:
        for camera in self._cameras:
            camera.unsubscribe()
        if self._worker:
            self._worker.stop_threads()
        self._worker = None
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        self.on_deactivate(state)
        for camera in self._cameras:
            camera.close()
        self._cameras = []
        self._predictor = None
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _on_set_parameters(self, parameters: Sequence[Any]) -> Any:
        changes = {item.name: item.value for item in parameters}
        try:
            requested = Parameters.from_values(self.settings.model_dump() | changes)
        except RuapError as error:
            return SetParametersResult(successful=False, reason=str(error))
        for name, value in requested:
            is_locked = self._predictor is not None and name not in DYNAMIC_PARAMETERS
            if is_locked and value != getattr(self.settings, name):
                reason = f"{name} changes only while unconfigured; deactivate and cleanup first"
                return SetParametersResult(successful=False, reason=reason)
        self.settings = requested
        return SetParametersResult(successful=True)

    def _load_predictor(self) -> Predictor:
        settings = self.settings
        predictor = Predictor(
            settings.model,
            settings.backend,
            threads=settings.threads or choose_thread_count(len(settings.image_topics)),
            depth_model=settings.depth_model,
            camera=settings.load_camera_settings(self.get_namespace()),
        )
        if settings.depth_topics:
            predictor.require_depth_support("depth_topics")
        if settings.gaze_topics and "objects" not in predictor.heads:
            raise RuapError(
                f"gaze_topics needs a model that detects objects, and {settings.model!r} does not; "
                "choose default"
            )
        return predictor

    def _log_unavailable_features(self, output_topics: OutputTopics) -> None:
        """Name each topic that cannot be published, with the cause."""
        logger = self.get_logger()
        message_types = {name: topic.message_type for name, topic in output_topics.items()}
        message_types |= {"markers": MARKER_ARRAY_TYPE, TRANSFORM_TOPIC: TRANSFORM_TYPE}
        if self.settings.detection_topics:
            message_types["ranked"] = DETECTIONS
        if self.settings.gaze_topics:
            message_types["missed"] = DETECTIONS
        topics_by_cause = defaultdict(list)
        for name, message_type in message_types.items():
            if not get_message_class(message_type):
                topics_by_cause[describe_missing_package(message_type)].append(name)
        for cause, names in topics_by_cause.items():
            logger.warning(f"cannot publish {', '.join(names)}: {cause}")
        if names := [name for name in OUTPUT_TOPICS if name not in output_topics]:
            logger.info(f"cannot publish {', '.join(names)}: the model has no such output")
        middleware = get_rmw_implementation_identifier()
        if not supports_acknowledgements(middleware):
            logger.info(f"cannot detect slow subscribers: {middleware} has no acknowledgements")

    def _submit_image(self, image: ReceivedImage) -> None:
        if self._worker:
            self._worker.submit_image(image)

    def _match_publishers(self) -> None:
        if self._worker:
            for camera in self._cameras:
                camera.match_publishers()

    def _list_image_topics(self) -> list[str]:
        """Return the published image topics, except the results of this package."""
        return [
            topic
            for topic, message_types in self.get_topic_names_and_types()
            if set(message_types) & set(IMAGE_TYPES)
            and not is_output(topic)
            and self.count_publishers(topic)
        ]

    def _publish_diagnostics(self) -> None:
        node_name = self.get_fully_qualified_name()
        state = "unconfigured"
        model_values: dict[str, object] = {}
        if self._predictor:
            state = "active" if self._worker else "inactive"
            model_values = {
                "model": self.settings.model,
                "backend": self._predictor.backend.name,
                "precision": self._predictor.backend.precision,
            }
        statuses = [build_diagnostic_status(OK, node_name, state, node_name, model_values)]
        if self._worker:
            statuses += [self._build_status(camera, model_values) for camera in self._cameras]
        header = build_header(self.get_clock().now().nanoseconds, "")
        message = build_message("diagnostic_msgs/DiagnosticArray", header, statuses)
        self._diagnostics_publisher.publish(serialize_message(message))

    def _build_status(self, camera: CameraPipeline, model_values: dict[str, object]) -> Any:
        now = time.monotonic()
        image_topics = [] if camera.diagnostics.subscription else self._list_image_topics()
        status = camera.diagnostics.get_status(now, self.settings.silence_timeout, image_topics)
        self._log_persistent_problem(
            camera.topic, "" if status.level == OK else status.message, now
        )
        name = f"{self.get_fully_qualified_name()}: {camera.topic}"
        values = status.values | camera.input_values | model_values
        return build_diagnostic_status(status.level, name, status.message, camera.topic, values)

    def _log_persistent_problem(self, topic: str, message: str, now: float) -> None:
        """Log the diagnostic `message` of the camera on `topic` once, after _LOG_DELAY_S."""
        previous_message, start_time = self._problems.get(topic, ("", now))
        if message != previous_message:
            start_time = now
        if message and now - start_time > _LOG_DELAY_S:
            self.get_logger().warning(f"{topic}: {message}")
            start_time = math.inf
        self._problems[topic] = (message, start_time)


def run_node(arguments: Sequence[str]) -> None:
    """Run the node with the ROS command line `arguments` until a signal arrives.

    Raises:
        RuapError: The node cannot start.
    """
    with open_ros_session(arguments) as stop_event:
        node = AttentionNode()
        logging.getLogger("ruap_ros").handlers = [_RosLogHandler(node.get_logger())]
        try:
            node.apply_autostart()
            # A full collection over the objects of start-up would take as long as a frame.
            gc.freeze()
            spin_until_stopped(node, stop_event)
        finally:
            node.on_cleanup(None)
            node.destroy_node()
