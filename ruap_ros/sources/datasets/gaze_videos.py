"""Datasets in which gaze is a second video: BDD-A and DR(eye)VE."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import get_natural_sort_key
from ruap_ros.core.frame import Frame, Recording
from ruap_ros.sources.datasets.bag_topics import GAZE_TOLERANCE
from ruap_ros.sources.datasets.example import Example, Gaze, convert_image_to_gaze
from ruap_ros.sources.datasets.label_files import read_lines
from ruap_ros.sources.synchronizer import pair_by_time
from ruap_ros.sources.video import open_video, read_video_frames

_BDDA_SPLITS = {"training": "train", "validation": "val", "test": "test"}
_DREYEVE_VALIDATION_FRAMES = range(3500, 4000)
_DREYEVE_FRAME_RATE = 25
_DREYEVE_LAST_TRAINING_RUN = 37


def read_paired_videos(
    camera_path: Path, gaze_path: Path, format_name: Callable[[int, int], str]
) -> Iterator[Example]:
    """Yield the frames of `camera_path`, each with the frame of `gaze_path` nearest in time.

    `format_name` takes a frame's index and its stamp in nanoseconds.
    """
    gaze_frames = read_video_frames(gaze_path, "") if gaze_path.exists() else iter(())
    pairs = pair_by_time(read_video_frames(camera_path, ""), gaze_frames, GAZE_TOLERANCE)
    for index, (frame, gaze_frame) in enumerate(pairs):
        yield Example(
            name=format_name(index, frame.stamp or 0),
            decode=frame.decode,
            stamp=frame.stamp,
            gaze=partial(_decode_gaze, gaze_frame) if gaze_frame else None,
        )


def open_bdda(directory: Path) -> list[Recording]:
    """Open `directory` if it is the root of BDD-A or one of its splits."""
    splits = {directory / name: split for name, split in _BDDA_SPLITS.items()}
    recordings = []
    for root in (directory, *splits):
        for camera_path in sorted(root.glob("camera_videos/[!.]*.mp4"), key=get_natural_sort_key):
            clip = camera_path.stem
            gaze_path = root / "gazemap_videos" / f"{clip}_pure_hm.mp4"
            format_name = partial(_format_bdda_name, clip)
            speed_path = root / "gps_jsons" / f"{clip}.json"
            recordings.append(
                Recording(
                    name=clip,
                    frames=partial(read_paired_videos, camera_path, gaze_path, format_name),
                    files=(camera_path, gaze_path, *filter(Path.exists, [speed_path])),
                    split=splits.get(root),
                    dataset="BDD-A",
                    has_gaze=True,
                    speeds=partial(_read_speeds, speed_path, _parse_bdda_speeds),
                )
            )
    return recordings


def open_dreyeve(directory: Path) -> list[Recording]:
    """Open `directory` if it is DR(eye)VE. Runs 1 to 37 train and validate, and the rest test."""
    camera_paths = sorted(directory.glob("[0-9][0-9]/video_garmin.avi"))
    error_ranges = _read_error_ranges(directory) if camera_paths else {}
    recordings = []
    for camera_path in camera_paths:
        run = camera_path.parent
        run_number = int(run.name)
        is_training_run = run_number <= _DREYEVE_LAST_TRAINING_RUN
        speed_path = run / "speed_course_coord.txt"
        tables = [speed_path, directory / "subsequences.txt"]
        for split in ["train", "val"] if is_training_run else ["test"]:
            recordings.append(
                Recording(
                    name=run.name,
                    frames=partial(_read_dreyeve_run, run, split, error_ranges.get(run_number, [])),
                    files=(camera_path, run / "video_saliency.avi", *filter(Path.exists, tables)),
                    length=None if is_training_run else open_video(camera_path, "")[0].length,
                    split=split,
                    dataset="DR(eye)VE",
                    has_gaze=True,
                    speeds=partial(_read_speeds, speed_path, _parse_dreyeve_speeds),
                )
            )
    return recordings


def _decode_gaze(gaze_frame: Frame, rgb: Pixels) -> Gaze:
    """Crop the letterbox of `gaze_frame`: BDD-A has 16:9 gaze inside a 4:3 video."""
    image = gaze_frame.decode()
    content_height = round(image.shape[1] * rgb.shape[0] / rgb.shape[1])
    margin = max(0, (len(image) - content_height) // 2)
    return convert_image_to_gaze(image[margin : len(image) - margin])


def _read_speeds(path: Path, parse_rows: Callable[[list[str]], list[tuple[float, float]]]) -> Array:
    try:
        rows = parse_rows(read_lines(path)) if path.exists() else []
        return np.array(rows, float).reshape(-1, 2)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise SourceError(f"{path} gives no speeds ({error!r}); restore or remove it") from error


def _parse_bdda_speeds(lines: list[str]) -> list[tuple[float, float]]:
    clip = json.loads("".join(lines))
    return [
        ((location["timestamp"] - clip["startTime"]) / 1000, location["speed"])
        for location in clip["locations"]
    ]


def _parse_dreyeve_speeds(lines: list[str]) -> list[tuple[float, float]]:
    rows = filter(None, map(str.split, lines))
    return [(float(frame) / _DREYEVE_FRAME_RATE, float(kmh) / 3.6) for frame, kmh, *_ in rows]


def _format_bdda_name(clip: str, _index: int, stamp: int) -> str:
    return f"{clip}_{round(stamp / 1e6):05d}"


def _format_dreyeve_name(run: str, index: int, _stamp: int) -> str:
    return f"{run}_{index:06d}"


def _read_error_ranges(directory: Path) -> dict[int, list[range]]:
    """Return, for each run, the frames that `subsequences.txt` marks as measurement errors."""
    ranges: dict[int, list[range]] = {}
    path = directory / "subsequences.txt"
    for cells in map(str.split, read_lines(path) if path.exists() else []):
        if cells[3:] == ["e"]:
            run_number, first, last = map(int, cells[:3])
            ranges.setdefault(run_number, []).append(range(first, last + 1))
    return ranges


def _read_dreyeve_run(run: Path, split: str, error_ranges: list[range]) -> Iterator[Example]:
    format_name = partial(_format_dreyeve_name, run.name)
    examples = read_paired_videos(run / "video_garmin.avi", run / "video_saliency.avi", format_name)
    stop = _DREYEVE_VALIDATION_FRAMES.stop if split == "val" else None
    for index, example in enumerate(islice(examples, stop)):
        if split == "test" or (index in _DREYEVE_VALIDATION_FRAMES) == (split == "val"):
            has_error = any(index in frames for frames in error_ranges)
            yield replace(example, gaze=None) if has_error else example
