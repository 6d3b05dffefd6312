"""A minimal node around the paper's network: the baseline of the topic benchmark."""

import array
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import rclpy
from sensor_msgs.msg import Image

from ruap_ros.core.arrays import Array, Pixels
from ruap_training.bench.baselines import create_plain_pipeline


def run_node(predict: Callable[[Pixels], Array]) -> None:
    """Call `predict` in the subscription callback, on the newest frame."""
    rclpy.init()
    node = rclpy.create_node("plain")
    publisher = node.create_publisher(Image, "/camera0/attention/heatmap", 5)

    def on_image(image: Any) -> None:
        heatmap = predict(np.frombuffer(image.data, np.uint8).reshape(image.height, -1, 3))[0]
        height, width = heatmap.shape
        result = Image(
            header=image.header, height=height, width=width, encoding="32FC1", step=4 * width
        )
        result.data = array.array("B", heatmap.tobytes())
        publisher.publish(result)

    node.create_subscription(Image, "/camera0/image", on_image, 1)
    rclpy.spin(node)


if __name__ == "__main__":
    run_node(create_plain_pipeline(sys.argv[1]))
