"""Sampling frames from recordings into the cache, and splitting them for validation."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import groupby
from typing import Generic, TypeVar

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.frame import MalformedFrameCounter, Recording, subsample_frames
from ruap_ros.core.progress import track_progress
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.model.preprocessing import preprocess_frame
from ruap_ros.sources.datasets.example import Annotation, Box, Example, to_example
from ruap_ros.sources.decode import convert_decoded_to_rgb, decode_file
from ruap_training.cache import Cache, compute_digest, compute_files_digest
from ruap_training.datasets.fingerprints import MAX_FINGERPRINTS, compute_fingerprint

T = TypeVar("T")
LONG_SIDE = 640
_THUMBNAIL_SIZE = (48, 27)
_MIN_PIXEL_CHANGE = 10
_MAX_GAP_SAMPLES = 3
"""The samples that are dropped between a recording's training and validation parts."""
_BOX_READER_VERSION = 2
"""Raise it when label files are read differently, so that cached boxes are read again."""


@dataclass(frozen=True, slots=True)
class Sample:
    """A cached frame. `gaze`, `boxes` and `lanes` are the keys of its cached ground truth."""

    id: str
    """A hash of its pixels, and the key of its results in every cache stage."""
    name: str
    path: str | None = None
    gaze: str | None = None
    labels: dict[str, bool] | None = None
    boxes: str | None = None
    lanes: str | None = None


@dataclass(frozen=True)
class Clip(Generic[T]):
    """The samples of one recording, in order."""

    recording: Recording
    samples: list[T]


