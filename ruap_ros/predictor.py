"""Frames to predictions: the one pipeline, used by the node, the commands and evaluation."""

import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.bit_depth import BitDepthNormalizer
from ruap_ros.core.camera import CameraRegistry, CameraSetting
from ruap_ros.core.cues import NO_CUES, Cues
from ruap_ros.core.errors import BackendError, FrameError, RuapError
from ruap_ros.core.limits import check_frame_size
from ruap_ros.core.prediction import BLANK, ROAD, Prediction
from ruap_ros.core.spec import Spec
from ruap_ros.model.backends.factory import load_backend
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.head import DEFAULT_SMOOTHING_S
from ruap_ros.model.preprocessing import PreprocessedFrame, preprocess_frame
from ruap_ros.postprocessing.anticipation import estimate_dynamics
from ruap_ros.postprocessing.geometry import estimate_ego_path
from ruap_ros.postprocessing.lane_change import estimate_offset_in_mask
from ruap_ros.postprocessing.lanes import analyze_lanes
from ruap_ros.postprocessing.medirl.depth_model import DepthModel
from ruap_ros.postprocessing.medirl.scanpath import MedirlStage, ScanpathState
from ruap_ros.postprocessing.objects import ObjectAssessment
from ruap_ros.postprocessing.observation import Observation, build_observation
from ruap_ros.postprocessing.plugins import PluginRunner
from ruap_ros.postprocessing.regions import build_regions
from ruap_ros.postprocessing.stages import load_stages
from ruap_ros.postprocessing.stream_state import RoadState, StreamState
from ruap_ros.postprocessing.tracking import Tracks
from ruap_ros.postprocessing.view import apply_view, classify_view


@dataclass
class PredictorOptions:
    """The arguments of Predictor that have these names."""

    smoothing: float
    threads: int
    depth_model: str | Path | None


@dataclass
class _Stream:
    state: StreamState
    plugins: PluginRunner
    lock: threading.Lock = field(default_factory=threading.Lock)


