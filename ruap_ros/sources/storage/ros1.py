"""ROS 1 bags."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from rosbags import rosbag1

from ruap_ros.core.frame import TimeRange
from ruap_ros.sources.rosbags_adapter import list_index_entries, read_index_entries
from ruap_ros.sources.storage.records import (
    CORRUPTION_ERRORS,
    Channel,
    Entry,
    ReadErrorCollector,
    Storage,
    merge_channels,
)
from ruap_ros.sources.storage.recovery import ScannedStorage, scan_ros1


class _IndexedStorage:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.time_range: TimeRange | None = None
        with rosbag1.Reader(path) as reader:
            self.topics = merge_channels(
                (Channel(connection.topic, connection.msgtype, True), connection.msgcount)
                for connection in reader.connections
            )
            if reader.message_count:
                # The reader's end time is exclusive.
                self.time_range = TimeRange(reader.start_time, reader.end_time - 1)

    def read_messages(self, topics: Sequence[str], since: int) -> Iterator[Entry]:
        """Read chunk by chunk, so that a corrupt one loses only its own messages."""
        errors = ReadErrorCollector()
        read_count = 0
        with rosbag1.Reader(self._path) as reader:
            connections = [one for one in reader.connections if one.topic in topics]
            topic_by_id = {connection.id: connection.topic for connection in connections}
            entries = list_index_entries(reader, connections)
            first_index = bisect_left(entries, since, key=lambda pair: pair[0].time)
            for entry, connection_id in entries[:first_index]:
                read_count += topic_by_id[connection_id] == topics[0]
                yield topic_by_id[connection_id], entry.time, b""
            for _, chunk in groupby(entries[first_index:], lambda pair: pair[0].chunk_pos):
                with errors.suppress_corruption():
                    for connection, time, data in read_index_entries(reader, connections, chunk):
                        read_count += connection.topic == topics[0]
                        yield connection.topic, time, data
        errors.raise_if_corrupt(self.topics[topics[0]].message_count - read_count)


def open_ros1(path: Path) -> Storage:
    """Open `path` through its index if that is intact, and otherwise by scanning."""
    try:
        return _IndexedStorage(path)
    except CORRUPTION_ERRORS:
        return ScannedStorage(partial(scan_ros1, path))
