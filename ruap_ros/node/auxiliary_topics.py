"""The topics that the player publishes with a camera: its calibration, and others of its bag."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.frame import Recording
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.sources.bag_cues import find_speed_topics, get_topic_types
from ruap_ros.sources.serialization import (
    build_message,
    convert_ros1_to_cdr,
    deserialize_message,
    get_typestore_for_type,
)
from ruap_ros.sources.topics import sanitize_topic_name


def get_playable_topics(recordings: Sequence[Recording]) -> dict[str, str]:
    """Return the type of each topic in the bags of `recordings`, under its valid ROS 2 name."""
    return {
        sanitize_topic_name(topic): message_type
        for recording in recordings
        for topic, message_type in get_topic_types(recording.bag).items()
    }


def list_speed_topics(recordings: Sequence[Recording]) -> list[str]:
    """Return the ROS 2 names of the speed topics that `predict` would use for all `recordings`.

    The node has one speed for all cameras, so cameras of different vehicles get none.
    """
    first_topics, *other_topics = (
        find_speed_topics(recording.bag, recording.stream, recording.speed_topic)
        for recording in recordings
    )
    shared_topics = set(first_topics).intersection(*other_topics)
    return [sanitize_topic_name(topic) for topic in first_topics if topic in shared_topics]


def check_topics(recordings: Sequence[Recording], topics: Sequence[str]) -> None:
    """Raise SourceError if one of `topics` is in none of `recordings`, or has an unknown type."""
    message_types = get_playable_topics(recordings)
    is_ros1 = any(
        info.ros1
        for recording in recordings
        for file in recording.bag
        for info in file.topics.values()
    )
    for topic in topics:
        if topic not in message_types:
            available = ", ".join(message_types) or "none"
            raise SourceError(f"the source has no topic {topic}; it has {available}")
        message_type = message_types[topic]
        if is_ros1 and message_type.startswith("vision_msgs"):
            raise SourceError(f"{topic} has ROS 1's vision_msgs, whose fields differ; leave it out")
        if message_type not in get_typestore_for_type(message_type, False).types:
            raise SourceError(f"{topic} is of the type {message_type}; play it with ros2 bag play")


def read_messages(recording: Recording, topics: Sequence[str]) -> Iterator[tuple[int, str, Any]]:
    """Yield the time in nanoseconds, the topic and the ROS 2 message of each entry on `topics`.

    Only the time range of `recording` is read, and malformed messages are skipped.
    """
    start, end = recording.time_range
    for file in recording.bag:
        selected_topics = [topic for topic in file.topics if sanitize_topic_name(topic) in topics]
        for topic, time, data in file.read_messages(selected_topics, start):
            if time >= end:
                return
            if time < start:
                continue
            info = file.topics[topic]
            with suppress(FrameError):
                cdr = convert_ros1_to_cdr(data, info.type) if info.ros1 else data
                yield time, sanitize_topic_name(topic), deserialize_message(cdr, info.type)


def convert_velocity_report(report: Any) -> Any:
    """Convert Autoware's VelocityReport `report` to a TwistStamped."""
    velocity = (report.longitudinal_velocity, report.lateral_velocity, 0.0)
    twist = build_message(
        "geometry_msgs/Twist",
        build_message("geometry_msgs/Vector3", *velocity),
        build_message("geometry_msgs/Vector3", 0.0, 0.0, report.heading_rate),
    )
    return build_message("geometry_msgs/TwistStamped", report.header, twist)


def build_camera_info(fov_degrees: float, image: Any) -> Any:
    """Build the CameraInfo of the Image `image`, whose horizontal view is `fov_degrees`."""
    width = image.width
    height = image.height
    intrinsics = CameraIntrinsics.from_field_of_view(fov_degrees, width / height)
    focal = intrinsics.focal[0] * width
    matrix = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    return build_message(
        "sensor_msgs/CameraInfo",
        header=image.header,
        height=height,
        width=width,
        distortion_model="equidistant" if intrinsics.fisheye else "plumb_bob",
        d=np.zeros(4 if intrinsics.fisheye else 5),
        k=matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(matrix @ np.eye(3, 4)).ravel(),
        binning_x=0,
        binning_y=0,
        roi=build_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )
