"""Choosing among the speed topics of a bag."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from ruap_ros.sources.speed import SPEED_TYPES, find_unit

NO_SPEED_TOPIC = "none"
"""The value of --speed-topic that disables the speed."""
_MAX_CANDIDATES = 4
_COMMANDED = re.compile(
    r"cmd|command|setpoint|teleop|joy|target|desired|request|goal|planning|planner|trajectory"
    r"|limit|reference|(?<![a-z])(ref|des|plan|smoothed)(?![a-z])",
    re.IGNORECASE,
)
_OTHER_VEHICLE = re.compile(
    r"adversary|opponent|obstacle|pedestrian|(?<![a-z])(npc|opp|other|lead|leader|actor|object)s?"
    r"(?![a-z])",
    re.IGNORECASE,
)
_EGO_VEHICLE = re.compile(r"(?<![a-z])(ego|hero)", re.IGNORECASE)
_INSTANCE_ID = re.compile(r"\d+|(?<=_)[a-zA-Z]$")
_SUBSYSTEM = re.compile(
    r"vehicle|car|can(_?bus)?|chassis|wheels?|gnss|gps|ins|imu|odom(etry)?|locali[sz]ation|sensing",
    re.IGNORECASE,
)


def _split_namespace(topic: str) -> list[str]:
    return topic.strip("/").split("/")[:-1]


def _count_shared_levels(topic: str, camera_topic: str) -> int:
    pairs = zip(_split_namespace(topic), _split_namespace(camera_topic), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _is_other_vehicle(topic: str, camera_topic: str) -> bool:
    """Return True for names such as /carla/npc/odom, or /robot2/odom with /robot1/image."""
    level = _count_shared_levels(topic, camera_topic)
    own_names = topic.strip("/").split("/")[level:]
    camera_names = _split_namespace(camera_topic)[level:]
    if any(map(_OTHER_VEHICLE.search, own_names)):
        return True
    if len(own_names) < 2 or not camera_names:
        return False
    if _EGO_VEHICLE.search(camera_names[0]) and level:
        return not _SUBSYSTEM.fullmatch(own_names[0]) and not _EGO_VEHICLE.search(own_names[0])
    own_stem, camera_stem = (_INSTANCE_ID.sub("#", names[0]) for names in (own_names, camera_names))
    return own_stem == camera_stem


def _is_shared_subsystem(topic: str) -> bool:
    """Return True if `topic` is global, or under a namespace that names no particular vehicle."""
    namespace = _split_namespace(topic)
    return not namespace or bool(_SUBSYSTEM.fullmatch(namespace[0]))


def rank_vehicle_topics(
    topic_types: Mapping[str, str], camera_topic: str, message_types: Sequence[str] = SPEED_TYPES
) -> list[str]:
    """Return the topics that may hold measurements of the camera's own vehicle, best first.

    Args:
        topic_types: The message type of each topic.
        camera_topic: Its namespace outranks other namespaces.
        message_types: The types to consider, in order of preference.
    """
    measured = [
        topic
        for topic, message_type in topic_types.items()
        if message_type in message_types
        and not _COMMANDED.search(topic)
        and not _is_other_vehicle(topic, camera_topic)
    ]
    affinities = {
        topic: (_count_shared_levels(topic, camera_topic), bool(_EGO_VEHICLE.search(topic)))
        for topic in measured
    }
    best_affinity = max(affinities.values(), default=None)
    candidates = [
        topic
        for topic in measured
        if affinities[topic] == best_affinity or _is_shared_subsystem(topic)
    ]

    def get_rank(topic: str) -> tuple[bool, int, str]:
        return affinities[topic] != best_affinity, message_types.index(topic_types[topic]), topic

    return sorted(candidates, key=get_rank)[:_MAX_CANDIDATES]


def select_speed(speeds: Sequence[float | None]) -> int | None:
    """Return the index to use among one frame's `speeds`, which are in order of preference.

    The first known speed is used, unless another is much higher: a dead sensor reads zero, and a
    speed that is too low hides hazards.
    """
    selected_index = None
    selected_speed = 0.0
    for index, speed in enumerate(speeds):
        if speed is None:
            continue
        is_much_higher = abs(speed) > 1.5 * selected_speed + 1
        if selected_index is None or (is_much_higher and not find_unit(abs(speed), selected_speed)):
            selected_index = index
            selected_speed = abs(speed)
    return selected_index
