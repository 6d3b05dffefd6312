"""The schedule of messages for playing recordings at their recorded rate."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from ruap_ros.core.camera import DEFAULT_CAMERA_SETTINGS
from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import SECOND, MalformedFrameCounter, Recording
from ruap_ros.node.auxiliary_topics import (
    build_camera_info,
    convert_velocity_report,
    get_playable_topics,
    read_messages,
)
from ruap_ros.node.session import get_message_class
from ruap_ros.sources.bag_cues import find_calibration_topic, read_camera_info
from ruap_ros.sources.bit_depth import normalize_bit_depth
from ruap_ros.sources.serialization import (
    CAMERA_INFO,
    VELOCITY_REPORT_TYPES,
    build_header,
    build_image_message,
)
from ruap_ros.sources.topics import list_camera_info_topics, sanitize_topic_name

_STILL_INTERVAL_S = 0.5
_RECORDING_INTERVAL_S = 1 / 30


class ScheduledMessage(NamedTuple):
    """A message to publish `delay_s` after the previous one. Times are in nanoseconds."""

    topic: str
    message: Any
    time: int | None
    """On its recording's clock; None for a still."""
    bag_time: int | None
    """The value of /clock; None for a source that is no bag."""
    is_frame: bool = False
    delay_s: float = 0.0


def _is_played_as_twist(message_type: str) -> bool:
    """Return True for a VelocityReport on a machine without Autoware's message package."""
    return message_type in VELOCITY_REPORT_TYPES and not get_message_class(message_type)


@dataclass(frozen=True)
class Playlist:
    """Recordings to play. Bags keep their topics, and decoded video is published as `rgb8`."""

    recordings: Sequence[Recording]
    default_topic: str
    """For sources that have no topic."""
    namespace: str = ""
    """A prefix for every topic."""
    auxiliary_topics: Sequence[str] = ()
    """Other topics of the bags to publish."""
    has_applied_settings: bool = False
    """Whether the frames are already cropped and rotated, so that `fov` describes them."""

    @property
    def image_topics(self) -> list[str]:
        return list(dict.fromkeys(map(self.get_image_topic, self.recordings)))

    @property
    def frame_count(self) -> int | None:
        """None unless the length of every recording is known."""
        lengths = [recording.length or 0 for recording in self.recordings]
        return sum(lengths) if all(lengths) else None

    def get_image_topic(self, recording: Recording) -> str:
        """Return the topic on which `recording` is published."""
        topic = sanitize_topic_name(recording.topic) if recording.topic else self.default_topic
        return self.namespace + topic

    def get_auxiliary_types(self) -> dict[str, str]:
        """Return the type of each published topic that is no camera."""
        message_types = {}
        for topic, message_type in get_playable_topics(self.recordings).items():
            if topic in self.auxiliary_topics:
                if _is_played_as_twist(message_type):
                    message_type = "geometry_msgs/msg/TwistStamped"
                message_types[self.namespace + topic] = message_type
        for recording in self.recordings:
            if info_topic := self._find_calibration(recording)[0]:
                message_types[info_topic] = CAMERA_INFO
        return message_types

    def iter_messages(self) -> Iterator[ScheduledMessage]:
        """Yield all messages. The cameras of one bag are interleaved; other recordings follow."""
        counter = MalformedFrameCounter()
        has_frames = False
        for _, group in groupby(self.recordings, lambda recording: recording.files[:1]):
            recordings = list(group)
            streams = [self._iter_auxiliary_messages(recordings[0])]
            streams += [self._iter_camera_messages(recording, counter) for recording in recordings]
            previous_time = None
            for scheduled in heapq.merge(*streams, key=lambda item: item.time or 0):
                if scheduled.time is None:
                    delay_s = _STILL_INTERVAL_S if scheduled.is_frame else 0.0
                elif previous_time is None:
                    delay_s = _RECORDING_INTERVAL_S
                else:
                    delay_s = max(scheduled.time - previous_time, 0) / SECOND
                previous_time = scheduled.time
                has_frames = has_frames or scheduled.is_frame
                yield scheduled._replace(delay_s=delay_s)
        if not has_frames:
            raise SourceError(counter.describe_empty_source())

    def _find_calibration(self, recording: Recording) -> tuple[str, Any]:
        """Return the camera_info topic, or an empty name, and the recorded message, if any."""
        camera = recording.camera if self.has_applied_settings else DEFAULT_CAMERA_SETTINGS
        node_topics = list_camera_info_topics(self.get_image_topic(recording))
        if camera.fov:
            return node_topics[0], None
        info = None if camera.crop or camera.rotate else read_camera_info(recording)
        if info is None:
            return "", None
        bag_topic = find_calibration_topic(recording.bag, recording.stream) or ""
        topic = self.namespace + sanitize_topic_name(bag_topic)
        return (topic if topic in node_topics else node_topics[0]), info

    def _iter_camera_messages(
        self, recording: Recording, counter: MalformedFrameCounter
    ) -> Iterator[ScheduledMessage]:
        image_topic = self.get_image_topic(recording)
        info_topic, recorded_info = self._find_calibration(recording)
        is_passthrough = recording.message_type is not None
        for frame in (recording if is_passthrough else normalize_bit_depth(recording)).frames():
            header = frame.header or build_header(0, "camera")
            if is_passthrough and frame.message is not None:
                image = replace(frame.message, header=header)
            elif decoded := list(counter.decode_frames([frame])):
                image = build_image_message(header, decoded[0][1], "rgb8")
            else:
                continue
            if info_topic:
                if recorded_info:
                    info = replace(recorded_info, header=header)
                else:
                    info = build_camera_info(recording.camera.fov or 0, image)
                yield ScheduledMessage(info_topic, info, frame.time, frame.received)
            yield ScheduledMessage(image_topic, image, frame.time, frame.received, is_frame=True)

    def _iter_auxiliary_messages(self, recording: Recording) -> Iterator[ScheduledMessage]:
        message_types = get_playable_topics([recording])
        converted_topics = {
            topic
            for topic in self.auxiliary_topics
            if _is_played_as_twist(message_types.get(topic, ""))
        }
        for time, topic, message in read_messages(recording, self.auxiliary_topics):
            if topic in converted_topics:
                message = convert_velocity_report(message)
            yield ScheduledMessage(self.namespace + topic, message, time, time)
