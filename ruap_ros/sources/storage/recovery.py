"""Scanners that recover the messages of an MCAP file or a ROS 1 bag that has no usable index."""

import io
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mcap.opcode import Opcode

from ruap_ros.core.errors import is_transient_error
from ruap_ros.core.frame import SECOND, TimeRange
from ruap_ros.core.limits import MAX_BYTES
from ruap_ros.sources.storage.protobuf import create_mcap_channel
from ruap_ros.sources.storage.records import (
    CORRUPTION_ERRORS,
    Channel,
    Entry,
    Readable,
    merge_channels,
    open_decompressor,
    read_exactly,
    read_length_prefixed,
    read_partial,
    read_struct,
)

Scan = Iterator[tuple[Channel, int, bytes]]
"""Every message of a file in stored order. Raises one of CORRUPTION_ERRORS where it is cut."""

MCAP_RECORD_HEADER = struct.Struct("<BQ")
_MCAP_MAGIC = b"\x89MCAP0\r\n"
_MCAP_MESSAGE_HEADER = "<HIQQ"
_MCAP_CHUNK_HEADER = "<QQQI"
_ROS1_MAGIC = b"#ROSBAG V2.0\n"
_ROS1_MESSAGE = b"\x02"
_ROS1_CHUNK = b"\x05"
_ROS1_CONNECTION = b"\x07"


class ScannedStorage:
    """A `Storage` that calls `scan_file` for each pass."""

    def __init__(self, scan_file: Callable[[], Scan]) -> None:
        self._scan_file = scan_file
        self.time_range: TimeRange | None = None
        counts: Counter[Channel] = Counter()
        try:
            for channel, time, _ in scan_file():
                counts[channel] += 1
                start, end = self.time_range or (time, time)
                self.time_range = TimeRange(min(start, time), max(end, time))
        except CORRUPTION_ERRORS as error:
            if not counts or is_transient_error(error):
                raise
        self.topics = merge_channels(counts.items())

    def read_messages(self, topics: Sequence[str], _since: int) -> Iterator[Entry]:
        """Yield all messages on `topics`, in stored order."""
        for channel, time, data in self._scan_file():
            if channel.topic in topics:
                yield channel.topic, time, data


class _McapScanner:
    """Reads the intact part of a truncated chunk, all of which the mcap library discards."""

    def __init__(self) -> None:
        self._schemas: dict[int, tuple[str, bytes]] = {0: ("", b"")}
        self._channels: dict[int, Channel] = {}

    def scan_records(self, stream: Readable, *, is_top_level: bool) -> Scan:
        while header := read_partial(stream, MCAP_RECORD_HEADER.size):
            opcode, size = MCAP_RECORD_HEADER.unpack(header)
            if opcode == Opcode.DATA_END:
                return
            if opcode == Opcode.MESSAGE:
                channel_id, _, time, _ = read_struct(stream, _MCAP_MESSAGE_HEADER)
                data = read_exactly(stream, max(0, size - struct.calcsize(_MCAP_MESSAGE_HEADER)))
                yield self._channels[channel_id], time, data
            elif opcode == Opcode.CHUNK and is_top_level:
                read_struct(stream, _MCAP_CHUNK_HEADER)
                compression = read_length_prefixed(stream).decode()
                (size,) = read_struct(stream, "<Q")
                # The records of an uncompressed chunk follow in this stream.
                if compression:
                    chunk = open_decompressor(compression, read_partial(stream, size))
                    yield from self.scan_records(chunk, is_top_level=False)
            else:
                self._store_definition(opcode, io.BytesIO(read_exactly(stream, size)))
        if is_top_level:
            raise EOFError("truncated file: no DataEnd record")

    def _store_definition(self, opcode: int, record: Readable) -> None:
        if not opcode:
            raise EOFError("truncated file: it ends in zeros")
        if opcode == Opcode.SCHEMA:
            (schema_id,) = read_struct(record, "<H")
            name, _, definition = (read_length_prefixed(record) for _ in range(3))
            self._schemas[schema_id] = (name.decode(), definition)
        elif opcode == Opcode.CHANNEL:
            channel_id, schema_id = read_struct(record, "<HH")
            topic, encoding = (read_length_prefixed(record).decode() for _ in range(2))
            self._channels[channel_id] = create_mcap_channel(
                topic, *self._schemas[schema_id], encoding
            )


def scan_mcap(path: Path) -> Scan:
    """Yield the messages of the MCAP file at `path`, without using its index."""
    with path.open("rb") as file:
        if file.read(len(_MCAP_MAGIC)) != _MCAP_MAGIC:
            raise ValueError("it does not start as an MCAP file does")
        yield from _McapScanner().scan_records(file, is_top_level=True)


def _parse_ros1_header(data: bytes) -> dict[bytes, bytes]:
    stream = io.BytesIO(data)
    fields = {}
    while stream.tell() < len(data):
        name, _, value = read_length_prefixed(stream).partition(b"=")
        fields[name] = value
    return fields


def _scan_ros1_records(
    stream: Readable, channels: dict[bytes, Channel], *, is_top_level: bool
) -> Scan:
    while length := read_partial(stream, 4):
        header = _parse_ros1_header(read_exactly(stream, *struct.unpack("<I", length)))
        opcode = header[b"op"]
        (size,) = read_struct(stream, "<I")
        if opcode == _ROS1_MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", header[b"time"])
            data = read_exactly(stream, size)
            yield channels[header[b"conn"]], seconds * SECOND + nanoseconds, data
        elif opcode == _ROS1_CONNECTION:
            message_type = _parse_ros1_header(read_exactly(stream, size))[b"type"].decode()
            channels[header[b"conn"]] = Channel(header[b"topic"].decode(), message_type, True)
        elif opcode != _ROS1_CHUNK or not is_top_level:
            read_exactly(stream, size)
        elif (compression := header[b"compression"].decode()) != "none":
            # The chunk that was being written has size 0. An uncompressed one's records follow.
            chunk = open_decompressor(compression, read_partial(stream, size or MAX_BYTES))
            yield from _scan_ros1_records(chunk, channels, is_top_level=False)


def scan_ros1(path: Path) -> Scan:
    """Yield the messages of the ROS 1 bag at `path`, without using its index."""
    with path.open("rb") as file:
        if file.read(len(_ROS1_MAGIC)) != _ROS1_MAGIC:
            raise ValueError("it does not start as a ROS 1 bag does")
        yield from _scan_ros1_records(file, {}, is_top_level=True)
    raise EOFError("truncated file: no index")
