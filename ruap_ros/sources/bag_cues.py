"""The speed, calibration and position that a bag holds for each frame of a camera."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, starmap
from typing import Any, NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.cues import Cues
from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import SECOND, Frame, Recording, TopicReader
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.core.skip_report import record_note, record_skipped_item
from ruap_ros.sources import serialization
from ruap_ros.sources.calibration import CalibrationTracker
from ruap_ros.sources.decode import get_image_size
from ruap_ros.sources.gnss import GnssFix, GnssTrack
from ruap_ros.sources.speed import FILTER_RADIUS, SPEED_TYPES, SpeedEstimator, get_yaw_rate
from ruap_ros.sources.speed_topics import NO_SPEED_TOPIC, rank_vehicle_topics, select_speed
from ruap_ros.sources.storage.records import TopicInfo
from ruap_ros.sources.topics import get_camera_namespace, is_depth, list_camera_info_topics

WARM_UP = 2 * SECOND
"""How long before the first frame the auxiliary topics are read, in nanoseconds."""
IGNORED_SPEED = "unreliable speed readings"
IGNORED_CALIBRATION = "implausible calibrations"
_CALIBRATION_TYPES = (serialization.CAMERA_INFO, serialization.FOXGLOVE_CALIBRATION)
_MAX_INITIAL_CALIBRATIONS = 10
_MAX_BUFFERED_FRAMES = 8
_STAMP_END = 12
"""The offset after the stamp in a serialized message that starts with a header."""
_MIN_MOTION_INTERVAL = SECOND // 25


class AuxiliaryMessage(NamedTuple):
    """A serialized message on one of `CueReader.topics`."""

    topic: str
    received: int
    data: bytes
    info: TopicInfo

    def deserialize_data(self) -> Any:
        """Return the message. Raises FrameError."""
        return serialization.deserialize_message(self.data, self.info.type, ros1=self.info.ros1)


def get_topic_types(files: Sequence[TopicReader]) -> dict[str, str]:
    """Return the message type of each topic of `files` that has messages."""
    return {
        topic: info.type
        for file in files
        for topic, info in file.topics.items()
        if info.message_count
    }


def find_speed_topics(
    files: Sequence[TopicReader], camera_topic: str, speed_topic: str | None = None
) -> list[str]:
    """Return the speed topics to use for `camera_topic`, best first, as `files` spell them.

    `speed_topic` is the value of --speed-topic.
    """
    topic_types = get_topic_types(files)
    if speed_topic is None:
        return rank_vehicle_topics(topic_types, camera_topic)
    return [
        topic
        for topic, message_type in topic_types.items()
        if speed_topic != NO_SPEED_TOPIC
        and topic.strip("/") == speed_topic.strip("/")
        and message_type in SPEED_TYPES
    ]


def find_calibration_topic(files: Sequence[TopicReader], camera_topic: str) -> str | None:
    """Return the calibration topic of `camera_topic`, as `files` spell it.

    Without a conventional name, it is the only one in a namespace with only this camera, or else
    the only one with the camera's frame id.
    """
    topic_types = get_topic_types(files)
    spellings = {"/" + topic.strip("/"): topic for topic in topic_types}
    calibrations = [
        name for name in spellings if topic_types[spellings[name]] in _CALIBRATION_TYPES
    ]
    cameras = [
        name for name in spellings if topic_types[spellings[name]] in serialization.CAMERA_TYPES
    ]
    camera_topic = "/" + camera_topic.strip("/")
    for name in list_camera_info_topics(camera_topic):
        if name in calibrations:
            return spellings[name]
    claimed = {name for camera in cameras for name in list_camera_info_topics(camera)}
    unclaimed = [name for name in calibrations if name not in claimed and not is_depth(name)]
    namespace = get_camera_namespace(camera_topic)
    matches = [name for name in unclaimed if get_camera_namespace(name) == namespace]
    if len(matches) != 1 or list(map(get_camera_namespace, cameras)).count(namespace) != 1:
        frame_id = unclaimed and _read_frame_id(files, spellings.get(camera_topic, ""))
        matches = [name for name in unclaimed if _read_frame_id(files, spellings[name]) == frame_id]
        if not frame_id:
            return None
    return spellings[matches[0]] if len(matches) == 1 else None


def _read_frame_id(files: Sequence[TopicReader], topic: str) -> str:
    """Return the frame id of the first message on `topic`, or an empty string."""
    for message in islice(_read_topics(files, [topic]), 1):
        with suppress(FrameError):
            return str(serialization.get_header(message.deserialize_data()).frame_id)
    return ""


def _read_topics(
    files: Sequence[TopicReader], topics: Sequence[str], since: int = 0
) -> Iterator[AuxiliaryMessage]:
    for file in files:
        for topic, received, data in file.read_messages(topics, since):
            if received >= since:
                yield AuxiliaryMessage(topic, received, data, file.topics[topic])


def _parse_camera_info(message: AuxiliaryMessage) -> Any:
    calibration = message.deserialize_data()
    return serialization.to_camera_info(calibration, serialization.get_header(calibration))


def _read_initial_calibrations(files: Sequence[TopicReader], topic: str) -> Iterator[Any]:
    for message in islice(_read_topics(files, [topic]), _MAX_INITIAL_CALIBRATIONS):
        with suppress(FrameError):
            yield _parse_camera_info(message)


def read_camera_info(recording: Recording) -> Any:
    """Return the first calibrated ROS 2 CameraInfo of `recording`, unvalidated, or None."""
    topic = find_calibration_topic(recording.bag, recording.stream)
    infos = _read_initial_calibrations(recording.bag, topic) if topic else ()
    return next((info for info in infos if info.k.any() or info.p.any()), None)


class CueReader:
    """Computes the `Cues` of one pass over `recording`, and reports the topics that it used."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        files = recording.bag
        camera_topic = recording.stream
        self._estimators = {
            topic: SpeedEstimator(topic)
            for topic in find_speed_topics(files, camera_topic, recording.speed_topic)
        }
        self._speed_warnings: dict[str, set[str]] = {topic: set() for topic in self._estimators}
        self._calibration_topic = find_calibration_topic(files, camera_topic)
        self._calibration = CalibrationTracker(camera_topic)
        self._calibration_bytes = b""
        self._has_read_initial_calibrations = False
        position_types = (serialization.NAV_SAT_FIX,)
        position_topics = rank_vehicle_topics(get_topic_types(files), camera_topic, position_types)
        self._gnss_tracks = {topic: GnssTrack() for topic in position_topics}
        self._reported: set[str] = set()

    @property
    def topics(self) -> list[str]:
        """The auxiliary topics whose messages `attach_cues` needs."""
        return [*self._estimators, *self._gnss_tracks, *filter(None, [self._calibration_topic])]

    def attach_cues(self, items: Iterable[Frame | AuxiliaryMessage]) -> Iterator[Frame]:
        """Yield the frames among `items` with their cues, once the readings around each are in."""
        buffered: deque[tuple[Frame, CameraIntrinsics | None]] = deque()
        max_buffered = _MAX_BUFFERED_FRAMES if self.topics else 0
        for item in items:
            if isinstance(item, Frame):
                buffered.append((item, self._get_intrinsics(item)))
            else:
                self._add_message(item)
            is_reading = isinstance(item, AuxiliaryMessage) and item.topic in self._estimators
            while buffered and (
                len(buffered) > max_buffered
                or (
                    is_reading and (item.received or 0) > (buffered[0][0].time or 0) + FILTER_RADIUS
                )
            ):
                yield self._attach_to_frame(*buffered.popleft())
        yield from starmap(self._attach_to_frame, buffered)

    def _add_message(self, message: AuxiliaryMessage) -> None:
        topic = message.topic
        try:
            if topic in self._estimators:
                estimator = self._estimators[topic]
                estimator.add_message(message.deserialize_data(), message.received)
                if estimator.warning:
                    self._speed_warnings[topic].add(estimator.warning)
            elif topic in self._gnss_tracks:
                self._gnss_tracks[topic].add_message(message.deserialize_data(), message.received)
            elif message.data[_STAMP_END:] != self._calibration_bytes:
                self._calibration.add_message(_parse_camera_info(message))
                self._calibration_bytes = message.data[_STAMP_END:]
        except FrameError as error:
            self._report_skipped("topics with malformed messages", topic, str(error))

    def _attach_to_frame(self, frame: Frame, intrinsics: CameraIntrinsics | None) -> Frame:
        fixes = (track.find_fix(frame.time or 0) for track in self._gnss_tracks.values())
        fix = next(filter(None, fixes), None)
        cues = partial(
            Cues,
            speed=self._get_speed(frame, fix),
            lens=intrinsics,
            position=fix.position if fix else None,
        )
        return replace(frame, cues=cues)

    def _get_speed(self, frame: Frame, fix: GnssFix | None) -> float | None:
        topics = list(self._estimators)
        speeds = [
            estimator.get_speed(frame.stamp, frame.time or 0)
            for estimator in self._estimators.values()
        ]
        index = select_speed(speeds)
        for topic in topics if index is None else topics[: index + 1]:
            for warning in sorted(self._speed_warnings[topic]):
                self._report_skipped(IGNORED_SPEED, topic, warning)
        if index is None:
            self._report_note(self._describe_missing_speed())
            return None
        if fix and not fix.is_consistent_with(speeds[index] or 0):
            warning = "it reads a standstill while the satellite position moves, so it is ignored"
            self._report_skipped(IGNORED_SPEED, topics[index], warning)
            return None
        if speeds[0] is not None and index:
            warning = f"it reads much less than {topics[index]}; choose with --speed-topic"
            self._report_skipped(IGNORED_SPEED, topics[0], warning)
        self._report_note(f"speed from {topics[index]}")
        return speeds[index]

    def _describe_missing_speed(self) -> str:
        if self._estimators:
            return f"no speed for frames without a valid reading on {', '.join(self._estimators)}"
        if self._recording.speed_topic:
            return f"no speed, with --speed-topic {self._recording.speed_topic}"
        return "no speed, as no topic measures this vehicle's; see --speed-topic"

    def _get_intrinsics(self, frame: Frame) -> CameraIntrinsics | None:
        topic = self._calibration_topic
        if topic is None:
            self._report_note("no calibration topic")
            return None
        image_size = get_image_size(frame.message) if frame.message else None
        intrinsics = self._calibration.get_intrinsics(image_size)
        if intrinsics is None and not self._has_read_initial_calibrations:
            # A latched message may lie before the range that is read, or in an earlier part.
            self._has_read_initial_calibrations = True
            for info in _read_initial_calibrations(self._recording.bag, topic):
                self._calibration.add_message(info)
                if intrinsics := self._calibration.get_intrinsics(image_size):
                    break
        warning = self._calibration.warning
        if self._recording.camera.fov:
            self._report_note(f"calibration from the camera's fov, not from {topic}")
        elif intrinsics:
            self._report_note(f"calibration from {topic}" + (f" ({warning})" if warning else ""))
        elif warning:
            self._report_skipped(IGNORED_CALIBRATION, topic, warning)
        else:
            self._report_note(f"no calibration, as {topic} is all zeros")
        return intrinsics

    def _report_note(self, text: str) -> None:
        if text not in self._reported:
            self._reported.add(text)
            record_note(f"{self._recording.stream}: {text}")

    def _report_skipped(self, cause: str, topic: str, reason: str) -> None:
        name = f"{topic} for {self._recording.name}: {reason}"
        if name not in self._reported:
            self._reported.add(name)
            record_skipped_item(cause, name)


