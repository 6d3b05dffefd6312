"""Deciding whether a video file continues another, and by how much the two overlap."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import SourceError
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources.keyframes import seek_keyframe
from ruap_ros.sources.video import decode_stream, list_camera_streams, open_container

_MAX_OVERLAP_S = 5.5
_MAX_GAP_S = 1.5
"""Start times are stated in whole seconds, so they may suggest a gap that is not there."""
_MIN_OVERLAP_S = 0.25
_MIN_DURATION_S = 1.0
_MAX_FAILED_COMPARISONS = 3
"""A directory whose first files do not continue one another is not a dashcam's."""
_THUMBNAIL_SIZE = (64, 36)
_MAX_SAME_FRAME_ERROR = 4.0
_MIN_MOTION = 0.5
"""Mean absolute differences between grey thumbnails, in levels of 255."""
_NAME_TIME = re.compile(
    r"(?<!\d)((?:20)?\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_T ]*(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)(?!\d)"
)


class VideoPart(NamedTuple):
    """A video file. `duration_s` is None if its index does not state one."""

    path: Path
    duration_s: float | None


def remove_name_time(path: Path) -> tuple[float | None, str]:
    """Return the date and time in the name of `path`, as POSIX seconds, and the remaining name."""
    if match := _NAME_TIME.search(path.name):
        year, month, day, hour, minute, second = map(int, match.groups())
        with suppress(ValueError):
            time = datetime(2000 + year % 100, month, day, hour, minute, second, 0, timezone.utc)
            return time.timestamp(), path.name.replace(match[0], "")
    return None, path.name


class VideoSequenceMatcher:
    """Compares neighbours among `videos`, whose names differ only in their numbers."""

    def __init__(self, videos: Sequence[VideoPart]) -> None:
        self._videos = videos
        self._failure_count = 0
        self._has_match = False

    def find_step(self, index: int) -> float | None:
        """Return the seconds from the start of video `index - 1` to the start of video `index`.

        Returns None if the latter does not continue the former.
        """
        earlier, later = self._videos[index - 1 : index + 1]
        duration = earlier.duration_s
        if duration is None or later.duration_s is None or duration < _MIN_DURATION_S:
            return None
        earlier_time, later_time = (remove_name_time(one.path)[0] for one in (earlier, later))
        with suppress(SourceError, av.FFmpegError, OSError), collect_skipped_items(isolated=True):
            if earlier_time is not None and later_time is not None:
                return _match_times(earlier.path, later.path, duration, later_time - earlier_time)
            if _has_next_number(earlier.path, later.path, duration):
                return self._match_numbered_files(earlier.path, later.path, duration)
        return None

    def _match_numbered_files(self, earlier: Path, later: Path, duration: float) -> float | None:
        if self._failure_count >= _MAX_FAILED_COMPARISONS and not self._has_match:
            return None
        # An editor sets the creation time too, so without a time in the name only content counts.
        step = _match_packets(earlier, later, duration) or _match_frames(earlier, later, duration)
        if step is None:
            self._failure_count += 1
        else:
            self._has_match = True
        return step


def _has_next_number(earlier: Path, later: Path, duration: float) -> bool:
    """Return True if a number in the names rises by one, or is a clock that rises by `duration`."""
    pairs = zip(*(re.findall(r"\d+", path.stem) for path in (earlier, later)), strict=False)
    for first, second in pairs:
        overlap = duration - (_parse_clock(second) - _parse_clock(first))
        is_clock = len(first) >= 6 and -_MAX_GAP_S <= overlap <= _MAX_OVERLAP_S
        if is_clock or int(second) == int(first) + 1:
            return True
    return False


def _parse_clock(digits: str) -> float:
    """Return the seconds of `digits`, read as HHMMSS, or as POSIX seconds or milliseconds."""
    if len(digits) == 6:
        return 3600 * int(digits[:2]) + 60 * int(digits[2:4]) + int(digits[4:])
    return int(digits) / 1000 if len(digits) == 13 else int(digits)


