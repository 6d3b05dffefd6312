"""The only module that uses the private API of rosbags."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rosbags import rosbag1
from rosbags.interfaces import Connection
from rosbags.rosbag1.reader import IndexData
from rosbags.typesys.store import Typestore

IndexEntry = tuple[IndexData, int]
"""The location of a message in a ROS 1 bag, and the id of its connection."""
_CDR_HEADER_BYTES = 4


def deserialize_prefix(
    store: Typestore, data: bytes, message_type: str, *, ros1: bool
) -> tuple[Any, int]:
    """Deserialize a `message_type` from the start of `data`, and return it with its byte count.

    The public functions reject trailing bytes. `data` is CDR, or ROS 1's format if `ros1`.
    """
    view = memoryview(data)
    definition = store.get_msgdef(message_type)
    if ros1:
        return definition.deserialize_ros1(view, 0, definition.cls, store)
    if bytes(view[:2]) not in (b"\0\0", b"\0\1"):
        raise ValueError(f"the encapsulation {bytes(view[:2])!r} is not CDR")
    deserialize = definition.deserialize_cdr_le if view[1] else definition.deserialize_cdr_be
    message, byte_count = deserialize(view[_CDR_HEADER_BYTES:], 0, definition.cls, store)
    return message, _CDR_HEADER_BYTES + byte_count


def list_index_entries(
    reader: rosbag1.Reader, connections: Sequence[Connection]
) -> list[IndexEntry]:
    """Return the index entries of `connections` in the open `reader`, sorted by time."""
    return sorted(
        (entry, connection.id)
        for connection in connections
        for entry in reader.indexes[connection.id]
    )


def read_index_entries(
    reader: rosbag1.Reader, connections: Sequence[Connection], entries: Iterable[IndexEntry]
) -> Iterator[tuple[Connection, int, bytes]]:
    """Yield the connection, time and bytes of each of `entries`. Replaces the reader's index."""
    reader.indexes = {connection.id: [] for connection in connections}
    for entry, connection_id in entries:
        reader.indexes[connection_id].append(entry)
    yield from reader.messages(connections)
