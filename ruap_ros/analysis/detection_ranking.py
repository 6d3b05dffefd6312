"""Another detector's boxes, matched to their frames by stamp and ranked by attention."""

import math
import re
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.attention import compute_attention_fractions
from ruap_ros.core.errors import FrameError, RuapError
from ruap_ros.core.frame import SECOND
from ruap_ros.core.prediction import Prediction
from ruap_ros.sources.detections import DetectionArray
from ruap_ros.sources.serialization import get_stamp
from ruap_ros.sources.synchronizer import Match, TimeSynchronizer

_MAX_BUFFERED_FRAMES = 300
_MAX_PENDING_MESSAGES = 64
_EXACT_TOLERANCE_NS = SECOND // 1000
"""A stamp that was converted to a float and back is this near to its frame's."""
_NEIGHBOUR_TOLERANCE_NS = SECOND // 10
"""Detections for a frame that the node skipped are ranked on a frame this near."""
_MATCH_TIMEOUT_S = 2.0
_MAX_NORMALIZED_CENTER = 1.1
_MAX_NORMALIZED_SIZE = 1.5
_LEFT_PART_FRACTION = 0.55
_POSITION_GRID_SIZE = 50
_MIN_DISTINCT_POSITIONS = 40
"""Boxes at so many grid positions, all within _LEFT_PART_FRACTION, are for a smaller image."""
_SIZE_PATTERN = re.compile(r"([1-9]\d{0,4}) *x *([1-9]\d{0,4})(?: +(letterbox|padded))?")
_SIZE_HINT = "give the size that they are for in detection_sizes"
_STAMP_HINT = "have the detector copy its image's header"


def cap_auxiliary_score(score: float, class_score: float) -> float:
    """Return `score`, kept below the detection's best `class_score` unless that is zero.

    A consumer that takes the best hypothesis as the class then never gets an auxiliary one.
    """
    return min(score, math.nextafter(class_score, 0)) if class_score > 0 else score


class BoxSpace(NamedTuple):
    """The size of the image that a detector's boxes refer to, and how the frame was fitted in."""

    width: int
    height: int
    fit: str | None = None
    """None: scaled to fill it. `letterbox`: centred. `padded`: in the top left corner."""

    @classmethod
    def from_text(cls, text: str) -> "BoxSpace | None":
        """Parse `text` such as `640x640 letterbox`. Empty text gives None: the frame itself."""
        if not text:
            return None
        match = _SIZE_PATTERN.fullmatch(text.lower())
        if not match:
            raise RuapError(
                f"detection_sizes has {text!r}, which is not a size; write it like 640x640, "
                "640x640 letterbox or 640x640 padded"
            )
        return cls(int(match[1]), int(match[2]), match[3])

    def normalize_boxes(self, boxes: Array, frame_size: tuple[int, int]) -> Array:
        """Convert N x (centre, size) x (x, y) `boxes` to fractions of the frame's sides."""
        size = np.array([self.width, self.height], float)
        filled_size = (size / frame_size).min() * np.array(frame_size) if self.fit else size
        padding = (size - filled_size) / 2 if self.fit == "letterbox" else np.zeros(2)
        return np.asarray((boxes - (padding, (0, 0))) / filled_size)


class _FrameAttention(NamedTuple):
    frame_id: str
    heatmap: Array
    size: tuple[int, int]


class _PendingMessage(NamedTuple):
    stamp: int
    arrival_time: float
    detections: DetectionArray


