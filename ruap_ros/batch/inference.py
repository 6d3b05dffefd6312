"""Run the model on one segment of a recording: the loop of `predict` and `events`."""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ruap_ros.batch.segments import WARM_UP_S, Segment
from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.concurrency import map_ordered
from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import (
    SECOND,
    Frame,
    MalformedFrameCounter,
    Recording,
    SeekableFrames,
    get_frame_cues,
    subsample_frames,
)
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import ROAD, Prediction, RoadObject
from ruap_ros.core.progress import track_progress
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.postprocessing.detection import compute_iou
from ruap_ros.postprocessing.observation import Observation
from ruap_ros.predictor import Predictor
from ruap_ros.render import DEFAULT_MAX_WIDTH
from ruap_ros.sources.decode import decode_reduced
from ruap_ros.sources.selection import trim_recording

_IDS_PER_SEGMENT = 1_000_000
_MIN_CONTINUATION_IOU = 0.5
_MAX_CROP_FAILURE_COUNT = 30


class _CropError(FrameError):
    """A frame decodes, but the predictor rejects it under a camera setting with a crop."""


class _NetworkResult(NamedTuple):
    observation: Observation
    reduction: int
    """The source frame is this many times as large as the decoded image."""
    position: tuple[float, float] | None


class _TrackingClock:
    """Gives the predictor stamps that advance, also where a bag's header stamps stand still."""

    def __init__(self) -> None:
        self._first_with_stamp: Frame | None = None

    def compute_stamp(self, frame: Frame) -> float | None:
        """Return the stamp of `frame` in seconds, plus the time for which it has not changed."""
        if frame.stamp is None:
            return None
        if self._first_with_stamp is None or self._first_with_stamp.stamp != frame.stamp:
            self._first_with_stamp = frame
        return (frame.stamp + (frame.time or 0) - (self._first_with_stamp.time or 0)) / SECOND


def decode_frame(frame: Frame, min_width: int) -> tuple[Pixels, int]:
    """Return the RGB image of `frame` as the node would decode it, and the factor of reduction."""
    return decode_reduced(frame.message, min_width) if frame.message else (frame.decode(), 1)


