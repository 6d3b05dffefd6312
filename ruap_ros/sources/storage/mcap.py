"""MCAP files."""

import heapq
import io
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

from mcap.data_stream import ReadDataStream
from mcap.reader import SeekingReader
from mcap.records import Chunk, ChunkIndex, Message, Statistics
from mcap.stream_reader import breakup_chunk
from mcap.summary import Summary

from ruap_ros.core.frame import TimeRange
from ruap_ros.core.limits import MAX_BYTES
from ruap_ros.sources.storage.protobuf import create_mcap_channel
from ruap_ros.sources.storage.records import (
    CORRUPTION_ERRORS,
    Entry,
    ReadErrorCollector,
    Storage,
    merge_channels,
    read_exactly,
    read_length_prefixed,
)
from ruap_ros.sources.storage.recovery import MCAP_RECORD_HEADER, ScannedStorage, scan_mcap


class _IndexedStorage:
    def __init__(self, path: Path, summary: Summary, statistics: Statistics) -> None:
        self._path = path
        self._channels = summary.channels
        self._chunks = sorted(summary.chunk_indexes, key=attrgetter("message_start_time"))
        max_size = max(max(one.uncompressed_size, one.chunk_length) for one in self._chunks)
        if max_size > MAX_BYTES:
            raise ValueError(
                f"a chunk of {max_size} bytes is over the limit of {MAX_BYTES >> 20} MiB"
            )
        self.topics = merge_channels(
            (
                create_mcap_channel(one.topic, schema.name, schema.data, one.message_encoding),
                statistics.channel_message_counts.get(one.id, 0),
            )
            for one in summary.channels.values()
            if (schema := summary.schemas.get(one.schema_id))
        )
        self.time_range: TimeRange | None = TimeRange(
            statistics.message_start_time, statistics.message_end_time
        )

    def read_messages(self, topics: Sequence[str], since: int) -> Iterator[Entry]:
        """Read chunk by chunk, so that a corrupt one loses only its own messages."""
        topic_by_id = {one.id: one.topic for one in self._channels.values() if one.topic in topics}
        chunks = [
            chunk
            for chunk in self._chunks
            if topic_by_id.keys() & chunk.message_index_offsets or not chunk.message_index_offsets
        ]
        next_start_times = [*(chunk.message_start_time for chunk in chunks[1:]), math.inf]
        errors = ReadErrorCollector()
        read_count = 0
        sequence_numbers = count()
        heap: list[tuple[int, int, str, bytes]] = []
        with self._path.open("rb") as file:
            for chunk, next_start_time in zip(chunks, next_start_times, strict=False):
                can_skip = chunk.message_end_time < since and chunk.message_index_offsets
                read_chunk = _read_chunk_index if can_skip else _read_chunk_messages
                with errors.suppress_corruption():
                    for channel_id, time, data in read_chunk(file, chunk):
                        if topic := topic_by_id.get(channel_id):
                            read_count += topic == topics[0]
                            heapq.heappush(heap, (time, next(sequence_numbers), topic, data))
                while heap and heap[0][0] <= next_start_time:
                    time, _, topic, data = heapq.heappop(heap)
                    yield topic, time, data
        errors.raise_if_corrupt(self.topics[topics[0]].message_count - read_count)


def _read_chunk_index(file: BinaryIO, index: ChunkIndex) -> Iterator[tuple[int, int, bytes]]:
    """Yield the channel id and time of each message of a chunk, with empty bytes."""
    for channel_id, offset in index.message_index_offsets.items():
        file.seek(offset + MCAP_RECORD_HEADER.size + struct.calcsize("<H"))
        for time, _ in struct.iter_unpack("<QQ", read_length_prefixed(file)):
            yield channel_id, time, b""


def _read_chunk_messages(file: BinaryIO, index: ChunkIndex) -> Iterator[tuple[int, int, bytes]]:
    """Yield the channel id, time and bytes of each message of a chunk."""
    file.seek(index.chunk_start_offset + MCAP_RECORD_HEADER.size)
    data = read_exactly(file, index.chunk_length - MCAP_RECORD_HEADER.size)
    chunk = Chunk.read(ReadDataStream(io.BytesIO(data)))
    if chunk.uncompressed_size != index.uncompressed_size:
        raise ValueError(
            f"a chunk states {chunk.uncompressed_size} bytes, its index {index.uncompressed_size}"
        )
    for record in breakup_chunk(chunk, validate_crc=True):
        if isinstance(record, Message):
            yield record.channel_id, record.log_time, record.data


def open_mcap(path: Path) -> Storage:
    """Open `path` through its index if that is intact, and otherwise by scanning."""
    summary = None
    with suppress(*CORRUPTION_ERRORS), path.open("rb") as file:
        summary = SeekingReader(file, record_size_limit=MAX_BYTES).get_summary()
    is_complete = summary and summary.schemas and summary.channels and summary.chunk_indexes
    if summary and summary.statistics and is_complete:
        return _IndexedStorage(path, summary, summary.statistics)
    return ScannedStorage(partial(scan_mcap, path))
