"""Sort the sources of `events` and `export` into saved results and recordings to run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ruap_ros.core.errors import RuapError, SourceError
from ruap_ros.core.fingerprint import compute_file_fingerprint
from ruap_ros.core.frame import Recording
from ruap_ros.core.skip_report import collect_skipped_items, record_report, record_skipped_item
from ruap_ros.outputs.events.saved import SavedResults
from ruap_ros.outputs.events.source_locator import SourceLocator
from ruap_ros.outputs.result_layout import find_results_directories, is_result_file
from ruap_ros.outputs.result_records import read_records
from ruap_ros.sources.bit_depth import normalize_bit_depth
from ruap_ros.sources.datasets.catalog import open_recordings
from ruap_ros.sources.discovery import open_with_following_parts
from ruap_ros.sources.images import is_image
from ruap_ros.sources.selection import Selection


def open_saved_results(
    directories: Sequence[Path],
    moved_sources: Sequence[Path],
    topics: Sequence[str],
    selection: Selection,
) -> list[SavedResults]:
    """Return a reader of each of `directories`, which finds frames in `moved_sources` too.

    Raises:
        RuapError: `moved_sources` are given with no directory.
    """
    if moved_sources and not directories:
        raise RuapError("--footage is for a directory that predict wrote; give it as a SOURCE")
    given = _apply_camera_settings(open_recordings(moved_sources, "all"), selection)
    locator = SourceLocator(
        lambda path: _apply_camera_settings(open_with_following_parts(path), selection), given
    )
    return [SavedResults(directory, locator, topics, selection) for directory in directories]


def _apply_camera_settings(
    recordings: Sequence[Recording], selection: Selection
) -> list[Recording]:
    """Return `recordings` with the cameras of `selection`, and not trimmed to its times."""
    return [
        normalize_bit_depth(replace(recording, camera=selection.cameras[recording.stream]))
        for recording in recordings
    ]


def sort_sources(paths: Sequence[Path], split: str | None) -> tuple[list[Path], list[Recording]]:
    """Return the results directories among `paths`, and the recordings that those do not cover.

    Results below a directory of recordings are skipped, since the model runs on the recordings.
    """
    results_directories: list[Path] = []
    plain_paths = []
    recordings = []
    for path in paths:
        found = find_results_directories(path)
        if not found:
            plain_paths.append(path)
            continue
        is_table = found == [path.parent]
        other_recordings = [] if is_table else _open_other_recordings(path, found, split)
        if found == [path]:
            other_recordings = _drop_covered_recordings(other_recordings, path)
        elif other_recordings:
            for directory in found:
                record_skipped_item("results among recordings", f"{directory}; give it as a SOURCE")
            found = []
        results_directories += found
        recordings += other_recordings
    if plain_paths:
        recordings += open_recordings(plain_paths, split)
    return results_directories, recordings


def _open_other_recordings(
    path: Path, results_directories: Sequence[Path], split: str | None
) -> list[Recording]:
    """Return the recordings in `path` that are not files of `results_directories`."""
    with collect_skipped_items(isolated=True) as skip_report:
        try:
            recordings = open_recordings([path], split)
        except SourceError:
            return []
    recordings = [
        recording
        for recording in recordings
        if not any(is_result_file(recording.files[0], one) for one in results_directories)
    ]
    if recordings:
        record_report(skip_report)
    return recordings


def _drop_covered_recordings(recordings: Sequence[Recording], directory: Path) -> list[Recording]:
    """Return those of `recordings` that have no result in the results directory `directory`."""
    if not recordings:
        return []
    # Results that have no fingerprint are matched by file name.
    end_times = {
        record.source_fingerprint or Path(record.source).name: record.elapsed or 0.0
        for record in read_records(directory)
    }

    def find_end_time(file: Path) -> float | None:
        return end_times.get(compute_file_fingerprint(file), end_times.get(file.name))

    uncovered_recordings = []
    for recording in recordings:
        if recording.stills:
            images = [file for file in recording.files if is_image(file) and file.is_file()]
            new_files = [image for image in images if find_end_time(image) is None]
            is_new = new_files == images
        else:
            end_time = find_end_time(recording.files[0])
            parts = zip(recording.files, recording.part_offsets, strict=False)
            new_files = [file for file, offset in parts if offset > (end_time or 0.0)]
            is_new = end_time is None
        if is_new:
            uncovered_recordings.append(recording)
        elif new_files:
            name = f"{new_files[0]}; run ruap predict again"
            record_skipped_item("files that the saved results lack", name, len(new_files))
    return uncovered_recordings
