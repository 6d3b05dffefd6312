"""Stubs for vision_msgs and tf2_msgs, which the ROS wheels lack.

The node sends and receives serialized bytes, which DDS carries under any type name. So an
installed type stands in for each missing one, and the bytes on the wire are the real ones.
"""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

from rclpy.node import Node
from std_msgs.msg import ByteMultiArray

from ruap_ros.sources.serialization import DETECTIONS

_CLASS_NAMES = {"vision_msgs": ("Detection2DArray", "Classification"), "tf2_msgs": ("TFMessage",)}


def install_message_stubs(monkeypatch):
    """Stub the packages that are not installed, for the duration of `monkeypatch`."""
    get_publishers = Node.get_publishers_info_by_topic

    def get_renamed_publishers(node, topic):
        publishers = get_publishers(node, topic)
        for publisher in publishers:
            if publisher.topic_type == "std_msgs/msg/ByteMultiArray":
                publisher.topic_type = DETECTIONS
        return publishers

    monkeypatch.setattr(Node, "get_publishers_info_by_topic", get_renamed_publishers)
    for package, class_names in _CLASS_NAMES.items():
        if not find_spec(package):
            module = SimpleNamespace(**dict.fromkeys(class_names, ByteMultiArray))
            monkeypatch.setitem(sys.modules, f"{package}.msg", module)
