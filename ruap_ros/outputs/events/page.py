"""index.html: one offline file that contains its style, its scripts and its data."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from ruap_ros.analysis.events.event import EVENT_KINDS, Event, RecordingEvents, TimeSpan
from ruap_ros.core.skip_report import to_printable_text
from ruap_ros.outputs.events.play_command import format_play_command
from ruap_ros.outputs.events.table import COLUMNS, build_row

_SCRIPTS = ("page.data.js", "page.review.js", "page.timeline.js", "page.player.js", "page.js")
_FIELDS = (*COLUMNS, "id", "startTime", "endTime", "clipStart", "detail", "playCommand")
"""The order of an event's values. Arrays keep the page half the size that objects would."""
_IDENTITY_COLUMNS = ("source", "topic", "kind", "start", "end", "elapsed", "score")


def write_events_page(path: Path, recordings: Sequence[RecordingEvents]) -> None:
    """Write the page of `recordings` to `path`. Names reach it only as JSON, never as markup."""
    data = {
        "kinds": EVENT_KINDS,
        "columns": COLUMNS,
        "fields": _FIELDS,
        "recordings": [_serialize_recording(recording) for recording in recordings],
    }
    script = "\n".join(map(_read_asset, _SCRIPTS))
    page = Template(_read_asset("page.html")).substitute(
        summary=_format_summary(recordings),
        style=_read_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    path.write_text(page, "utf-8", newline="\n")


def _read_asset(name: str) -> str:
    return files("ruap_ros.outputs.events").joinpath(name).read_text("utf-8")


def _format_summary(recordings: Sequence[RecordingEvents]) -> str:
    event_count = sum(len(recording.events) for recording in recordings)
    events = _format_count(event_count, "event") if event_count else "No events"
    frames = _format_count(sum(recording.frame_count for recording in recordings), "frame")
    return f"{events} in {frames} of {_format_count(len(recordings), 'recording')}"


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _serialize_recording(recording: RecordingEvents) -> dict[str, Any]:
    times = recording.times or TimeSpan(0, 0)
    return {
        "name": to_printable_text(recording.name),
        "isStills": recording.is_stills,
        "startTime": round(times.start, 2),
        "endTime": round(times.end, 2),
        # As text, so that only the timelines that are drawn cost parsing time.
        "speeds": " ".join(f"{time:.1f},{speed:.1f}" for time, speed in recording.speeds),
        "events": [_serialize_event(event, recording) for event in recording.events],
    }


def _serialize_event(event: Event, recording: RecordingEvents) -> list[Any]:
    """Return the values of `event` in the order of _FIELDS."""
    row = build_row(event, recording.topic)
    # The review is stored under this id, so it must not change when the archive grows.
    identity = ascii([row[column] for column in _IDENTITY_COLUMNS]).encode()
    return [
        *(row[column] for column in COLUMNS),
        hashlib.sha256(identity).hexdigest()[:14],
        round(event.times.start, 2),
        round(event.times.end, 2),
        round(event.clip_start, 2),
        to_printable_text(event.detail),
        format_play_command(recording, event),
    ]
