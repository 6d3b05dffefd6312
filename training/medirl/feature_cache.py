"""Running MEDIRL's visual and driving modules over recordings, into the cache."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.frame import (
    SECOND,
    Frame,
    MalformedFrameCounter,
    Recording,
    get_frame_cues,
    subsample_frames,
)
from ruap_ros.core.progress import track_progress
from ruap_ros.core.timing import compute_dt
from ruap_ros.model.heads.lanes.head import LanesHead
from ruap_ros.model.heads.medirl import grid
from ruap_ros.model.heads.medirl.network import MedirlNetwork
from ruap_ros.model.heads.objects.head import ObjectsHead
from ruap_ros.model.network import Network
from ruap_ros.model.outputs import NetworkOutputs
from ruap_ros.model.preprocessing import PreprocessedFrame, preprocess_frame
from ruap_ros.postprocessing.medirl.depth_model import DepthModel
from ruap_ros.postprocessing.medirl.features import FeatureExtractor
from ruap_ros.postprocessing.medirl.scanpath import FIXATION_RATE
from ruap_ros.postprocessing.observation import Observation, build_observation
from ruap_ros.sources.datasets.example import Example, Gaze
from ruap_training.accelerator import get_accelerator
from ruap_training.cache import Cache, compute_digest, compute_files_digest
from ruap_training.datasets.samples import Clip
from ruap_training.export import compute_weights_digest, run_network

_REVISION = 3
"""Of the cached rows: raise it when the same recording comes to give others."""
_BATCH_SIZE = 8
_PROJECTION_FRAME_COUNT = 400
_MIN_ROAD_SCENE_COVERAGE = 0.25
"""A cell is part of the road scene if the scene maps, together, cover this fraction of it."""


@dataclass(frozen=True, slots=True)
class CachedFrame:
    """A frame whose `planes`, and each cell's fraction of attention `shares`, are cached."""

    id: str
    dt: float | None
    """Seconds since the previous frame; None if this one does not follow it."""
    time: float | None
    speed: float | None
    fixations: dict[str, list[int]]
    """Each observer's cells, in order. Without any, a path is sampled from `shares`."""
    off_road_observers: list[str]
    """The observers whose first cell is no part of the road scene."""
    has_gaze: bool
    """Whether `shares` is people's gaze, and not the RUAP model's map."""


class FeatureCache:
    """Extracts MEDIRL's features from each recording once, into `stage`.

    Args:
        network: A network with a MEDIRL head whose projection is fitted.
        cache: Where the features are stored.
        depth_model: An ONNX model for the frames that have no measured depth.
    """

    def __init__(self, network: Network, cache: Cache, depth_model: Path | None) -> None:
        self._network = network
        self._depth_model = DepthModel(depth_model, 0) if depth_model else None
        self.key = compute_digest(
            compute_weights_digest(network.attention),
            compute_weights_digest(network.get_head(MedirlNetwork).digest),
            compute_files_digest([depth_model] if depth_model else []),
        )
        input_heads = [name for name in (ObjectsHead.name, LanesHead.name) if name in network.heads]
        head_digests = [compute_weights_digest(network.heads[name]) for name in input_heads]
        self.stage = cache.open_stage("medirl_features", self.key, *head_digests)

    def collect_clips(
        self, recordings: Sequence[Recording], settings: object
    ) -> list[Clip[CachedFrame]]:
        """Return the frames of `recordings`. `settings` is whatever else determined them."""
        malformed = MalformedFrameCounter()
        clips = []
        with get_accelerator().main_process_first():
            for recording in recordings:
                files_digest = compute_files_digest(recording.files)
                key = compute_digest(
                    _REVISION, recording.name, recording.split, files_digest, settings
                )
                new_rows = self._extract_rows(recording, key, malformed)
                if rows := self.stage.get_or_compute_rows(key, new_rows):
                    clips.append(Clip(recording, [CachedFrame(*row) for row in rows]))
        if not clips:
            raise SourceError(malformed.describe_empty_source())
        return clips

    def _extract_rows(
        self, recording: Recording, key: str, malformed: MalformedFrameCounter
    ) -> Iterator[tuple[object, ...]]:
        """Store each frame's arrays, and yield the fields of its `CachedFrame`."""
        extractor = FeatureExtractor()
        previous_time = None
        observations = self._iter_observations(recording, malformed)
        for index, (frame, observation, gaze) in enumerate(observations):
            time = None if frame.time is None else frame.time / SECOND
            dt = None if time is None else compute_dt(previous_time, time)
            previous_time = time
            features = extractor.extract_features(observation, dt, is_stream=time is not None)
            frame_id = compute_digest(key, index)
            attention_map = gaze.map if gaze else observation.outputs.heatmap
            self.stage[frame_id] = {
                "planes": features.planes.astype(np.float16),
                "shares": grid.compute_cell_fractions(attention_map),
            }
            fixations = _find_fixated_cells(gaze, is_still=time is None) if gaze else {}
            is_road_scene = _find_road_scene_cells(observation.outputs)
            off_road = [name for name, cells in fixations.items() if not is_road_scene[cells[0]]]
            speed = observation.cues.speed
            yield frame_id, features.dt, time, speed, fixations, off_road, gaze is not None

    def _iter_observations(
        self, recording: Recording, malformed: MalformedFrameCounter
    ) -> Iterator[tuple[Frame, Observation, Gaze | None]]:
        description = f"Features of {recording.name}"
        frames = track_progress(recording.frames(), description, recording.length)
        images = _decode_frames(frames, malformed)
        while batch := list(islice(images, _BATCH_SIZE)):
            outputs = run_network(self._network, [rgb for _, rgb in batch])
            for (frame, rgb), arrays in zip(batch, outputs, strict=True):
                try:
                    cues = get_frame_cues(frame)
                    gaze = _read_gaze(frame, rgb)
                except FrameError as error:
                    malformed.record_error(frame, error)
                    continue
                if self._depth_model:
                    cues = self._depth_model.fill_depth(cues, rgb)
                image = PreprocessedFrame.from_image(rgb)
                observation = build_observation(image, arrays, cues, self._network.architecture)
                yield frame, observation, gaze


