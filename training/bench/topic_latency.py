"""The latency from topic to topic, between a probe process and a node process."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from ruap_ros.core.errors import RuapError
from ruap_ros.node.middleware import PROFILE_VARIABLES, isolate_discovery
from ruap_training.bench.timing import FRAME_SIZES, BenchmarkConfig, Row, Rows

_ROWS_WITHOUT_ROS: Rows = {"not measured": {"why": "it needs ROS 2"}}


def measure_topic_latency(config: BenchmarkConfig) -> Rows:
    """Measure one reliable 1080p camera at 30 Hz. The second row isolates the transport."""
    if not find_spec("rclpy"):
        return _ROWS_WITHOUT_ROS
    plain_node = ["ruap_training.bench.plain_node", config.device]
    return {
        "plain node, default DDS": _measure_node(plain_node, config, use_profile=False),
        "plain node, our DDS profile": _measure_node(plain_node, config),
        "attention node": _measure_node(_build_node_arguments(config, 1), config),
    }


def measure_camera_latency(config: BenchmarkConfig) -> Rows:
    """Measure several cameras at once: four at 720p on a CPU, or six at 1080p on a GPU."""
    if not find_spec("rclpy"):
        return _ROWS_WITHOUT_ROS
    camera_count, size_name = (4, "720p") if config.device == "cpu" else (6, "1080p")
    arguments = _build_node_arguments(config, camera_count)
    row = _measure_node(arguments, config, camera_count, size_name)
    return {f"{camera_count} x {size_name} x 30 Hz": row}


def _build_node_arguments(config: BenchmarkConfig, camera_count: int) -> list[str]:
    topics = ",".join(f"/camera{index}/image" for index in range(camera_count))
    parameters = {"image_topics": topics, "model": config.model, "backend": config.backend}
    arguments = ["ruap_ros", "node", "--ros-args"]
    for name, value in parameters.items():
        arguments += ["-p", f"{name}:={value}"]
    return arguments


def _measure_node(
    module_arguments: list[str],
    config: BenchmarkConfig,
    camera_count: int = 1,
    size_name: str = "1080p",
    *,
    use_profile: bool = True,
) -> Row:
    """Start `python -m` with `module_arguments`, and return the probe's figures for that node."""
    isolate_discovery()
    environment = {
        name: value
        for name, value in os.environ.items()
        if use_profile or name not in PROFILE_VARIABLES
    }
    probe_arguments = map(str, (camera_count, *FRAME_SIZES[size_name], config.seconds))
    probe_command = [sys.executable, "-m", "ruap_training.bench.probe", *probe_arguments]
    node_command = [sys.executable, "-m", *module_arguments]
    with subprocess.Popen(node_command, env=environment, stderr=subprocess.DEVNULL) as node:
        try:
            probe = subprocess.run(probe_command, env=environment, capture_output=True, text=True)
            if probe.returncode:
                raise RuapError(
                    f"the probe got no result from {module_arguments[0]}; try `ruap demo`"
                )
            status = Path(f"/proc/{node.pid}/status").read_text()
        finally:
            node.terminate()
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    return {**json.loads(probe.stdout), "peak MB": peak_kib / 1024}
