"""A publisher of one result topic, which detects slow subscribers."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.duration import Duration
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos import ReliabilityPolicy

from ruap_ros.node.session import build_qos_profile, get_message_class

WarningCallback = Callable[[str], None]
_HISTORY_DEPTH = 5
_ACK_TIMEOUT_S = 0.8


class ResultPublisher:
    """A reliable publisher of serialized messages. `warn` is called about slow subscribers.

    If the package of `message_type` is not installed, the topic is not advertised, and so has no
    subscribers.
    """

    def __init__(self, node: Any, message_type: str, topic: str, warn: WarningCallback) -> None:
        self._node = node
        self._warn = warn
        self._name = topic.rpartition("/")[2]
        self._unacknowledged_count = 0
        self._unacknowledged_since = 0.0
        self._publisher: Any = None
        if message_class := get_message_class(message_type):
            # Each event handler would add to the cost of every iteration of the executor.
            self._publisher = node.create_publisher(
                message_class,
                topic,
                build_qos_profile(_HISTORY_DEPTH),
                event_callbacks=PublisherEventCallbacks(use_default_callbacks=False),
            )

    @property
    def has_subscribers(self) -> bool:
        return self._publisher is not None and self._publisher.get_subscription_count() > 0

    def publish_message(self, data: bytes) -> None:
        """Publish the serialized message `data`. Check `has_subscribers` first."""
        now = time.monotonic()
        if self._publisher.wait_for_all_acked(Duration()):
            self._unacknowledged_count = 0
        if not self._unacknowledged_count:
            self._unacknowledged_since = now
        # Fast DDS requests acknowledgements only once the history is full.
        is_overdue = (
            self._unacknowledged_count > _HISTORY_DEPTH
            and now - self._unacknowledged_since > _ACK_TIMEOUT_S
        )
        self._unacknowledged_count += 1
        self._publisher.publish(data)
        if is_overdue:
            names = " or ".join(self._get_reliable_subscriber_names())
            self._warn(f"slow subscriber on {self._name}: {names}")

    def close(self) -> None:
        if self._publisher is not None:
            self._node.destroy_publisher(self._publisher)

    def _get_reliable_subscriber_names(self) -> list[str]:
        """Return the nodes that subscribe reliably. DDS does not report which one is slow."""
        return sorted(
            f"{info.node_namespace.rstrip('/')}/{info.node_name}"
            for info in self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
            if info.qos_profile.reliability == ReliabilityPolicy.RELIABLE
        )
