"""The benchmarks of start-up, of `ruap predict` and of image encodings, which need no ROS."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from ruap_ros.batch.inference import decode_frame
from ruap_ros.batch.job import RunSettings
from ruap_ros.batch.predict_job import PredictJob
from ruap_ros.batch.runner import run_job
from ruap_ros.core.arrays import Pixels
from ruap_ros.core.frame import SECOND
from ruap_ros.outputs.video_writer import VideoWriter
from ruap_ros.render import DEFAULT_MAX_WIDTH, overlay
from ruap_ros.sources import serialization
from ruap_ros.sources.decode import decode_reduced
from ruap_ros.sources.discovery import open_source
from ruap_training.bench.timing import (
    FRAME_RATE_HZ,
    FRAME_SIZES,
    BenchmarkConfig,
    Row,
    Rows,
    benchmark_interleaved,
    measure_seconds,
)

_FIRST_RESULT_PROGRAM = """
import sys, numpy, ruap_ros
frame = numpy.random.default_rng(0).integers(256, size=(1080, 1920, 3), dtype="uint8")
ruap_ros.Predictor(*sys.argv[1:])(frame)
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1], flush=True)
"""
_START_COUNT = 3
_FRAME_PERIOD_NS = SECOND // FRAME_RATE_HZ
_MIN_FRAME_COUNT = 6
_ENCODINGS = ("rgb8", "bgr8", "yuyv", "nv12", "bayer_rggb8", "mono16", "jpeg")


def measure_start_time(config: BenchmarkConfig) -> Rows:
    """Measure the time from starting Python to the first result, and the peak memory."""
    command = [sys.executable, "-c", _FIRST_RESULT_PROGRAM, config.model, config.backend]
    durations_s = []
    peak_kib = 0
    for _ in range(_START_COUNT):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            peak_kib = int(process.stdout.readline())
            durations_s.append(time.perf_counter() - start)
    return {"Predictor": {"seconds": median(durations_s), "peak MB": peak_kib / 1024}}


def measure_predict_rate(config: BenchmarkConfig) -> Rows:
    """Measure the frame rate of `ruap predict`, and of its decoding and inference alone."""
    frame_count = max(_MIN_FRAME_COUNT, round(FRAME_RATE_HZ * config.seconds))
    frames = config.load_frames(min(frame_count, FRAME_RATE_HZ))
    small_frames = [cv2.resize(rgb, FRAME_SIZES["720p"]) for rgb in frames]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        sources = {
            "1080p H.264 video": _write_video(directory / "drive.mp4", frames, frame_count),
            "1080p JPEG bag": _write_bag(directory / "jpeg", frames, "jpeg", frame_count),
            "720p raw bag": _write_bag(directory / "raw", small_frames, "bgr8", frame_count),
        }
        return {name: _measure_source(config, path, frame_count) for name, path in sources.items()}


def measure_encoding_latency(config: BenchmarkConfig) -> Rows:
    """Time a message's bytes to a prediction for each size and encoding, and the overlay, in ms."""
    predictor = config.predictor
    min_width = predictor.get_min_decode_width(DEFAULT_MAX_WIDTH)

    def predict_message(data: bytes, message_type: str) -> None:
        rgb, _ = decode_reduced(serialization.deserialize_message(data, message_type), min_width)
        predictor(rgb)

    rows: Rows = {}
    for size_name in FRAME_SIZES:
        (rgb,) = config.load_frames(1, size_name)
        candidates: dict[str, Callable[[], object]] = {}
        for encoding in _ENCODINGS:
            message = _build_image_message(rgb, encoding)
            data = serialization.serialize_message(message)
            candidates[encoding] = partial(predict_message, data, message.__msgtype__)
        candidates["overlay"] = partial(overlay, rgb, predictor(rgb))
        rows[size_name] = {**benchmark_interleaved(candidates, config.seconds / 4)}
    return rows


def _measure_source(config: BenchmarkConfig, source: Path, frame_count: int) -> Row:
    (recording,) = open_source(source)
    min_width = config.predictor.get_min_decode_width(DEFAULT_MAX_WIDTH)
    rgb, _ = decode_frame(next(recording.frames()), min_width)
    decoding_s = measure_seconds(
        lambda: sum(decode_frame(frame, min_width)[0].size for frame in recording.frames())
    )
    inference_s = measure_seconds(lambda: [config.predictor(rgb) for _ in range(frame_count)])
    job = PredictJob()
    settings = RunSettings(model=config.model, backend=config.backend)
    predict_s = measure_seconds(
        partial(run_job, job, job.merge_shards, [recording], Path(f"{source}.out"), settings)
    )
    return {
        "decoding Hz": frame_count / decoding_s,
        "inference Hz": frame_count / inference_s,
        "predict Hz": frame_count / predict_s,
        "% of the slower": 100 * max(decoding_s, inference_s) / predict_s,
    }


def _write_video(path: Path, frames: Sequence[Pixels], frame_count: int) -> Path:
    with closing(VideoWriter(path)) as video:
        for index, rgb in enumerate(islice(cycle(frames), frame_count)):
            video.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), index * _FRAME_PERIOD_NS)
    return path


def _write_bag(path: Path, frames: Sequence[Pixels], encoding: str, frame_count: int) -> Path:
    messages = [_build_image_message(rgb, encoding) for rgb in frames]
    typestore = serialization.get_ros2_typestore()
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        connection = bag.add_connection("/image", messages[0].__msgtype__, typestore=typestore)
        for index, message in enumerate(islice(cycle(messages), frame_count)):
            stamp = SECOND + index * _FRAME_PERIOD_NS
            message.header = serialization.build_header(stamp, "")
            bag.write(connection, stamp, serialization.serialize_message(message))
    return path


def _build_image_message(rgb: Pixels, encoding: str) -> Any:
    """Build a message of `rgb` in `encoding` that costs as much to decode as a camera's."""
    header = serialization.build_header(0, "")
    if encoding == "jpeg":
        noise = np.random.default_rng(0).integers(8, size=rgb.shape, dtype=np.uint8)
        noisy_bgr = cv2.add(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), noise)
        _, data = cv2.imencode(".jpg", noisy_bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])
        return serialization.build_message("sensor_msgs/CompressedImage", header, encoding, data)
    converters: dict[str, Callable[[], Any]] = {
        "rgb8": lambda: rgb,
        "bgr8": lambda: cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR),
        "bayer_rggb8": lambda: rgb[..., 1],
        "nv12": lambda: cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420),
        "yuyv": lambda: cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YUY2),
        "mono16": lambda: rgb[..., 1].astype(np.uint16) << 4,
    }
    message = serialization.build_image_message(header, converters[encoding](), encoding)
    # The chroma planes of nv12 add rows that do not count toward its height.
    message.height = len(rgb)
    return message
