"""Results of slow stages on disk, one file for each item, keyed by inputs and settings."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.files import hash_file_metadata, write_atomically
from ruap_ros.core.skip_report import READ_ERRORS, SkipReport, collect_skipped_items, record_report

Arrays = dict[str, Array]
_DIGEST_LENGTH = 20
_CACHE_DIRECTORY_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"


def compute_digest(*parts: object) -> str:
    """Compute a short key from `parts`, each of which is bytes or JSON-serializable."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, default=str).encode()
        hasher.update(hashlib.sha256(data).digest())
    return hasher.hexdigest()[:_DIGEST_LENGTH]


def compute_files_digest(paths: Iterable[Path]) -> str:
    """Compute a key that changes with any of the files at `paths`, without reading them."""
    return compute_digest(hash_file_metadata(paths))


class CacheStage:
    """The items of one stage. Writes are atomic, so several processes may fill it at once."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def get_path(self, key: str) -> Path:
        """Return the path of the item `key`, whether it exists or not."""
        return self._directory / key[:2] / f"{key}.npz"

    def __contains__(self, key: str) -> bool:
        # A power failure can leave a renamed file empty.
        path = self.get_path(key)
        return path.exists() and path.stat().st_size > 0

    def __getitem__(self, key: str) -> Arrays:
        with np.load(self.get_path(key), allow_pickle=False) as arrays:
            return dict(arrays)

    def __setitem__(self, key: str, arrays: Arrays) -> None:
        with write_atomically(self.get_path(key)) as staged:
            np.savez(staged, **arrays)  # type: ignore[arg-type]

    def get_or_compute_rows(self, key: str, rows: Iterable[Sequence[object]]) -> list[list[Any]]:
        """Return the table `key`. Only if it is absent are the JSON-serializable `rows` consumed.

        The skipped items and notes of `rows` are reported on every call. A table is not stored
        after a read error, nor when it is empty, so that the cause is reported again.
        """
        if key in self:
            stored = {name: json.loads(data.tobytes()) for name, data in self[key].items()}
            fields = {"items": stored.get("omissions", ()), "notes": stored.get("notes", ())}
            record_report(SkipReport.from_dict(fields))
            return list(stored["rows"])
        with collect_skipped_items() as report:
            rows_json = json.dumps(list(rows))
        if rows_json != "[]" and all(item.cause != READ_ERRORS for item in report.items):
            texts = {
                "rows": rows_json,
                "omissions": json.dumps(list(report.items)),
                "notes": json.dumps(list(report.notes)),
            }
            self[key] = {
                name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()
            }
        return list(json.loads(rows_json))


class Cache:
    """A directory of stages, which any number of runs may share."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def open_stage(self, name: str, *settings: object) -> CacheStage:
        """Open or create the stage `name` for `settings`. Other settings get another stage."""
        directory = self.directory / f"{name}-{compute_digest(*settings)}"
        directory.mkdir(parents=True, exist_ok=True)
        # Backup tools skip a directory with this tag, so it is not put in the user's own.
        (directory / "CACHEDIR.TAG").write_text(_CACHE_DIRECTORY_TAG)
        return CacheStage(directory)
