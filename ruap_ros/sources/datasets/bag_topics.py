"""Reading the other topics of a camera's bag, and pairing a gaze topic with its frames."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.frame import SECOND, Frame, Recording
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.datasets.example import (
    GRID_SIZE,
    Example,
    Gaze,
    rasterize_fixations,
    to_example,
)
from ruap_ros.sources.datasets.scale import LabelExtent, check_scale, is_normalized
from ruap_ros.sources.gaze import GAZE_TYPES, decode_gaze_map, get_gaze_points
from ruap_ros.sources.serialization import IMAGE_TYPES, deserialize_message, get_stamp
from ruap_ros.sources.synchronizer import TimeSynchronizer, pair_by_time

STANDSTILL_SPEED = 0.3
"""In metres a second."""
GAZE_TOLERANCE = SECOND // 20
_MOVING_SPEED = 1.5
_TIME_RANGE_MARGIN = SECOND
"""A message may be recorded earlier or later than its frame."""
_MAX_OUTSIDE_GAZE_FRACTION = 0.6
"""A driver also looks at the mirrors and the instruments."""
_MAX_CHECKED_POINTS = 10_000


class TopicMessage(NamedTuple):
    """A deserialized message, with its header stamp and its recording time in nanoseconds."""

    stamp: int
    received: int
    message: Any


def find_topic(
    recording: Recording, name: str, role: str, message_types: Collection[str]
) -> tuple[str, str]:
    """Return the topic `name` as the bag spells it, and its type, one of `message_types`.

    `role` names the topic's use in the SourceError that is raised if there is none.
    """
    types_by_topic = {
        topic: info.type
        for file in recording.bag
        for topic, info in file.topics.items()
        if info.type in message_types and info.message_count
    }
    for topic, message_type in types_by_topic.items():
        if topic.strip("/") == name.strip("/"):
            return topic, message_type
    raise SourceError(
        f"{recording.name} has no {role} topic {name}; "
        f"those of a fitting type are {', '.join(types_by_topic) or 'none'}"
    )


def read_topic_messages(recording: Recording, topic: str) -> Iterator[TopicMessage]:
    """Yield the messages of `topic` around the recording's time range. Corrupt ones are counted."""
    start = recording.time_range.start - _TIME_RANGE_MARGIN
    messages = (
        (file.topics[topic], received, data)
        for file in recording.bag
        for _, received, data in file.read_messages([topic], start)
        if received >= start
    )
    corrupt_count = 0
    for info, received, data in messages:
        if received - _TIME_RANGE_MARGIN >= recording.time_range.end:
            break
        try:
            message = deserialize_message(data, info.type, ros1=info.ros1)
        except FrameError:
            corrupt_count += 1
            continue
        stamp = get_stamp(message.header) if hasattr(message, "header") else 0
        yield TopicMessage(stamp or received, received, message)
    record_skipped_item("damaged messages", f"{topic} in {recording.name}", corrupt_count)


def check_gaze_topic_scale(recording: Recording, topic: str, *, as_labels: bool = False) -> None:
    """Raise SourceError if the points on the gaze `topic` are not in the camera's pixels.

    A distracted driver may look anywhere, so only normalized points are refused, unless the gaze
    serves `as_labels` for training or scoring.
    """
    topic, message_type = find_topic(recording, topic, "gaze", GAZE_TYPES)
    if message_type in IMAGE_TYPES or not (size := _read_frame_size(recording)):
        return
    extents = []
    for stamp, _, message in read_topic_messages(recording, topic):
        # Trackers report a lost sample as NaN, zero or -1.
        points = [p for p in get_gaze_points(message) if np.isfinite(p).all() and max(p) > 0]
        extents += [LabelExtent(f"stamp {stamp / SECOND:.3f}", p * 2, size, True) for p in points]
        if len(extents) >= _MAX_CHECKED_POINTS:
            break
    fix = "publish x and y in the pixels of the camera's {}x{} image".format(*size)
    source = f"{topic} in {recording.name}"
    if as_labels or is_normalized(extents):
        check_scale(source, "gaze points", extents, _MAX_OUTSIDE_GAZE_FRACTION, fix)


def find_stop_times(motion: Array) -> list[float]:
    """Return the times at which the vehicle comes to a standstill, from rows of time and speed."""
    times = []
    has_moved = False
    for time, signed_speed in motion[:, :2].tolist():
        speed = abs(signed_speed)
        if has_moved and speed < STANDSTILL_SPEED:
            times.append(time)
        has_moved = speed > _MOVING_SPEED or (has_moved and speed >= STANDSTILL_SPEED)
    return times


@dataclass
class GazePairing:
    """Pairs a camera with a gaze topic by stamp, and counts the gaze that has no frame."""

    recording: Recording
    topic: str
    unpaired_count: int = 0

    def attach_gaze(self) -> Recording:
        """Return the recording, with gaze on each frame that has some within GAZE_TOLERANCE."""
        self.topic, message_type = find_topic(self.recording, self.topic, "gaze", GAZE_TYPES)
        check_gaze_topic_scale(self.recording, self.topic, as_labels=True)
        frames = self._pair_images if message_type in IMAGE_TYPES else self._pair_points
        return replace(self.recording, frames=frames, has_gaze=True)

    def _is_in_range(self, entry: TopicMessage) -> bool:
        return self.recording.time_range.start <= entry.received < self.recording.time_range.end

    def _count_messages(self) -> Iterator[TopicMessage]:
        self.unpaired_count = 0
        for entry in read_topic_messages(self.recording, self.topic):
            self.unpaired_count += self._is_in_range(entry)
            yield entry

    def _pair_images(self) -> Iterator[Example]:
        entries = self._count_messages()
        frames = map(_to_stamped_example, self.recording.frames())
        previous = None
        for frame, entry in pair_by_time(frames, entries, GAZE_TOLERANCE):
            if entry is not None and entry is not previous:
                self.unpaired_count -= self._is_in_range(entry)
                previous = entry
            yield replace(frame, gaze=partial(_decode_gaze, entry.message) if entry else None)
        for _ in entries:
            pass

    def _pair_points(self) -> Iterator[Example]:
        samples = sorted(
            (entry.stamp, get_gaze_points(entry.message), self._is_in_range(entry))
            for entry in read_topic_messages(self.recording, self.topic)
        )
        synchronizer = TimeSynchronizer[int](GAZE_TOLERANCE, capacity=len(samples) + 1)
        for index, (stamp, _, _) in enumerate(samples):
            synchronizer.add_item(index, stamp)
        unpaired = {index for index, (_, _, is_in_range) in enumerate(samples) if is_in_range}
        for frame in map(_to_stamped_example, self.recording.frames()):
            indices = [match.value for match in synchronizer.find_within(frame.stamp)]
            unpaired.difference_update(indices)
            points = np.array([point for index in indices for point in samples[index][1]])
            yield replace(frame, gaze=partial(rasterize_fixations, points) if len(points) else None)
        self.unpaired_count = sum(len(samples[index][1]) for index in unpaired)


def _read_frame_size(recording: Recording) -> tuple[int, int] | None:
    for frame in recording.frames():
        with suppress(FrameError):
            height, width = frame.decode().shape[:2]
            return width, height
    return None


def _decode_gaze(message: Any, _frame: Pixels) -> Gaze:
    return Gaze(decode_gaze_map(message, (GRID_SIZE, GRID_SIZE)))


def _to_stamped_example(frame: Frame) -> Example:
    return replace(to_example(frame), stamp=frame.stamp or frame.received)
