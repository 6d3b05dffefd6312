#!/usr/bin/env python3
"""Measure the figures of docs/fleet.md. Run it on an idle machine with at least two cores.

benchmark_fleet.py ray VIDEO          one and two Ray workers, against the local executor
benchmark_fleet.py cost VIDEO         the CPU time and the disk space for each recorded hour
benchmark_fleet.py incremental        adding one recording to 1,000 finished ones
"""

import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import typer

from ruap_ros.core.frame import SECOND
from ruap_ros.outputs.video_writer import VideoWriter
from ruap_ros.sources.discovery import open_source
from ruap_ros.sources.synthetic import Scene, render_scene

app = typer.Typer(help=__doc__, add_completion=False)


class Timing(NamedTuple):
    """The wall time, the CPU time and the standard output of a command."""

    wall_s: float
    cpu_s: float
    output: str


def get_child_cpu_time() -> float:
    """Return the CPU seconds of all child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_command(*arguments: object, core_count: int = 2) -> Timing:
    """Run `ruap` with `arguments` on `core_count` cores."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))
    command = ["taskset", "-c", cores, sys.executable, "-m", "ruap_ros", *map(str, arguments)]
    started = time.monotonic()
    cpu_before_s = get_child_cpu_time()
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(process.stderr)
    return Timing(time.monotonic() - started, get_child_cpu_time() - cpu_before_s, process.stdout)


def measure_task_time(out: Path) -> float:
    """Return the seconds from the end of the checksums to the last completion marker in `out`."""
    (store,) = out.glob(".ruap-shards/*")
    finished = max(path.stat().st_mtime for path in store.glob("*/complete.json"))
    return finished - (store / "content_keys.json").stat().st_mtime


@app.command("ray")
def benchmark_ray(video: Path, recording_count: int = 8, seconds: float = 8.0) -> None:
    """Run `events` on `recording_count` copies of the first `seconds` of `video`."""
    executors = {
        "local executor, 2 cores": (2, ()),
        "Ray, 2 workers": (2, ("--ray", "local")),
        "Ray, 1 worker": (1, ("--ray", "local")),
    }
    rates = []
    with tempfile.TemporaryDirectory() as directory:
        archive = Path(directory, "archive")
        archive.mkdir()
        for index in range(recording_count):
            # A directory each, so that the copies are not joined as one dashcam's parts.
            (archive / str(index)).mkdir()
            shutil.copy(video, archive / str(index))
        for index, (name, (core_count, options)) in enumerate(executors.items()):
            out = Path(directory, f"out{index}")
            arguments = ("events", archive, "--out", out, "--end", seconds, "--backend", "cpu")
            wall_s, _, output = time_command(*arguments, *options, core_count=core_count)
            task_s = measure_task_time(out)
            rates.append(int(output.split()[0]) / task_s)
            print(f"{name}: {rates[-1]:.1f} frames/s in tasks; {wall_s - task_s:.1f} s besides")
    local_rate, two_worker_rate, one_worker_rate = rates
    print(f"two workers against one: {two_worker_rate / one_worker_rate:.2f}x")
    print(f"Ray's time against the local executor's: {local_rate / two_worker_rate - 1:+.0%}")


@app.command("cost")
def benchmark_cost(video: Path, model: str = "default") -> None:
    """Print the disk space and the CPU time, less start-up, of each command on `video`."""
    variants = (
        "predict",
        "predict --format parquet",
        "predict --format parquet --rate 10",
        "events",
        "events --rate 10",
    )
    recorded_hours = (open_source(video)[0].duration_s or math.nan) / 3600
    options = (video, "--model", model, "--backend", "cpu", "--out")
    with tempfile.TemporaryDirectory() as directory:
        start_up = time_command("predict", *options, directory, "--end", 0.001, core_count=1)
    for command in variants:
        with tempfile.TemporaryDirectory() as directory:
            timing = time_command(*command.split(), *options, directory, core_count=1)
            statuses = [path.stat() for path in Path(directory).rglob("*") if path.is_file()]
        core_hours = (timing.cpu_s - start_up.cpu_s) / 3600
        gigabytes = sum(status.st_blocks * 512 for status in statuses) / 1e9
        print(
            f"{command}, for each recorded hour: {core_hours / recorded_hours:.2f} core-hours, "
            f"{gigabytes / recorded_hours:.3f} GB on disk "
            f"({sum(status.st_size for status in statuses) / 1e9 / recorded_hours:.3f} in files)"
        )


def write_short_video(path: Path, seed: int, frame_count: int) -> None:
    """Write `frame_count` frames at 2 Hz that show a person, and so give an event."""
    bgr = render_scene(Scene(seed % 10, person=9), (480, 270))[..., ::-1].copy()
    bgr[:8, :8] = (seed % 256, seed // 256 * 32 % 256, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(VideoWriter(path)) as writer:
        for index in range(frame_count):
            writer.write(bgr, index * SECOND // 2)


@app.command("incremental")
def benchmark_incremental(
    command: str = "events", recording_count: int = 1000, frame_count: int = 3
) -> None:
    """Run `command` on `recording_count` videos, add one that sorts first, and run it again."""
    with tempfile.TemporaryDirectory() as directory:
        archive = Path(directory, "archive")
        for index in range(1, recording_count + 1):
            write_short_video(archive / str(index) / "front.mp4", index, frame_count)
        arguments = (command, archive, "--out", Path(directory, "out"))
        print(f"first run: {time_command(*arguments).wall_s:.1f} s")
        write_short_video(archive / "0" / "front.mp4", 0, frame_count)
        wall_s, cpu_s, output = time_command(*arguments)
        peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        print(f"one more: {wall_s:.1f} s, {cpu_s:.1f} s of CPU; {output.splitlines()[0]}")
        print(f"peak memory of either run: {peak_kib >> 10} MiB")


if __name__ == "__main__":
    app()
