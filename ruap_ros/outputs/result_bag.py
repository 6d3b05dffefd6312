"""results.mcap: the node's topics, its markers and Foxglove's image annotations."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from mcap.reader import make_reader
from mcap.writer import Writer

from ruap_ros.core.frame import SECOND
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.outputs.foxglove_annotations import build_image_annotations, register_annotation_types
from ruap_ros.outputs.markers import build_marker_array
from ruap_ros.outputs.messages import OutputTopics, OverlayStyle
from ruap_ros.sources import serialization
from ruap_ros.sources.topics import DEFAULT_CAMERA, get_output_prefixes, sanitize_topic_name

_GAP = SECOND // 2
"""Nanoseconds between two stills, and between two videos."""
_OVERLAY_STYLE = OverlayStyle(width=480)


class BagPart(NamedTuple):
    """A file of `ResultBagWriter` for the camera topic `camera`."""

    path: Path
    camera: str
    restarts_clock: bool
    """False for a later segment of a video, which continues the part before it."""
    has_own_clock: bool
    """Whether its times start at zero, as those of a video and of stills do."""


def get_camera_topic(topic: str | None) -> str:
    """Return the topic on which the node would receive a recording whose own is `topic`."""
    return topic or f"/{DEFAULT_CAMERA}"


def _get_prefixes(cameras: Sequence[str]) -> dict[str, str]:
    """Return the namespace of each camera's result topics."""
    prefixes = get_output_prefixes([sanitize_topic_name(camera) for camera in cameras])
    return dict(zip(cameras, prefixes, strict=True))


class _McapWriter:
    """Writes CDR messages to `path`, and registers each schema and channel on first use."""

    def __init__(self, path: Path) -> None:
        register_annotation_types()
        self._file = path.open("wb")
        self._writer = Writer(self._file)
        self._writer.start(profile="ros2", library="ruap_ros")
        self._schema_ids: dict[str, int] = {}
        self._channel_ids: dict[str, int] = {}
        self.latest_time = 0

    def write_message(self, topic: str, message_type: str, data: bytes, time: int) -> None:
        if message_type not in self._schema_ids:
            typestore = serialization.get_vision_typestore()
            definition, _ = typestore.generate_msgdef(message_type, ros_version=2)
            self._schema_ids[message_type] = self._writer.register_schema(
                message_type, "ros2msg", definition.encode()
            )
        if topic not in self._channel_ids:
            self._channel_ids[topic] = self._writer.register_channel(
                topic, "cdr", self._schema_ids[message_type], {"offered_qos_profiles": ""}
            )
        self._writer.add_message(self._channel_ids[topic], time, data, time)
        self.latest_time = max(self.latest_time, time)

    def close(self) -> None:
        with self._file:
            self._writer.finish()


class ResultBagWriter:
    """Writes the results of one camera to `path`: the topics `topics`, markers and annotations."""

    def __init__(self, path: Path, camera: str, topics: OutputTopics) -> None:
        self._writer = _McapWriter(path)
        self._camera = camera
        self._prefix = _get_prefixes([camera])[camera]
        self._topics = topics

    def write_result(self, result: FrameResult) -> None:
        """Write one message on each topic, at the time at which the frame was recorded."""
        frame = result.frame
        assert frame is not None
        result = replace(result, topic=self._camera)
        time = frame.received
        if time is None:
            time = self._writer.latest_time + _GAP if frame.stamp is None else max(frame.stamp, 0)
            result = replace(result, header=serialization.build_header(time, "camera"))
        messages = {
            name: topic.build_message(result, _OVERLAY_STYLE)
            for name, topic in self._topics.items()
        }
        # The three lowest bits are sensor noise, and two thirds of the compressed size.
        overlay = messages["overlay"]
        messages["overlay"] = replace(overlay, data=overlay.data & 0xF8 | 4)
        messages["markers"] = build_marker_array(result.header, result.prediction, result.camera)
        messages["annotations"] = build_image_annotations(result.header, result.prediction)
        for name, message in messages.items():
            data = serialization.serialize_message(message)
            self._writer.write_message(f"{self._prefix}/{name}", message.__msgtype__, data, time)

    def close(self) -> None:
        """Write the summary and close the file."""
        self._writer.close()


def merge_bags(parts: Sequence[BagPart], path: Path) -> None:
    """Write the messages of `parts` to `path`. One with its own clock follows those before it."""
    prefixes = _get_prefixes(list(dict.fromkeys(part.camera for part in parts)))
    with closing(_McapWriter(path)) as writer:
        clock_offset = 0
        for part in parts:
            if part.restarts_clock:
                clock_offset = writer.latest_time + _GAP if writer.latest_time else 0
            offset = clock_offset if part.has_own_clock else 0
            _copy_messages(part.path, writer, prefixes[part.camera], offset)


def _copy_messages(path: Path, writer: _McapWriter, prefix: str, offset: int) -> None:
    """Copy the messages of `path` into the namespace `prefix`, later by `offset` nanoseconds."""
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages(log_time_order=False):
            assert schema is not None
            time = message.log_time + offset
            data = message.data
            if offset:
                decoded = serialization.deserialize_message(data, schema.name)
                _set_stamps(decoded, serialization.build_time(time))
                data = serialization.serialize_message(decoded)
            name = channel.topic.rpartition("/")[2]
            writer.write_message(f"{prefix}/{name}", schema.name, data, time)


def _set_stamps(message: Any, stamp: Any) -> None:
    """Set every `stamp` and `timestamp` field in `message`, at any depth."""
    for field in fields(message):
        value = getattr(message, field.name)
        if field.name in ("stamp", "timestamp"):
            setattr(message, field.name, stamp)
            continue
        for child in value if isinstance(value, list) else [value]:
            if is_dataclass(child):
                _set_stamps(child, stamp)
