"""Building, serializing and deserializing ROS messages.

Working on bytes avoids rclpy's element-wise copies of images: deserializing gives a view of the
pixels, and the same bytes serve a publisher and a bag.
"""

import struct
from functools import cache
from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import SECOND
from ruap_ros.sources.rosbags_adapter import deserialize_prefix

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE)
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
FOXGLOVE_CALIBRATION = "foxglove_msgs/msg/CameraCalibration"
NAV_SAT_FIX = "sensor_msgs/msg/NavSatFix"
DETECTIONS = "vision_msgs/msg/Detection2DArray"
VELOCITY_REPORT_TYPES = (
    "autoware_vehicle_msgs/msg/VelocityReport",
    "autoware_auto_vehicle_msgs/msg/VelocityReport",
)

_MALFORMED_ERRORS = (SerdeError, struct.error, ValueError, AssertionError, IndexError)
_PACKET_FIELDS = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": (
        "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, "
        "uint8 flags, bool is_bigendian, uint8[] data"
    ),
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format"
    ),
}
PACKET_TYPES = tuple(_PACKET_FIELDS)
CAMERA_TYPES = (*IMAGE_TYPES, *PACKET_TYPES)
_THIRD_PARTY_FIELDS = {
    **_PACKET_FIELDS,
    **dict.fromkeys(
        VELOCITY_REPORT_TYPES,
        "std_msgs/Header header, float32 longitudinal_velocity, float32 lateral_velocity, "
        "float32 heading_rate",
    ),
    FOXGLOVE_CALIBRATION: (
        "builtin_interfaces/Time timestamp, string frame_id, uint32 width, uint32 height, "
        "string distortion_model, float64[] d, float64[9] k, float64[9] r, float64[12] p"
    ),
}
_VISION_FIELDS = {
    "Point2D": "float64 x, float64 y",
    "Pose2D": "vision_msgs/Point2D position, float64 theta",
    "BoundingBox2D": "vision_msgs/Pose2D center, float64 size_x, float64 size_y",
    "ObjectHypothesis": "string class_id, float64 score",
    "ObjectHypothesisWithPose": (
        "vision_msgs/ObjectHypothesis hypothesis, geometry_msgs/PoseWithCovariance pose"
    ),
    "Classification": "std_msgs/Header header, vision_msgs/ObjectHypothesis[] results",
    "Detection2D": (
        "std_msgs/Header header, vision_msgs/ObjectHypothesisWithPose[] results, "
        "vision_msgs/BoundingBox2D bbox, string id"
    ),
    "Detection2DArray": "std_msgs/Header header, vision_msgs/Detection2D[] detections",
}


@cache
def get_ros2_typestore() -> Typestore:
    """Return the shared store of the standard ROS 2 message definitions."""
    return get_typestore(Stores.ROS2_JAZZY)


@cache
def get_vision_typestore() -> Typestore:
    """Return the shared ROS 2 store, with vision_msgs registered."""
    for name, fields in _VISION_FIELDS.items():
        _register_message_type(get_ros2_typestore(), f"vision_msgs/msg/{name}", fields)
    return get_ros2_typestore()


def _register_message_type(store: Typestore, message_type: str, fields: str) -> None:
    store.register(get_types_from_msg(fields.replace(", ", "\n"), message_type))


@cache
def _get_ros1_typestore() -> Typestore:
    return get_typestore(Stores.ROS1_NOETIC)


@cache
def get_typestore_for_type(message_type: str, ros1: bool) -> Typestore:
    """Return a store in which `message_type` is registered, in ROS 1's layout if `ros1`."""
    if message_type.startswith("vision_msgs") and not ros1:
        return get_vision_typestore()
    store = _get_ros1_typestore() if ros1 else get_ros2_typestore()
    if message_type in _THIRD_PARTY_FIELDS:
        _register_message_type(store, message_type, _THIRD_PARTY_FIELDS[message_type])
    return store


@cache
def _get_message_class(short_type: str) -> Any:
    message_type = short_type.replace("/", "/msg/")
    return get_typestore_for_type(message_type, False).types[message_type]


def build_message(short_type: str, /, *values: Any, **fields: Any) -> Any:
    """Build a message of `short_type`, such as `std_msgs/Header`, from its field values."""
    return _get_message_class(short_type)(*values, **fields)


def serialize_message(message: Any) -> bytes:
    """Serialize `message` to CDR, as ROS 2 sends it."""
    return bytes(get_ros2_typestore().serialize_cdr(message, message.__msgtype__))


