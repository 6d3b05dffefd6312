"""`ruap demo` where rclpy is not installed, and the console output that both demos share."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rich.markup import escape

from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import write_atomically
from ruap_ros.core.frame import MalformedFrameCounter, Recording, get_frame_cues
from ruap_ros.core.prediction import ROAD
from ruap_ros.core.progress import console, track_progress
from ruap_ros.outputs.video_writer import VideoWriter
from ruap_ros.predictor import Predictor
from ruap_ros.render import overlay
from ruap_ros.sources.bit_depth import normalize_bit_depth

_MIN_PRINT_INTERVAL_S = 0.5


class DecisionPrinter:
    """Prints the decision as it changes, at most once in _MIN_PRINT_INTERVAL_S."""

    def __init__(self) -> None:
        self._text = ""
        self._time_s = -math.inf

    def print_decision(self, text: str, time_s: float) -> None:
        """Print `text`, the decision at `time_s`, if it is new and one is due."""
        if text != self._text and abs(time_s - self._time_s) >= _MIN_PRINT_INTERVAL_S:
            self._text = text
            self._time_s = time_s
            console.print(f"  {escape(text)}", highlight=False, soft_wrap=True)


def run_offline_demo(
    recordings: Sequence[Recording], video_path: Path, model: str, backend: str
) -> str:
    """Write the overlay of the first camera of `recordings` to `video_path`; return a summary."""
    stream = recordings[0].stream
    predictor = Predictor(model, backend, camera=recordings[0].camera)
    counter = MalformedFrameCounter()
    printer = DecisionPrinter()
    frames = (
        frame
        for recording in recordings
        if recording.stream == stream
        for frame in normalize_bit_depth(recording).frames()
    )
    frame_count = 0
    with write_atomically(video_path) as staged_path, closing(VideoWriter(staged_path)) as writer:
        for frame, rgb in track_progress(counter.decode_frames(frames), "Playing", None):
            prediction = predictor(rgb, frame.seconds, stream, get_frame_cues(frame))
            text = str(prediction.decision) if prediction.view == ROAD else prediction.view_text
            printer.print_decision(
                text, time.monotonic() if frame.seconds is None else frame.seconds
            )
            writer.write(overlay(rgb, prediction), frame.time)
            frame_count += 1
        if not frame_count:
            raise SourceError(counter.describe_empty_source())
    return f"Processed {frame_count} frames in this process, because rclpy is not installed."
