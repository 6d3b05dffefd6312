"""rosbag2's SQLite files."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import Any

from ruap_ros.core.frame import TimeRange
from ruap_ros.sources.storage.records import (
    CORRUPTION_ERRORS,
    Channel,
    Entry,
    ReadErrorCollector,
    Storage,
    merge_channels,
)
from ruap_ros.sources.storage.recovery import Scan, ScannedStorage
from ruap_ros.sources.storage.sqlite_recovery import recover_rows


def _connect_database(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    uri = f"{path.resolve().as_uri()}?mode=ro"
    # A write-ahead log holds a killed recorder's last messages. Without one, take no locks, so
    # that bags on read-only media open.
    if not Path(f"{path}-wal").exists():
        uri += "&immutable=1"
    return closing(sqlite3.connect(uri, uri=True, check_same_thread=False))


def _run_query(path: Path, sql: str, *values: str, allow_truncated: bool = False) -> Iterator[Any]:
    with _connect_database(path) as database:
        # This also lets SQLite open a file that is shorter than its header states.
        database.execute(f"PRAGMA writable_schema = {allow_truncated}")
        yield from database.execute(sql, values)


class _IndexedStorage:
    def __init__(self, path: Path) -> None:
        self._path = path
        rows = list(
            _run_query(
                path,
                "SELECT name, type, COUNT(*), MIN(CAST(timestamp AS INTEGER)), "
                "MAX(CAST(timestamp AS INTEGER)) "
                "FROM messages JOIN topics ON topic_id = topics.id GROUP BY name",
            )
        )
        self.topics = merge_channels(
            (Channel(str(name), str(message_type), False), message_count)
            for name, message_type, message_count, _, _ in rows
        )
        times = [time for row in rows for time in row[3:] if time is not None]
        self.time_range = TimeRange(min(times), max(times)) if times else None

    def read_messages(self, topics: Sequence[str], since: int) -> Iterator[Entry]:
        """Read row by row, so that a corrupt page loses only the messages on it."""
        errors = ReadErrorCollector()
        lost_count = 0
        rows = _run_query(
            self._path,
            "SELECT messages.id, name, CAST(timestamp AS INTEGER) "
            "FROM messages CROSS JOIN topics ON topic_id = topics.id "
            f"WHERE name IN ({', '.join('?' * len(topics))}) "
            "AND timestamp NOT NULL ORDER BY timestamp",
            *topics,
        )
        data_query = "SELECT CAST(data AS BLOB) FROM messages WHERE id = ? AND data NOT NULL"
        with _connect_database(self._path) as database:
            for row_id, topic, time in rows:
                if time < since:
                    yield topic, time, b""
                    continue
                data_rows = None
                with errors.suppress_corruption():
                    data_rows = database.execute(data_query, (row_id,)).fetchall()
                if data_rows is None and topic == topics[0]:
                    lost_count += 1
                for (data,) in data_rows or ():
                    yield topic, time, data
        errors.raise_if_corrupt(lost_count)


def _scan_sqlite(path: Path) -> Scan:
    rows = _run_query(path, "SELECT id, name, type FROM topics", allow_truncated=True)
    channels = {
        topic_id: Channel(str(name), str(message_type), False)
        for topic_id, name, message_type in rows
    }
    for topic_id, time, data in recover_rows(path):
        if topic_id in channels:
            yield channels[topic_id], time, data
    raise EOFError("truncated file: pages are missing")


def open_sqlite(path: Path) -> Storage:
    """Open `path` through SQLite if it is intact, and otherwise from its surviving pages."""
    try:
        return _IndexedStorage(path)
    except CORRUPTION_ERRORS:
        return ScannedStorage(partial(_scan_sqlite, path))
