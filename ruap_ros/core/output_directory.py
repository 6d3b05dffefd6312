"""Lock a command's output directory, and replace only the files that a command wrote there."""

import fcntl
import json
import os
import shutil
import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ruap_ros.core.errors import RuapError
from ruap_ros.core.files import (
    check_paths_unused,
    remove_path,
    remove_stale_temp_files,
    write_atomically,
)

OUTPUT_MANIFEST_FILE = ".ruap-output.json"
"""Maps each command to the files of its last run, as paths relative to the output directory."""
_STAGING_DIRECTORY = ".partial-results"


class OutputDirectory:
    """The directory `path` of one run of `command`.

    The lock is held from `acquire_lock` until `release_lock`, or until the process ends.
    `overwrite` allows the run to replace existing files.
    """

    def __init__(self, path: Path, command: str, *, overwrite: bool) -> None:
        self.path = path
        self._command = command
        self._overwrite = overwrite
        self._unfinished_key = _get_unfinished_key(command)
        self._manifest: dict[str, list[str]] = {}
        self._exit_stack = ExitStack()
        weakref.finalize(self, self._exit_stack.close)

    def __enter__(self) -> "OutputDirectory":
        return self

    def __exit__(self, *_: object) -> None:
        self.release_lock()

    def acquire_lock(self, names: Iterable[str], inputs: Iterable[Path] = ()) -> "OutputDirectory":
        """Lock the directory for writing the top-level files or directories `names`.

        Raises:
            RuapError: Another run holds the lock, one of `inputs` would be overwritten, or one of
                `names` exists and `overwrite` is False.
        """
        names = list(names)
        self._lock_directory()
        try:
            self._manifest = _read_manifest(self.path)
            self._check_inputs(self._list_targets(names), inputs)
            remove_stale_temp_files(self.path)
            if not self._overwrite:
                self.check_names_unused(names)
        except RuapError:
            self.release_lock()
            raise
        return self

    def release_lock(self) -> None:
        """Unlock the directory."""
        self._exit_stack.close()

    def check_names_unused(self, names: Iterable[str]) -> None:
        """Raise RuapError if one of `names`, or a finished result of this command, exists."""
        unfinished_names = _get_top_level_names(self._manifest.get(self._unfinished_key, []))
        finished_names = self._list_targets(names) - unfinished_names
        check_paths_unused(*(self.path / name for name in sorted(finished_names)))

    @property
    def previous_files(self) -> set[str]:
        """The relative paths that this command's last run wrote, or had begun to write."""
        finished_files = self._manifest.get(self._command, [])
        return {*finished_files, *self._manifest.get(self._unfinished_key, [])}

    @contextmanager
    def create_staging_directory(self) -> Iterator[Path]:
        """Yield a hidden directory on the output's file system, and remove it afterwards."""
        staging_directory = self.path / _STAGING_DIRECTORY
        staging_directory.mkdir()
        try:
            yield staging_directory
        finally:
            remove_path(staging_directory)

    @contextmanager
    def record_files(self, new_files: set[str]) -> Iterator[None]:
        """List `new_files` in the manifest: as unfinished during the block, and then as final."""
        self._write_manifest(self._unfinished_key, self.previous_files | new_files)
        yield
        self._write_manifest(self._command, new_files)

    @contextmanager
    def stage_files(self, *, last: str = "") -> Iterator[Path]:
        """Yield a hidden directory whose contents replace the previous run's files on success.

        The entry named `last` is moved last, so its presence marks a complete result.
        """
        with self.create_staging_directory() as staging_directory:
            yield staging_directory
            new_files = list_files(staging_directory)
            previous_files = self.previous_files
            entries = sorted(staging_directory.iterdir(), key=lambda entry: entry.name == last)
            with self.record_files(new_files):
                for entry in entries:
                    self._move_entry(entry, previous_files | new_files)
                for name in previous_files - new_files:
                    (self.path / name).unlink(missing_ok=True)

    def _move_entry(self, entry: Path, own_files: set[str]) -> None:
        """Move the staged `entry` into the directory, keeping files that are not in `own_files`."""
        target = self.path / entry.name
        if entry.is_dir():
            for name in list_files(self.path, entry.name) - own_files:
                copy = entry.parent / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.path / name, copy, follow_symlinks=False)
        elif target.is_dir():
            raise RuapError(f"{target} is a directory; move it, or choose another --out")
        with write_atomically(target) as temp_path:
            entry.rename(temp_path)

    def _list_targets(self, names: Iterable[str]) -> set[str]:
        return {*names, *_get_top_level_names(self.previous_files)}

    def _check_inputs(self, targets: Iterable[str], inputs: Iterable[Path]) -> None:
        """Raise RuapError if one of `inputs` is one of `targets`, or lies below one."""
        names_by_path = {(self.path / name).resolve(): name for name in targets}
        for path in inputs:
            resolved_path = path.resolve()
            if overlap := names_by_path.keys() & {resolved_path, *resolved_path.parents}:
                raise RuapError(
                    f"{path} is an input, and {self.path / names_by_path[overlap.pop()]} would be "
                    "overwritten; choose another --out"
                )

    def _lock_directory(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        self._exit_stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self.release_lock()
            raise RuapError(
                f"another run is writing to {self.path}; wait for it, or choose another --out"
            ) from error

    def _write_manifest(self, key: str, names: Iterable[str]) -> None:
        self._manifest.pop(self._command, None)
        self._manifest.pop(self._unfinished_key, None)
        self._manifest[key] = sorted(names)
        with write_atomically(self.path / OUTPUT_MANIFEST_FILE) as temp_path:
            temp_path.write_text(json.dumps(self._manifest, indent=0))


def read_output_files(directory: Path, except_commands: Collection[str] = ()) -> set[str]:
    """Return the relative paths of the files in `directory` of all but `except_commands`.

    Raises:
        RuapError: The manifest is damaged.
    """
    excluded_keys = {*except_commands, *map(_get_unfinished_key, except_commands)}
    manifest = _read_manifest(directory)
    return {name for key in manifest.keys() - excluded_keys for name in manifest[key]}


def is_output_unfinished(directory: Path, command: str) -> bool:
    """Return True if `command` was interrupted while it moved its files into `directory`."""
    return _get_unfinished_key(command) in _read_manifest(directory)


def list_files(root: Path, subdirectory: str = "") -> set[str]:
    """Return the files and symbolic links below `root`/`subdirectory`, relative to `root`."""
    found: set[str] = set()
    for parent, directories, files in os.walk(f"{root}/{subdirectory}" if subdirectory else root):
        prefix = f"{parent}/".removeprefix(f"{root}/")
        links = [name for name in directories if os.path.islink(f"{parent}/{name}")]
        found.update(prefix + name for name in (*files, *links))
    return found


def is_relative_name(name: str) -> bool:
    """Return True if the path `name` stays below the directory that it is relative to."""
    # There is a name for every frame, and pathlib would take seconds for an hour of video.
    return {"", ".", ".."}.isdisjoint(name.split("/"))


def _get_unfinished_key(command: str) -> str:
    return f"{command}, unfinished"


def _get_top_level_names(names: Iterable[str]) -> set[str]:
    return {name.partition("/")[0] for name in names}


def _read_manifest(directory: Path) -> dict[str, list[str]]:
    path = directory / OUTPUT_MANIFEST_FILE
    try:
        return {
            key: [name for name in map(str, names) if is_relative_name(name)]
            for key, names in json.loads(path.read_bytes()).items()
        }
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise RuapError(f"{path} is damaged; delete it, or choose another --out") from error
