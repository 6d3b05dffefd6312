"""Store each task's output as a shard, and publish shards as the files of an output directory.

A shard is a directory in `.ruap-shards/COMMAND`. A worker writes it under a temporary name and
renames it with its completion marker inside, so a shard that exists is complete. Publishing moves
a shard's files to their final names, which the index lists, so no file is stored twice. At every
moment, and so after any crash, each file is either in its shard or at its name in the index.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from ruap_ros.core.errors import RuapError
from ruap_ros.core.files import remove_path, write_atomically
from ruap_ros.core.output_directory import OutputDirectory, is_relative_name, list_files
from ruap_ros.core.prediction import RoadObject
from ruap_ros.outputs.result_layout import SHARDS_DIRECTORY

_MARKER_FILE = "complete.json"
_INDEX_FILE = "index.json"
_CONTENT_KEYS_FILE = "content_keys.json"
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class ShardMarker:
    """The completion marker of a shard, with what merging and the summary need from its task."""

    segment_count: int
    """The number of tasks that the recording is split into."""
    frame_count: int
    files: list[str]
    """Paths relative to the shard."""
    is_reusable: bool
    """False after a transient read error, so that the next run repeats the task."""
    view_counts: dict[str, int]
    """The number of frames for each view that is no road, by its text."""
    empty_reason: str
    """Why `frame_count` is zero, if it is."""
    skip_report: Any
    last_objects: tuple[RoadObject, ...]
    result: Any
    """The command's own JSON value."""


@dataclass(frozen=True, kw_only=True)
class RunIndex:
    """What the last finished run published."""

    settings_key: str = ""
    inputs: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The name and the content key of each input, by a hash of its location."""
    published_files: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each shard key, each published file's path in the output directory, by its shard path."""


@dataclass(frozen=True)
class Shard:
    """A complete shard of the recording with the camera topic `topic`, or None."""

    key: str
    topic: str | None
    segment_index: int
    marker: ShardMarker


_MARKER_ADAPTER = TypeAdapter(ShardMarker)
_INDEX_ADAPTER = TypeAdapter(RunIndex)
_CONTENT_KEYS_ADAPTER = TypeAdapter(dict[str, str])