def read_motion(recording: Recording) -> Array | None:
    """Return N x 3 rows of `Frame.time` in seconds, validated signed speed, and yaw rate.

    Rows cover the recording's `time_range` at up to 25 Hz. Returns None without a speed topic.
    """
    topics = find_speed_topics(recording.bag, recording.stream, recording.speed_topic)
    if not topics:
        return None
    estimators = [SpeedEstimator(topic) for topic in topics]
    pending: deque[tuple[int, int, Any]] = deque()  # The topic's index, the time and the message.
    last_times = dict.fromkeys(topics, -_MIN_MOTION_INTERVAL)
    rows = []

    def flush_pending(end_time: float) -> None:
        while pending and pending[0][1] < end_time:
            index, time, message = pending.popleft()
            stamp = serialization.get_stamp(message.header) if hasattr(message, "header") else 0
            speeds = [estimator.get_speed(stamp, time) for estimator in estimators]
            if select_speed(speeds) == index:
                rows.append((time / SECOND, speeds[index], get_yaw_rate(message)))

    for entry in _read_topics(recording.bag, topics, recording.time_range.start - WARM_UP):
        if entry.received - WARM_UP >= recording.time_range.end:
            break
        with suppress(FrameError):
            index = topics.index(entry.topic)
            message = entry.deserialize_data()
            estimators[index].add_message(message, entry.received)
            if entry.received - last_times[entry.topic] >= _MIN_MOTION_INTERVAL:
                last_times[entry.topic] = entry.received
                pending.append((index, entry.received, message))
        flush_pending(entry.received - FILTER_RADIUS)
    flush_pending(math.inf)
    return np.array(rows, float).reshape(-1, 3)
