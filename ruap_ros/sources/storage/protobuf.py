"""Conversion of Foxglove's Protobuf messages to the equivalent ROS messages."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mcap.records import Schema

from ruap_ros.core.frame import SECOND
from ruap_ros.sources import serialization
from ruap_ros.sources.serialization import build_message
from ruap_ros.sources.storage.records import Channel

ROS_TYPES = {
    "foxglove.CompressedImage": serialization.COMPRESSED_IMAGE,
    "foxglove.RawImage": serialization.IMAGE,
    "foxglove.CompressedVideo": serialization.COMPRESSED_IMAGE,
    "foxglove.CameraCalibration": serialization.CAMERA_INFO,
    "foxglove.LocationFix": serialization.NAV_SAT_FIX,
}
_NON_ROS_ENCODINGS = ("protobuf", "flatbuffer", "json")


def create_mcap_channel(topic: str, schema_name: str, definition: bytes, encoding: str) -> Channel:
    """Describe an MCAP channel. In a non-ROS `encoding`, only ROS_TYPES get a ROS type."""
    if encoding == "protobuf" and schema_name in ROS_TYPES:
        return Channel(topic, ROS_TYPES[schema_name], False, (schema_name, definition))
    if encoding in _NON_ROS_ENCODINGS:
        return Channel(topic, f"{schema_name} in {encoding}", False)
    return Channel(topic, schema_name, encoding == "ros1")


def create_converter(schema_name: str, descriptors: bytes) -> Callable[[bytes], bytes]:
    """Return a function from a Protobuf message of `schema_name`, one of ROS_TYPES, to CDR.

    `descriptors` is its FileDescriptorSet. The function returns empty bytes for a corrupt message.
    """
    from google.protobuf.message import Error
    from mcap_protobuf.decoder import DecoderFactory

    try:
        schema = Schema(id=1, name=schema_name, encoding="protobuf", data=descriptors)
        decode: Any = DecoderFactory().decoder_for("protobuf", schema)
    except (Error, TypeError) as error:
        raise ValueError(f"the definition of {schema_name} is damaged") from error

    def convert_message(data: bytes) -> bytes:
        try:
            message = _to_ros_message(decode(data), ROS_TYPES[schema_name])
            return serialization.serialize_message(message)
        except (Error, AttributeError, ValueError):
            return b""

    return convert_message


def _to_ros_message(message: Any, ros_type: str) -> Any:
    stamp = message.timestamp.seconds * SECOND + message.timestamp.nanos
    header = serialization.build_header(stamp, message.frame_id)
    if ros_type == serialization.CAMERA_INFO:
        return serialization.to_camera_info(message, header)
    if ros_type == serialization.NAV_SAT_FIX:
        status = build_message("sensor_msgs/NavSatStatus", 0, 0)
        position = (message.latitude, message.longitude, message.altitude)
        return build_message("sensor_msgs/NavSatFix", header, status, *position, np.zeros(9), 0)
    data = np.frombuffer(message.data, np.uint8)
    if ros_type == serialization.COMPRESSED_IMAGE:
        return build_message("sensor_msgs/CompressedImage", header, message.format, data)
    layout = (message.height, message.width, message.encoding, 0, message.step)
    return build_message("sensor_msgs/Image", header, *layout, data)
