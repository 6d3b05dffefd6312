"""The benchmark's configuration and frames, and interleaved timing."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from uuid import uuid4

import cv2

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.cues import NO_CUES, Cues
from ruap_ros.core.errors import SourceError
from ruap_ros.predictor import Predictor
from ruap_ros.sources.discovery import open_source
from ruap_ros.sources.synthetic import Scene, render_scene

Row = dict[str, float | str]
Rows = dict[str, Row]
FRAME_SIZES = {"VGA": (640, 480), "720p": (1280, 720), "1080p": (1920, 1080), "4K": (3840, 2160)}
FRAME_RATE_HZ = 30
_MAX_ROUND_COUNT = 5
_MAX_SETTLE_S = 0.1


@dataclass(frozen=True)
class BenchmarkConfig:
    """The options of `ruap bench`."""

    model: str
    backend: str
    seconds: float
    source: Path | None = None
    """The recording whose first frames are timed; None renders a street."""
    twinlitenet: Path | None = None

    @cached_property
    def predictor(self) -> Predictor:
        """A predictor with default settings."""
        return Predictor(self.model, self.backend)

    @property
    def device(self) -> str:
        """The torch device on which the baselines run: the predictor's own."""
        return "cpu" if self.predictor.backend.name == "cpu" else "cuda"

    def load_frames(self, count: int, size_name: str = "1080p") -> list[Pixels]:
        """Return up to `count` consecutive RGB frames, of the size `size_name` in FRAME_SIZES."""
        size = FRAME_SIZES[size_name]
        if self.source is None:
            scenes = (Scene(seed=1, travelled=0.4 * index, car=14) for index in range(count))
            return [render_scene(scene, size) for scene in scenes]
        frames = (frame for recording in open_source(self.source) for frame in recording.frames())
        images = [cv2.resize(frame.decode(), size) for frame in islice(frames, count)]
        if not images:
            raise SourceError(f"--source {self.source} has no frame; give a video or a bag")
        return images


def create_stream_runner(
    predictor: Predictor, frames: Sequence[Pixels], cues: Cues = NO_CUES
) -> Callable[[], object]:
    """Return a function that gives `predictor` the next frame of a new FRAME_RATE_HZ stream.

    The stream plays `frames` forward and backward, so that its tracks continue.
    """
    indexed_frames = enumerate(cycle([*frames, *frames[-2:0:-1]]))
    stream = str(uuid4())

    def predict_next_frame() -> object:
        index, rgb = next(indexed_frames)
        return predictor(rgb, index / FRAME_RATE_HZ, stream, cues)

    return predict_next_frame


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of one call of `function`."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def benchmark_interleaved(
    candidates: Mapping[str, Callable[[], object]], seconds: float
) -> dict[str, float]:
    """Return the median milliseconds of each of `candidates`, in about `seconds` for all.

    The candidates alternate, so that a period of load slows them all alike.
    """
    durations: dict[str, list[float]] = {name: [] for name in candidates}
    round_count = min(_MAX_ROUND_COUNT, math.ceil(seconds))
    turn_s = seconds / round_count / len(candidates)
    for _ in range(round_count):
        for name, function in candidates.items():
            # Let the previous candidate's threads stop spinning, and warm this one up.
            time.sleep(min(_MAX_SETTLE_S, turn_s))
            function()
            deadline = time.perf_counter() + turn_s
            durations[name].append(measure_seconds(function))
            while time.perf_counter() < deadline:
                durations[name].append(measure_seconds(function))
    return {name: 1000 * median(values) for name, values in durations.items()}
