"""The benchmark's cameras and subscriber. Given CAMERAS WIDTH HEIGHT SECONDS, it prints JSON."""

import gc
import json
import sys
import time
from functools import partial
from itertools import count

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import Image

from ruap_ros.core.frame import SECOND
from ruap_ros.node.session import build_qos_profile
from ruap_ros.sources import serialization
from ruap_ros.sources.synthetic import Scene, render_scene

_FRAME_RATE_HZ = 30
_START_TIMEOUT_S = 90.0
_RESULT_TIMEOUT_S = 0.5
_STAMP_BYTES = slice(4, 12)
"""The position of the stamp in a serialized message that begins with a header."""


class Probe:
    """Serializes one image once and identifies frames by stamp, to leave the cores to the node."""

    def __init__(self, camera_count: int, size: tuple[int, int]) -> None:
        self._node = rclpy.create_node("probe")
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        header = serialization.build_header(0, "camera")
        image = serialization.build_image_message(header, render_scene(Scene(car=14), size), "rgb8")
        self._template = memoryview(serialization.serialize_message(image))
        self._frame_indices = count(_FRAME_RATE_HZ)
        self._send_times: dict[tuple[int, bytes], float] = {}
        self._latencies_ms: list[float] = []
        self._publishers = []
        for index in range(camera_count):
            prefix = f"/camera{index}"
            publisher = self._node.create_publisher(Image, f"{prefix}/image", build_qos_profile(5))
            self._publishers.append(publisher)
            subscribe = partial(self._node.create_subscription, raw=True)
            on_heatmap = partial(self._on_heatmap, index)
            qos = build_qos_profile(10)
            subscribe(Image, f"{prefix}/attention/heatmap", on_heatmap, qos)
            subscribe(DiagnosticArray, f"{prefix}/attention/decision", lambda _: None, qos)

    def measure_latencies(self, frame_count: int) -> list[float]:
        """Publish `frame_count` frames on all cameras at once; return each result's delay in ms."""
        self._latencies_ms = []
        start = time.perf_counter()
        for frame_index in range(frame_count):
            message = self._build_next_message()
            self._spin_until(start + frame_index / _FRAME_RATE_HZ)
            for camera_index, publisher in enumerate(self._publishers):
                self._send_times[camera_index, message[_STAMP_BYTES]] = time.perf_counter()
                publisher.publish(message)
        self._spin_until(time.perf_counter() + _RESULT_TIMEOUT_S)
        return self._latencies_ms

    def _build_next_message(self) -> bytes:
        """Stamp the image later than the previous one, as a jump back would reset the streams."""
        stamp = next(self._frame_indices) * SECOND // _FRAME_RATE_HZ
        header = serialization.serialize_message(serialization.build_header(stamp, ""))
        prefix = self._template[: _STAMP_BYTES.start]
        suffix = self._template[_STAMP_BYTES.stop :]
        return b"".join((prefix, header[_STAMP_BYTES], suffix))

    def _on_heatmap(self, camera_index: int, data: bytes) -> None:
        if send_time := self._send_times.pop((camera_index, data[_STAMP_BYTES]), None):
            self._latencies_ms.append(1000 * (time.perf_counter() - send_time))

    def _spin_until(self, deadline: float) -> None:
        while (remaining_s := deadline - time.perf_counter()) > 0:
            self._executor.spin_once(timeout_sec=remaining_s)


def main(camera_count: int, size: tuple[int, int], seconds: float) -> None:
    """Wait for the node, warm it up, and print the latencies of a run of `seconds`."""
    rclpy.init()
    probe = Probe(camera_count, size)
    deadline = time.monotonic() + _START_TIMEOUT_S
    while len(probe.measure_latencies(1)) < camera_count:
        if time.monotonic() > deadline:
            sys.exit(f"no result within {_START_TIMEOUT_S:g} s")
    gc.freeze()
    probe.measure_latencies(_FRAME_RATE_HZ // 2)
    frame_count = max(1, round(seconds * _FRAME_RATE_HZ))
    latencies_ms = probe.measure_latencies(frame_count)
    median_ms, p99_ms = np.percentile(latencies_ms, (50, 99)).tolist()
    counts = {"sent": frame_count * camera_count, "answered": len(latencies_ms)}
    print(json.dumps({"median ms": median_ms, "p99 ms": p99_ms, **counts}))


if __name__ == "__main__":
    main(int(sys.argv[1]), (int(sys.argv[2]), int(sys.argv[3])), float(sys.argv[4]))