class Predictor:
    """Predicts attention, objects, lanes and a decision for RGB frames. Threads may share one.

    Args:
        model: A shipped model's name, or a bundle's directory.
        backend: `auto`, `cpu`, `cuda` or `tensorrt`. Only `auto` ever falls back.
        smoothing: Time constant of the scores of stamped frames, in seconds; 0 turns it off.
        threads: For the CPU back end; 0 means one for each core, up to four.
        depth_model: For MEDIRL, an ONNX model of depth, which replaces flat-road geometry.
        camera: A `Camera` or its YAML file; for several, a mapping from each stream to either.

    Raises:
        RuapError: The bundle is missing or damaged, or the back end cannot run it.
    """

    def __init__(
        self,
        model: str | Path = "default",
        backend: str = "auto",
        *,
        smoothing: float = DEFAULT_SMOOTHING_S,
        threads: int = 0,
        depth_model: str | Path | None = None,
        camera: CameraSetting | Mapping[str, CameraSetting] | CameraRegistry | None = None,
    ) -> None:
        self.cameras = CameraRegistry.from_settings(camera)
        self.bundle = Bundle.open(model)
        self.options = PredictorOptions(smoothing, threads, depth_model)
        self._depth_model = None
        if depth_model:
            self.require_depth_support("a depth model")
            self._depth_model = DepthModel(depth_model, threads)
        self._stages = load_stages(self.bundle)
        self._load_backend = partial(load_backend, backend, self.bundle, threads)
        self.backend = self._load_backend()
        self._streams: dict[str, _Stream] = {}
        self._streams_lock = threading.Lock()
        self._min_width = max(i.min_decode_width for i in self.bundle.manifest.inputs.values())

    def __call__(
        self, rgb: Pixels, stamp: float | None = None, stream: str = "", cues: Cues = NO_CUES
    ) -> Prediction:
        """Predict for `rgb`, height x width x 3 of uint8, or of uint16 from a deeper sensor.

        With a `stamp`, in seconds, the earlier frames of `stream` count: objects keep their ids,
        and scores are smoothed. Without one, no state is read or kept.
        """
        return self.batch([rgb], [stamp], [stream], [cues])[0]

    def batch(
        self,
        frames: Sequence[Pixels],
        stamps: Sequence[float | None] | None = None,
        streams: Sequence[str] | None = None,
        cues: Sequence[Cues] | None = None,
        smoothing: float | None = None,
    ) -> list[Prediction]:
        """Predict for `frames` of any sizes, as if they were given one after another.

        `stamps`, `streams` and `cues` have one entry for each frame. `smoothing`, in seconds,
        overrides the predictor's own for this call.
        """
        stamps = [None] * len(frames) if stamps is None else stamps
        streams = [""] * len(frames) if streams is None else streams
        cues = [NO_CUES] * len(frames) if cues is None else cues
        if not len(frames) == len(stamps) == len(streams) == len(cues):
            raise ValueError(
                "frames, stamps, streams and cues must have equal lengths, "
                f"got {len(frames)}, {len(stamps)}, {len(streams)} and {len(cues)}"
            )
        frames = list(map(self._convert_to_uint8, frames, stamps, streams))
        observations = self.run_network(frames, cues, streams)
        return [
            self.postprocess_frame(observation, stamp, stream, smoothing)
            for observation, stamp, stream in zip(observations, stamps, streams, strict=True)
        ]

    def preprocess_frame(
        self, rgb: Pixels, cues: Cues = NO_CUES, stream: str = ""
    ) -> PreprocessedFrame:
        """Apply the camera settings of `stream` and the bundle's colour correction to `rgb`."""
        cues.validate_values()
        rgb = self._convert_to_uint8(rgb, None, stream)
        color_correction = self.bundle.manifest.palette
        camera = self.cameras[stream]
        return preprocess_frame(rgb, camera, cues.lens, self._min_width, color_correction)

    def run_network(
        self, frames: Sequence[Pixels], cues: Sequence[Cues], streams: Sequence[str] | None = None
    ) -> list[Observation]:
        """Run the stateless half of `batch` on `frames`. Threads may call it concurrently."""
        if not len(frames):
            return []
        preprocessed = list(map(self.preprocess_frame, frames, cues, streams or [""] * len(frames)))
        backend = self.backend
        outputs = backend.run([frame.image for frame in preprocessed])
        for arrays in outputs:
            for name, array in arrays.items():
                if not np.isfinite(array.sum()):
                    raise BackendError(
                        f"the {backend.name} back end gave NaN in {name}; try another back end"
                    )
        return list(map(self._decode_outputs, preprocessed, outputs, cues))

    def postprocess_frame(
        self,
        observation: Observation,
        stamp: float | None = None,
        stream: str = "",
        smoothing: float | None = None,
    ) -> Prediction:
        """Run the stateful half of `batch`. Give each `stream` its observations in order."""
        entry = self._get_stream(stream, stamp)
        smoothing = self.options.smoothing if smoothing is None else smoothing
        with entry.lock:
            return self._run_pipeline(observation, stamp, entry, smoothing)

    def _run_pipeline(
        self, observation: Observation, stamp: float | None, stream: _Stream, smoothing: float
    ) -> Prediction:
        """Run the view, road, MEDIRL and plug-in stages, and map the result to the source frame."""
        frame = observation.frame
        state = stream.state
        dt = state.begin_frame(stamp)

        follows_road = state.view.view_class == ROAD
        view = classify_view(observation, self._stages.view_threshold, follows_road=follows_road)
        view = state.view.debounce_view(view, stamp or 0.0)
        if frame.is_blank and view != BLANK and state.last_prediction:
            # A single blank frame counts as a dropped frame.
            return state.last_prediction
        regions = build_regions(observation.outputs, frame.size)
        prediction = Prediction(
            observation.outputs.heatmap, regions, size=frame.size, lens=frame.lens
        )
        prediction = apply_view(prediction, view, frame.transform.rotate)

        assessment = None
        if view == ROAD:
            prediction, assessment = self._run_road_stages(
                observation, prediction, state.road, stamp, dt if follows_road else None, smoothing
            )
        else:
            state.road = RoadState()

        if view == BLANK:
            state.scanpath = ScanpathState()
        elif self.medirl:
            scanpath = self.medirl.predict_scanpath(
                observation, state.scanpath, dt, is_stream=stamp is not None
            )
            targets = assessment.attention_targets if assessment else None
            prediction = scanpath.add_to_prediction(prediction, targets)

        prediction = stream.plugins.run_plugins(observation, stamp, prediction)
        prediction = prediction.to_source_frame(frame.transform, frame.source_size)
        state.finish_frame(stamp, prediction)
        return prediction

    def _run_road_stages(
        self,
        observation: Observation,
        prediction: Prediction,
        state: RoadState,
        stamp: float | None,
        dt: float | None,
        smoothing: float,
    ) -> tuple[Prediction, ObjectAssessment | None]:
        """Fit the lanes, track and assess the objects, and decide. `dt` is None on a new road."""
        outputs = observation.outputs
        path = observation.frame.ground_plane
        vanishing_point = None
        if outputs.has_scene_maps:
            path = estimate_ego_path(outputs.scene_maps["vanishing_point"], path)
            path = state.horizon.smooth_horizon(path, dt)
            vanishing_point = (path.vanishing_x, path.horizon_y)

        lanes = lane_change = None
        if observation.lane_mask is not None:
            lanes = analyze_lanes(observation.lane_mask, path)
            if stamp is not None:
                offset = estimate_offset_in_mask(observation.rgb, lanes.mask, path)
                lane_change = state.lane_change.detect_lane_change(offset, dt or 0.0)
        prediction = replace(
            prediction,
            lane_mask=observation.lane_mask,
            lane_change=lane_change,
            vanishing_point=vanishing_point,
        )

        assessment = None
        if (objects := self._stages.objects) and observation.detections is not None:
            if stamp is None:
                tracks = Tracks.from_still(observation.detections)
                dynamics = None
            else:
                tracks, dynamics = estimate_dynamics(observation, state, path, dt)
            assessment = objects.assess_objects(observation, tracks, path, lanes, dynamics)
            prediction = assessment.add_to_prediction(prediction)

        if stage := self._stages.decision:
            raw_scores = stage.score_labels(outputs, assessment)
            config = stage.get_smoothing_config(smoothing)
            scores, selected = state.smoother.smooth_scores(raw_scores, config, stamp or 0.0, dt)
            prediction = stage.add_decision(prediction, outputs, assessment, scores, selected)
        return prediction, assessment

    def reset(self, stream: str | None = None) -> None:
        """Forget the history of `stream`, or of all streams if it is None."""
        with self._streams_lock:
            if stream is None:
                self._streams.clear()
            else:
                self._streams.pop(stream, None)

    def get_min_decode_width(self, overlay_width: int, stream: str = "") -> int:
        """Return the smallest width for frames of `stream` that serves the network and overlay."""
        camera = self.cameras[stream]
        if camera.crop or camera.ignore or camera.rotate % 180:
            return sys.maxsize
        return max(overlay_width, self._min_width)

    def reload_backend(self) -> None:
        """Load the back end again, for example after a GPU fault."""
        self.backend = self._load_backend()

    @property
    def heads(self) -> Mapping[str, Spec]:
        """The spec of each of the bundle's heads, by name."""
        return self.bundle.manifest.architecture.heads

    @property
    def medirl(self) -> MedirlStage | None:
        """The scanpath stage; None for a bundle without MEDIRL."""
        return self._stages.medirl

    @property
    def uses_depth(self) -> bool:
        """Whether any of the bundle's heads uses depth."""
        return any(head.uses_depth for head, _ in self.bundle.manifest.architecture.iter_heads())

    def require_depth_support(self, input_name: str) -> None:
        """Raise RuapError if this model would ignore the depth input `input_name`."""
        if not self.uses_depth:
            raise RuapError(f"this model does not use {input_name}; choose medirl, or leave it out")

    def _convert_to_uint8(self, rgb: Pixels, stamp: float | None, stream: str) -> Pixels:
        _check_frame(rgb)
        if rgb.dtype == np.uint8:
            return rgb
        entry = self._get_stream(stream, stamp)
        with entry.lock:
            return entry.state.bit_depth(rgb, stamp)

    def _decode_outputs(
        self, frame: PreprocessedFrame, arrays: Mapping[str, Array], cues: Cues
    ) -> Observation:
        architecture = self.bundle.manifest.architecture
        if cues.depth is not None:
            cues = cues._replace(depth=frame.transform.crop_image(cues.depth))
        elif self._depth_model:
            cues = self._depth_model.fill_depth(cues, frame.image)
        return build_observation(frame, arrays, cues, architecture)

    def _get_stream(self, name: str, stamp: float | None) -> _Stream:
        """Return the stream `name`, or a temporary one if `stamp` is None."""
        with self._streams_lock:
            if stamp is not None and name in self._streams:
                return self._streams[name]
            state = StreamState(BitDepthNormalizer(self.cameras[name].bits))
            stream = _Stream(state, PluginRunner(self._stages.plugins))
            if stamp is not None:
                self._streams[name] = stream
            return stream


def _check_frame(rgb: Any) -> None:
    if not isinstance(rgb, np.ndarray):
        raise FrameError(f"a frame must be a NumPy array, not {type(rgb).__name__}")
    if rgb.dtype not in (np.uint8, np.uint16) or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise FrameError(
            f"a frame must be uint8 or uint16, height x width x 3, not {rgb.dtype} {rgb.shape}"
        )
    check_frame_size(rgb.shape[1], rgb.shape[0])
