"""Bags as other people's drivers and SDKs really write them."""

import gzip
import json
import struct
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from mcap.writer import Writer
from mcap_protobuf.writer import Writer as ProtobufWriter
from rosbags import rosbag1
from support.commands import read_results, run_cli
from support.files import (
    EPOCH,
    make_camera_messages,
    make_compressed_message,
    make_image_message,
    read_frames,
    render_drive,
)

from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import get_frame_cues
from ruap_ros.sources import serialization
from ruap_ros.sources.decode import decode_message

FRAMES = render_drive(3)
RGB = FRAMES[0]


def is_similar(frames, expected=FRAMES):
    return np.abs(np.array(frames, int) - expected).mean() < 6


def decode_frames(path):
    return [frame.decode() for frame in read_frames(path)]


def to_array(data):
    return np.frombuffer(data, np.uint8)


@pytest.mark.parametrize("padding", [0, 160 * 96 * 2])
def test_decode_message_reads_jpeg_inside_raw_image(padding):
    data = make_compressed_message(RGB, ".jpg").data.tobytes().ljust(padding, b"\0")
    message = replace(make_image_message(RGB), encoding="yuv422", step=320, data=to_array(data))
    assert is_similar(decode_message(message), RGB)


def test_decode_message_reads_zstd_transport():
    data = (
        struct.pack("<IIBII", 96, 160, 0, 480, 4)
        + b"bgr8"
        + gzip.compress(RGB[..., ::-1].tobytes())
    )
    message = replace(make_compressed_message(RGB), format="zstd", data=to_array(data))
    np.testing.assert_array_equal(decode_message(message), RGB)


def test_decode_message_keeps_tiff_channel_order():
    for order, stored in (("rgb8", RGB[..., ::-1]), ("bgr8", RGB)):
        message = make_compressed_message(stored, ".tiff", f"{order}; tiff compressed ")
        np.testing.assert_array_equal(decode_message(message), RGB)


def test_decode_message_reads_nv24():
    y, cr, cb = cv2.split(cv2.cvtColor(RGB, cv2.COLOR_RGB2YCrCb).astype(float))
    planes = (16 + y * 219 / 255, 128 + (np.dstack([cb, cr]) - 128) * 224 / 255)
    data = np.concatenate([plane.round().astype(np.uint8).ravel() for plane in planes])
    assert is_similar(
        decode_message(replace(make_image_message(RGB), encoding="nv24", step=160, data=data)), RGB
    )


def test_bag_reader_accepts_cdr_padded_to_8_bytes(tmp_path):
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        channel = writer.register_channel(
            "/a", "cdr", writer.register_schema(serialization.IMAGE, "ros2msg", b"")
        )
        for message in make_camera_messages(FRAMES):
            writer.add_message(
                channel, EPOCH, serialization.serialize_message(message) + bytes(7), EPOCH
            )
        writer.finish()
    np.testing.assert_array_equal(decode_frames(tmp_path / "a.mcap"), FRAMES)


def write_ros1(path, topics, message_type=serialization.IMAGE, tail=b""):
    with rosbag1.Writer(path) as writer:
        for topic in topics:
            connection = writer.add_connection(
                topic, message_type, msgdef="uint8[] data", md5sum="0" * 32
            )
            for number, message in enumerate(make_camera_messages(FRAMES)):
                data = serialization.get_ros2_typestore().cdr_to_ros1(
                    serialization.serialize_message(message), serialization.IMAGE
                )
                writer.write(connection, EPOCH + number, bytes(data) + tail)
    return path


def test_bag_reader_accepts_realsense_extra_field_and_skips_depth(tmp_path):
    topics = [f"/device_0/sensor_0/{name}_0/image/data" for name in ("Depth", "Color")]
    path = write_ros1(tmp_path / "a.bag", topics, tail=struct.pack("<f", 0.001))
    np.testing.assert_array_equal(decode_frames(path), FRAMES)


def test_open_source_names_unsupported_theora_topic(tmp_path):
    with pytest.raises(SourceError, match="theora_image_transport"):
        read_frames(write_ros1(tmp_path / "a.bag", ["/a/t"], "theora_image_transport/msg/Packet"))


