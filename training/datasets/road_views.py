"""Excluding the frames that show no upright road from training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.camera import CameraRegistry
from ruap_ros.core.frame import SECOND, Frame, NoRoadError, Recording
from ruap_ros.core.prediction import ROAD
from ruap_ros.predictor import Predictor
from ruap_ros.sources.datasets.example import Example

_RECHECK_INTERVAL = SECOND
"""For this long after a road view, a recording's frames are only checked for being blank."""


def filter_road_views(recordings: Sequence[Recording], cameras: CameraRegistry) -> list[Recording]:
    """Return `recordings` in which a frame with no road view raises NoRoadError on decoding.

    The shipped model classifies the view. A frame with ground truth may show any upright scene.
    """
    classifier = _ViewClassifier(cameras)
    return [
        replace(
            recording.map_frames(partial(classifier.guard_frames, recording.stream)),
            filter_key="road views",
        )
        for recording in recordings
    ]


class _ViewClassifier:
    """Loads the shipped model on first use in each process, so that it can be pickled."""

    def __init__(self, cameras: CameraRegistry) -> None:
        self._cameras = cameras

    def __getstate__(self) -> dict[str, Any]:
        return {"_cameras": self._cameras}

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(backend="cpu", camera=self._cameras)

    def guard_frames(self, stream: str, frames: Iterator[Frame]) -> Iterator[Frame]:
        last_road_time: int | None = None

        def decode_road_view(frame: Frame) -> Pixels:
            nonlocal last_road_time
            rgb = frame.decode()
            if frame.time is not None and last_road_time is not None:
                is_recent = 0 <= frame.time - last_road_time < _RECHECK_INTERVAL
                if is_recent and not self._predictor.preprocess_frame(rgb, stream=stream).is_blank:
                    return rgb
            prediction = self._predictor(rgb, None, stream)
            is_exempt = prediction.view == "not_a_road" and _has_ground_truth(frame)
            if prediction.view != ROAD and not is_exempt:
                raise NoRoadError(prediction.view_text)
            last_road_time = frame.time
            return rgb

        for frame in frames:
            yield replace(frame, decode=partial(decode_road_view, frame), rescale=None)


def _has_ground_truth(frame: Frame) -> bool:
    if not isinstance(frame, Example):
        return False
    return bool(frame.gaze or frame.boxes or frame.labels or frame.lanes)
