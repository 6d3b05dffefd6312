"""Finding the recordings under a path, and choosing among their cameras."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ruap_ros.core.errors import RuapError, SourceError, is_transient_error
from ruap_ros.core.files import get_natural_sort_key
from ruap_ros.core.frame import Recording
from ruap_ros.core.output_directory import read_output_files
from ruap_ros.core.skip_report import (
    READ_ERRORS,
    collect_skipped_items,
    record_note,
    record_skipped_item,
)
from ruap_ros.sources.bag import open_bag
from ruap_ros.sources.descriptor import Opener, open_with
from ruap_ros.sources.images import is_image, open_image_files
from ruap_ros.sources.parts import get_name_pattern, join_consecutive_parts
from ruap_ros.sources.storage.bag_file import get_storage_suffix
from ruap_ros.sources.topics import is_depth, sanitize_topic_name
from ruap_ros.sources.video import open_video

DatasetRecognizer = Callable[[Path], list[Recording] | None]
"""Returns the recordings of a directory that has a dataset's layout. Must be picklable."""

_SOURCE_TYPES = "a bag (.bag, .db3, .mcap), a video, an image, or a folder of these"
_METADATA_FILE = "metadata.yaml"
_CACHE_DIRECTORY = re.compile(r".+-[0-9a-f]{20}")
_FRAME_EXPORT_COMMANDS = ("extract", "corrupt")
"""Their output is meant to be read as a source."""


def open_source(path: Path, recognize_dataset: DatasetRecognizer | None = None) -> list[Recording]:
    """Return every recording under `path`, with every camera of each bag.

    `recognize_dataset` is called on each directory before its files are listed.
    """
    if not path.exists():
        raise SourceError(f"{path} does not exist; give {_SOURCE_TYPES}")
    with collect_skipped_items() as report:
        if path.is_dir():
            recordings = list(_open_directory(path, path, recognize_dataset, frozenset()))
        else:
            recordings = _open_file(path, path.parent)
    if not recordings:
        is_bag = get_storage_suffix(path)
        problem = "has no topic of images or video packets" if is_bag else "holds no frames"
        if first_item := next(iter(report.items), None):
            problem += f" ({first_item.cause}: {first_item.name})"
        raise SourceError(f"{path} {problem}; give {_SOURCE_TYPES}")
    return recordings


def open_with_following_parts(path: Path) -> list[Recording]:
    """Return the recordings of the file `path`, joined with the sibling files that continue it."""
    if not path.is_file() or is_image(path):
        return open_source(path)
    pattern = get_name_pattern(path)
    siblings = (file for file in path.parent.iterdir() if get_name_pattern(file) == pattern)
    ordered = sorted(siblings, key=get_natural_sort_key)
    recordings = open_source(path)
    with collect_skipped_items(isolated=True):
        for file in ordered[ordered.index(path) + 1 :]:
            recordings += _open_or_skip(file, partial(_open_file, file, path.parent))
    return [one for one in join_consecutive_parts(recordings) if one.files[0] == path]


def _open_directory(
    directory: Path,
    root: Path,
    recognize_dataset: DatasetRecognizer | None,
    excluded: frozenset[Path],
) -> Iterator[Recording]:
    """Yield the recordings under `directory`, named by their paths from `root`.

    `excluded` holds the files that a label table covers, and those that a command wrote.
    """
    if recognize_dataset and (found := open_with(partial(recognize_dataset, directory))):
        yield from (recording for recording in found if excluded.isdisjoint(recording.files))
        if any(recording.dataset for recording in found):
            return
        excluded |= {file for recording in found for file in recording.files}
    if output_files := _list_output_files(directory):
        record_note(f"{directory}: the results of an earlier run are not read as footage")
        excluded |= output_files
    entries = [
        entry for entry in directory.iterdir() if entry not in excluded and not _is_hidden(entry)
    ]
    entries.sort(key=get_natural_sort_key)
    yield from _open_files(directory, [entry for entry in entries if not entry.is_dir()], root)
    for entry in entries:
        if not entry.is_dir() or _is_symlink_loop(entry):
            continue
        if os.access(entry, os.R_OK | os.X_OK):
            yield from _open_directory(entry, root, recognize_dataset, excluded)
        else:
            record_skipped_item(READ_ERRORS, f"{entry}: permission denied")


def _open_files(directory: Path, files: Sequence[Path], root: Path) -> Iterator[Recording]:
    """Yield the recordings in `files`, which lie directly in `directory`."""
    has_metadata = (directory / _METADATA_FILE).exists()
    files = _drop_incomplete_copies(files, has_metadata=has_metadata)
    bag_parts = _find_rosbag2_parts(directory, files, has_metadata=has_metadata)
    if bag_parts:
        is_root = directory == root
        name = directory.resolve().name if is_root else directory.relative_to(root).as_posix()
        yield from _open_or_skip(directory, partial(open_with, partial(open_bag, bag_parts, name)))
    if images := list(filter(is_image, files)):
        yield from open_with(partial(_open_images, images, root))
    recordings = []
    for file in files:
        if file not in bag_parts and file.name != _METADATA_FILE and not is_image(file):
            recordings += _open_or_skip(file, partial(_open_file, file, root))
    yield from join_consecutive_parts(recordings)


def _open_or_skip(path: Path, opener: Callable[[], list[Recording]]) -> list[Recording]:
    """Open `path` with `opener`. A failure is reported, not raised, so other files are read."""
    try:
        if not (recordings := opener()):
            record_skipped_item("bags with no camera topic", str(path))
        return recordings
    except (SourceError, OSError) as error:
        is_transient = is_transient_error(error)
        cause = READ_ERRORS if is_transient else "files that are no footage, or unreadable"
        record_skipped_item(cause, str(error).partition("; ")[0])
        return []


def _list_output_files(directory: Path) -> set[Path]:
    """Return the result files that the manifest of `directory` lists, if it has one."""
    try:
        names = read_output_files(directory, except_commands=_FRAME_EXPORT_COMMANDS)
    except RuapError as error:
        record_skipped_item("unreadable lists of results", str(error))
        return set()
    return {directory / name for name in names}


def _is_hidden(entry: Path) -> bool:
    """Return True for a dot file, or a directory of the training cache."""
    is_cache = bool(_CACHE_DIRECTORY.fullmatch(entry.name)) and entry.is_dir()
    return is_cache or entry.name.startswith(".")


def _is_symlink_loop(directory: Path) -> bool:
    return directory.is_symlink() and directory.parent.resolve().is_relative_to(directory.resolve())


def _find_rosbag2_parts(
    directory: Path, files: Sequence[Path], *, has_metadata: bool
) -> list[Path]:
    """Return the storage files of a rosbag2: all, with metadata.yaml, or those named after it."""
    parts = [file for file in files if get_storage_suffix(file) in (".db3", ".mcap")]
    if has_metadata:
        return parts
    part_name = re.escape(directory.resolve().name) + r"_\d+\..*"
    return [part for part in parts if re.fullmatch(part_name, part.name)]


def _drop_incomplete_copies(files: Sequence[Path], *, has_metadata: bool) -> list[Path]:
    """Of a file and its compressed copy, drop the one that may be incomplete.

    A recorder that wrote no metadata was killed while compressing. Otherwise, a player may have
    been killed while decompressing.
    """
    paths = set(files)
    copies = [file for file in files if file.suffix == ".zstd" and file.with_suffix("") in paths]
    dropped = {copy.with_suffix("") if has_metadata else copy for copy in copies}
    return [file for file in files if file not in dropped]


def _open_images(paths: Sequence[Path], root: Path) -> list[Recording]:
    return [open_image_files(paths, root)]


def _open_file(file: Path, root: Path) -> list[Recording]:
    if not file.is_file():
        raise SourceError(f"{file} is not a regular file; give {_SOURCE_TYPES}")
    name = file.relative_to(root).as_posix()
    opener: Opener
    if is_image(file):
        opener = partial(_open_images, [file], root)
    elif get_storage_suffix(file):
        opener = partial(open_bag, [file], name)
    else:
        opener = partial(open_video, file, name)
    return open_with(opener)


def choose_cameras(
    recordings: Sequence[Recording], topics: Sequence[str], *, allow_multiple: bool = False
) -> list[Recording]:
    """Keep the cameras `topics` of each bag, and report each bag that lacks one.

    Without `topics`, a bag must have one camera that is not a depth camera, unless
    `allow_multiple`. All tracks of a video are kept then.
    """
    available = sorted({recording.topic for recording in recordings if recording.topic})
    if topics:
        return _choose_named_cameras(recordings, topics, available)
    chosen = [recording for recording in recordings if not is_depth(recording.stream)]
    if not chosen:
        raise SourceError(
            f"{', '.join(available)}: depth images only; record a colour or mono camera"
        )
    chosen_topics = _group_topics_by_file([one for one in chosen if one.bag])
    for file, names in chosen_topics.items():
        if len(names) > 1 and not allow_multiple:
            raise SourceError(
                f"{file} has several cameras; choose with --topic: {', '.join(names)}"
            )
    for file in _group_topics_by_file([one for one in recordings if one.bag]):
        if file not in chosen_topics:
            record_skipped_item("bags with depth images only", str(file))
    return chosen


def _choose_named_cameras(
    recordings: Sequence[Recording], topics: Sequence[str], available: Sequence[str]
) -> list[Recording]:
    spellings = {sanitize_topic_name(topic): topic for topic in available}
    spellings |= {topic: topic for topic in available}
    requested = [spellings.get(name := "/" + topic.strip("/ "), name) for topic in topics]
    for topic in requested:
        if topic not in available:
            fix = (
                f"its cameras are {', '.join(available)}" if available else "only bags have topics"
            )
            raise SourceError(f"the source has no camera topic {topic}; {fix}")
    for file, names in _group_topics_by_file(recordings).items():
        for topic in requested:
            if topic not in names:
                description = f"{file}, whose cameras are {', '.join(names)}"
                record_skipped_item(f"recordings that lack {topic}", description)
    return [recording for recording in recordings if recording.topic in (None, *requested)]


def _group_topics_by_file(recordings: Sequence[Recording]) -> dict[Path, list[str]]:
    topics: dict[Path, list[str]] = {}
    for recording in recordings:
        if recording.topic:
            topics.setdefault(recording.files[0], []).append(recording.topic)
    return topics
