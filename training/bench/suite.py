"""The benchmark's sections, and their formatting as tables."""

import os
import platform
import re
from collections.abc import Callable
from pathlib import Path

from ruap_ros.model.backends.gpu import get_gpu_name
from ruap_training.bench import frame_latency, offline, topic_latency, training_step
from ruap_training.bench.timing import BenchmarkConfig, Rows

SECTIONS: dict[str, Callable[[BenchmarkConfig], Rows]] = {
    "frame": frame_latency.measure_frame_latency,
    "stages": frame_latency.measure_stage_latency,
    "topics": topic_latency.measure_topic_latency,
    "cameras": topic_latency.measure_camera_latency,
    "start": offline.measure_start_time,
    "predict": offline.measure_predict_rate,
    "inputs": offline.measure_encoding_latency,
    "settings": frame_latency.measure_setting_latency,
    "training": training_step.measure_training_step,
}


def describe_hardware() -> str:
    """Return one line that names the available cores and the GPU."""
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = match[1] if match else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {processor}; GPU: {get_gpu_name() or 'none'}"


def format_table(title: str, rows: Rows) -> str:
    """Format `rows` as a Markdown table with aligned columns, whose first heading is `title`."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[title, *columns]]
    for name, row in rows.items():
        lines.append([name, *(_format_cell(row.get(column, "")) for column in columns)])
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"\n| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _format_cell(value: float | str) -> str:
    if not isinstance(value, float):
        return str(value)
    decimal_count = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:.{decimal_count}f}"
