"""Result records as rows of Parquet files. This module needs the extra `parquet`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ruap_ros.core.errors import SourceError, to_single_line
from ruap_ros.core.files import get_natural_sort_key
from ruap_ros.core.labels import ACTIONS, REASONS

_ROW_GROUP_SIZE = 1024
_FLOAT = pa.float32()
_BOX_FIELDS = dict.fromkeys(("x", "y", "width", "height", "share"), _FLOAT)
_OBJECT_FIELDS = {
    **_BOX_FIELDS,
    "label": pa.string(),
    "score": _FLOAT,
    "id": pa.int64(),
    "distance": _FLOAT,
    "lane": pa.string(),
    "lateral_offset": _FLOAT,
    "closing_speed": _FLOAT,
    "time_to_collision": _FLOAT,
    "collision_risk": _FLOAT,
}
_INDICES_BY_LABEL = pa.map_(pa.string(), pa.list_(pa.int16()))
_DECISION_FIELDS = {
    "actions": pa.list_(pa.string()),
    "reasons": pa.list_(pa.string()),
    "regions": _INDICES_BY_LABEL,
    "objects": _INDICES_BY_LABEL,
    "text": pa.string(),
}
SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "source": pa.string(),
        "source_fingerprint": pa.string(),
        "topic": pa.string(),
        "stamp": pa.float64(),
        "elapsed": pa.float64(),
        "size": pa.list_(pa.int32()),
        "speed": pa.float64(),
        "position": pa.list_(pa.float64()),
        "view": pa.string(),
        "remedy": pa.string(),
        "heatmap": pa.binary(),
        "lane_mask": pa.binary(),
        "regions": pa.list_(pa.struct(_BOX_FIELDS)),
        "objects": pa.list_(pa.struct(_OBJECT_FIELDS)),
        "actions": pa.struct(dict.fromkeys(ACTIONS, _FLOAT)),
        "reasons": pa.struct(dict.fromkeys(REASONS, _FLOAT)),
        "decision": pa.struct(_DECISION_FIELDS),
        "collision_risk": _FLOAT,
        "lane_change": pa.string(),
        "scanpath": pa.list_(pa.struct({"x": _FLOAT, "y": _FLOAT})),
        "task": pa.string(),
        "extras": pa.string(),
    }
)


class ParquetRecordWriter:
    """Writes records to the file `path`, one row group at a time."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._writer = pq.ParquetWriter(self._file, SCHEMA, compression="zstd", compression_level=9)
        self._rows: list[dict[str, Any]] = []

    def write_record(self, fields: Mapping[str, Any], extras: Mapping[str, Any]) -> None:
        """Append a row. `extras`, the values of plug-in heads, become one column of JSON."""
        row = {**fields, "extras": json.dumps(extras) if extras else None}
        for column in ("name", "source"):
            # Parquet strings are UTF-8, and a file name need not be.
            row[column] = row[column].encode(errors="surrogateescape").decode(errors="replace")
        self._rows.append(row)
        if len(self._rows) == _ROW_GROUP_SIZE:
            self._flush_rows()

    def _flush_rows(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_pylist(self._rows, SCHEMA))
        self._rows = []

    def close(self) -> None:
        """Write the remaining rows and the footer."""
        with self._file, self._writer:
            self._flush_rows()


def read_rows(directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the record fields of each row of the Parquet files in `directory`.

    Raises:
        SourceError: A file is damaged, or holds another table.
    """
    for path in sorted(directory.glob("[!._]*.parquet"), key=get_natural_sort_key):
        try:
            with path.open("rb") as file:
                batches = pq.ParquetFile(file).iter_batches(_ROW_GROUP_SIZE)
                rows = (row for batch in batches for row in batch.to_pylist())
                for row_number, row in enumerate(rows, 1):
                    yield f"row {row_number} of {path}", _restore_fields(row)
        except (pa.ArrowException, OSError, LookupError, TypeError, AttributeError) as error:
            raise SourceError(
                f"{path} is no table of results ({to_single_line(error)}); run ruap predict "
                "again into another directory"
            ) from error


def _restore_fields(row: dict[str, Any]) -> dict[str, Any]:
    """Drop the null scores of untrained labels from `row`, and turn its maps into dicts."""
    for column in ("actions", "reasons"):
        row[column] = {label: score for label, score in row[column].items() if score is not None}
    for key in ("regions", "objects"):
        row["decision"][key] = dict(row["decision"][key])
    return row
