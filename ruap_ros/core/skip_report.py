"""The report of the input that a command skipped, and of the auxiliary topics that it used."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from ruap_ros.core.limits import MAX_REPORTED_NAMES

READ_ERRORS = "files that could not be read this time"
"""The only transient cause. A result whose report has it must not be cached."""
_UNDECODABLE_BYTE = re.compile("[\udc80-\udcff]")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_log = logging.getLogger(__name__)


class SkippedItem(NamedTuple):
    """`cause` is a plural noun phrase. `name` identifies the item, and may add details."""

    cause: str
    name: str
    item_count: int = 1


class SkipReport:
    """Skipped items and notes, in order of first occurrence. Can be pickled.

    An entry that is added again, as on a second pass over a source, counts once.
    """

    def __init__(self) -> None:
        self.items: dict[SkippedItem, None] = {}
        self.notes: dict[str, None] = {}
        """Lines for the command's summary, such as the speed topic that was used."""

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "SkipReport":
        """Restore a report from the result of `to_dict`."""
        report = cls()
        report.items = dict.fromkeys(SkippedItem(*row) for row in fields["items"])
        report.notes = dict.fromkeys(fields["notes"])
        return report

    def to_dict(self) -> dict[str, Any]:
        """Return the whole report as JSON-serializable values."""
        return {"items": [list(item) for item in self.items], "notes": list(self.notes)}

    def add_item(self, cause: str, name: str, item_count: int = 1) -> None:
        """Add a `SkippedItem`, unless `item_count` is zero."""
        if item_count:
            self.items[SkippedItem(cause, name, int(item_count))] = None

    def merge_report(self, other: "SkipReport") -> None:
        """Add the items and notes of `other`."""
        self.items.update(other.items)
        self.notes.update(other.notes)

    def summarize_items(self) -> dict[str, Any]:
        """Return, for each cause, its total `count` and its `first` MAX_REPORTED_NAMES names."""
        causes: dict[str, Any] = {}
        for cause, name, item_count in list(self.items):
            entry = causes.setdefault(cause, {"count": 0, "first": []})
            entry["count"] += item_count
            if len(entry["first"]) < MAX_REPORTED_NAMES:
                entry["first"].append(name)
        return causes

    def log_summary(self) -> None:
        """Log the first MAX_REPORTED_NAMES notes, and one warning for each cause."""
        for note in list(self.notes)[:MAX_REPORTED_NAMES]:
            _log.info("%s", to_printable_text(note))
        for cause, entry in self.summarize_items().items():
            line = f"left out, {cause}: {entry['count']} (first: {entry['first'][0]})"
            _log.warning("%s", to_printable_text(line))


_ACTIVE_REPORTS: ContextVar[tuple[SkipReport, ...]] = ContextVar("active_reports", default=())


@contextmanager
def collect_skipped_items(*, isolated: bool = False) -> Iterator[SkipReport]:
    """Yield a report that receives all that the current `contextvars` context records.

    Enclosing reports receive the same entries, and the outermost one is logged on exit.

    Args:
        isolated: Neither log the entries nor pass them to enclosing reports. A task uses this to
            return its report, which its caller passes to `record_report`.
    """
    report = SkipReport()
    enclosing = _ACTIVE_REPORTS.get()
    _ACTIVE_REPORTS.set((report,) if isolated else (*enclosing, report))
    try:
        yield report
    finally:
        _ACTIVE_REPORTS.set(enclosing)
        if not enclosing and not isolated:
            report.log_summary()


def record_report(report: SkipReport) -> None:
    """Merge `report` into every active report, or log it if none is active."""
    active_reports = _ACTIVE_REPORTS.get()
    for active_report in active_reports:
        active_report.merge_report(report)
    if not active_reports:
        report.log_summary()


def record_skipped_item(cause: str, name: str, item_count: int = 1) -> None:
    """Record a `SkippedItem` as `record_report` does, unless `item_count` is zero."""
    report = SkipReport()
    report.add_item(cause, name, item_count)
    record_report(report)


def record_note(text: str) -> None:
    """Record `text` as a line of the command's summary, as `record_report` does."""
    report = SkipReport()
    report.notes[text] = None
    record_report(report)


def to_printable_text(text: str) -> str:
    """Return `text` with non-UTF-8 file name bytes as Latin-1, and control characters escaped."""
    decoded = _UNDECODABLE_BYTE.sub(lambda match: chr(ord(match[0]) - 0xDC00), text)
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], decoded)
