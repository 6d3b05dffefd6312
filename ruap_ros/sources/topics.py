"""Naming conventions of a camera's topics: its images, its calibration and its results."""

import re
from collections import Counter
from collections.abc import Sequence

from ruap_ros.core.errors import RuapError

DEFAULT_CAMERA = "camera/image_raw"
_VALID_NAME = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)
_TRANSPORT_SUFFIX = re.compile(r"/(compressed|ffmpeg|foxglove|zstd)$")
_OUTPUT_TOPIC = re.compile(r"(^|/)attention/(heatmap|overlay|lane_mask)(/|$)")
_DEPTH_TOPIC = re.compile(
    r"(^|/)(compressedDepth|depth(_registered)?|aligned_depth\w+|Depth_\d+)(/|$)"
)


def is_output(topic: str) -> bool:
    """Return True if `topic` is one of the node's own image topics, and so not a camera."""
    return bool(_OUTPUT_TOPIC.search(topic))


def is_depth(topic: str) -> bool:
    """Return True if `topic` is named as depth images are. The decoder rejects any others."""
    return bool(_DEPTH_TOPIC.search(topic))


def is_rectified(camera_topic: str) -> bool:
    """Return True if `camera_topic` is named as rectified, like /camera/image_rect_color."""
    return bool(re.search(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])", camera_topic))


def get_camera_namespace(topic: str) -> str:
    """Return the namespace of `topic`, ignoring a transport suffix such as /compressed."""
    return _TRANSPORT_SUFFIX.sub("", topic).rpartition("/")[0]


def list_camera_info_topics(camera_topic: str) -> list[str]:
    """Return the conventional calibration topics of `camera_topic`, most likely first."""
    base_topic = _TRANSPORT_SUFFIX.sub("", camera_topic)
    return [f"{get_camera_namespace(camera_topic)}/camera_info", f"{base_topic}/camera_info"]


def sanitize_topic_name(topic: str) -> str:
    """Return a bag's `topic` as a valid ROS 2 name: /car/2nd-cam becomes /car/n2nd_cam."""
    tokens = (re.sub(r"\W", "_", token, flags=re.ASCII) for token in topic.split("/") if token)
    return "".join(f"/n{token}" if token[0].isdigit() else f"/{token}" for token in tokens)


def resolve_topic_name(topic: str, namespace: str = "/") -> str:
    """Return the absolute name of `topic` in `namespace`. Raises RuapError for an invalid name."""
    topic = topic.strip().rstrip("/")
    if not _VALID_NAME.fullmatch(topic):
        raise RuapError(f"{topic!r} is not a ROS topic name; write it like /camera/image_raw")
    if topic.startswith("/"):
        return topic
    return "/" + "/".join(filter(None, (namespace.strip("/"), topic)))


def get_output_prefixes(cameras: Sequence[str], overrides: Sequence[str] = ()) -> list[str]:
    """Return the prefix of the result topics, such as /camera/attention, for each of `cameras`.

    Args:
        cameras: Absolute image topics.
        overrides: If given, the namespace to use for each camera.
    """
    if len(set(cameras)) < len(cameras):
        raise RuapError(f"a camera is named twice in image_topics {[*cameras]}; name each one once")
    if overrides:
        if not len(cameras) == len(overrides) == len(set(overrides)):
            raise RuapError(
                "output_namespaces needs one distinct entry for each of image_topics, got "
                f"{[*overrides]} for {[*cameras]}"
            )
        return [f"{namespace}/attention" for namespace in overrides]
    # Each camera takes the shortest of its candidates that no other camera takes.
    candidates = [
        [get_camera_namespace(camera), _TRANSPORT_SUFFIX.sub("", camera), camera]
        for camera in cameras
    ]
    while True:
        counts = Counter(options[0] for options in candidates)
        clashing = [options for options in candidates if options[1:] and counts[options[0]] > 1]
        if not clashing:
            return [f"{options[0]}/attention" for options in candidates]
        for options in clashing:
            del options[0]