class ShardStore:
    """The shards of `command` in `output_directory`."""

    def __init__(self, output_directory: Path, command: str) -> None:
        self._output_directory = output_directory
        self.path = output_directory / SHARDS_DIRECTORY / command

    @contextmanager
    def create_temp_directory(self) -> Iterator[Path]:
        """Yield a directory for a task to write to. It is removed unless it has been committed."""
        directory = Path(tempfile.mkdtemp(prefix=".partial-", dir=self.path))
        try:
            # mkdtemp's mode would hide the shard from a driver that runs as another user.
            directory.chmod(self.path.stat().st_mode)
            yield directory
        finally:
            remove_path(directory)

    def commit_shard(self, key: str, directory: Path, marker: ShardMarker) -> None:
        """Write `marker` into `directory`, and rename that to the shard `key`."""
        (directory / _MARKER_FILE).write_text(json.dumps(asdict(marker)))
        self.remove_shard(key)
        directory.rename(self.path / key)

    def remove_shard(self, key: str) -> None:
        """Delete the shard `key`, starting with its marker."""
        (self.path / key / _MARKER_FILE).unlink(missing_ok=True)
        remove_path(self.path / key)

    def read_marker(self, key: str) -> ShardMarker | None:
        """Return the marker of the shard `key`, or None if it is missing or damaged."""
        return _read_json(self.path / key / _MARKER_FILE, _MARKER_ADAPTER)

    def find_reusable_marker(self, key: str) -> ShardMarker | None:
        """Return the marker of the shard `key` if the shard is reusable and has all its files."""
        marker = self.read_marker(key)
        if marker is None or not marker.is_reusable:
            return None
        published_names = self.index.published_files.get(key, {})
        moved_files = set(marker.files) - list_files(self.path / key)
        is_whole = all(published_names.get(name) in self._existing_files for name in moved_files)
        return marker if is_whole else None

    def locate_file(self, key: str, name: str) -> Path:
        """Return the current path of the file `name` of the shard `key`."""
        path = self.path / key / name
        published_name = self.index.published_files.get(key, {}).get(name)
        return (
            self._output_directory / published_name
            if published_name and not path.exists()
            else path
        )

    @cached_property
    def index(self) -> RunIndex:
        """The index of the last finished run, which is empty if there is none."""
        index = _read_json(self.path / _INDEX_FILE, _INDEX_ADAPTER) or RunIndex()
        names = (
            name
            for key, files in index.published_files.items()
            for name in (key, *files, *files.values())
        )
        return index if all(map(is_relative_name, names)) else RunIndex()

    @cached_property
    def _existing_files(self) -> set[str]:
        """The files in the output directory under the top-level names that the index uses."""
        names = (name for files in self.index.published_files.values() for name in files.values())
        return _list_existing_files(self._output_directory, names)

    def read_content_keys(self) -> dict[str, str]:
        """Return the cached content keys, by the hash of their files' metadata."""
        return _read_json(self.path / _CONTENT_KEYS_FILE, _CONTENT_KEYS_ADAPTER) or {}

    def write_content_keys(self, content_keys: Mapping[str, str]) -> None:
        """Replace the cache that `read_content_keys` returns."""
        with write_atomically(self.path / _CONTENT_KEYS_FILE) as temp_path:
            temp_path.write_text(json.dumps(content_keys, sort_keys=True))

    def publish_files(
        self,
        output: OutputDirectory,
        index: RunIndex,
        staging_directory: Path,
        last: str,
    ) -> None:
        """Replace the files of the previous run in `output`.

        The new files are those of `index` and those in `staging_directory`. The staged file `last`
        is removed first and moved last. A file that keeps its name is not touched.
        """
        staged_files = list_files(staging_directory)
        previous_files = output.previous_files
        new_files = staged_files.union(
            *(files.values() for files in index.published_files.values())
        )
        with output.record_files(new_files):
            if last:
                (output.path / last).unlink(missing_ok=True)
            kept_files = self._retract_renamed_files(index)
            for name in previous_files - kept_files:
                (output.path / name).unlink(missing_ok=True)
            with write_atomically(self.path / _INDEX_FILE) as temp_path:
                temp_path.write_text(json.dumps(vars(index)))
            for key, files in index.published_files.items():
                moved = {name: target for name, target in files.items() if target not in kept_files}
                _move_files(self.path / key, output.path, moved)
            ordered_names = sorted(staged_files, key=lambda name: name == last)
            _move_files(staging_directory, output.path, {name: name for name in ordered_names})
            _remove_empty_directories(output.path, previous_files - new_files)
        self.remove_other_shards(index.published_files)

    def _retract_renamed_files(self, new_index: RunIndex) -> set[str]:
        """Move each file that `new_index` renames back to its shard; return those that stay."""
        kept_files = set()
        for key, new_names in new_index.published_files.items():
            old_names = self.index.published_files.get(key, {})
            files_in_shard = list_files(self.path / key) if old_names else set()
            retracted = {}
            for name, old_name in old_names.items():
                if name in files_in_shard or old_name not in self._existing_files:
                    continue
                if new_names.get(name) == old_name:
                    kept_files.add(old_name)
                else:
                    retracted[old_name] = name
            _move_files(self._output_directory, self.path / key, retracted)
        return kept_files

    def remove_other_shards(self, keys: Iterable[str]) -> None:
        """Delete the shards that are not among `keys`, and those that were never completed."""
        kept_keys = set(keys)
        for entry in self.path.iterdir():
            if entry.is_dir() and entry.name not in kept_keys:
                self.remove_shard(entry.name)

    def remove_if_unused(self) -> None:
        """Delete the store if it has no index and no shard with frames."""
        markers = (self.read_marker(entry.name) for entry in self.path.glob("*"))
        if self.index.settings_key or any(marker and marker.frame_count for marker in markers):
            return
        remove_path(self.path)
        with suppress(OSError):
            self.path.parent.rmdir()


def _read_json(path: Path, adapter: TypeAdapter[T]) -> T | None:
    """Return the value in `path`, or None if that is missing or damaged."""
    try:
        return adapter.validate_python(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return None


def _list_existing_files(directory: Path, names: Iterable[str]) -> set[str]:
    """Return the files of `directory` at or below the top-level names that `names` start with."""
    existing_files: set[str] = set()
    for top_level_name in {name.partition("/")[0] for name in names}:
        if (directory / top_level_name).is_file():
            existing_files.add(top_level_name)
        existing_files |= list_files(directory, top_level_name)
    return existing_files


def check_targets_unused(output: OutputDirectory, names: Sequence[str]) -> None:
    """Raise RuapError if one of `names` exists in `output`, and no earlier run wrote it."""
    foreign_files = _list_existing_files(output.path, names) - output.previous_files
    if conflicts := foreign_files.intersection(names):
        raise RuapError(
            f"{output.path / min(conflicts)} exists; move it, choose another --out, or pass "
            "--overwrite"
        )


def _move_files(source: Path, destination: Path, names: Mapping[str, str]) -> None:
    """Rename each key of `names` below `source` to its value below `destination`."""
    for parent in {name.rpartition("/")[0] for name in names.values()}:
        (destination / parent).mkdir(parents=True, exist_ok=True)
    # There are two names for every frame, and pathlib would take longer than the renames.
    for source_name, destination_name in names.items():
        os.replace(f"{source}/{source_name}", f"{destination}/{destination_name}")


def _remove_empty_directories(root: Path, removed_files: Iterable[str]) -> None:
    for parent in {name.rpartition("/")[0] for name in removed_files} - {""}:
        with suppress(OSError):
            (root / parent).rmdir()
