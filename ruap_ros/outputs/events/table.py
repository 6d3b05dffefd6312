"""events.csv, in which file and topic names never become spreadsheet formulas."""

import csv
from collections.abc import Sequence
from pathlib import Path

from ruap_ros.analysis.events.event import Event, RecordingEvents, TimeSpan
from ruap_ros.core.skip_report import to_printable_text

COLUMNS = (
    *("source", "topic", "kind", "start", "end", "score", "clip", "severity", "elapsed"),
    *("object_id", "min_distance", "min_time_to_collision", "speed", "latitude", "longitude"),
    *("thumbnail", "bag", "part", "part_elapsed"),
)
_FORMULA_PREFIXES = ("=", "+", "-", "@")

Cell = str | float


def write_event_table(path: Path, recordings: Sequence[RecordingEvents]) -> None:
    """Write one CSV row to `path` for each event of `recordings`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(COLUMNS)
        # Quoted text stays in one cell in spreadsheets that split at semicolons.
        writer = csv.DictWriter(file, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
        for recording in recordings:
            writer.writerows(build_row(event, recording.topic) for event in recording.events)


def build_row(event: Event, topic: str | None) -> dict[str, Cell]:
    """Return the cells of `event` on the camera `topic`, by column. Unknown values are empty."""
    span = _select_time_span(event)
    latitude, longitude = event.position or (None, None)
    return {
        "source": _escape_formula(event.source, "./"),
        "topic": _escape_formula(topic or "", "/"),
        "kind": event.kind,
        "start": span.start if span else "",
        "end": span.end if span else "",
        "score": round(event.score, 3),
        "clip": event.clip,
        "severity": round(event.severity, 3),
        "elapsed": _round_cell(event.elapsed.start if event.elapsed else None, 6),
        "object_id": "" if event.object_id is None else event.object_id,
        "min_distance": _round_cell(event.min_distance, 1),
        "min_time_to_collision": _round_cell(event.min_time_to_collision, 2),
        "speed": _round_cell(event.speed, 2),
        "latitude": _round_cell(latitude, 7),
        "longitude": _round_cell(longitude, 7),
        "thumbnail": event.thumbnail,
        "bag": event.bag,
        "part": _escape_formula(event.part, "./"),
        "part_elapsed": _round_cell(event.part_elapsed, 3),
    }


def _select_time_span(event: Event) -> TimeSpan | None:
    """Return the stamps of `event`, or its elapsed times if the stamps are zero or constant."""
    stamps = event.stamps
    if stamps is None or event.elapsed is None:
        return stamps
    is_constant = stamps.duration == 0 and (event.elapsed.duration > 0 or stamps.start == 0)
    return event.elapsed if is_constant else stamps


def _round_cell(value: float | None, digits: int) -> Cell:
    return "" if value is None else round(value, digits)


def _escape_formula(name: str, prefix: str) -> str:
    """Return `name`, after a `prefix` that keeps its meaning if it starts like a formula."""
    text = to_printable_text(name)
    return prefix + text if name.lstrip().startswith(_FORMULA_PREFIXES) else text
