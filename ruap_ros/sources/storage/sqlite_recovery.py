"""Recovering the rows of a truncated SQLite `messages` table from its pages.

SQLite cannot reach them: the interior pages that lead to a row may be lost while the row is not.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ruap_ros.sources.storage.records import CORRUPTION_ERRORS, Readable, read_exactly, read_struct

_TABLE_LEAF_PAGE = 13
_MIN_USABLE_PAGE_BYTES = 480
_INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}
"""The byte count of each of SQLite's integer serial types. Type 9 is the constant 1."""


def _read_varint(stream: Readable) -> int:
    value = 0
    for _ in range(8):
        (byte,) = read_exactly(stream, 1)
        value = value << 7 | byte & 127
        if byte < 128:
            return value
    return value << 8 | read_exactly(stream, 1)[0]


class _PageReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.seek(16)
        page_size, _, reserved_size = read_struct(file, ">HHB")
        self._page_size = 65536 if page_size == 1 else page_size
        self._usable_size = self._page_size - reserved_size
        if self._usable_size < _MIN_USABLE_PAGE_BYTES:
            raise ValueError("it does not start as a SQLite file does")
        self.page_count = file.seek(0, io.SEEK_END) // self._page_size

    def read_page(self, number: int) -> bytes:
        if not 0 < number <= self.page_count:
            raise EOFError(f"page {number} is missing from {self.page_count} pages")
        self._file.seek((number - 1) * self._page_size)
        return self._file.read(self._usable_size)

    def read_payload(self, cell: Readable) -> bytes:
        """Read a row, which starts in the leaf `cell` and continues in overflow pages."""
        size = _read_varint(cell)
        _read_varint(cell)  # The row id.
        max_local_size = self._usable_size - 35
        min_local_size = (self._usable_size - 12) * 32 // 255 - 23
        if size <= max_local_size:
            return read_exactly(cell, size)
        if size > self.page_count * self._page_size:
            raise EOFError(f"a row of {size} bytes is longer than the file")
        local_size = min_local_size + (size - min_local_size) % (self._usable_size - 4)
        if local_size > max_local_size:
            local_size = min_local_size
        data = bytearray(read_exactly(cell, local_size))
        page = read_exactly(cell, 4)
        while len(data) < size:
            page = self.read_page(int.from_bytes(page[:4], "big"))
            data += page[4:]
        return bytes(data[:size])


def _read_integer(record: Readable, serial_type: int) -> int:
    data = read_exactly(record, _INTEGER_SIZES[serial_type])
    return 1 if serial_type == 9 else int.from_bytes(data, "big", signed=True)


def _parse_message_row(payload: bytes) -> tuple[int, int, bytes]:
    """Return the topic id, time and data. Raises unless the row is a key, two integers, a blob."""
    record = io.BytesIO(payload)
    header_size, key_type, topic_type, time_type, blob_type = (
        _read_varint(record) for _ in range(5)
    )
    if header_size != record.tell() or key_type or blob_type < 12 or blob_type % 2:
        raise ValueError("the row is not of the messages table")
    topic_id = _read_integer(record, topic_type)
    time = _read_integer(record, time_type)
    return topic_id, time, read_exactly(record, (blob_type - 12) // 2)


def recover_rows(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Yield the topic id, time and data of each intact message of the database at `path`.

    A recorder only appends, so page order is time order.
    """
    with path.open("rb") as file:
        reader = _PageReader(file)
        for page in map(reader.read_page, range(2, reader.page_count + 1)):
            if page[0] != _TABLE_LEAF_PAGE:
                continue
            (cell_count,) = struct.unpack_from(">H", page, 3)
            for index in range(min(cell_count, len(page) // 4)):
                with suppress(*CORRUPTION_ERRORS):
                    (offset,) = struct.unpack_from(">H", page, 8 + 2 * index)
                    yield _parse_message_row(reader.read_payload(io.BytesIO(page[offset:])))
