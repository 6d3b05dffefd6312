"""Subscriptions to serialized messages that adopt their publishers' type and QoS."""

import threading
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks

from ruap_ros.node.rclpy_adapter import take_serialized_message, wrap_message_callback
from ruap_ros.node.session import build_qos_profile, describe_missing_package, get_message_class

_DEFAULT_DEPTH = 10
"""Enough to outlast a short stall of the executor."""


class ReceivedMessage(NamedTuple):
    """A serialized message. `time` is its receive time, in monotonic seconds."""

    data: bytes
    message_type: str
    time: float
    sequence_number: int | None = None


class Subscription:
    """A subscription to `topic` that is created once `match_publishers` finds a publisher.

    Args:
        node: The rclpy node.
        topic: The topic's name, before remapping.
        message_types: The accepted types.
        on_message: Called with each message.
        depth: The length of the middleware's queue.
        latched: Whether to receive the message that the publishers keep for late joiners.
        on_loss: Called with the number of messages that the middleware reports as lost.
    """

    def __init__(
        self,
        node: Any,
        topic: str,
        message_types: Collection[str],
        on_message: Callable[[ReceivedMessage], None],
        *,
        depth: int = _DEFAULT_DEPTH,
        latched: bool = False,
        on_loss: Callable[[int], None] = lambda _count: None,
    ) -> None:
        self.topic = topic
        self.description = ""
        """The type and reliability in use; empty while no publisher is matched."""
        self.type_error = ""
        """Why the type of the topic's publishers cannot be received; otherwise empty."""
        self.publisher_ids: frozenset[bytes] = frozenset()
        self._node = node
        self._message_types = message_types
        self._on_message = on_message
        self._depth = depth
        self._latched = latched
        self._on_loss = on_loss
        # Remapping rules apply to subscriptions, but not to graph queries.
        self._remapped_topic = node.resolve_topic_name(topic)
        self._subscription: Any = None
        self._message_type = ""
        self._callback_group: Any = None
        self._lock = threading.RLock()

    @property
    def is_matched(self) -> bool:
        return bool(self.description)

    def match_publishers(self) -> None:
        """Subscribe with the type and QoS that the topic's publishers have now."""
        all_publishers = self._node.get_publishers_info_by_topic(self._remapped_topic)
        publishers = [info for info in all_publishers if info.topic_type in self._message_types]
        message_type = min((info.topic_type for info in publishers or all_publishers), default="")
        self.publisher_ids = frozenset(bytes(info.endpoint_gid) for info in publishers)
        self.type_error = self._check_type(message_type) if message_type else ""
        if not publishers or self.type_error:
            # The subscription is kept, to receive the first message of a restarted publisher.
            self.description = ""
            return
        profiles = [info.qos_profile for info in publishers]
        reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in profiles)
        latched = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in profiles)
        qos = build_qos_profile(self._depth, reliable=reliable, latched=latched and self._latched)
        with self._lock:
            current = self._subscription
            if not current or (self._message_type, current.qos_profile) != (message_type, qos):
                self._create_subscription(message_type, qos)
        self.description = f"{message_type}, {'reliable' if reliable else 'best effort'}"

    def unsubscribe(self) -> None:
        """Destroy the subscription, until the next `match_publishers`."""
        with self._lock:
            if self._subscription is not None:
                self._node.destroy_subscription(self._subscription)
            self._subscription = None
            self.description = ""

    def _check_type(self, message_type: str) -> str:
        if message_type not in self._message_types:
            accepted = " or ".join(name.replace("/msg/", "/") for name in self._message_types)
            return f"the topic carries {message_type}; give one of the type {accepted}"
        return "" if get_message_class(message_type) else describe_missing_package(message_type)

    def _create_subscription(self, message_type: str, qos: Any) -> None:
        self.unsubscribe()
        self._message_type = message_type
        self._subscription = self._node.create_subscription(
            get_message_class(message_type),
            self.topic,
            wrap_message_callback(self._dispatch_message),
            qos,
            raw=True,
            callback_group=self._callback_group,
            event_callbacks=SubscriptionEventCallbacks(
                message_lost=lambda event: self._on_loss(event.total_count_change),
                use_default_callbacks=False,
            ),
        )

    def _dispatch_message(self, data: bytes, sequence_number: int | None = None) -> None:
        now = time.monotonic()
        self._on_message(ReceivedMessage(data, self._message_type, now, sequence_number))


class _DisabledCallbackGroup(ReentrantCallbackGroup):  # type: ignore[misc]
    def can_execute(self, _entity: Any) -> bool:
        return False


class PolledSubscription(Subscription):
    """A subscription whose messages wait in the middleware until `poll_messages`.

    Waking rclpy's executor costs many times what reading a small message does, and a sensor may
    send hundreds a second.
    """

    def match_publishers(self) -> None:
        self._callback_group = self._callback_group or _DisabledCallbackGroup()
        super().match_publishers()
        self.poll_messages()

    def poll_messages(self) -> None:
        """Call `on_message` for each queued message, as received now. Thread-safe."""
        with self._lock:
            if self._subscription is None:
                return
            for _ in range(self._depth):
                data = take_serialized_message(self._subscription)
                if data is None:
                    return
                self._dispatch_message(data)
