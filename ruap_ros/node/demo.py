"""`ruap demo`: the node in its own process, a player and a monitor, connected by ROS 2."""

import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rclpy.node import Node

from ruap_ros.core.errors import RuapError
from ruap_ros.core.files import write_atomically
from ruap_ros.core.frame import Recording
from ruap_ros.core.progress import console, track_progress
from ruap_ros.node.auxiliary_topics import list_speed_topics
from ruap_ros.node.offline_demo import DecisionPrinter
from ruap_ros.node.player import Player
from ruap_ros.node.playlist import Playlist
from ruap_ros.node.session import (
    build_qos_profile,
    get_message_class,
    open_ros_session,
    spin_until_stopped,
)
from ruap_ros.outputs.messages import OUTPUT_TOPICS
from ruap_ros.outputs.video_writer import VideoWriter
from ruap_ros.sources.serialization import (
    IMAGE,
    deserialize_message,
    get_stamp,
    read_leading_stamp,
)
from ruap_ros.sources.topics import DEFAULT_CAMERA, get_output_prefixes

_START_TIMEOUT_S = 120.0
_DRAIN_TIMEOUT_S = 2.0
_POLL_INTERVAL_S = 0.05


class ResultMonitor:
    """Subscribes to the results under `prefixes`, and writes the first overlay to `writer`."""

    def __init__(self, node: Any, prefixes: Sequence[str], writer: VideoWriter) -> None:
        self.heatmap_times: list[tuple[int, float]] = []
        """Each heatmap's stamp in nanoseconds, and its receive time in monotonic seconds."""
        self.decision_count = 0
        self.overlay_count = 0
        self.topics: list[str] = []
        self._writer = writer
        self._encoder = ThreadPoolExecutor(1, "video")
        self._pending_write = self._encoder.submit(lambda: None)
        self._printer = DecisionPrinter()
        subscriptions = [(prefixes[0], "overlay", self._on_overlay)]
        for prefix in prefixes:
            subscriptions.append((prefix, "heatmap", self._on_heatmap))
            subscriptions.append((prefix, "decision", self._on_decision))
        for prefix, name, callback in subscriptions:
            topic = f"{prefix}/{name}"
            message_class = get_message_class(OUTPUT_TOPICS[name].message_type)
            node.create_subscription(
                message_class, topic, callback, build_qos_profile(10), raw=True
            )
            self.topics.append(topic)

    def close(self) -> None:
        self._encoder.shutdown()
        self._pending_write.result()

    def _on_heatmap(self, data: bytes) -> None:
        self.heatmap_times.append((read_leading_stamp(data), time.monotonic()))

    def _on_decision(self, data: bytes) -> None:
        self.decision_count += 1
        message = deserialize_message(data, OUTPUT_TOPICS["decision"].message_type)
        self._printer.print_decision(message.status[0].message, time.monotonic())

    def _on_overlay(self, data: bytes) -> None:
        image = deserialize_message(data, IMAGE)
        bgr = image.data.reshape(image.height, image.width, 3)
        self._pending_write.result()
        self._pending_write = self._encoder.submit(self._writer.write, bgr, get_stamp(image.header))
        self.overlay_count += 1


def _write_camera_files(playlist: Playlist, directory: Path) -> list[Path]:
    """Write each camera's settings to its own file, since the playlist renames the topics."""
    cameras = {
        playlist.get_image_topic(recording): recording.camera for recording in playlist.recordings
    }
    paths = [directory / f"{index}.yaml" for index in range(len(cameras))]
    for path, camera in zip(paths, cameras.values(), strict=True):
        path.write_text(camera.model_dump_json())
    return paths


@contextmanager
def _start_node(playlist: Playlist, model: str, backend: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "ruap_ros", "node", "--ros-args"]
    command += ["-r", f"__ns:={playlist.namespace}"]
    with tempfile.TemporaryDirectory() as directory:
        speed_topics = [playlist.namespace + topic for topic in playlist.auxiliary_topics]
        parameters = {
            "image_topics": ",".join(playlist.image_topics),
            "camera_files": ",".join(map(str, _write_camera_files(playlist, Path(directory)))),
            "odometry_topic": ",".join(speed_topics) or "none",
            "model": model,
            "backend": backend,
        }
        for name, value in parameters.items():
            escaped_value = value.replace("'", "''")
            command += ["-p", f"{name}:='{escaped_value}'"]
        with subprocess.Popen(command) as process:
            try:
                yield process
            finally:
                process.terminate()


@contextmanager
def _spin_in_background(node: Any) -> Iterator[None]:
    stop_event = threading.Event()
    with ThreadPoolExecutor(1, "monitor") as pool:
        future = pool.submit(spin_until_stopped, node, stop_event)
        try:
            yield
        finally:
            stop_event.set()
        future.result()


def _play_and_summarize(
    player: Player, playlist: Playlist, monitor: ResultMonitor, stop_event: threading.Event
) -> str:
    frames = list(track_progress(player.play_frames(playlist), "Playing", playlist.frame_count))
    deadline = time.monotonic() + _DRAIN_TIMEOUT_S
    while min(monitor.decision_count, monitor.overlay_count) < len(frames):
        if time.monotonic() > deadline or stop_event.wait(_POLL_INTERVAL_S):
            break
    send_times = dict(reversed(frames))
    latencies_ms = [1000 * (end - send_times[stamp]) for stamp, end in monitor.heatmap_times[:]]
    if not latencies_ms or not monitor.decision_count:
        raise RuapError("no results came back from the node; its messages above give the cause")
    rate = (len(frames) - 1) / max(frames[-1].send_time - frames[0].send_time, 1e-9)
    median, p99 = np.percentile(latencies_ms, (50, 99))
    return (
        f"Sent {len(frames)} frames at {rate:.1f} Hz; {len(latencies_ms)} heatmaps and "
        f"{monitor.decision_count} decisions came back over ROS 2.\n"
        f"Latency, topic to topic: median {median:.1f} ms, p99 {p99:.1f} ms."
    )


def run_demo(recordings: Sequence[Recording], video_path: Path, model: str, backend: str) -> str:
    """Play `recordings` through the node, write the overlay to `video_path`; return a summary.

    The caller isolates discovery, before it imports this module.
    """
    namespace = f"/ruap_demo_{secrets.token_hex(3)}"
    playlist = Playlist(recordings, f"/{DEFAULT_CAMERA}", namespace, list_speed_topics(recordings))
    topics = ", ".join(playlist.image_topics)
    console.print(f"publishing on {topics}", markup=False, highlight=False, soft_wrap=True)
    with (
        open_ros_session() as stop_event,
        _start_node(playlist, model, backend) as process,
        write_atomically(video_path) as staged_path,
        closing(VideoWriter(staged_path)) as writer,
    ):
        node = Node("demo", namespace=namespace)
        player = Player(node, stop_event, restamp=True)
        monitor = ResultMonitor(node, get_output_prefixes(playlist.image_topics), writer)
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not (
            player.advertise_topics(playlist, 0.2)
            and all(map(node.count_publishers, monitor.topics))
        ):
            if stop_event.is_set():
                raise KeyboardInterrupt
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuapError("the node did not start; its messages above give the cause")
        with closing(monitor), _spin_in_background(node):
            summary = _play_and_summarize(player, playlist, monitor, stop_event)
        node.destroy_node()
    return summary