@pytest.mark.slow
def test_invalid_ros2_topic_name_is_played_sanitized(tmp_path):
    pytest.importorskip("rclpy")
    bag = write_ros1(tmp_path / "a.bag", ["/car/2nd-camera/image"])
    assert "/car/n2nd_camera/image" in run_cli("play", bag, "--wait=0").stderr
    request = json.dumps({"arguments": {"bag": str(bag)}})
    plan = json.loads(run_cli("launch-plan", request, bag).stdout)
    assert plan["parameters"]["image_topics"] == ["/car/n2nd_camera/image"]
    run_cli("predict", bag, "--out", tmp_path / "out", "--bag", "--topic=/car/n2nd_camera/image")
    assert read_results(tmp_path / "out")[0]["topic"] == "/car/2nd-camera/image"


def create_foxglove_class(name, **fields):
    """Return a message class with Foxglove's field names."""
    field_types = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{name}.proto", package="foxglove", syntax="proto3"
    )
    file.dependency.append("google/protobuf/timestamp.proto")
    message = file.message_type.add(name=name)
    message.field.add(
        name="timestamp",
        number=1,
        type=field_types.TYPE_MESSAGE,
        type_name=".google.protobuf.Timestamp",
    )
    for number, (field, message_type) in enumerate(
        {"frame_id": "STRING", "data": "BYTES", **fields}.items(), 2
    ):
        message.field.add(
            name=field,
            number=number,
            type=getattr(field_types, "TYPE_" + message_type.removesuffix("[]")),
            label=field_types.LABEL_REPEATED
            if message_type.endswith("[]")
            else field_types.LABEL_OPTIONAL,
        )
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"foxglove.{name}"))


def make_protobuf_messages(form):
    if form == "raw":
        message_type = create_foxglove_class(
            "RawImage", width="FIXED32", height="FIXED32", encoding="STRING", step="FIXED32"
        )
        return [
            message_type(data=rgb.tobytes(), width=160, height=96, encoding="rgb8", step=480)
            for rgb in FRAMES
        ]
    if form == "jpeg":
        message_type = create_foxglove_class("CompressedImage", format="STRING")
        return [
            message_type(data=make_compressed_message(rgb, ".jpg").data.tobytes(), format="jpeg")
            for rgb in FRAMES
        ]
    encoder = av.CodecContext.create("h264", "w")
    message_type = create_foxglove_class("CompressedVideo", format="STRING")
    encoder.width, encoder.height = 160, 96
    encoder.pix_fmt = "yuv420p"
    encoder.options = {"tune": "zerolatency", "crf": "10"}
    video_frames = [av.VideoFrame.from_ndarray(rgb, format="rgb24") for rgb in FRAMES]
    return [
        message_type(data=bytes(p), format="h264")
        for one in video_frames
        for p in encoder.encode(one)
    ]


@pytest.mark.parametrize("form", ["raw", "jpeg", "video"])
@pytest.mark.parametrize("indexed", [True, False])
def test_foxglove_protobuf_images_are_read(form, indexed, tmp_path):
    with (path := tmp_path / "a.mcap").open("wb") as file, ProtobufWriter(file) as writer:
        for number, message in enumerate(make_protobuf_messages(form)):
            message.timestamp.FromNanoseconds(EPOCH + number)
            message.frame_id = "lens"
            writer.write_message("/camera", message, EPOCH + number)
    if not indexed:
        path.write_bytes(path.read_bytes()[:-40])
    assert is_similar(decode_frames(path))
    assert [(one.stamp - EPOCH, one.header.frame_id) for one in read_frames(path)][2] == (2, "lens")


def test_foxglove_protobuf_calibration_and_location(tmp_path):
    calibration_class = create_foxglove_class(
        "CameraCalibration",
        width="FIXED32",
        height="FIXED32",
        distortion_model="STRING",
        **dict.fromkeys("DKRP", "DOUBLE[]"),
    )
    location_class = create_foxglove_class(
        "LocationFix", latitude="DOUBLE", longitude="DOUBLE", altitude="DOUBLE"
    )
    calibration = calibration_class(width=160, height=96, K=[80, 0, 80, 0, 80, 48, 0, 0, 1])
    with (tmp_path / "a.mcap").open("wb") as file, ProtobufWriter(file) as writer:
        writer.write_message("/CAM/camera_info", calibration, EPOCH)
        writer.write_message("/gps", location_class(latitude=1.5, longitude=2.5), EPOCH)
        writer.write_message("/CAM/image_rect_compressed", make_protobuf_messages("jpeg")[0], EPOCH)
    cues = get_frame_cues(read_frames(tmp_path)[0])
    assert (cues.lens.focal[0], cues.position) == (0.5, (1.5, 2.5))
