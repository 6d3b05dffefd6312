"""The clock of a bag: the recorder's, unless valid header stamps show that it is wrong.

A bag that a script wrote, or that was recorded from a replay or a simulator at another speed, has
receive times that say nothing of the drive. Its messages are then timed by their header stamps.
"""

import heapq
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.frame import SECOND, TimeRange, TopicReader
from ruap_ros.core.skip_report import READ_ERRORS, collect_skipped_items, record_skipped_item
from ruap_ros.sources.serialization import read_leading_stamp
from ruap_ros.sources.storage.records import Entry, TopicInfo

_MAX_DRIFT = SECOND // 10
_MAX_DRIFT_FRACTION = 0.02
_MIN_FRAME_PERIOD = SECOND // 1000
_MAX_FRAME_PERIOD = 10 * SECOND
_MAX_STEP_ERROR = SECOND // 2
_MAX_DROPOUT = 60 * SECOND
_MIN_VALID_FRACTION = 0.8
_STAMP_MARGIN = 60 * SECOND
"""Another topic's stamps count only within this distance of the camera's range of stamps."""


class FrameTimes(NamedTuple):
    """The recorder's time and the header stamp of a frame, in nanoseconds."""

    received: int
    stamp: int


def read_frame_times(file: TopicReader, topic: str, since: int = 0) -> Iterator[FrameTimes]:
    """Yield the times of each message on `topic`. Before `since`, the stamp may be zero."""
    for _, received, data in file.read_messages([topic], since):
        yield FrameTimes(received, read_leading_stamp(data, ros1=file.topics[topic].ros1))


class BagClock:
    """Decides, on first use, whether the stamps of `camera_topic` replace the recorder's clock."""

    def __init__(self, files: Sequence[TopicReader], camera_topic: str) -> None:
        self._files = [file for file in files if camera_topic in file.topics]
        self._topic = camera_topic

    @property
    def uses_stamps(self) -> bool:
        return self._frame_times is not None

    @cached_property
    def _frame_times(self) -> Array | None:
        """2 x N receive times and stamps of the frames, or None if the recorder's clock holds."""
        # The pass that reads the frames reports any corruption, with the right counts.
        with collect_skipped_items(isolated=True) as report:
            frame_times = self._read_valid_stamps() if self._has_clock_mismatch() else None
        for item in report.items:
            if item.cause == READ_ERRORS:
                record_skipped_item(*item)
        return frame_times

    def _has_clock_mismatch(self) -> bool:
        """Compare the two clocks over the first and the last frame, which the index finds."""
        first = next(read_frame_times(self._files[0], self._topic), None)
        last = self._read_last_frame_times()
        if first is None or last is None:
            return False
        stamp_span = last.stamp - first.stamp
        received_span = last.received - first.received
        frame_count = sum(file.topics[self._topic].message_count for file in self._files)
        if not 0 < stamp_span <= frame_count * _MAX_FRAME_PERIOD:
            return False
        return abs(stamp_span - received_span) > _MAX_DRIFT + _MAX_DRIFT_FRACTION * received_span

    def _read_last_frame_times(self) -> FrameTimes | None:
        file = self._files[-1]
        since = file.time_range.end - _MAX_DRIFT if file.time_range else 0
        last = deque(read_frame_times(file, self._topic, since), maxlen=1)
        if last and last[0].received < since:
            last.extend(read_frame_times(file, self._topic, last[0].received))
        return last[0] if last else None

    def _read_valid_stamps(self) -> Array | None:
        rows = [times for file in self._files for times in read_frame_times(file, self._topic)]
        stamped = np.array([row for row in rows if row.stamp > 0], np.int64).reshape(-1, 2)
        stamp_steps = np.diff(stamped[:, 1])
        received_steps = np.diff(stamped[:, 0])
        if len(np.unique(stamped[:, 1])) < max(2, _MIN_VALID_FRACTION * (len(rows) - 1)):
            return None
        period = np.median(np.diff(np.sort(stamped[:, 1])))
        if not _MIN_FRAME_PERIOD <= period <= _MAX_FRAME_PERIOD:
            return None
        # If both clocks run at one rate, a gap in the stamps alone is a jump of their clock.
        has_same_rate = abs(np.median(received_steps) - period) <= 0.1 * period
        max_steps = received_steps + _MAX_STEP_ERROR if has_same_rate else _MAX_DROPOUT
        if (stamp_steps < -_MAX_STEP_ERROR).any() or (stamp_steps > max_steps).any():
            return None
        return np.maximum.accumulate(stamped).T

    def retime_messages(self, entries: Iterator[Entry], *, ros1: bool) -> Iterator[Entry]:
        """Yield the `entries` of one topic with non-decreasing times on the clock of the stamps."""
        assert self._frame_times is not None
        received_times, stamps = self._frame_times
        first_stamp = int(stamps[0])
        received_offsets = (received_times - received_times[0]).astype(float)
        stamp_offsets = (stamps - first_stamp).astype(float)
        min_stamp = max(first_stamp - _STAMP_MARGIN, 1)
        max_stamp = int(stamps[-1]) + _STAMP_MARGIN
        time = 0
        for topic, received, data in entries:
            stamp = read_leading_stamp(data, ros1=ros1)
            if not min_stamp <= stamp <= max_stamp:
                offset = np.interp(received - received_times[0], received_offsets, stamp_offsets)
                stamp = first_stamp + round(offset)
            time = max(time, stamp)
            yield topic, time, data


class ClockedFile:
    """A `TopicReader` that gives the messages of `source` on the bag's `clock`."""

    def __init__(self, source: TopicReader, clock: BagClock) -> None:
        self.source = source
        self.clock = clock

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def topics(self) -> Mapping[str, TopicInfo]:
        return self.source.topics

    @property
    def time_range(self) -> TimeRange | None:
        return self.source.time_range

    def read_messages(self, topics: Sequence[str], since: int = 0) -> Iterator[Entry]:
        """Yield the messages on `topics`, as `TopicReader.read_messages` does."""
        if not self.clock.uses_stamps:
            return self.source.read_messages(topics, since)
        # A script may have written the topics one after another, so each is read on its own.
        streams = [
            self.clock.retime_messages(
                self.source.read_messages([topic]), ros1=self.topics[topic].ros1
            )
            for topic in topics
            if topic in self.topics
        ]
        return iter(heapq.merge(*streams, key=itemgetter(1)))
