"""Attaching the gaze, speed and depth that were recorded with a camera to its frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.cues import Cues
from ruap_ros.core.frame import SECOND, Frame, Recording, get_frame_cues
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.bag_cues import read_motion
from ruap_ros.sources.bit_depth import normalize_bit_depth
from ruap_ros.sources.datasets.bag_topics import (
    GazePairing,
    TopicMessage,
    find_topic,
    read_topic_messages,
)
from ruap_ros.sources.discovery import choose_cameras
from ruap_ros.sources.sensors import DEPTH_TOLERANCE, decode_depth
from ruap_ros.sources.serialization import IMAGE_TYPES
from ruap_ros.sources.speed import SPEED_TOLERANCE
from ruap_ros.sources.synchronizer import TimeSynchronizer, interpolate_value, pair_by_time

_TIME_OFFSET = 10 * SECOND
"""Keeps a dataset's time of zero from being taken for a missing stamp."""


@dataclass
class AuxiliaryTopics:
    """The topics that the user named in addition to the camera."""

    gaze_topic: str | None = None
    depth_topic: str | None = None
    pairings: list[GazePairing] = field(default_factory=list)

    def select_cameras(
        self, recordings: Sequence[Recording], topics: Sequence[str]
    ) -> list[Recording]:
        """Return the cameras in `topics`, scaled to 8 bits, with their gaze, speed and depth."""
        reserved = {"/" + name.strip("/") for name in (self.gaze_topic, self.depth_topic) if name}
        candidates = [recording for recording in recordings if recording.topic not in reserved]
        cameras = [normalize_bit_depth(camera) for camera in choose_cameras(candidates, topics)]
        if self.gaze_topic:
            self.pairings = [GazePairing(camera, self.gaze_topic) for camera in cameras]
            cameras = [pairing.attach_gaze() for pairing in self.pairings]
        return [attach_cues(camera, self.depth_topic) for camera in cameras]


def read_speeds(recording: Recording) -> Array:
    """Return N x 2 rows of `Frame.time` in seconds and speed in m/s, without negative speeds."""
    rows = recording.speeds() if recording.speeds else read_motion(recording)
    if rows is None:
        return np.zeros((0, 2))
    rows = rows[:, :2]
    return np.asarray(rows[np.isfinite(rows).all(1) & (rows[:, 1] >= 0)])


def attach_cues(recording: Recording, depth_topic: str | None = None) -> Recording:
    """Return `recording` with a dataset's speed, and the nearest image on `depth_topic`."""
    if recording.speeds:
        recording = recording.map_frames(partial(_attach_speeds, recording))
    if depth_topic:
        topic, _ = find_topic(recording, depth_topic, "depth", IMAGE_TYPES)
        recording = recording.map_frames(partial(_attach_depth, recording, topic))
    return recording


def _attach_speeds(recording: Recording, frames: Iterator[Frame]) -> Iterator[Frame]:
    rows = sorted(read_speeds(recording).tolist())
    speeds = TimeSynchronizer[float](SPEED_TOLERANCE, capacity=len(rows) + 1)
    for seconds, value in rows:
        speeds.add_item(value, round(seconds * SECOND) + _TIME_OFFSET)
    for frame in frames:
        speed = None if frame.time is None else interpolate_value(speeds, frame.time + _TIME_OFFSET)
        yield frame if speed is None else replace(frame, cues=partial(Cues, speed))


def _attach_depth(recording: Recording, topic: str, frames: Iterator[Frame]) -> Iterator[Frame]:
    depth_messages = read_topic_messages(recording, topic)
    unpaired_count = 0
    for frame, depth in pair_by_time(frames, depth_messages, round(DEPTH_TOLERANCE * SECOND)):
        unpaired_count += depth is None
        yield replace(frame, cues=partial(_read_cues, frame, depth)) if depth else frame
    detail = f"{recording.name}: none on {topic} is within {DEPTH_TOLERANCE:g} s of their stamps"
    record_skipped_item("the depth of frames that went without", detail, unpaired_count)


def _read_cues(frame: Frame, depth: TopicMessage) -> Cues:
    return get_frame_cues(frame)._replace(depth=decode_depth(depth.message))
