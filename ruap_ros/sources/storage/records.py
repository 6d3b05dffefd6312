"""What the storage formats share: topic tables, and reading records with untrusted lengths."""

import bz2
import io
import sqlite3
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol

import lz4.frame
import zstandard
from mcap.exceptions import McapError
from rosbags.rosbag1 import ReaderError

from ruap_ros.core.errors import is_transient_error, to_single_line
from ruap_ros.core.frame import TimeRange
from ruap_ros.core.limits import MAX_BYTES

CORRUPTION_ERRORS = (
    McapError,
    ReaderError,
    sqlite3.DatabaseError,
    struct.error,
    zstandard.ZstdError,
    AssertionError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)
"""What the libraries raise on a truncated or corrupt file."""
_READ_BLOCK_BYTES = 2**24
_DECOMPRESSORS: dict[str, Callable[[io.BytesIO], Any]] = {
    "bz2": bz2.open,
    "lz4": lz4.frame.open,
    "zstd": zstandard.open,
}


class Readable(Protocol):
    """A binary stream."""

    def read(self, size: int, /) -> bytes: ...


class TopicInfo(NamedTuple):
    """A topic's message type and count, and whether it is serialized as in ROS 1."""

    type: str
    message_count: int
    ros1: bool
    protobuf: tuple[str, bytes] | None = None
    """For Protobuf messages that are converted to `type`: their schema's name and descriptors."""


class Channel(NamedTuple):
    """One publisher's messages on a topic. The other fields are those of `TopicInfo`."""

    topic: str
    type: str
    ros1: bool
    protobuf: tuple[str, bytes] | None = None


Entry = tuple[str, int, bytes]
"""The topic, the recorder's time in nanoseconds, and the bytes of a message."""


class Storage(Protocol):
    """One opened file, in any storage format."""

    topics: dict[str, TopicInfo]
    time_range: TimeRange | None

    def read_messages(self, topics: Sequence[str], since: int, /) -> Iterator[Entry]:
        """Yield the messages on `topics` in one pass, by time. Losses count for the first topic.

        A message before `since` may come from the index alone, with empty bytes.
        """


class ReadErrorCollector:
    """Lets reading continue past corrupt data, and raises for it at the end."""

    def __init__(self) -> None:
        self._first_error: BaseException | None = None

    @contextmanager
    def suppress_corruption(self) -> Iterator[None]:
        """Suppress CORRUPTION_ERRORS in the block, except for transient I/O errors."""
        try:
            yield
        except CORRUPTION_ERRORS as error:
            if is_transient_error(error):
                raise
            self._first_error = self._first_error or error

    def raise_if_corrupt(self, lost_count: int) -> None:
        """Raise ValueError, naming `lost_count` messages, if an error was suppressed."""
        if self._first_error:
            raise ValueError(f"{lost_count} messages are lost: {to_single_line(self._first_error)}")


def merge_channels(channel_counts: Iterable[tuple[Channel, int]]) -> dict[str, TopicInfo]:
    """Sum `channel_counts` for each topic, and spell the message types as ROS 2 does."""
    topics: dict[str, TopicInfo] = {}
    for channel, message_count in channel_counts:
        short_type = channel.type.replace("foxglove.", "foxglove_msgs/").replace("/msg/", "/")
        if channel.topic in topics:
            message_count += topics[channel.topic].message_count
        topics[channel.topic] = TopicInfo(
            short_type.replace("/", "/msg/"), message_count, channel.ros1, channel.protobuf
        )
    return topics


def read_partial(stream: Readable, size: int) -> bytes:
    """Read up to `size` bytes of `stream` in blocks, so that a false `size` allocates nothing."""
    if size > MAX_BYTES:
        raise ValueError(f"a record of {size} bytes is over the limit of {MAX_BYTES >> 20} MiB")
    blocks = []
    with suppress(EOFError):
        while size and (block := stream.read(min(size, _READ_BLOCK_BYTES))):
            blocks.append(block)
            size -= len(block)
    return b"".join(blocks)


def read_exactly(stream: Readable, size: int) -> bytes:
    """Read `size` bytes of `stream`, or raise EOFError."""
    data = read_partial(stream, size)
    if len(data) < size:
        raise EOFError(f"truncated record: expected {size} bytes, read {len(data)}")
    return data


def read_struct(stream: Readable, layout: str) -> tuple[int, ...]:
    """Read and unpack the `struct` format `layout` from `stream`."""
    return struct.unpack(layout, read_exactly(stream, struct.calcsize(layout)))


def read_length_prefixed(stream: Readable) -> bytes:
    """Read a little-endian uint32 length from `stream`, and then that many bytes."""
    return read_exactly(stream, *read_struct(stream, "<I"))


def open_decompressor(compression: str, data: bytes) -> Readable:
    """Return a stream that decompresses `data` with `compression`, as far as `data` is intact."""
    stream: Readable = _DECOMPRESSORS[compression](io.BytesIO(data))
    return stream
