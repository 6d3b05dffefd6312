"""The topics of RViz's 3-D view: the markers, and a TF frame on the road below the camera."""

import math
import time
from typing import Any

from ruap_ros.core.frame_result import FrameResult
from ruap_ros.node.publisher import ResultPublisher, WarningCallback
from ruap_ros.node.session import build_qos_profile, get_message_class
from ruap_ros.outputs.markers import MARKER_ARRAY_TYPE, build_marker_array, build_road_transform
from ruap_ros.sources.serialization import serialize_message

TRANSFORM_TOPIC = "/tf_static"
TRANSFORM_TYPE = "tf2_msgs/msg/TFMessage"
_TRANSFORM_PERIOD_S = 1.0
"""RViz clears its transforms when a bag loops, so the static one is repeated."""


class MarkerPublisher:
    """Publishes `prefix`/markers, and a frame named `prefix` as a child of the camera's frame."""

    def __init__(self, node: Any, prefix: str, warn: WarningCallback) -> None:
        self._node = node
        self._frame_id = prefix.strip("/")
        self._last_transform_time = -math.inf
        self._markers = ResultPublisher(node, MARKER_ARRAY_TYPE, f"{prefix}/markers", warn)
        self._transforms: Any = None
        if message_class := get_message_class(TRANSFORM_TYPE):
            qos = build_qos_profile(1, latched=True)
            self._transforms = node.create_publisher(message_class, TRANSFORM_TOPIC, qos)

    def publish_result(self, result: FrameResult) -> None:
        """Publish the markers of `result`, and the transform, if the markers have subscribers."""
        if not self._markers.has_subscribers:
            return
        now = time.monotonic()
        if self._transforms and now - self._last_transform_time > _TRANSFORM_PERIOD_S:
            self._last_transform_time = now
            transform = build_road_transform(result.header, self._frame_id, result.camera)
            self._transforms.publish(serialize_message(transform))
        markers = build_marker_array(result.header, result.prediction, result.camera)
        self._markers.publish_message(serialize_message(markers))

    def close(self) -> None:
        self._markers.close()
        if self._transforms:
            self._node.destroy_publisher(self._transforms)
