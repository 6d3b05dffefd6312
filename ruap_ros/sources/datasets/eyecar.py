"""EyeCar's gaze tables, one for each participant, with videos that the user supplies."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import get_natural_sort_key
from ruap_ros.core.frame import Recording
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.datasets.csv_table import parse_number, read_table
from ruap_ros.sources.datasets.example import Example, Gaze, rasterize_fixations, to_example
from ruap_ros.sources.datasets.scale import LabelExtent, check_scale
from ruap_ros.sources.video import is_video, read_video_frames

_SCREEN_SIZE = (1920, 1080)
_COLUMNS = ("stimulusname", "frame", "gazex", "gazey", "fixationseq")
_MISSING_VALUES = ("", "NA")
_MAX_SACCADE_FRAMES = 5
"""A fixation is held for this many frames, to bridge the saccade to the next."""
_MAX_OUTSIDE_FRACTION = 0.5

_ClipGaze = dict[int, dict[str, tuple[float, float]]]
"""A normalized point for each frame number, counted from 1, and participant."""


def open_eyecar(directory: Path) -> list[Recording]:
    """Open `directory` if it, or its `frame-data/`, has `ID*Frame.csv` tables."""
    tables = _find_tables(directory)
    if not tables:
        return []
    clips = _read_clips(tables)
    videos = {
        path.stem: path for path in directory.rglob("*") if path.stem in clips and is_video(path)
    }
    if not videos:
        raise SourceError(
            f"{directory} has EyeCar's gaze but not its videos, which are not public; add them, "
            f"named like {min(clips, default='their stimuli')}.mp4"
        )
    for name in sorted(clips.keys() - videos.keys()):
        record_skipped_item("EyeCar's stimuli that have no video", name)
    return [
        Recording(
            name=name,
            frames=partial(_read_frames, videos[name], clips[name]),
            files=(videos[name], *tables),
            dataset="EyeCar",
            has_gaze=True,
        )
        for name in sorted(videos)
    ]


def _find_tables(directory: Path) -> list[Path]:
    """Skip duplicates, since the download has one participant twice."""
    paths = [*directory.glob("ID*Frame.csv"), *directory.glob("frame-data/ID*Frame.csv")]
    tables: list[Path] = []
    for path in sorted(paths, key=get_natural_sort_key):
        if not any(filecmp.cmp(path, table, shallow=False) for table in tables):
            tables.append(path)
    return tables


def _read_clips(tables: Sequence[Path]) -> dict[str, _ClipGaze]:
    clips: dict[str, _ClipGaze] = defaultdict(dict)
    for table in tables:
        extents = []
        for location, cells in read_table(table, _COLUMNS):
            if any(cell in _MISSING_VALUES for cell in cells):
                continue
            frame, x, y = (parse_number(cell, location) for cell in cells[1:4])
            extents.append(LabelExtent(location, (x, y, x, y), _SCREEN_SIZE, is_size_stated=True))
            point = (x / _SCREEN_SIZE[0], y / _SCREEN_SIZE[1])
            for frame_number in range(round(frame), round(frame) + 1 + _MAX_SACCADE_FRAMES):
                clips[cells[0]].setdefault(frame_number, {})[table.stem] = point
        fix = "give pixels of a {}x{} screen".format(*_SCREEN_SIZE)
        check_scale(str(table), "fixations", extents, _MAX_OUTSIDE_FRACTION, fix)
    return dict(clips)


def _read_frames(path: Path, clip_gaze: _ClipGaze) -> Iterator[Example]:
    for frame_number, frame in enumerate(read_video_frames(path, path.stem), 1):
        points = clip_gaze.get(frame_number)
        yield replace(to_example(frame), gaze=partial(_build_gaze, points) if points else None)


def _build_gaze(points: Mapping[str, tuple[float, float]], rgb: Pixels) -> Gaze:
    paths = {name: np.array([point]) * rgb.shape[1::-1] for name, point in points.items()}
    return rasterize_fixations(np.vstack(list(paths.values())), rgb, paths=paths)
