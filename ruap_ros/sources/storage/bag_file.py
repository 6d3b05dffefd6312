"""Opening one file of a bag by its suffix alone, since metadata.yaml is often missing."""

import errno
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import zstandard

from ruap_ros.core.errors import SourceError, is_transient_error, to_single_line
from ruap_ros.core.limits import MAX_BYTES
from ruap_ros.core.skip_report import READ_ERRORS, record_skipped_item
from ruap_ros.sources.storage.mcap import open_mcap
from ruap_ros.sources.storage.protobuf import create_converter
from ruap_ros.sources.storage.records import (
    CORRUPTION_ERRORS,
    Entry,
    open_decompressor,
    read_partial,
)
from ruap_ros.sources.storage.ros1 import open_ros1
from ruap_ros.sources.storage.sqlite import open_sqlite

_OPENERS = {".bag": open_ros1, ".db3": open_sqlite, ".mcap": open_mcap}


def get_storage_suffix(path: Path) -> str | None:
    """Return `.bag`, `.db3` or `.mcap` if `path` names a bag file, even a .zstd or .active."""
    suffix = Path(path.name.lower().removesuffix(".zstd").removesuffix(".active")).suffix
    return suffix if suffix in _OPENERS else None


class BagFile:
    """The `TopicReader` of the file at `path`, in any storage format. Raises SourceError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            storage_path = self._decompress_file() if path.suffix.lower() == ".zstd" else path
            self._storage = _OPENERS[get_storage_suffix(path) or ""](storage_path)
        except CORRUPTION_ERRORS as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG):
                raise SourceError(
                    f"{tempfile.gettempdir()} has no room to unpack {path}; set TMPDIR to a "
                    "folder that has"
                ) from error
            raise SourceError(
                f"{path} is not a readable bag, or was cut before its first whole message "
                f"({to_single_line(error)}); check that it was copied whole"
            ) from error
        self.topics = self._storage.topics
        self.time_range = self._storage.time_range

    def _decompress_file(self) -> Path:
        self._temp_directory = tempfile.TemporaryDirectory(prefix="ruap-")
        target_path = Path(self._temp_directory.name, self.path.stem)
        with (
            zstandard.open(self.path, "rb") as source,
            target_path.open("wb") as target,
            suppress(zstandard.ZstdError),
        ):
            shutil.copyfileobj(source, target)
        return target_path

    def read_messages(self, topics: Sequence[str], since: int = 0) -> Iterator[Entry]:
        """Yield the intact messages on those of `topics` that exist, and report any corruption.

        A message whose time is before `since` may come with empty bytes.
        """
        present = [topic for topic in topics if topic in self.topics]
        if not present:
            return
        try:
            converters = {
                topic: create_converter(*schema)
                for topic in present
                if (schema := self.topics[topic].protobuf)
            }
            for topic, time, data in self._storage.read_messages(present, since):
                if data[:4] == zstandard.FRAME_HEADER:
                    data = _decompress_message(data)
                if data and topic in converters:
                    data = converters[topic](data)
                yield topic, time, data
        except CORRUPTION_ERRORS as error:
            if is_transient_error(error):
                record_skipped_item(READ_ERRORS, f"{self.path}: {to_single_line(error)}")
            else:
                record_skipped_item(
                    "damaged parts of bags",
                    f"{self.path} was cut short, or is damaged ({to_single_line(error)}); its "
                    "whole frames were read",
                )


def _decompress_message(data: bytes) -> bytes:
    """Decompress `data`, or return empty bytes if it is corrupt or over MAX_BYTES."""
    with suppress(*CORRUPTION_ERRORS):
        if zstandard.frame_content_size(data) <= MAX_BYTES:
            return read_partial(open_decompressor("zstd", data), MAX_BYTES)
    return b""
