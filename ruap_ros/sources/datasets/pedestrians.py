"""Video clips with a table of pedestrian boxes, such as `pedestrians.csv`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import Frame, MalformedFrameCounter, Recording
from ruap_ros.sources.datasets.box_labels import (
    MAX_OUTSIDE_BOX_FRACTION,
    normalize_annotation,
    parse_corners,
)
from ruap_ros.sources.datasets.clips import read_video_rows
from ruap_ros.sources.datasets.csv_table import has_columns, parse_number
from ruap_ros.sources.datasets.example import Annotation, Box, Example, to_example
from ruap_ros.sources.datasets.scale import (
    SIZE_COLUMNS,
    LabelExtent,
    Size,
    check_aspect_ratio,
    check_scale,
    parse_stated_size,
)
from ruap_ros.sources.video import open_video

_COLUMNS = ("video", "frame", "x0", "y0", "x1", "y1", "occlusion", "crossing")
_FLAGS = {
    "occlusion": (("1", "2", "part", "partial", "full"), ("0", "none")),
    "crossing": (("1", "crossing"), ("0", "-1", "not-crossing", "not crossing", "irrelevant")),
}
"""For each column, the values that mean true and those that mean false."""


@dataclass
class _ClipLabels:
    boxes: dict[int, list[Box]] = field(default_factory=dict)
    """By frame index, counted from 0."""
    size: Size | None = None


def is_pedestrian_table(table: Path) -> bool:
    """Return True if `table` has the name or the columns of `pedestrians.csv`."""
    return table.stem.lower() == "pedestrians" or has_columns(table, _COLUMNS)


def open_pedestrian_table(table: Path) -> list[Recording]:
    """Open each video that `table` names, with its boxes."""
    recordings = []
    for name, labels in sorted(_read_clips(table).items()):
        video = open_video(table.parent / name, name)[0]
        _check_clip_scale(video, labels, f"{table}, {name}")
        labeled = video.map_frames(partial(_attach_boxes, labels.boxes, labels.size))
        recordings.append(replace(labeled, files=(*video.files, table), has_boxes=True))
    return recordings


def _read_clips(table: Path) -> dict[str, _ClipLabels]:
    clips: dict[str, _ClipLabels] = defaultdict(_ClipLabels)
    for location, name, (frame, *cells) in read_video_rows(table, _COLUMNS, SIZE_COLUMNS):
        is_occluded = _parse_flag(cells[4], "occlusion", location)
        is_crossing = _parse_flag(cells[5], "crossing", location)
        corners = parse_corners(cells[:4], location)
        box = Box("person", corners, may_be_hazard=is_crossing and not is_occluded)
        clips[name].boxes.setdefault(round(parse_number(frame, location)), []).append(box)
        clips[name].size = parse_stated_size(cells[6:], location) or clips[name].size
    return clips


def _parse_flag(text: str, column: str, location: str) -> bool:
    true_values, false_values = _FLAGS[column]
    value = text.lower().replace(",", ".")
    value = value.rstrip("0").removesuffix(".") if "." in value else value
    if value in (*true_values, "true", "yes"):
        return True
    if value in (*false_values, "false", "no", ""):
        return False
    expected = ", ".join((*false_values, *true_values))
    raise SourceError(f"{location}: {column} is {text!r}; write one of {expected}")


def _check_clip_scale(video: Recording, labels: _ClipLabels, source: str) -> None:
    first = next(MalformedFrameCounter(quiet=True).decode_frames(video.frames()), None)
    if first is None:
        return
    height, width = first[1].shape[:2]
    if labels.size:
        check_aspect_ratio(labels.size, (width, height), source)
    size = labels.size or (width, height)
    extents = [
        LabelExtent(f"frame {frame_index}", box.corners, size, bool(labels.size))
        for frame_index, boxes in labels.boxes.items()
        for box in boxes
    ]
    check_scale(source, "boxes", extents, MAX_OUTSIDE_BOX_FRACTION)


def _attach_boxes(
    boxes: Mapping[int, Sequence[Box]], size: Size | None, frames: Iterator[Frame]
) -> Iterator[Example]:
    for frame in frames:
        frame_index = int(frame.name.rpartition("/")[2])
        annotation = Annotation(boxes.get(frame_index, ()), ["person"])
        yield replace(to_example(frame), boxes=partial(normalize_annotation, annotation, size))
