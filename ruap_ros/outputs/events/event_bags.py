"""Event bags: for each event, an MCAP file with every topic of its source bag."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from mcap.writer import Writer

from ruap_ros.analysis.events.event import PADDING_S, Event
from ruap_ros.analysis.events.recording_results import RecordingResults
from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import SECOND, Recording, TopicReader
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.serialization import PACKET_TYPES
from ruap_ros.sources.storage.topic_schemas import TopicSchema, read_topic_schemas

BAGS = "bags"
_KEYFRAME_INTERVAL_NS = 4 * SECOND
"""Video packets start this much earlier, so that a keyframe precedes the first frame."""
_MAX_LATCHED_MESSAGES = 1000
"""A topic with more messages than this is periodic, and needs no earlier message."""
_TIME_EPSILON_NS = 1000

_Message = tuple[str, int, bytes]
"""A topic, a receive time in nanoseconds, and the serialized message."""


class _EventBagWriter:
    """Writes the messages that were received from `start` to `end` nanoseconds to `path`."""

    def __init__(
        self, path: Path, start: int, end: int, schemas: Mapping[str, TopicSchema]
    ) -> None:
        self.start = start
        self.end = end
        self._path = path
        self._schemas = schemas
        self._channel_ids: dict[str, int] = {}

    def open_file(self, latched: Sequence[_Message]) -> None:
        """Create the file, and write the `latched` messages that still hold at its start."""
        self._path.parent.mkdir(exist_ok=True)
        self._file = self._path.open("wb")
        self._writer = Writer(self._file)
        self._writer.start(profile="ros2", library="ruap_ros")
        for topic, schema in self._schemas.items():
            schema_id = self._writer.register_schema(
                schema.type_name, schema.definition_encoding, schema.definition
            )
            self._channel_ids[topic] = self._writer.register_channel(
                topic, schema.message_encoding, schema_id, {"offered_qos_profiles": schema.qos}
            )
        # Each static transform's publisher sends its own message; other topics keep the last.
        current = {
            (topic, data if self._schemas[topic].is_transform else b""): data
            for topic, time, data in latched
            if time < self.start
        }
        for (topic, _), data in current.items():
            self.write_message(topic, self.start, data)

    def write_message(self, topic: str, time: int, data: bytes) -> None:
        self._writer.add_message(self._channel_ids[topic], time, data, time)

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._writer.finish()


def write_event_bags(
    events: Sequence[Event], results: RecordingResults, directory: Path, file_prefix: str = ""
) -> None:
    """Write an MCAP file into `directory`/bags for each of `events`, and set each `Event.bag`.

    Events with the same times share a file. The source bag of `results` is read once.
    """
    recording = results.recording
    if recording is None or not recording.bag:
        record_skipped_item("event bags of recordings without a bag", results.name, len(events))
        return
    schemas = {
        topic: schema
        for file in recording.bag
        for topic, schema in read_topic_schemas(file).items()
    }
    padding = round(PADDING_S * SECOND) + _TIME_EPSILON_NS
    lead_in = padding + _get_keyframe_lead_in(recording, schemas)
    paths: dict[tuple[int, int], str] = {}
    for event in events:
        if event.received:
            start = max(0, round(event.received.start * SECOND) - lead_in)
            end = round(event.received.end * SECOND) + padding
            name = f"{BAGS}/{file_prefix}{len(paths) + 1:06d}_{event.kind}.mcap"
            event.bag = paths.setdefault((start, end), name)
    writers = [
        _EventBagWriter(directory / path, start, end, schemas)
        for (start, end), path in sorted(paths.items())
    ]
    if writers:
        _copy_messages(recording.bag, schemas, writers)


def _get_keyframe_lead_in(recording: Recording, schemas: Mapping[str, TopicSchema]) -> int:
    has_packets = recording.message_type is None or any(
        schema.type_name in PACKET_TYPES for schema in schemas.values()
    )
    return _KEYFRAME_INTERVAL_NS if has_packets else 0


def _copy_messages(
    files: Sequence[TopicReader],
    schemas: Mapping[str, TopicSchema],
    writers: Sequence[_EventBagWriter],
) -> None:
    """Copy the messages of `files` to `writers`, which are sorted by their start."""
    latched_schemas = {
        topic: schema
        for topic, schema in schemas.items()
        if schema.is_latched and _count_messages(files, topic) <= _MAX_LATCHED_MESSAGES
    }
    latched = [
        (topic, time, converted)
        for topic, time, data in _read_messages(files, list(latched_schemas), 0)
        if (converted := _convert_message(topic, data, schemas)) is not None
    ]
    pending = deque(writers)
    active: list[_EventBagWriter] = []
    with ExitStack() as stack:
        for topic, time, data in _read_messages(files, list(schemas), writers[0].start):
            while pending and pending[0].start <= time:
                active.append(pending.popleft())
                active[-1].open_file(latched)
                stack.callback(active[-1].close)
            # A file without an index may be slightly out of order, so a writer closes late.
            for writer in [writer for writer in active if time > writer.end + SECOND]:
                writer.close()
                active.remove(writer)
            if not (pending or active):
                break
            targets = [writer for writer in active if writer.start <= time <= writer.end]
            if targets and (converted := _convert_message(topic, data, schemas)) is not None:
                for writer in targets:
                    writer.write_message(topic, time, converted)


def _count_messages(files: Sequence[TopicReader], topic: str) -> int:
    return sum(file.topics[topic].message_count for file in files if topic in file.topics)


def _read_messages(
    files: Sequence[TopicReader], topics: Sequence[str], start: int
) -> Iterator[_Message]:
    for file in files:
        yield from (item for item in file.read_messages(topics, start) if item[1] >= start)


def _convert_message(topic: str, data: bytes, schemas: Mapping[str, TopicSchema]) -> bytes | None:
    try:
        return schemas[topic].convert(data)
    except FrameError as error:
        record_skipped_item("topics with messages missing from event bags", f"{topic}: {error}")
        return None
