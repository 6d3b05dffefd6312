"""The driver's gaze for `ruap events`: from a bag's topic, or from a dataset's labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ruap_ros.analysis.events.recording_results import (
    GazeReader,
    RecordingResults,
    get_gaze_timestamp,
)
from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.frame import SECOND, Frame, Recording
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.datasets.bag_topics import (
    check_gaze_topic_scale,
    find_topic,
    read_topic_messages,
)
from ruap_ros.sources.datasets.example import Example
from ruap_ros.sources.gaze import GAZE_TYPES, GazeSample, parse_gaze_sample
from ruap_ros.sources.serialization import build_header, build_image_message

_MAX_GAZE_DELAY = SECOND // 4
"""Gaze that was recorded this long after a frame may still be stamped before it."""


def check_gaze_topic(topic: str, recordings: Sequence[Recording], *, require_bag: bool) -> None:
    """Raise SourceError unless each bag among `recordings` has `topic`, in its frames' pixels.

    With `require_bag`, there must be a bag.
    """
    bags = [recording for recording in recordings if recording.bag]
    if require_bag and not bags:
        raise SourceError(f"--gaze-topic is {topic}, but only bags have topics; leave it out")
    for bag in bags:
        check_gaze_topic_scale(bag, topic)


def open_gaze_reader(results: RecordingResults, topic: str | None) -> GazeReader | None:
    """Return a reader of the bag's `topic` or of the dataset's gaze, or None if there is neither.

    Raises:
        SourceError: The bag of saved `results` cannot be found, or lacks `topic`.
    """
    recording = results.recording
    if not (topic and results.bag):
        return _read_labelled_gaze if recording and recording.has_gaze else None
    if recording is None:
        raise SourceError(
            f"--gaze-topic needs {results.bag}, which has moved; say where it is with --footage"
        )
    return _BagGazeReader(recording, find_topic(recording, topic, "gaze", GAZE_TYPES)[0])


class _BagGazeReader:
    """Returns every sample of `topic`, at the eye tracker's rate, as the node would receive it."""

    def __init__(self, recording: Recording, topic: str) -> None:
        self._name = f"{topic} in {recording.name}"
        self._entries = read_topic_messages(recording, topic)
        self._next_entry = next(self._entries, None)

    def __call__(self, frame: Frame, _size: tuple[int, int]) -> Iterator[GazeSample]:
        deadline = (frame.received or 0) + _MAX_GAZE_DELAY
        while (entry := self._next_entry) and entry.received <= deadline:
            self._next_entry = next(self._entries, None)
            try:
                yield parse_gaze_sample(entry.message, entry.stamp / SECOND)
            except FrameError as error:
                record_skipped_item("gaze that does not decode", f"{self._name}: {error}")


def _read_labelled_gaze(frame: Frame, size: tuple[int, int]) -> Iterator[GazeSample]:
    """Yield a dataset's fixations for `frame`, or the peaks of its gaze map."""
    if not (isinstance(frame, Example) and frame.gaze):
        return
    stamp = get_gaze_timestamp(frame)
    width, height = size
    with suppress(FrameError):
        # Only the image's shape is read.
        gaze = frame.gaze(np.broadcast_to(np.uint8(0), (height, width, 3)))
        if gaze.points is None:
            message = build_image_message(build_header(0, ""), gaze.map, "32FC1")
            yield parse_gaze_sample(message, stamp)
        else:
            yield GazeSample(stamp, gaze.points, in_pixels=False)