def _match_times(earlier: Path, later: Path, duration: float, stated_step: float) -> float | None:
    """Return the step if `stated_step`, from the names, fits. Only content proves an overlap."""
    overlap = duration - stated_step
    if stated_step <= 0 or not -_MAX_GAP_S <= overlap <= _MAX_OVERLAP_S:
        return None
    step = _match_packets(earlier, later, duration)
    if step is None and overlap > _MIN_OVERLAP_S:
        step = _match_frames(earlier, later, duration)
    if step is None and overlap > duration / 2:
        return None
    return step or duration


def _get_start_seconds(stream: av.VideoStream) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _match_packets(earlier: Path, later: Path, duration: float) -> float | None:
    """Return the time in `earlier` of the first packet of `later`, which a dashcam writes twice."""
    with open_container(later) as container:
        packets = container.demux(list_camera_streams(container)[0])
        first_packet = b"".join(bytes(packet) for packet in islice(packets, 1))
    with open_container(earlier) as container:
        stream = list_camera_streams(container)[0]
        start_s = _get_start_seconds(stream)
        tail = seek_keyframe(container, stream, start_s + duration - _MAX_OVERLAP_S).packets
        times = [
            float(packet.pts * (stream.time_base or 0)) - start_s
            for packet in tail
            if packet.pts is not None
            and packet.size == len(first_packet)
            and bytes(packet) == first_packet
        ]
    is_unique = len(times) == 1 and times[0] > max(duration - _MAX_OVERLAP_S, 0)
    return times[0] if is_unique else None


def _read_thumbnails(path: Path, start_s: float) -> Iterator[tuple[float, Array]]:
    """Yield the seconds and the grey thumbnail of each frame from `start_s` seconds on."""
    with open_container(path) as container:
        stream = list_camera_streams(container)[0]
        origin_s = _get_start_seconds(stream)
        since_s = origin_s + start_s if start_s > 0 else 0
        for _, frame, time_s in decode_stream(container, stream, path, since_s):
            if time_s is not None and time_s >= since_s:
                grey = frame.reformat(*_THUMBNAIL_SIZE, "gray", interpolation="AREA").to_ndarray()
                yield time_s - origin_s, grey.astype(np.float32)


def _match_frames(earlier: Path, later: Path, duration: float) -> float | None:
    """Return the time in `earlier` at which `later` starts, judged by their decoded frames."""
    tail = list(_read_thumbnails(earlier, duration - _MAX_OVERLAP_S))
    first = next(_read_thumbnails(later, 0), None)
    if first is None or len(tail) < 3:
        return None
    thumbnails = np.stack([thumbnail for _, thumbnail in tail])
    errors = np.abs(thumbnails - first[1]).mean((1, 2))
    best_index = int(errors.argmin())
    best_error = errors[best_index]
    # In a static scene, or in an unrelated one, no frame matches clearly better than the others.
    if best_index == 0 or errors.max() < 2 * best_error + _MIN_MOTION:
        return None
    last_step_error = np.abs(np.diff(thumbnails[-4:], axis=0)).mean((1, 2)).max()
    if best_index == len(tail) - 1 and best_error > last_step_error / 2:
        return duration if best_error <= 1.5 * last_step_error else None
    if best_error > _MAX_SAME_FRAME_ERROR:
        return None
    if duration - tail[best_index][0] < _MIN_OVERLAP_S:
        return duration  # A video may repeat a frame, so this is no proof of an overlap.
    overlap_count = len(tail) - best_index
    counterparts = [one for _, one in islice(_read_thumbnails(later, 0), overlap_count)]
    if len(counterparts) < overlap_count:
        return None
    end_error = np.abs(counterparts[-1] - thumbnails[-1]).mean()
    return tail[best_index][0] if end_error <= 2 * best_error + _MIN_MOTION else None
