"""Split a long recording, so that tasks are short and several workers can share it."""

import math
from dataclasses import dataclass

DEFAULT_SEGMENT_S = 300.0
WARM_UP_S = 10.0
"""The model also runs on this much before a segment, to build up its tracks and filters."""
STILLS_PER_SECOND = 10
"""For the size of a segment, this many still images count as one second."""
_MAX_SEGMENT_COUNT = 1000
"""Bounds the tasks of a recording whose clock leaps by years."""


@dataclass(frozen=True)
class Segment:
    """Part `index` of `count`: the frames with `start_s` <= elapsed time < `end_s`.

    Stills have no time, so theirs are those with `start_frame` <= index < `end_frame`.
    """

    index: int = 0
    count: int = 1
    start_s: float = -math.inf
    end_s: float = math.inf
    start_frame: int = 0
    end_frame: int | None = None


def count_segments(start_s: float, end_s: float | None, segment_s: float) -> int:
    """Return the number of segments of about `segment_s` from `start_s` to `end_s`.

    It is 1 if `segment_s` is 0, or if `end_s` is None because the recording cannot seek.
    """
    if end_s is None or not segment_s:
        return 1
    count = round((end_s - start_s) / segment_s)
    return count if 1 < count <= _MAX_SEGMENT_COUNT else 1


def list_segments(start_s: float, count: int, segment_s: float) -> list[Segment]:
    """Return `count` segments of `segment_s` from `start_s` on. The outer two are open-ended."""
    boundaries = [-math.inf, *(start_s + index * segment_s for index in range(1, count)), math.inf]
    return [
        Segment(index, count, boundaries[index], boundaries[index + 1]) for index in range(count)
    ]


def list_still_segments(count: int, segment_s: float) -> list[Segment]:
    """Return `count` segments of still images. The last is open-ended."""
    size = round(segment_s * STILLS_PER_SECOND)
    return [
        Segment(
            index,
            count,
            start_frame=index * size,
            end_frame=(index + 1) * size if index + 1 < count else None,
        )
        for index in range(count)
    ]
