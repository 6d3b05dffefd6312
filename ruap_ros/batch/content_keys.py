"""Keys that change with the content of a recording's files."""

from collections.abc import Sequence
from pathlib import Path

from ruap_ros.core.fingerprint import compute_file_digest, compute_file_fingerprint, hash_values

_MAX_DIGEST_BYTES = 2**30


def compute_content_key(paths: Sequence[Path]) -> str:
    """Return a hash of the files `paths`, in which a missing or unreadable file counts as None.

    A file of up to 1 GiB is read whole. Reading a larger one twice could double the time of a run,
    so it counts by its fingerprint and its modification time.
    """
    return hash_values(*map(_hash_file, paths))


def _hash_file(path: Path) -> str | None:
    try:
        status = path.stat()
        if status.st_size <= _MAX_DIGEST_BYTES:
            return compute_file_digest(path)
        return hash_values(compute_file_fingerprint(path), status.st_mtime_ns)
    except OSError:
        return None