class SampleStore:
    """The sampled frames, at most `long_side` pixels long, with their ground truth."""

    def __init__(self, cache: Cache, long_side: int = LONG_SIDE) -> None:
        self.cache = cache
        self._long_side = long_side
        self._frames = cache.open_stage("frames", long_side)
        self._gaze = cache.open_stage("gaze")
        self._boxes = cache.open_stage("annotations")
        self._lanes = cache.open_stage("lane_masks")
        self._collected: list[Sample] = []

    def read_image(self, sample: Sample) -> Pixels:
        """Return the RGB frame of `sample`."""
        return convert_decoded_to_rgb(decode_file(self._frames[sample.id]["jpeg"].tobytes()))

    def read_gaze(self, sample: Sample) -> Array:
        """Return the GRID_SIZE x GRID_SIZE gaze map of `sample`, which must have one."""
        assert sample.gaze is not None
        return self._gaze[sample.gaze]["map"].astype(np.float32)

    def read_annotation(self, sample: Sample) -> Annotation:
        """Return the boxes of `sample`, which must be labeled with boxes."""
        assert sample.boxes is not None
        boxes, labeled_classes = self._boxes.get_or_compute_rows(sample.boxes, ())
        return Annotation([Box(*box) for box in boxes], labeled_classes)

    def read_lane_mask(self, sample: Sample) -> Array:
        """Return the uint8 lane mask of `sample`, which must have one. It spans the frame."""
        assert sample.lanes is not None
        return np.asarray(cv2.imdecode(self._lanes[sample.lanes]["png"], cv2.IMREAD_GRAYSCALE))

    def add_frame(self, rgb: Pixels, name: str) -> Sample:
        """Store `rgb` as a sample with no ground truth."""
        return Sample(self._store_image(rgb), name)

    def collect_samples(
        self, recordings: Sequence[Recording], rate: float = 3.0, min_change: float = 0.01
    ) -> list[Clip[Sample]]:
        """Sample `recordings` at `rate` Hz.

        A frame is skipped if a fraction of under `min_change` of it differs from the last sample.
        """
        index = self.cache.open_stage("index", self._long_side, rate, min_change)
        malformed = MalformedFrameCounter()
        clips = []
        for recording in recordings:
            key_parts = [recording.key, recording.split, compute_files_digest(recording.files)]
            if recording.has_boxes:
                key_parts.append(str(_BOX_READER_VERSION))
            new_samples = self._sample_recording(recording, rate, min_change, malformed)
            rows = index.get_or_compute_rows(compute_digest(*key_parts), map(astuple, new_samples))
            if rows:
                clips.append(Clip(recording, [Sample(*row) for row in rows]))
        if not clips:
            raise SourceError(malformed.describe_empty_source())
        self._collected += _flatten_clips(clips)
        return clips

    def compute_fingerprints(self) -> tuple[str, ...]:
        """Return the fingerprints of up to MAX_FINGERPRINTS evenly spaced collected samples."""
        step = 1 + len(self._collected) // MAX_FINGERPRINTS
        return tuple(map(compute_fingerprint, map(self.read_image, self._collected[::step])))

    def _sample_recording(
        self, recording: Recording, rate: float, min_change: float, malformed: MalformedFrameCounter
    ) -> Iterator[Sample]:
        frames = track_progress(recording.frames(), f"Sampling {recording.name}", recording.length)
        previous = None
        for frame, rgb in malformed.decode_frames(subsample_frames(frames, rate)):
            if preprocess_frame(rgb).is_blank:
                record_skipped_item("blank frames", frame.name)
                continue
            resized = _limit_size(rgb, self._long_side, cv2.INTER_AREA)
            if not recording.stills:
                thumbnail = cv2.resize(resized, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
                if previous is not None and _measure_change(thumbnail, previous) < min_change:
                    continue
                previous = thumbnail
            example = to_example(frame)
            yield Sample(
                id=self._store_image(resized),
                name=frame.name,
                path=str(frame.path.resolve()) if frame.path else None,
                gaze=self._store_gaze(example, rgb),
                labels=None if example.labels is None else dict(example.labels),
                boxes=self._store_boxes(example, rgb),
                lanes=self._store_lane_mask(example, rgb),
            )

    def _store_image(self, rgb: Pixels) -> str:
        key = compute_digest(rgb.shape, rgb.tobytes())
        if key not in self._frames:
            options = [cv2.IMWRITE_JPEG_QUALITY, 97]
            options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
            if max(rgb.shape) > LONG_SIDE:
                # At this size, chroma subsampling still leaves the network's resolution.
                options = [cv2.IMWRITE_JPEG_QUALITY, 92]
            bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
            self._frames[key] = {"jpeg": cv2.imencode(".jpg", bgr, options)[1]}
        return key

    def _store_boxes(self, example: Example, rgb: Pixels) -> str | None:
        if example.boxes is None:
            return None
        annotation = example.boxes(rgb)
        key = compute_digest(annotation)
        self._boxes.get_or_compute_rows(key, annotation)
        return key

    def _store_gaze(self, example: Example, rgb: Pixels) -> str | None:
        if example.gaze is None:
            return None
        try:
            density = example.gaze(rgb).map.astype(np.float16)
        except FrameError as error:
            record_skipped_item("unreadable gaze", f"{example.name}: {error}")
            return None
        if not density.any():
            return None
        key = compute_digest(density.tobytes())
        self._gaze[key] = {"map": density}
        return key

    def _store_lane_mask(self, example: Example, rgb: Pixels) -> str | None:
        if example.lanes is None:
            return None
        mask = _limit_size(example.lanes(rgb), self._long_side, cv2.INTER_NEAREST_EXACT)
        png = cv2.imencode(".png", mask)[1]
        key = compute_digest(png.tobytes())
        self._lanes[key] = {"png": png}
        return key


def subsample_clips(clips: Sequence[Clip[T]], max_count: int | None) -> list[Clip[T]]:
    """Keep at most `max_count` evenly spaced samples in all, shortening the longest clips first."""
    sizes = np.array([len(clip.samples) for clip in clips])
    if max_count is None or sizes.sum() <= max_count:
        return list(clips)
    if len(clips) > max_count:
        return subsample_clips(_select_evenly(clips, max_count), max_count)
    max_size = 1
    while np.minimum(sizes, max_size + 1).sum() <= max_count:
        max_size += 1
    return [
        Clip(clip.recording, _select_evenly(clip.samples, min(len(clip.samples), max_size)))
        for clip in clips
    ]


def split_clips(clips: Sequence[Clip[T]], validation_fraction: float) -> tuple[list[T], list[T]]:
    """Return training and validation samples, which are never neighbors in time.

    Official splits are kept. Of several drives, whole ones are held out, with all their cameras.
    A single drive, or a set of stills, has its last part held out. So have the other drives, if
    the whole ones give under half of `validation_fraction`.
    """
    has_official_splits = {"train", "val"} <= {clip.recording.split for clip in clips}
    training: list[T] = []
    validation: list[T] = []
    drives: list[Clip[T]] = []
    clips_to_cut: list[Clip[T]] = []
    for clip in clips:
        if has_official_splits and clip.recording.split == "val":
            validation += clip.samples
        elif has_official_splits and clip.recording.split:
            training += clip.samples
        elif clip.recording.stills:
            clips_to_cut.append(clip)
        else:
            drives.append(clip)
    held_out, remaining, is_enough = _hold_out_drives(drives, validation_fraction)
    validation += _flatten_clips(held_out)
    if is_enough:
        training += _flatten_clips(remaining)
    else:
        clips_to_cut += remaining
    for clip in clips_to_cut:
        count = len(clip.samples)
        boundary = count - max(1, round(count * validation_fraction)) if count > 1 else count
        gap = 0 if clip.recording.stills else min(_MAX_GAP_SAMPLES, boundary // 10)
        training += clip.samples[: boundary - gap]
        validation += clip.samples[boundary:]
    if not training or not validation:
        raise SourceError("too few distinct frames to train and validate on; give more recordings")
    return training, validation


def _hold_out_drives(
    clips: Sequence[Clip[T]], fraction: float
) -> tuple[list[Clip[T]], list[Clip[T]], bool]:
    """Return the shortest drives, the others, and whether the former have enough samples."""
    drives = [list(group) for _, group in groupby(clips, lambda clip: clip.recording.files[0])]
    if len(drives) < 2:
        return [], list(clips), False
    drives.sort(key=lambda drive: len(_flatten_clips(drive)))
    cumulative_sizes = np.cumsum([len(_flatten_clips(drive)) for drive in drives])
    target_size = fraction * cumulative_sizes[-1]
    count = max(1, int((cumulative_sizes[:-1] <= target_size).sum()))
    held_out = [clip for drive in drives[:count] for clip in drive]
    remaining = [clip for drive in drives[count:] for clip in drive]
    return held_out, remaining, bool(cumulative_sizes[count - 1] >= target_size / 2)


def _flatten_clips(clips: Sequence[Clip[T]]) -> list[T]:
    return [sample for clip in clips for sample in clip.samples]


def _select_evenly(items: Sequence[T], count: int) -> list[T]:
    return [items[index * len(items) // count] for index in range(count)]


def _limit_size(image: Array, long_side: int, interpolation: int) -> Array:
    scale = long_side / max(image.shape[:2])
    if scale >= 1:
        return image
    size = (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
    return cv2.resize(image, size, interpolation=interpolation)


def _measure_change(first: Pixels, second: Pixels) -> float:
    return float((cv2.absdiff(first, second).max(axis=2) > _MIN_PIXEL_CHANGE).mean())
