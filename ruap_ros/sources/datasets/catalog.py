"""Opening any source: a dataset as downloaded, labeled frames, or unlabeled recordings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import get_natural_sort_key
from ruap_ros.core.frame import Recording
from ruap_ros.sources.datasets import eyecar, gaze_frames, gaze_videos, oia
from ruap_ros.sources.datasets.boxes import is_box_table, open_box_tables, open_boxes
from ruap_ros.sources.datasets.clips import is_collision_table, open_collision_clips
from ruap_ros.sources.datasets.example import Example, build_recording, to_example
from ruap_ros.sources.datasets.lane_masks import attach_lane_masks
from ruap_ros.sources.datasets.pedestrians import is_pedestrian_table, open_pedestrian_table
from ruap_ros.sources.datasets.tables import find_tables, open_csv
from ruap_ros.sources.descriptor import open_with
from ruap_ros.sources.discovery import choose_cameras, open_source
from ruap_ros.sources.parts import join_consecutive_parts
from ruap_ros.sources.selection import SELECT_ALL, Selection

TRAINING_SPLITS = ("train", "val")
TEST_SPLITS = ("test",)
_DATASET_READERS = (
    gaze_videos.open_bdda,
    gaze_videos.open_dreyeve,
    gaze_frames.open_driver_attention,
    gaze_frames.open_traffic_gaze,
    gaze_frames.open_dada,
    eyecar.open_eyecar,
    oia.open_oia,
)


def open_sources(
    paths: Sequence[Path],
    topics: Sequence[str] = (),
    split: str | None = None,
    default_splits: Sequence[str] = TEST_SPLITS,
    *,
    selection: Selection = SELECT_ALL,
) -> list[Recording]:
    """Open `paths` as `open_recordings` does, and keep the cameras in `topics`."""
    recordings = open_recordings(paths, split, default_splits, selection=selection)
    return choose_cameras(recordings, topics)


def open_recordings(
    paths: Sequence[Path],
    split: str | None = None,
    default_splits: Sequence[str] = TEST_SPLITS,
    *,
    boxes: bool = False,
    lane_directories: Sequence[Path] = (),
    selection: Selection = SELECT_ALL,
) -> list[Recording]:
    """Open every camera of every recording under `paths`.

    Args:
        paths: Files and directories.
        split: The official split to keep, or `all`.
        default_splits: The splits to keep if `split` is None.
        boxes: Whether to read boxes, `lanes/` directories and tables of collisions.
        lane_directories: Further directories of lane masks.
        selection: The camera settings and the time range.
    """
    recordings = [recording for path in paths for recording in _open_path(path, boxes)]
    recordings = _select_splits(join_consecutive_parts(recordings), split, default_splits)
    if boxes or lane_directories:
        recordings = attach_lane_masks(recordings, lane_directories)
    return selection.select_recordings(recordings)


def _select_splits(
    recordings: Sequence[Recording], split: str | None, default_splits: Sequence[str]
) -> list[Recording]:
    requested = [split] if split else default_splits
    if split == "all":
        requested = [*TRAINING_SPLITS, *TEST_SPLITS]
    available = sorted({recording.split for recording in recordings if recording.split})
    if available and set(available).isdisjoint(requested):
        raise SourceError(
            f"the dataset has no {' or '.join(requested)} split; "
            f"pass --split with one of {', '.join(available)}"
        )
    return [recording for recording in recordings if recording.split in (None, *requested)]


def _open_path(path: Path, boxes: bool) -> list[Recording]:
    if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
        return open_with(partial(_open_table, path))
    return open_source(path, partial(_recognize_directory, boxes=boxes))


def _open_table(table: Path) -> list[Recording]:
    if is_collision_table(table):
        return open_collision_clips(table.parent)
    if is_box_table(table):
        return open_box_tables([table])
    return open_pedestrian_table(table) if is_pedestrian_table(table) else open_csv(table)


def _recognize_directory(directory: Path, *, boxes: bool) -> list[Recording] | None:
    for open_dataset in _DATASET_READERS:
        try:
            if recordings := open_dataset(directory):
                return recordings
        except (ValueError, LookupError, TypeError, OSError, RecursionError) as error:
            raise SourceError(
                f"{directory} has the layout of a published dataset, but its index files are "
                f"malformed ({error!r:.200}); unpack the download again"
            ) from error
    try:
        tables = [table for table in find_tables(directory) if not is_box_table(table)]
        recordings = [recording for table in tables for recording in open_csv(table)]
        if boxes:
            recordings += open_boxes(directory) or open_collision_clips(directory)
    except OSError as error:
        raise SourceError(f"cannot read {error.filename}: {error.strerror}") from error
    clips = [recording for recording in recordings if not recording.stills]
    image_sets = [recording for recording in recordings if recording.stills]
    if len(image_sets) > 1:
        image_sets = [_merge_ground_truth(image_sets)]
    return image_sets + clips or None


def _merge_ground_truth(recordings: Sequence[Recording]) -> Recording:
    """Combine `recordings` that label the images of one directory in different ways."""
    examples: dict[Path, Example] = {}
    for recording in recordings:
        for example in map(to_example, recording.frames()):
            assert example.path is not None
            earlier = examples.get(example.path, example)
            examples[example.path] = replace(
                earlier,
                gaze=example.gaze or earlier.gaze,
                labels=example.labels or earlier.labels,
                boxes=example.boxes or earlier.boxes,
            )
    ordered = [examples[path] for path in sorted(examples, key=get_natural_sort_key)]
    label_files = [path for item in recordings for path in item.files if path not in examples]
    return build_recording(recordings[0].name, ordered, label_files, stills=True)
