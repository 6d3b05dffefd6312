"""The input of event detection: a recording with a prediction for each frame."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ruap_ros.core.frame import SECOND, Frame, Recording, SeekableFrames
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.sources.gaze import GazeSample

GazeReader = Callable[[Frame, tuple[int, int]], Iterable[GazeSample]]
"""Called with each frame and its (width, height); returns the gaze received since the last call."""


@dataclass(frozen=True, kw_only=True)
class RecordingResults:
    """The results of one camera. Consume `frames` before those of the next recording."""

    name: str
    topic: str | None
    frames: Iterator[FrameResult]
    recording: Recording | None
    """None if the results were saved and their source files cannot be found."""
    bag: Path | None
    """The path that `ruap play` takes, if the recording is a bag."""
    end_time: float | None = None
    """The value of `--end`, if it was not applied to `recording` itself."""

    def get_end_time(self) -> float:
        """Return the elapsed seconds at which `--end` trimmed the frames, or a far larger value."""
        if self.end_time is not None:
            return self.end_time
        if self.recording and isinstance(self.recording.frames, SeekableFrames):
            start = self.recording.frames.get_start_time()
            return (self.recording.time_range.end - start) / SECOND
        return math.inf

    def list_bag_parts(self) -> list[tuple[str, float]]:
        """Return each path that `ruap play` takes, with its start in elapsed seconds."""
        if self.bag is None:
            return []
        return self.list_parts() or [(str(self.bag), 0.0)]

    def list_parts(self) -> list[tuple[str, float]]:
        """Return each file of a joined recording with its start in elapsed seconds, or nothing."""
        if self.recording is None:
            return []
        paths = map(str, self.recording.files)
        return list(zip(paths, self.recording.part_offsets, strict=False))


def get_gaze_timestamp(frame: Frame) -> float:
    """Return the time of `frame` on the gaze's clock, in seconds: its stamp or its receive time."""
    return (frame.stamp or frame.received or 0) / SECOND
