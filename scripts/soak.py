"""Soak test: two cameras at 30 Hz into one node, with 1 % bad frames and random restarts.

The first camera has a calibration, a late detector and gaze, and all of its result topics have a
subscriber. The report names the topics that the installed packages or the model cannot give.

Usage: python scripts/soak.py [MINUTES] [MODEL]. Exits with 1 unless the node stayed alive, its
memory stayed within 5 %, and every frame was accounted for.
"""

import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter, deque
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from ruap_ros.core.prediction import Prediction, RoadObject
from ruap_ros.model.bundle import Bundle
from ruap_ros.node.auxiliary_topics import build_camera_info
from ruap_ros.node.middleware import isolate_discovery
from ruap_ros.node.session import build_qos_profile, get_message_class, open_ros_session
from ruap_ros.outputs.markers import MARKER_ARRAY_TYPE
from ruap_ros.outputs.messages import OUTPUT_TOPICS, build_object_detections, get_output_topics
from ruap_ros.sources.serialization import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    DETECTIONS,
    IMAGE,
    build_header,
    build_image_message,
    build_message,
    serialize_message,
)
from ruap_ros.sources.synthetic import Scene, render_scene

FRAME_RATE = 30
CAMERA_TYPES = {"/front": IMAGE, "/side": COMPRESSED_IMAGE}
INPUT_TYPES = {
    "/front/camera_info": CAMERA_INFO,
    "/boxes": DETECTIONS,
    "/gaze": "geometry_msgs/msg/PointStamped",
    "/twist": "geometry_msgs/msg/Twist",
}
RESULT_TYPES = {name: topic.message_type for name, topic in OUTPUT_TOPICS.items()} | {
    "markers": MARKER_ARRAY_TYPE,
    "ranked": DETECTIONS,
    "missed": DETECTIONS,
}
OUTCOME_COUNTERS = ("processed", "skipped", "bad_frames", "errors")
DETECTOR_LAG_FRAMES = 4
CORRUPTION_PROBABILITY = 0.01
MAX_MEMORY_CHANGE = 0.05
TIMEOUT_S = 30


def list_available_topics(model: str) -> list[str]:
    """Return the result topics that `model` has and whose message package is installed."""
    unsupported = OUTPUT_TOPICS.keys() - get_output_topics(Bundle.open(model)).keys()
    return [
        name
        for name, message_type in RESULT_TYPES.items()
        if name not in unsupported and get_message_class(message_type)
    ]