class SegmentInference:
    """Predicts for `segment` of `recording`, and counts the frames inside the segment.

    Args:
        predictor: It is reset first.
        rate: The maximum number of frames a second, or None for every frame.
        thread_count: How many frames to decode and run at once.
        previous_objects: The objects of the frame before the segment, whose ids are continued.
    """

    def __init__(
        self,
        predictor: Predictor,
        recording: Recording,
        segment: Segment,
        *,
        rate: float | None,
        thread_count: int,
        previous_objects: Sequence[RoadObject] = (),
    ) -> None:
        self.predictor = predictor
        self.recording = recording
        self.segment = segment
        self.frame_count = 0
        self.view_counts: Counter[str] = Counter()
        self.malformed_frames = MalformedFrameCounter()
        self.last_objects: tuple[RoadObject, ...] = ()
        self._rate = rate
        self._thread_count = thread_count
        self._previous_objects = previous_objects
        self._continued_ids: dict[int, int] = {}
        frames = recording.frames
        self._origin = frames.get_start_time() if isinstance(frames, SeekableFrames) else None

    def iter_segment_results(self) -> Iterator[FrameResult]:
        """Yield the result of each well-formed frame inside the segment."""
        with closing(self.iter_results()) as results:
            for result in results:
                if (result.elapsed or 0.0) >= self.segment.end_s:
                    return
                if (result.elapsed or 0.0) >= self.segment.start_s:
                    yield result

    def iter_results(self) -> Generator[FrameResult, None, None]:
        """Yield results lazily, from the segment's warm-up to the end of the recording."""
        recording = self.recording
        self.predictor.reset()
        warm_up_objects: tuple[RoadObject, ...] = ()
        clock = _TrackingClock()
        for frame, (observation, reduction, position) in self._iter_network_results():
            prediction = self.predictor.postprocess_frame(
                observation, clock.compute_stamp(frame), recording.stream
            ).scale_coordinates(reduction)
            elapsed = self._compute_elapsed(frame)
            if (elapsed or 0.0) < self.segment.start_s:
                warm_up_objects = prediction.objects
            elif warm_up_objects:
                self._continued_ids = _match_ids(warm_up_objects, self._previous_objects)
                warm_up_objects = ()
            prediction = self._remap_object_ids(prediction)
            if self.segment.start_s <= (elapsed or 0.0) < self.segment.end_s:
                self._count_frame(prediction)
            yield FrameResult(
                prediction=prediction,
                topic=recording.topic,
                source=str(frame.path or recording.files[0]),
                stamp=frame.seconds,
                elapsed=elapsed,
                speed=observation.cues.speed,
                position=position,
                header=frame.header,
                frame=frame,
                load_image=observation.frame.source_image.view,
                camera=recording.camera,
            )

    def _iter_network_results(self) -> Iterator[tuple[Frame, _NetworkResult]]:
        """Yield each well-formed frame with the network's outputs, and count the others."""
        crop_failure_count = 0
        has_output = False
        for frame, future in map_ordered(
            self._run_network, self._iter_frames(), self._thread_count
        ):
            self._compute_elapsed(frame)
            try:
                network_result = future.result()
            except FrameError as error:
                self.malformed_frames.record_error(frame, error)
                crop_failure_count += isinstance(error, _CropError) and not self.recording.stills
                if crop_failure_count == _MAX_CROP_FAILURE_COUNT and not has_output:
                    cause = "recordings that the crop does not fit"
                    record_skipped_item(cause, f"{self.recording.name}: {error}")
                    return
            else:
                has_output = True
                yield frame, network_result

    def _iter_frames(self) -> Iterator[Frame]:
        recording = self.recording
        label = recording.name
        length = recording.length
        if self.segment.count > 1:
            label += f" ({self.segment.index + 1}/{self.segment.count})"
            length = None
        if math.isfinite(self.segment.start_s):
            recording = trim_recording(recording, max(self.segment.start_s - WARM_UP_S, 0.0))
        frames: Iterator[Frame] = islice(
            recording.frames(), self.segment.start_frame, self.segment.end_frame
        )
        frames = track_progress(frames, label, length)
        return subsample_frames(frames, self._rate, self._origin) if self._rate else frames

    def _run_network(self, frame: Frame) -> _NetworkResult:
        stream = self.recording.stream
        min_width = self.predictor.get_min_decode_width(DEFAULT_MAX_WIDTH, stream)
        rgb, reduction = decode_frame(frame, min_width)
        cues = get_frame_cues(frame)
        try:
            (observation,) = self.predictor.run_network([rgb], [cues], [stream])
        except FrameError as error:
            if self.recording.camera.crop:
                raise _CropError(str(error)) from error
            raise
        return _NetworkResult(observation, reduction, cues.position)

    def _compute_elapsed(self, frame: Frame) -> float | None:
        """Return the seconds from the recording's start to `frame`, or None for a still."""
        if frame.time is None:
            return None
        if self._origin is None:
            self._origin = frame.time
        return (frame.time - self._origin) / SECOND

    def _count_frame(self, prediction: Prediction) -> None:
        self.frame_count += 1
        self.last_objects = prediction.objects
        if prediction.view != ROAD:
            self.view_counts[prediction.view_text] += 1

    def _remap_object_ids(self, prediction: Prediction) -> Prediction:
        """Return `prediction` with ids that are unique across the recording's segments."""
        offset = self.segment.index * _IDS_PER_SEGMENT
        if not offset:
            return prediction
        objects = tuple(
            one
            if one.id is None
            else replace(one, id=self._continued_ids.get(one.id, offset + one.id))
            for one in prediction.objects
        )
        return replace(prediction, objects=objects)


def _get_corners(objects: Sequence[RoadObject]) -> Array:
    return np.array([(box.x, box.y, box.x + box.width, box.y + box.height) for box in objects])


def _match_ids(objects: Sequence[RoadObject], earlier: Sequence[RoadObject]) -> dict[int, int]:
    """Map the id of each of `objects` to that of the same box in `earlier`, of the same frame."""
    if not earlier:
        return {}
    overlaps = compute_iou(_get_corners(objects), _get_corners(earlier))
    matches = {}
    for index, earlier_index in enumerate(overlaps.argmax(1)):
        is_mutual = overlaps[:, earlier_index].argmax() == index
        if is_mutual and overlaps[index, earlier_index] >= _MIN_CONTINUATION_IOU:
            new_id = objects[index].id
            earlier_id = earlier[earlier_index].id
            if new_id is not None and earlier_id is not None:
                matches[new_id] = earlier_id
    return matches
