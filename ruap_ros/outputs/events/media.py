"""Thumbnails and video clips of events, written while the frames are read."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ruap_ros.analysis.events.clock import TimeStep
from ruap_ros.analysis.events.event import PADDING_S, TIME_EPSILON_S
from ruap_ros.analysis.events.segmenter import MAX_UNCONFIRMED_GAP_S, MIN_DURATIONS_S, OpenEvent
from ruap_ros.analysis.events.triggers import MAX_LATENCY_S
from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import SECOND
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.outputs.video_writer import VideoWriter
from ruap_ros.render import overlay

THUMBNAILS = "thumbnails"
CLIPS = "clips"
_THUMBNAIL_WIDTH = 480
_CLIP_WIDTH = 768
_MIN_FRAME_INTERVAL_S = 1 / 16
"""Limits a clip's frame rate, so that a fast camera costs no more time or memory."""
_BUFFER_S = PADDING_S + max(max(MIN_DURATIONS_S.values()) + MAX_UNCONFIRMED_GAP_S, MAX_LATENCY_S)
"""The time from a clip's first frame until its event is confirmed."""


class _ClipWriter:
    """Writes one event's clip, which ends PADDING_S after the event's last trigger."""

    def __init__(self, path: Path) -> None:
        self._video = VideoWriter(path)
        self._pending: list[tuple[float, bytes]] = []
        """JPEG frames after the padding, which are written only if the event resumes."""

    def add_image(self, time: float, image: Pixels, event_end: float) -> None:
        if time > event_end + PADDING_S + TIME_EPSILON_S:
            self._pending.append((time, _encode_jpeg(image)))
            return
        for pending_time, data in self._pending:
            decoded = np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR))
            self._video.write(decoded, round(pending_time * SECOND))
        self._pending.clear()
        self._video.write(image, round(time * SECOND))

    def close(self) -> None:
        self._video.close()


class EventMediaWriter:
    """An `EventListener` that writes files into `directory`, with names after `file_prefix`."""

    def __init__(self, directory: Path, file_prefix: str = "", *, clips: bool) -> None:
        self._directory = directory
        self._file_prefix = file_prefix
        self._writes_clips = clips
        self._event_count = 0
        self._recent_images: deque[tuple[float, Pixels]] = deque()
        self._clip_writers: dict[OpenEvent, _ClipWriter] = {}
        self._file_stems: dict[OpenEvent, str] = {}

    def add_frame(self, result: FrameResult, step: TimeStep, events: Sequence[OpenEvent]) -> None:
        """Append the frame of `result` to the clips of the open `events`."""
        if not self._writes_clips or result.stamp is None:
            return
        recent = self._recent_images
        if step.is_discontinuity:
            recent.clear()
        is_due = not recent or step.time - recent[-1][0] >= _MIN_FRAME_INTERVAL_S
        if is_due and (image := _draw_overlay(result, _CLIP_WIDTH)) is not None:
            recent.append((step.time, image))
            for open_event, writer in self._clip_writers.items():
                writer.add_image(step.time, image, open_event.event.times.end)
        for open_event in events:
            if open_event not in self._clip_writers and recent:
                self._start_clip(open_event)
        while recent and step.time - recent[0][0] > _BUFFER_S:
            recent.popleft()

    def _start_clip(self, open_event: OpenEvent) -> None:
        event = open_event.event
        first_time = event.times.start - PADDING_S - TIME_EPSILON_S
        images = [pair for pair in self._recent_images if pair[0] >= first_time]
        images = images or [self._recent_images[-1]]
        event.clip = self._allocate_path(CLIPS, open_event, "mp4")
        event.clip_start = images[0][0]
        writer = self._clip_writers[open_event] = _ClipWriter(self._directory / event.clip)
        for time, image in images:
            writer.add_image(time, image, time)

    def finish_event(self, ended: OpenEvent) -> None:
        """Close the clip of the event `ended`, and write its thumbnail."""
        if writer := self._clip_writers.pop(ended, None):
            writer.close()
        if (image := _draw_overlay(ended.key_frame, _THUMBNAIL_WIDTH)) is not None:
            ended.event.thumbnail = self._allocate_path(THUMBNAILS, ended, "jpg")
            (self._directory / ended.event.thumbnail).write_bytes(_encode_jpeg(image))
        self._file_stems.pop(ended, None)

    def _allocate_path(self, subdirectory: str, open_event: OpenEvent, suffix: str) -> str:
        """Create `subdirectory`, and return the relative path of the event's file in it."""
        if open_event not in self._file_stems:
            self._event_count += 1
            stem = f"{self._file_prefix}{self._event_count:06d}_{open_event.event.kind}"
            self._file_stems[open_event] = stem
        (self._directory / subdirectory).mkdir(exist_ok=True)
        return f"{subdirectory}/{self._file_stems[open_event]}.{suffix}"

    def close(self) -> None:
        """Close the clips that are still open, as after an error."""
        while self._clip_writers:
            self._clip_writers.popitem()[1].close()


def _encode_jpeg(bgr: Pixels) -> bytes:
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes()


def _draw_overlay(result: FrameResult, max_width: int) -> Pixels | None:
    """Return the BGR overlay of `result`, or None if its image is unavailable."""
    if result.load_image is None:
        return None
    try:
        return overlay(result.load_image(), result.prediction, max_width)
    except FrameError as error:
        record_skipped_item("images of frames that no longer decode", f"{result.source}: {error}")
        return None