class SoakDriver:
    """Publishes the node's inputs, and counts the messages on the first camera's `topic_names`."""

    def __init__(self, topic_names: list[str]) -> None:
        self.random = random.Random(0)
        self.counts = Counter[str]()
        self._node = Node("soak")
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._diagnostics: dict[str, dict[str, str]] = {}
        self._cameras: dict[str, Any] = {}
        self._headers: deque[Any] = deque(maxlen=DETECTOR_LAG_FRAMES)
        self._frames = [
            render_scene(Scene(travelled=0.4 * index, car=14), (1280, 720))
            for index in range(FRAME_RATE)
        ]
        self._jpegs = [cv2.imencode(".jpg", rgb)[1].ravel() for rgb in self._frames]
        self._node.create_subscription(
            DiagnosticArray, "/diagnostics", self._on_diagnostics, build_qos_profile(10)
        )
        for name in topic_names:
            for camera in CAMERA_TYPES if name == "heatmap" else ["/front"]:
                self._node.create_subscription(
                    get_message_class(RESULT_TYPES[name]),
                    f"{camera}/attention/{name}",
                    partial(self._count_message, name),
                    build_qos_profile(1 if name == "overlay" else 100),
                    raw=True,
                )
        self._inputs = {
            topic: self._node.create_publisher(message_class, topic, build_qos_profile(5))
            for topic, message_type in INPUT_TYPES.items()
            if (message_class := get_message_class(message_type))
        }
        self._lifecycle = self._node.create_client(ChangeState, "/attention/change_state")

    def get_counter_total(self, key: str) -> int:
        """Return the sum of the diagnostic counter `key` over the cameras."""
        return sum(int(values[key]) for values in self._diagnostics.values())

    def wait_for_subscriptions(self) -> None:
        """Spin until the node subscribes to both cameras, so that no frame is sent unmatched."""
        deadline = time.monotonic() + TIMEOUT_S
        self._spin_for(1)
        while not all(camera.get_subscription_count() for camera in self._cameras.values()):
            if time.monotonic() > deadline:
                sys.exit(f"the node has not subscribed to the cameras within {TIMEOUT_S} s")
            self._spin_for(0.1)
        self._spin_for(0.5)

    def restart_camera(self, camera: str) -> None:
        """Recreate the publisher of `camera`, with a random reliability."""
        if camera in self._cameras:
            self._node.destroy_publisher(self._cameras[camera])
            self._spin_for(self.random.uniform(0, 2))
        qos = build_qos_profile(5, reliable=self.random.random() < 0.5)
        message_class = get_message_class(CAMERA_TYPES[camera])
        self._cameras[camera] = self._node.create_publisher(message_class, f"{camera}/image", qos)

    def restart_node(self) -> None:
        """Deactivate and activate the node."""
        for label in ("deactivate", "activate"):
            request = ChangeState.Request()
            request.transition.label = label
            future = self._lifecycle.call_async(request)
            self._executor.spin_until_future_complete(future, timeout_sec=TIMEOUT_S)
            if not (future.done() and future.result().success):
                sys.exit(f"the node did not {label}")

    def play_frames(self, duration_s: float) -> None:
        """Publish at FRAME_RATE for `duration_s`. Like a camera, it never bursts after a delay."""
        due_time = time.monotonic()
        for index in range(round(duration_s * FRAME_RATE)):
            due_time = max(due_time + 1 / FRAME_RATE, time.monotonic() + 0.002)
            self._spin_for(due_time - time.monotonic())
            self._publish_frames(index % FRAME_RATE)
        self._spin_for(0.5)

    def _on_diagnostics(self, message: Any) -> None:
        for status in message.status[1:]:
            self._diagnostics[status.hardware_id] = {pair.key: pair.value for pair in status.values}

    def _count_message(self, name: str, _data: bytes) -> None:
        self.counts[name] += 1

    def _spin_for(self, duration_s: float) -> None:
        deadline = time.monotonic() + duration_s
        while (remaining_s := deadline - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=remaining_s)

    def _publish_frames(self, index: int) -> None:
        header = build_header(time.time_ns(), "camera")
        messages = (
            build_image_message(header, self._frames[index], "rgb8"),
            build_message("sensor_msgs/CompressedImage", header, "jpeg", self._jpegs[index]),
        )
        self._publish_auxiliary_inputs(messages[0])
        for camera, message in zip(CAMERA_TYPES, messages, strict=True):
            if self.random.random() < CORRUPTION_PROBABILITY:
                message.data = message.data[: self.random.randrange(len(message.data) // 2)]
                self.counts["sent bad"] += 1
            self._cameras[camera].publish(serialize_message(message))
            self.counts["sent"] += 1

    def _publish_auxiliary_inputs(self, image: Any) -> None:
        self._headers.append(image.header)
        points = [(self.random.uniform(0, 1200), self.random.uniform(0, 640)) for _ in range(20)]
        boxes = tuple(RoadObject(x, y, 80, 80, 0, "vehicle", 0.9) for x, y in points)
        detected = Prediction(np.ones((1, 1)), objects=boxes)
        linear = build_message("geometry_msgs/Vector3", 12.0, 0.0, 0.0)
        angular = build_message("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
        gaze_point = build_message("geometry_msgs/Point", *points[0], 0.0)
        messages = {
            "/front/camera_info": build_camera_info(60, image),
            "/boxes": build_object_detections(self._headers[0], detected, range(len(boxes))),
            "/gaze": build_message("geometry_msgs/PointStamped", image.header, gaze_point),
            "/twist": build_message("geometry_msgs/Twist", linear, angular),
        }
        for topic, publisher in self._inputs.items():
            data = serialize_message(messages[topic])
            is_corrupt = self.random.random() < CORRUPTION_PROBABILITY
            publisher.publish(data[: len(data) // 2] if is_corrupt else data)


def read_resident_megabytes(process: subprocess.Popen[bytes]) -> float:
    """Return the anonymous memory of `process`, which excludes the cameras' shared memory."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1024


def run_cycles(driver: SoakDriver, minutes: float, process: subprocess.Popen[bytes]) -> list[float]:
    """Alternate playing and restarting for `minutes`; return the megabytes after each cycle."""
    memory_samples = []
    deadline = time.monotonic() + 60 * minutes
    for camera in CAMERA_TYPES:
        driver.restart_camera(camera)
    while time.monotonic() < deadline and process.poll() is None:
        driver.wait_for_subscriptions()
        counted = driver.get_counter_total("received") + driver.get_counter_total("lost")
        if missing_count := driver.counts["sent"] - counted:
            restart_count = driver.counts["restarts"]
            print(f"{missing_count} frames missing after {restart_count} restarts", file=sys.stderr)
        driver.play_frames(driver.random.uniform(5, 25))
        memory_samples.append(read_resident_megabytes(process))
        target = driver.random.choice([*CAMERA_TYPES, "node"])
        if target == "node":
            driver.restart_node()
        else:
            driver.restart_camera(target)
        driver.counts["restarts"] += 1
    driver.wait_for_subscriptions()
    return memory_samples


def run_soak(minutes: float, model: str, process: subprocess.Popen[bytes]) -> dict[str, Any]:
    """Drive the node in `process`, which runs `model`, and return the report."""
    topic_names = list_available_topics(model)
    driver = SoakDriver(topic_names)
    memory_samples = run_cycles(driver, minutes, process)
    # The first fifth is the warm-up.
    fifth = max(1, len(memory_samples) // 5)
    early_megabytes = statistics.median(memory_samples[fifth : 2 * fifth] or memory_samples)
    late_megabytes = statistics.median(memory_samples[-fifth:])
    counts = {key: driver.get_counter_total(key) for key in ("received", "lost", *OUTCOME_COUNTERS)}
    counts |= driver.counts
    checks = {
        "alive": process.poll() is None,
        "memory flat": abs(late_megabytes / early_megabytes - 1) <= MAX_MEMORY_CHANGE,
        "all received or reported lost": counts["received"] + counts["lost"] == counts["sent"],
        "all accounted for": counts["received"] == sum(counts[key] for key in OUTCOME_COUNTERS),
        "all heatmaps arrived": driver.counts["heatmap"] == counts["processed"],
        "no errors": not counts["errors"] and counts["bad_frames"] <= driver.counts["sent bad"],
    }
    for name in topic_names:
        checks[f"{name} arrived"] = driver.counts[name] > counts["processed"] / 4
    return {
        **counts,
        "unavailable topics": [name for name in RESULT_TYPES if name not in topic_names],
        "early MB": early_megabytes,
        "late MB": late_megabytes,
        "checks": checks,
    }


def main(minutes: str = "30", model: str = "default") -> None:
    isolate_discovery()
    parameters = {
        "image_topics": ",".join(f"{camera}/image" for camera in CAMERA_TYPES),
        "model": model,
        "detection_topics": "/boxes,none",
        "gaze_topics": "/gaze,none",
        "odometry_topic": "/twist",
    }
    command = [sys.executable, "-m", "ruap_ros", "node", "--ros-args"]
    for name, value in parameters.items():
        command += ["-p", f"{name}:={value}"]
    with open_ros_session(), subprocess.Popen(command) as process:
        try:
            report = run_soak(float(minutes), model, process)
        finally:
            process.terminate()
    print(json.dumps(report, indent=1))
    sys.exit(not all(report["checks"].values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
