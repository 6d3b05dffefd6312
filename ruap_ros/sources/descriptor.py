"""A picklable description of a recording, from which another process can open it again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ruap_ros.core.camera import Camera
from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import ALL_TIME, Recording, TimeRange
from ruap_ros.sources.selection import apply_options, limit_time_range

Opener = Callable[[], Sequence[Recording] | None]


@dataclass(frozen=True, kw_only=True)
class RecordingDescriptor:
    """The fields of `Recording` that identify it, and the options that a `Selection` applied.

    Paths are as the user gave them, so relative ones need the same working directory.
    """

    opener: Opener
    name: str
    files: tuple[Path, ...]
    topic: str | None
    camera: Camera
    time_range: TimeRange
    speed_topic: str | None


def open_with(opener: Opener) -> list[Recording]:
    """Return the recordings of the picklable function `opener`, each with it as its `opener`."""
    return [replace(recording, opener=opener) for recording in opener() or ()]


def describe_recording(recording: Recording) -> RecordingDescriptor:
    """Return the descriptor of `recording`, which `open_source` or `open_with` returned."""
    if recording.opener is None:
        raise ValueError(f"recording {recording.name} has no opener; open it through open_with")
    return RecordingDescriptor(
        opener=recording.opener,
        name=recording.name,
        files=recording.files,
        topic=recording.topic,
        camera=recording.camera,
        time_range=recording.time_range,
        speed_topic=recording.speed_topic,
    )


def open_recording(descriptor: RecordingDescriptor) -> Recording:
    """Open the recording of `descriptor`, as its `Selection` left it. Raises SourceError."""
    identity = (descriptor.name, descriptor.topic, descriptor.files)
    for recording in open_with(descriptor.opener):
        if (recording.name, recording.topic, recording.files) == identity:
            recording = apply_options(recording, descriptor.camera, descriptor.speed_topic)
            if descriptor.time_range == ALL_TIME:
                return recording
            return limit_time_range(recording, descriptor.time_range)
    raise SourceError(f"{descriptor.name} has changed since it was listed; run the command again")
