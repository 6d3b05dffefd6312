"""The names of the files that `ruap predict` writes, and how to find its output directories."""

import os
import re
from pathlib import Path

from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import get_natural_sort_key
from ruap_ros.core.output_directory import is_output_unfinished
from ruap_ros.core.skip_report import record_skipped_item

RESULTS_FILE = "results.jsonl"
PARQUET_DIRECTORY = "results.parquet"
HEATMAPS_DIRECTORY = "heatmaps"
LANE_MASKS_DIRECTORY = "lane_masks"
BAG_FILE = "results.mcap"
VIDEO_FILE = "overlay.mp4"
SHARDS_DIRECTORY = ".ruap-shards"
PREDICT_COMMAND = "predict"
_RESULT_NAME = re.compile(
    rf"{HEATMAPS_DIRECTORY}|{LANE_MASKS_DIRECTORY}|{BAG_FILE}|overlay(_\d+_\w*)?\.mp4"
)


def get_image_name(directory: str, frame_index: int) -> str:
    """Return the relative path of the PNG file of frame `frame_index` in `directory`."""
    return f"{directory}/{frame_index:06d}.png"


def is_result_file(path: Path, results_directory: Path) -> bool:
    """Return True if `path` has one of the names that `predict` writes to `results_directory`."""
    if not path.is_relative_to(results_directory):
        return False
    return bool(_RESULT_NAME.fullmatch(path.relative_to(results_directory).parts[0]))


def _find_results_directory(path: Path) -> Path | None:
    """Return the output directory of `predict` that `path` is, or is the results table of.

    Raises:
        SourceError: `path` holds a run of `predict` that has not finished, and no earlier one.
    """
    if path.name in (RESULTS_FILE, PARQUET_DIRECTORY) and _has_results(path.parent):
        path = path.parent
    if _has_results(path) and not is_output_unfinished(path, PREDICT_COMMAND):
        return path
    if _has_results(path) or (path / SHARDS_DIRECTORY / PREDICT_COMMAND).is_dir():
        raise SourceError(
            f"ruap predict has not finished in {path}; run the same command again to resume it"
        )
    return None


def find_results_directories(path: Path) -> list[Path]:
    """Return the output directories of `predict` at or below `path`, in natural order.

    One below `path` that has not finished is reported as skipped.

    Raises:
        SourceError: `path` itself has not finished.
    """
    if directory := _find_results_directory(path):
        return [directory]
    directories = []
    for parent, children, _ in os.walk(path):
        children[:] = [name for name in children if not name.startswith(".")]
        try:
            if directory := _find_results_directory(Path(parent)):
                directories.append(directory)
                children.clear()
        except SourceError as error:
            record_skipped_item("unfinished results", str(error))
    return sorted(directories, key=get_natural_sort_key)


def _has_results(directory: Path) -> bool:
    return (directory / RESULTS_FILE).is_file() or (directory / PARQUET_DIRECTORY).is_dir()
