"""The `ruap play` shell command that replays an event."""

import os
import shlex

from ruap_ros.analysis.events.event import PADDING_S, Event, RecordingEvents, find_part

_LITERAL_BYTES = frozenset(range(32, 127)) - frozenset(b"'\\")


def format_play_command(recording: RecordingEvents, event: Event) -> str:
    """Return the command that replays `event` with its padding, or "" if it is not in a bag."""
    if not (recording.bag_parts and recording.topic and event.elapsed):
        return ""
    start = max(0.0, event.elapsed.start - PADDING_S)
    end = event.elapsed.end + PADDING_S
    path, offset = find_part(recording.bag_parts, start)
    path = f"./{path}" if path.startswith("-") else path
    return (
        f"ruap play {_quote_argument(path)} --topic {_quote_argument(recording.topic)} "
        f"--start {max(0.0, start - offset):.2f} --end {end - offset:.2f}"
    )


def _quote_argument(argument: str) -> str:
    """Quote `argument` for a shell, with escapes for bytes that a clipboard cannot carry."""
    if argument.isprintable():
        return shlex.quote(argument)
    characters = (
        chr(byte) if byte in _LITERAL_BYTES else f"\\x{byte:02x}" for byte in os.fsencode(argument)
    )
    return "$'" + "".join(characters) + "'"
