"""Event bags, read back with rosbags."""

from contextlib import closing

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support.event_results import PREDICTIONS, make_results
from support.files import EPOCH

from ruap_ros.analysis.events.recording_results import RecordingResults
from ruap_ros.core.frame import SECOND
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.outputs.events.extraction import extract_events
from ruap_ros.sources.discovery import open_source

CUSTOM_TYPE = "vehicle_msgs/msg/Gear"
SCRIPT = "." * 30 + "B" * 10 + "." * 40 + "V" * 10


def write_source_bag(path, storage):
    """Write 9 s of images and of a custom type at 10 Hz, and one static transform at the start."""
    is_ros1 = storage == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg("std_msgs/Header header\nint32 index", CUSTOM_TYPE))
    transforms_type = "tf2_msgs/msg/TFMessage"
    if is_ros1:
        definition = "geometry_msgs/TransformStamped[] transforms"
        store.register(get_types_from_msg(definition, transforms_type))
        writer = rosbag1.Writer(path)
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    connections = {}

    def write_message(topic, time, type_name, *values):
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, type_name, typestore=store)
        writer.write(
            connections[topic], time, serialize(store.types[type_name](*values), type_name)
        )

    with writer:
        write_message("/tf_static", EPOCH, transforms_type, [])
        for index in range(len(SCRIPT)):
            time = EPOCH + index * SECOND // 10
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(time, SECOND))
            header_values = (index, stamp, "base") if is_ros1 else (stamp, "base")
            header = store.types["std_msgs/msg/Header"](*header_values)
            image_values = (header, 32, 32, "mono8", 0, 32, np.zeros(1024, np.uint8))
            write_message("/image", time, "sensor_msgs/msg/Image", *image_values)
            write_message("/gear", time, CUSTOM_TYPE, header, index)
    return path


def read_messages_by_topic(path):
    """Return each topic's messages, decoded with only the definitions that `path` contains."""
    messages = {}
    with closing(rosbag2.Reader(path)) as reader:
        reader.open()
        store = get_typestore(Stores.EMPTY)
        for connection in reader.connections:
            store.register(get_types_from_msg(connection.msgdef.data, connection.msgtype))
        for connection, _, data in reader.messages():
            message = store.deserialize_cdr(data, connection.msgtype)
            messages.setdefault(connection.topic, []).append(message)
    return messages


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3", "ros1"])
def test_event_bag_has_every_topic_around_its_event(tmp_path, storage):
    source = write_source_bag(tmp_path / ("a.bag" if storage == "ros1" else "a"), storage)
    (recording,) = open_source(source)
    frames = (
        FrameResult(prediction=PREDICTIONS[key], stamp=frame.seconds, elapsed=n / 10, frame=frame)
        for n, (key, frame) in enumerate(zip(SCRIPT, recording.frames(), strict=True))
    )
    results = RecordingResults(
        name="a", topic="/image", frames=frames, recording=recording, bag=source
    )
    person, light, no_view = extract_events(results, tmp_path, bags=True).events
    assert person.bag == light.bag == "bags/000001_person_ahead.mcap"
    for event, indices in ((person, range(10, 60)), (no_view, range(60, 90))):
        messages = read_messages_by_topic(tmp_path / event.bag)
        assert [message.index for message in messages["/gear"]] == list(indices)
        assert messages["/gear"][0].header.frame_id == "base"
        assert (len(messages["/image"]), len(messages["/tf_static"])) == (len(indices), 1)
    (reopened,) = open_source(tmp_path / person.bag)
    assert next(reopened.frames()).decode().shape == (32, 32, 3)


def test_event_bags_are_skipped_for_a_video(tmp_path, caplog):
    (event,) = extract_events(make_results("P" * 10), tmp_path, bags=True).events
    assert event.bag == ""
    assert "event bags of recordings without a bag" in caplog.text
