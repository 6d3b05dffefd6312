"""Publishing a playlist in real time."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from typing import Any, NamedTuple

from rclpy.node import Node

from ruap_ros.core.concurrency import prefetch_items
from ruap_ros.core.errors import RuapError
from ruap_ros.core.frame import SECOND
from ruap_ros.node.playlist import Playlist, ScheduledMessage
from ruap_ros.node.session import (
    build_qos_profile,
    describe_missing_package,
    get_message_class,
    open_ros_session,
)
from ruap_ros.sources.serialization import IMAGE, build_message, build_time, serialize_message

_MAX_LAG_S = 0.25
_HISTORY_DEPTH = 4
_MATCH_POLL_INTERVAL_S = 0.02
_MATCH_DELAY_S = 0.3
"""A subscriber learns of a match up to this long after the publisher does."""


class PublishedFrame(NamedTuple):
    """A frame's playback clock in nanoseconds, and its send time in monotonic seconds."""

    playback_time: int
    send_time: float


class Player:
    """Publishes playlists from `node` until `stop_event` is set.

    With `clock`, it also publishes /clock. Messages from bags keep their stamps, unless `restamp`
    is set. Others are stamped by the playback clock, which starts at the current time and advances
    by the recorded intervals, so that neither `speed` nor a stall distorts the estimated motion.
    """

    def __init__(
        self, node: Any, stop_event: threading.Event, *, clock: bool = False, restamp: bool = False
    ) -> None:
        self._node = node
        self._stop_event = stop_event
        self._restamp = restamp
        self._publishers: dict[tuple[str, str], Any] = {}
        self._clock_publisher = None
        if clock:
            self._clock_publisher = self._get_publisher("/clock", "rosgraph_msgs/msg/Clock")

    def advertise_topics(self, playlist: Playlist, timeout_s: float) -> bool:
        """Create the publishers, and return True once each camera has a subscriber.

        Returns False if that takes longer than `timeout_s`.
        """
        for topic, message_type in playlist.get_auxiliary_types().items():
            self._get_publisher(topic, message_type)
        cameras = [
            self._get_publisher(
                playlist.get_image_topic(recording), recording.message_type or IMAGE
            )
            for recording in playlist.recordings
        ]
        deadline = time.monotonic() + timeout_s
        while not all(publisher.get_subscription_count() for publisher in cameras):
            if time.monotonic() >= deadline or self._stop_event.wait(_MATCH_POLL_INTERVAL_S):
                return False
        self._stop_event.wait(_MATCH_DELAY_S)
        return True

    def play_frames(
        self, playlist: Playlist, speed: float = 1.0, *, loop: bool = False
    ) -> Iterator[PublishedFrame]:
        """Publish each message at `speed` times the recorded rate, and yield the frames.

        After a stall, playback catches up by at most _MAX_LAG_S.
        """
        passes = repeat(playlist) if loop else [playlist]
        due_time = None
        playback_time = 0
        for scheduled in prefetch_items(chain.from_iterable(map(Playlist.iter_messages, passes))):
            now = time.monotonic()
            if due_time is None:
                due_time = now
                playback_time = time.time_ns()
            else:
                due_time = max(due_time + scheduled.delay_s / speed, now - _MAX_LAG_S)
                playback_time += round(scheduled.delay_s * SECOND)
            if self._stop_event.wait(max(0.0, due_time - now)):
                return
            send_time = time.monotonic()
            self._publish_message(scheduled, playback_time)
            if scheduled.is_frame:
                yield PublishedFrame(playback_time, send_time)

    def _publish_message(self, scheduled: ScheduledMessage, playback_time: int) -> None:
        message = scheduled.message
        clock_time = scheduled.bag_time
        if clock_time is None or self._restamp:
            clock_time = playback_time
            if hasattr(message, "header"):
                message.header.stamp = build_time(clock_time)
        if self._clock_publisher:
            clock = build_message("rosgraph_msgs/Clock", build_time(clock_time))
            self._clock_publisher.publish(serialize_message(clock))
        publisher = self._get_publisher(scheduled.topic, message.__msgtype__)
        publisher.publish(serialize_message(message))

    def _get_publisher(self, topic: str, message_type: str) -> Any:
        """Return the publisher of `topic`, which is created on first use."""
        key = (topic, message_type)
        if key not in self._publishers:
            message_class = get_message_class(message_type)
            if not message_class:
                raise RuapError(f"cannot play {topic}: {describe_missing_package(message_type)}")
            qos = build_qos_profile(_HISTORY_DEPTH)
            self._publishers[key] = self._node.create_publisher(message_class, topic, qos)
        return self._publishers[key]


@contextmanager
def open_player(*, clock: bool) -> Iterator[Player]:
    """Start ROS, and yield a player. With `clock`, it also publishes /clock."""
    with open_ros_session() as stop_event:
        node = Node(f"ruap_play_{os.getpid()}")
        yield Player(node, stop_event, clock=clock)
        # Let the last frames arrive before the publishers are destroyed.
        stop_event.wait(_MATCH_DELAY_S)
        node.destroy_node()
