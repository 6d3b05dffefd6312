"""The options that select from a source: camera settings, a time range and the speed topic."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from pathlib import Path

from ruap_ros.core.camera import Camera, CameraRegistry
from ruap_ros.core.errors import RuapError, SourceError
from ruap_ros.core.frame import SECOND, Frame, Recording, SeekableFrames, TimeRange
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.bag import bind_frame_reader
from ruap_ros.sources.bag_cues import find_speed_topics, get_topic_types
from ruap_ros.sources.speed import SPEED_TYPES
from ruap_ros.sources.speed_topics import NO_SPEED_TOPIC

_MAX_SECONDS = 1e9
"""A later time would overflow a bag's clock."""
_ROUNDING_MARGIN = 1000
"""Nanoseconds. Times in a file are rounded, so a frame at a boundary may lie just before it."""


def trim_recording(
    recording: Recording, start: float | None = None, end: float | None = None
) -> Recording:
    """Keep the frames from `start` up to, but excluding, `end`, in seconds from the start.

    Frames keep their names and stamps. A bag starts with the first frame of any of its cameras.
    """
    if start is None and end is None:
        return recording
    if recording.stills:
        raise SourceError(
            f"{recording.name} is still images, which have no time; leave out --start and --end"
        )
    origin = _get_seekable_frames(recording).get_start_time()
    start_time, end_time = (
        origin + round(min(seconds, _MAX_SECONDS) * SECOND) - _ROUNDING_MARGIN
        for seconds in (start or 0, _MAX_SECONDS if end is None else end)
    )
    return limit_time_range(recording, TimeRange(start_time, end_time))


def limit_time_range(recording: Recording, time_range: TimeRange) -> Recording:
    """Keep the frames of `recording` whose `Frame.time` is within `time_range`."""
    source = _get_seekable_frames(recording)
    start = max(time_range.start, recording.time_range.start)
    end = min(time_range.end, recording.time_range.end)

    def read_from(time: int) -> Iterator[Frame]:
        frames = source.read_from(max(time, start))
        before_end = takewhile(lambda frame: (frame.time or 0) < end, frames)
        return (frame for frame in before_end if (frame.time or 0) >= start)

    frames = replace(source, read_from=read_from, get_start_time=cache(source.get_start_time))
    return replace(recording, frames=frames, time_range=TimeRange(start, end), length=None)


def _get_seekable_frames(recording: Recording) -> SeekableFrames:
    """Return the frames of `recording`; if they cannot seek, each read starts from the first."""
    if isinstance(recording.frames, SeekableFrames):
        return recording.frames
    return SeekableFrames(
        read_from=lambda _: recording.frames(),
        get_start_time=lambda: next((frame.time or 0 for frame in recording.frames()), 0),
    )


def apply_options(recording: Recording, camera: Camera, speed_topic: str | None) -> Recording:
    """Return the freshly opened `recording` with the settings `camera` and --speed-topic."""
    if (camera, speed_topic) == (recording.camera, recording.speed_topic):
        return recording
    speeds = None if speed_topic == NO_SPEED_TOPIC else recording.speeds
    recording = replace(recording, camera=camera, speed_topic=speed_topic, speeds=speeds)
    return bind_frame_reader(recording) if recording.bag else recording


@dataclass(frozen=True)
class Selection:
    """The options --camera, --start, --end and --speed-topic."""

    cameras: CameraRegistry = field(default_factory=CameraRegistry)
    start: float | None = None
    end: float | None = None
    speed_topic: str | None = None

    @classmethod
    def from_options(
        cls,
        camera: Path | str | None,
        start: float | None,
        end: float | None,
        speed_topic: str | None = None,
    ) -> "Selection":
        """Validate the options' values as the user gave them. Raises RuapError."""
        for name, seconds in (("--start", start), ("--end", end)):
            if seconds is not None and (seconds < 0 or math.isnan(seconds)):
                raise RuapError(f"{name} is {seconds:g}; give seconds from the recording's start")
        if end is not None and end <= (start or 0):
            raise RuapError(f"--end {end:g} is not after --start {start or 0:g}; give a later end")
        if speed_topic is not None:
            is_disabled = speed_topic.strip().lower() == NO_SPEED_TOPIC
            speed_topic = NO_SPEED_TOPIC if is_disabled else "/" + speed_topic.strip("/ ")
        return cls(CameraRegistry.from_settings(camera), start, end, speed_topic)

    def select_recordings(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Apply the options to `recordings`, and drop those with no frame in the time range."""
        self._check_camera_topics(recordings)
        self._check_speed_topic(recordings)
        recordings = [
            apply_options(recording, self.cameras[recording.stream], self.speed_topic)
            for recording in recordings
        ]
        if self.start is None and self.end is None:
            return recordings
        return self._trim_recordings(recordings)

    def _check_camera_topics(self, recordings: Sequence[Recording]) -> None:
        topics = sorted({recording.topic for recording in recordings if recording.topic})
        if unknown := self.cameras.named.keys() - {topic.strip("/") for topic in topics}:
            fix = f"its cameras are {', '.join(topics)}" if topics else "write the settings alone"
            raise SourceError(
                f"the camera file names /{min(unknown)}, and the source has no such topic; {fix}"
            )

    def _check_speed_topic(self, recordings: Sequence[Recording]) -> None:
        """Raise SourceError if no bag has `speed_topic`, and report each bag that lacks it."""
        if self.speed_topic in (None, NO_SPEED_TOPIC):
            return
        bags = {recording.files[0]: recording.bag for recording in recordings if recording.bag}
        if not bags:
            raise SourceError(f"only bags have topics; leave out --speed-topic {self.speed_topic}")
        lacking = [
            path for path, bag in bags.items() if not find_speed_topics(bag, "", self.speed_topic)
        ]
        if len(lacking) == len(bags):
            topic_types = get_topic_types([file for bag in bags.values() for file in bag])
            topics = sorted(topic for topic in topic_types if topic_types[topic] in SPEED_TYPES)
            raise SourceError(
                f"the source has no speed topic {self.speed_topic}; those of a supported type are "
                + (", ".join(topics) or "none")
            )
        for path in lacking:
            record_skipped_item(f"the speed of bags that lack {self.speed_topic}", str(path))

    def _trim_recordings(self, recordings: Sequence[Recording]) -> list[Recording]:
        timed = [recording for recording in recordings if not recording.stills] or recordings
        trimmed = [trim_recording(recording, self.start, self.end) for recording in timed]
        kept = [recording for recording in trimmed if next(recording.frames(), None)]
        if not kept:
            end = "its end" if self.end is None else f"{self.end:g} s"
            raise SourceError(
                f"{timed[0].name} has no frame from {self.start or 0:g} s to {end}; --start and "
                "--end count seconds from its first frame, and are not stamps"
            )
        kept_names = {recording.name for recording in kept}
        for name in sorted({recording.name for recording in recordings} - kept_names):
            record_skipped_item("recordings with no frame between --start and --end", name)
        return kept


SELECT_ALL = Selection()
