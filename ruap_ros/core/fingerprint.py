"""Hashes that identify a file by its content, wherever it is stored."""

import hashlib
import os
from pathlib import Path

_BLOCK_BYTES = 1 << 16
_SAMPLED_BLOCK_COUNT = 8
_DIGEST_LENGTH = 16


def compute_file_fingerprint(path: Path) -> str:
    """Return a hex digest of the size of `path` and of eight evenly spaced blocks of 64 KiB.

    It takes constant time and tells two recordings apart. It can miss an edit that keeps the size
    of a file of over 512 KiB; `compute_file_digest` does not.
    """
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        hasher = hashlib.sha256(str(size).encode())
        last_offset = max(size - _BLOCK_BYTES, 0)
        for index in range(_SAMPLED_BLOCK_COUNT):
            file.seek(last_offset * index // (_SAMPLED_BLOCK_COUNT - 1))
            hasher.update(file.read(_BLOCK_BYTES))
    return hasher.hexdigest()[:_DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return a hex digest of every byte of `path`."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(16 * _BLOCK_BYTES):
            hasher.update(block)
    return hasher.hexdigest()[:_DIGEST_LENGTH]


def hash_values(*values: object) -> str:
    """Return a hex digest of `values`, whose `repr` must be the same in every process."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:_DIGEST_LENGTH]
