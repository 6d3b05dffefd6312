"""File utilities: atomic writes, size-limited reads, cache keys and sorting."""

import glob
import hashlib
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ruap_ros.core.errors import RuapError, SourceError
from ruap_ros.core.limits import MAX_BYTES

_STALE_AGE_S = 24 * 3600
_READ_BLOCK_BYTES = 2**20


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a hidden path for a file or a directory, and rename it to `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_stale_temp_files(target.parent, target.name, locked=False)
    staged = target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{target.name}")
    replaced = staged.with_name(staged.name.replace(".partial", ".replaced", 1))
    try:
        yield staged
        if target.is_dir() and staged.is_dir():
            target.rename(replaced)
        staged.replace(target)
        remove_path(replaced)
    finally:
        remove_path(staged)


def remove_path(path: Path) -> None:
    """Delete the file, link or directory tree at `path`, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_stale_temp_files(directory: Path, pattern: str = "", *, locked: bool = True) -> None:
    """Clean up in `directory` after `write_atomically` calls that were killed.

    Args:
        directory: The parent of the targets.
        pattern: The suffix of the targets' names.
        locked: Whether the caller holds the directory's lock. If not, another writer may be
            active, so only files that are over a day old are removed.
    """
    suffix = glob.escape(pattern)
    if locked:
        for path in directory.glob(f".replaced-{'?' * 8}-*{suffix}"):
            target = path.with_name(path.name.split("-", 2)[2])
            if target.exists():
                remove_path(path)
            else:
                path.rename(target)
    for path in directory.glob(f".partial-*{suffix}"):
        with suppress(FileNotFoundError):
            if locked or time.time() - path.lstat().st_mtime > _STALE_AGE_S:
                remove_path(path)


def read_limited_bytes(path: Path, max_bytes: int = MAX_BYTES) -> bytes:
    """Return the content of `path`, which may be a pipe or a device.

    Raises:
        SourceError: It is longer than `max_bytes`. A regular file is rejected unread.
        OSError: It cannot be read.
    """
    blocks = []
    byte_count = 0
    stated_size = path.stat().st_size
    if stated_size <= max_bytes:
        with path.open("rb") as file:
            block_size = stated_size or _READ_BLOCK_BYTES
            while byte_count <= max_bytes and (block := file.read(block_size)):
                blocks.append(block)
                byte_count += len(block)
    if max(stated_size, byte_count) > max_bytes:
        raise SourceError(
            f"{path} is over the limit of {max_bytes / 2**20:g} MiB; name the right file"
        )
    return b"".join(blocks)


def hash_file_metadata(paths: Iterable[Path]) -> bytes:
    """Return a SHA-256 digest of the absolute name, size and modification time of each path."""
    hasher = hashlib.sha256()
    for path in paths:
        status = path.stat() if path.exists() else None
        metadata = (str(path.resolve()), status and (status.st_size, status.st_mtime_ns))
        hasher.update(repr(metadata).encode())
    return hasher.digest()


def check_paths_unused(*targets: Path) -> None:
    """Raise RuapError if one of `targets` exists."""
    for target in targets:
        if target.exists():
            raise RuapError(f"{target} exists; choose another --out, or pass --overwrite")


def get_natural_sort_key(path: Path) -> list[tuple[int, str]]:
    """Return a case-insensitive key for `path` that sorts `2.jpg` before `10.jpg`."""
    parts = re.findall(r"([0-9]+)|([^0-9]+)", path.as_posix().lower())
    return [(int(number) if number else -1, text) for number, text in parts]
