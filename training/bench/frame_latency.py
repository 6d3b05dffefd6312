"""The time from a frame in memory to its result: against baselines, by stage and by setting."""

import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.camera import Camera
from ruap_ros.core.cues import NO_CUES, Cues
from ruap_ros.core.errors import RuapError
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.model.backends.tensorrt.graph_conversion import build_standalone_graph
from ruap_ros.model.bundle import Bundle, Provenance
from ruap_ros.postprocessing.anticipation import estimate_dynamics
from ruap_ros.postprocessing.observation import Observation
from ruap_ros.postprocessing.stream_state import RoadState
from ruap_ros.predictor import Predictor
from ruap_training.bench import baselines
from ruap_training.bench.timing import (
    FRAME_RATE_HZ,
    BenchmarkConfig,
    Rows,
    benchmark_interleaved,
    create_stream_runner,
)
from ruap_training.export import write_bundle

_FRAME_COUNT = 30
_PLAIN = "paper, plain"
_TUNED = "paper, tuned"
_logger = logging.getLogger(__name__)


def measure_frame_latency(config: BenchmarkConfig) -> Rows:
    """Time the model's whole result, and each baseline's, from a 1080p frame."""
    frames = config.load_frames(_FRAME_COUNT)
    pipelines: dict[str, Callable[[Pixels], object]] = {**_create_baselines(config)}
    pipelines[f"{config.model}, stills"] = config.predictor
    candidates = {name: _cycle_calls(pipeline, frames) for name, pipeline in pipelines.items()}
    candidates[f"{config.model}, 30 Hz stream"] = create_stream_runner(config.predictor, frames)
    if config.device == "cpu":
        runner = create_stream_runner(Predictor(config.model, "cpu", threads=1), frames)
        candidates[f"{config.model}, 30 Hz stream, on one core"] = partial(_run_on_one_core, runner)
    times = benchmark_interleaved(candidates, 2 * config.seconds)
    tuned_ms = min(ms for name, ms in times.items() if name.startswith(_TUNED))
    return {
        name: {"ms": ms, "x plain": times[_PLAIN] / ms, "x tuned": tuned_ms / ms}
        for name, ms in times.items()
    }


def measure_stage_latency(config: BenchmarkConfig) -> Rows:
    """Time each stage of the pipeline on a 1080p stream."""
    predictor = config.predictor
    frames = config.load_frames(_FRAME_COUNT)
    observations = predictor.run_network(frames, [NO_CUES] * len(frames))
    observations += observations[-2:0:-1]
    indexed_observations = enumerate(cycle(observations))

    def postprocess_next_frame() -> None:
        index, observation = next(indexed_observations)
        predictor.postprocess_frame(observation, index / FRAME_RATE_HZ, "stages")

    candidates = {
        "preprocessing": _cycle_calls(predictor.preprocess_frame, frames),
        "resize and network": _cycle_calls(lambda rgb: predictor.backend.run([rgb]), frames),
        "postprocessing": postprocess_next_frame,
    }
    if observations[0].detections is not None:
        candidates |= _create_motion_candidates(observations)
    times = benchmark_interleaved(candidates, config.seconds / 2)
    return {name: {"ms": ms} for name, ms in times.items()}


def _create_motion_candidates(observations: list[Observation]) -> dict[str, Callable[[], object]]:
    tracker = RoadState().tracker
    state = RoadState()
    dt = 1 / FRAME_RATE_HZ
    return {
        "of which tracking": _cycle_calls(
            lambda observation: tracker.update_tracks(observation.detections, dt), observations
        ),
        "of which tracking and motion": _cycle_calls(
            lambda one: estimate_dynamics(one, state, one.frame.ground_plane, dt), observations
        ),
    }


def measure_setting_latency(config: BenchmarkConfig) -> Rows:
    """Time a frame of a 30 Hz stream, in milliseconds, with each camera setting and defect."""
    lens = CameraIntrinsics((0.85, 1.5), distortion=(-0.3, 0.1, 0, 0, 0))
    rotating = Predictor(config.model, config.backend, camera=Camera(rotate=90))
    cropping = Predictor(config.model, config.backend, camera=Camera(crop=(0.1, 0, 0.8, 0.9)))
    create_runner = partial(create_stream_runner, config.predictor)
    rows: Rows = {}
    for size_name in ("VGA", "1080p", "4K"):
        frames = config.load_frames(2, size_name)
        bar_height = len(frames[0]) // 8
        padding = ((bar_height, bar_height), (0, 0), (0, 0))
        candidates = {
            "none": create_runner(frames),
            "rotate": create_stream_runner(rotating, [np.rot90(rgb).copy() for rgb in frames]),
            "crop": create_stream_runner(cropping, frames),
            "camera_info": create_runner(frames, Cues(lens=lens)),
            "speed": create_runner(frames, Cues(speed=10)),
            "black bars": create_runner([np.pad(rgb, padding) for rgb in frames]),
            "dim": create_runner([rgb // 6 for rgb in frames]),
        }
        rows[size_name] = {**benchmark_interleaved(candidates, config.seconds / 2)}
    return rows


def _create_baselines(config: BenchmarkConfig) -> dict[str, baselines.Pipeline]:
    """Create the baselines that can run on the device of `config`, by row name."""
    pipelines = {}
    if config.twinlitenet:
        lane_pipeline = baselines.create_twinlitenet_pipeline(config.twinlitenet)
        pipelines["TwinLiteNet on the CPU, lanes alone"] = lane_pipeline
    pipelines[_PLAIN] = baselines.create_plain_pipeline(config.device)
    if config.device == "cuda":
        pipelines[f"{_TUNED}: CUDA graph"] = baselines.create_cuda_graph_pipeline()
    else:
        graph = _export_paper_graph()
        pipelines[f"{_TUNED}: ONNX Runtime"] = baselines.create_onnxruntime_pipeline(graph)
        if find_spec("openvino"):
            pipelines[f"{_TUNED}: OpenVINO"] = baselines.create_openvino_pipeline(graph)
    try:
        pipelines["DETR, with the rules"] = baselines.create_detr_pipeline(config.device)
    except (ImportError, RuapError) as error:
        _logger.warning("DETR is not timed: %s", error)
    return pipelines


def _export_paper_graph() -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        write_bundle(baselines.build_paper_network(), Path(directory, "model"), {}, Provenance())
        return bytes(build_standalone_graph(Bundle.open(directory)).SerializeToString())


def _cycle_calls(function: Callable[..., object], items: Sequence[object]) -> Callable[[], object]:
    """Return a function that calls `function` with the next of `items`, cyclically."""
    iterator = cycle(items)
    return lambda: function(next(iterator))


def _run_on_one_core(function: Callable[[], object]) -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        function()
    finally:
        os.sched_setaffinity(0, cores)