class DetectionRanker:
    """Ranks detections on their own frame, whichever of the two arrives first.

    Args:
        box_space: The image that the boxes refer to; None for the frame itself.
        warn: Called with the reason when a message cannot be ranked as it should be.
    """

    def __init__(self, box_space: BoxSpace | None, warn: Callable[[str], None]) -> None:
        self._box_space = box_space
        self._warn = warn
        self._frames = TimeSynchronizer[_FrameAttention](
            _NEIGHBOUR_TOLERANCE_NS, _MAX_BUFFERED_FRAMES
        )
        self._pending: deque[_PendingMessage] = deque()
        self._camera_stamps: deque[int] = deque(maxlen=4 * _MAX_BUFFERED_FRAMES)
        self._inexact_since: float | None = None
        self._left_positions: set[tuple[int, int]] | None = None if box_space else set()
        """None once the boxes are known not to be for a smaller image."""

    def record_frame_stamp(self, stamp: int) -> None:
        """Record the `stamp` of every frame that arrives, also one that gets no prediction."""
        self._camera_stamps.append(stamp)

    def add_frame(self, header: Any, prediction: Prediction, now: float) -> list[bytes]:
        """Add a frame's `prediction`, in source pixels, at the monotonic time `now` in seconds.

        Returns the ranked Detection2DArray messages that are ready, serialized.
        """
        frame = _FrameAttention(header.frame_id, prediction.heatmap, prediction.size)
        self._frames.add_item(frame, get_stamp(header))
        return self._rank_pending(now)

    def add_detections(self, data: bytes, now: float) -> list[bytes]:
        """Add the serialized Detection2DArray `data`. Returns as `add_frame`; raises FrameError."""
        detections = DetectionArray(data)
        self._pending.append(_PendingMessage(detections.stamp, now, detections))
        return self._rank_pending(now)

    def _rank_pending(self, now: float) -> list[bytes]:
        ranked = []
        for message in [self._pending.popleft() for _ in range(len(self._pending))]:
            has_timed_out = now - message.arrival_time >= _MATCH_TIMEOUT_S
            if match := self._find_frame(message.stamp):
                self._check_stamp(message, match)
                try:
                    ranked.append(self._rank_message(message, match))
                except FrameError as error:
                    self._warn(str(error))
            elif not has_timed_out and len(self._pending) < _MAX_PENDING_MESSAGES:
                self._pending.append(message)
            else:
                self._warn_unmatched(message.stamp)
        return ranked

    def _find_frame(self, stamp: int) -> Match[_FrameAttention] | None:
        """Return the frame of `stamp`, or its neighbour once that frame can no longer arrive."""
        is_past = stamp < (self._frames.newest_stamp or 0)
        return self._frames.find_nearest(stamp, tolerance=None if is_past else _EXACT_TOLERANCE_NS)

    def _check_stamp(self, message: _PendingMessage, match: Match[_FrameAttention]) -> None:
        if abs(match.offset) <= _EXACT_TOLERANCE_NS or message.stamp in self._camera_stamps:
            self._inexact_since = None
        elif self._inexact_since is None:
            self._inexact_since = message.arrival_time
        elif message.arrival_time - self._inexact_since > _MATCH_TIMEOUT_S:
            self._warn(
                "stamps never match a frame's, so boxes are ranked on the nearest frame; "
                + _STAMP_HINT
            )

    def _warn_unmatched(self, stamp: int) -> None:
        if not len(self._frames):
            return
        if stamp not in self._camera_stamps:
            side = "ahead of" if stamp > (self._frames.newest_stamp or 0) else "behind"
            cause = f"they are {side} the camera's" if stamp else "they are zero"
            self._warn(f"stamps match no frame, as {cause}; {_STAMP_HINT}")
        elif len(self._frames) == _MAX_BUFFERED_FRAMES and stamp < (self._frames.oldest_stamp or 0):
            self._warn(f"boxes come over {_MAX_BUFFERED_FRAMES} frames late; shorten their queue")

    def _rank_message(self, message: _PendingMessage, match: Match[_FrameAttention]) -> bytes:
        frame = match.value
        detections = message.detections
        boxes = _to_axis_aligned(detections.boxes)
        box_space = self._box_space or BoxSpace(*frame.size)
        self._check_scale(boxes, box_space)
        centers, sizes = box_space.normalize_boxes(boxes, frame.size).swapaxes(0, 1)
        corners = np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=1)
        attention = compute_attention_fractions(frame.heatmap, corners)
        order = np.argsort(-attention, kind="stable").tolist()
        class_scores = detections.class_scores
        scores = [cap_auxiliary_score(float(attention[i]), class_scores[i]) for i in order]
        stamp = match.stamp if abs(match.offset) <= _EXACT_TOLERANCE_NS else message.stamp
        return detections.serialize_ranked(stamp, frame.frame_id, order, "attention", scores)

    def _check_scale(self, boxes: Array, box_space: BoxSpace) -> None:
        """Raise FrameError if `boxes` are for an image of another size than `box_space`."""
        if not boxes.any():
            return
        centers, sizes = (boxes / (box_space.width, box_space.height)).swapaxes(0, 1)
        image = f"the image of {box_space.width}x{box_space.height}"
        if centers.max() > _MAX_NORMALIZED_CENTER or sizes.max() > _MAX_NORMALIZED_SIZE:
            raise FrameError(f"boxes lie outside {image}; {_SIZE_HINT}")
        if boxes.max() <= 1 < box_space.width:
            raise FrameError(f"boxes are in 0..1, not pixels; {_SIZE_HINT}, as 1x1")
        if (centers[:, 0] + sizes[:, 0] / 2).max() > _LEFT_PART_FRACTION:
            self._left_positions = None
        if self._left_positions is not None:
            cells = (centers * _POSITION_GRID_SIZE).clip(0).astype(int)
            self._left_positions.update(map(tuple, cells.tolist()))
            if len(self._left_positions) >= _MIN_DISTINCT_POSITIONS:
                raise FrameError(
                    f"boxes keep to the left of {image}, as if for a smaller one; {_SIZE_HINT}"
                )


def _to_axis_aligned(rows: Array) -> Array:
    """Convert N x (x, y, angle, width, height) `rows` to N x (centre, size) x (x, y)."""
    rows = np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, 0.0)
    angles = rows[:, 2:3]
    sizes = rows[:, 3:]
    sizes = sizes * np.abs(np.cos(angles)) + sizes[:, ::-1] * np.abs(np.sin(angles))
    return np.concatenate([rows[:, :2], sizes], axis=1).reshape(-1, 2, 2)