def deserialize_message(
    data: bytes, message_type: str, *, ros1: bool = False, max_padding: int | None = None
) -> Any:
    """Deserialize `data` as `message_type`, from CDR or, if `ros1`, from ROS 1's format.

    Arrays are views of `data`. Trailing bytes are ignored, up to `max_padding` if given: some
    writers pad messages, and the RealSense SDK adds a field. Raises FrameError.
    """
    store = get_typestore_for_type(message_type, ros1)
    try:
        message, byte_count = deserialize_prefix(store, data, message_type, ros1=ros1)
    except _MALFORMED_ERRORS as error:
        raise FrameError(f"the bytes are not a whole {message_type}") from error
    if byte_count > len(data):
        raise FrameError(f"the bytes are not a whole {message_type}")
    if max_padding is not None and len(data) - byte_count > max_padding:
        raise FrameError(f"{len(data) - byte_count} bytes follow the {message_type}")
    return message


def convert_ros1_to_cdr(data: bytes, message_type: str) -> bytes:
    """Convert `data` of a `message_type` whose fields ROS 2 has kept. Raises FrameError."""
    try:
        return bytes(get_typestore_for_type(message_type, False).ros1_to_cdr(data, message_type))
    except _MALFORMED_ERRORS as error:
        raise FrameError(f"the bytes are not a whole {message_type}") from error


def build_time(stamp: int) -> Any:
    """Build a builtin_interfaces/Time from `stamp`, in nanoseconds."""
    return build_message("builtin_interfaces/Time", *divmod(stamp, SECOND))


def build_header(stamp: int, frame_id: str) -> Any:
    """Build a std_msgs/Header from `stamp`, in nanoseconds, and `frame_id`."""
    return build_message("std_msgs/Header", build_time(stamp), frame_id)


def get_stamp(header: Any) -> int:
    """Return the stamp of `header`, in nanoseconds."""
    return int(header.stamp.sec) * SECOND + int(header.stamp.nanosec)


def read_leading_stamp(data: bytes, *, ros1: bool = False) -> int:
    """Return the stamp, in nanoseconds, of the serialized message `data` that starts with a header.

    Returns zero if `data` is too short, or cannot start with a stamp.
    """
    layout = "<iI" if ros1 or data[1:2] == b"\1" else ">iI"
    seconds, nanoseconds = struct.unpack(layout, data[4:12].ljust(8, b"\0"))
    return int(seconds * SECOND + nanoseconds) if nanoseconds < SECOND else 0


def build_image_message(header: Any, pixels: Array, encoding: str) -> Any:
    """Build a sensor_msgs/Image with `header` from `pixels`, which are already in `encoding`."""
    data = np.ascontiguousarray(pixels).reshape(-1).view(np.uint8)
    height, width = pixels.shape[:2]
    step = data.size // height
    return build_message("sensor_msgs/Image", header, height, width, encoding, 0, step, data)


def get_header(message: Any) -> Any:
    """Return the header of `message` in ROS 2's layout.

    ROS 1's header has an extra field, and Foxglove's messages have the fields without a header.
    """
    if hasattr(message, "header"):
        return build_header(get_stamp(message.header), message.header.frame_id)
    return build_message("std_msgs/Header", message.timestamp, message.frame_id)


def to_camera_info(calibration: Any, header: Any) -> Any:
    """Convert a CameraInfo of ROS 1 or 2, or Foxglove's `calibration`, to a ROS 2 CameraInfo."""

    def get_values(name: str, length: int | None = None) -> Array:
        field_name = name if hasattr(calibration, name) else name.upper()
        values = np.array(getattr(calibration, field_name), float)
        return values if length in (None, len(values)) else np.zeros(length or 0)

    roi = getattr(calibration, "roi", None)
    roi_fields = ("x_offset", "y_offset", "height", "width", "do_rectify")
    return build_message(
        "sensor_msgs/CameraInfo",
        header=header,
        height=calibration.height,
        width=calibration.width,
        distortion_model=calibration.distortion_model,
        d=get_values("d"),
        k=get_values("k", 9),
        r=get_values("r", 9),
        p=get_values("p", 12),
        binning_x=getattr(calibration, "binning_x", 0),
        binning_y=getattr(calibration, "binning_y", 0),
        roi=build_message(
            "sensor_msgs/RegionOfInterest", *(getattr(roi, name, 0) for name in roi_fields)
        ),
    )