@torch.no_grad()
def fit_projection(network: Network, recordings: Sequence[Recording]) -> None:
    """Fit the MEDIRL projection of `network` on the first frames of evenly spaced `recordings`."""
    projection = network.get_head(MedirlNetwork).digest
    selected = recordings[:: 1 + len(recordings) // _PROJECTION_FRAME_COUNT]
    malformed = MalformedFrameCounter(quiet=True)
    features = []
    for recording in selected:
        images = _decode_frames(recording.frames(), malformed)
        for _, rgb in islice(images, _PROJECTION_FRAME_COUNT // len(selected)):
            pixels = torch.from_numpy(network.preprocessing.resize_image(rgb))
            attention = network.compute_attention(pixels[None].to(network.mean.device))
            features.append(projection.gather_features(attention.features))
    if not features:
        raise SourceError(malformed.describe_empty_source())
    projection.fit_projection(torch.cat(features))


def _decode_frames(
    frames: Iterable[Frame], malformed: MalformedFrameCounter
) -> Iterator[tuple[Frame, Pixels]]:
    """Yield each frame that is not blank with its image, at FIXATION_RATE."""
    for frame, rgb in malformed.decode_frames(subsample_frames(frames, FIXATION_RATE)):
        if not preprocess_frame(rgb).is_blank:
            yield frame, rgb


def _read_gaze(frame: Frame, rgb: Pixels) -> Gaze | None:
    gaze = frame.gaze(rgb) if isinstance(frame, Example) and frame.gaze else None
    return gaze if gaze and gaze.map.any() else None


def _find_fixated_cells(gaze: Gaze, *, is_still: bool) -> dict[str, list[int]]:
    """Return each observer's cells. A video frame has one each, or else the peak of its map."""
    if gaze.paths:
        count = None if is_still else 1
        return {name: grid.find_cells(path[:count]).tolist() for name, path in gaze.paths.items()}
    if is_still:
        return {}
    row, column = np.unravel_index(gaze.map.argmax(), gaze.map.shape)
    peak = (np.array([[column, row]]) + 0.5) / gaze.map.shape[::-1]
    return {"": grid.find_cells(peak).tolist()}


def _find_road_scene_cells(outputs: NetworkOutputs) -> Array:
    """Return a mask of the cells of the road scene; all of them if `outputs` has no scene maps."""
    coverage = grid.to_grid(np.sum(list(outputs.scene_maps.values()), 0)).ravel()
    return np.asarray((coverage >= _MIN_ROAD_SCENE_COVERAGE) | (not outputs.has_scene_maps))
