"""Reordering a Detection2DArray, and adding a hypothesis to each of its detections."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import FrameError
from ruap_ros.sources.serialization import (
    DETECTIONS,
    build_header,
    build_message,
    deserialize_message,
    get_stamp,
    serialize_message,
)

_MAX_PADDING_BYTES = 7


class DetectionArray:
    """A vision_msgs/Detection2DArray, deserialized from the CDR bytes `data`.

    Raises:
        FrameError: `data` is truncated, or has another layout, such as Foxy's.
    """

    def __init__(self, data: bytes) -> None:
        try:
            self._message = deserialize_message(data, DETECTIONS, max_padding=_MAX_PADDING_BYTES)
        except FrameError as error:
            raise FrameError(
                "the bytes are not a whole Detection2DArray of vision_msgs 4; rebuild the detector"
            ) from error

    @property
    def stamp(self) -> int:
        """In nanoseconds. Some detectors stamp only the detections, and not the array."""
        stamped = (self._message, *self._message.detections[:1])
        return next(filter(None, (get_stamp(message.header) for message in stamped)), 0)

    @property
    def boxes(self) -> Array:
        """N x 5 rows of centre x, centre y, angle, width and height."""
        rows = [
            (box.center.position.x, box.center.position.y, box.center.theta, box.size_x, box.size_y)
            for box in (detection.bbox for detection in self._message.detections)
        ]
        return np.array(rows, float).reshape(-1, 5)

    @property
    def class_scores(self) -> list[float]:
        """The best hypothesis score of each detection; 0.0 for one that has none."""
        return [
            max((result.hypothesis.score for result in detection.results), default=0.0)
            for detection in self._message.detections
        ]

    def serialize_ranked(
        self, stamp: int, frame_id: str, order: Sequence[int], name: str, scores: Iterable[float]
    ) -> bytes:
        """Serialize the detections at the indices `order`, with a header of `stamp`, `frame_id`.

        Each gains a last hypothesis of the class `name`, with its value of `scores`.
        """
        ranked = []
        for index, score in zip(order, scores, strict=True):
            detection = self._message.detections[index]
            hypothesis = build_message("vision_msgs/ObjectHypothesis", name, score)
            result = build_message(
                "vision_msgs/ObjectHypothesisWithPose", hypothesis, _get_identity_pose()
            )
            ranked.append(replace(detection, results=[*detection.results, result]))
        header = build_header(stamp, frame_id)
        return serialize_message(build_message("vision_msgs/Detection2DArray", header, ranked))


@cache
def _get_identity_pose() -> Any:
    position = build_message("geometry_msgs/Point", 0.0, 0.0, 0.0)
    orientation = build_message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
    pose = build_message("geometry_msgs/Pose", position, orientation)
    return build_message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
