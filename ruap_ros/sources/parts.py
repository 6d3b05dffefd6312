"""Joining the consecutive files of one drive: parts of a split bag, or a dashcam's videos."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import get_natural_sort_key
from ruap_ros.core.frame import ALL_TIME, SECOND, Frame, Recording, SeekableFrames
from ruap_ros.core.skip_report import collect_skipped_items, record_note
from ruap_ros.sources.bag import list_cameras, open_bag
from ruap_ros.sources.bag_clock import ClockedFile, FrameTimes, read_frame_times
from ruap_ros.sources.video import open_video
from ruap_ros.sources.video_continuity import VideoPart, VideoSequenceMatcher, remove_name_time

_MAX_BAG_GAP = 5 * SECOND
_MAX_BAG_OVERLAP = SECOND // 2
_ROUNDING_MARGIN = SECOND // 500

Part = Sequence[Recording]
"""The recordings of one file: one for each camera or video track."""


def get_name_pattern(path: Path) -> str:
    """Return the name of `path` with each number masked. The parts of one drive share it."""
    return re.sub(r"\d+", "#", path.name.lower().removesuffix(".active"))


def join_consecutive_parts(recordings: Sequence[Recording]) -> list[Recording]:
    """Return `recordings`, with each run of files that continue one another as one recording.

    Files are candidates if they share a directory, a name pattern and their cameras. They must
    come straight from `open_source`.
    """
    parts: dict[Path, list[Recording]] = defaultdict(list)
    for recording in filter(_is_single_file, recordings):
        parts[recording.files[0]].append(recording)
    groups: dict[object, list[Part]] = defaultdict(list)
    for path in sorted(parts, key=get_natural_sort_key):
        topics = tuple(recording.topic for recording in parts[path])
        groups[path.parent, get_name_pattern(path), topics].append(parts[path])
    replacements: dict[int, list[Recording]] = {}
    for group in groups.values():
        join_group = _join_bags if group[0][0].bag else _join_videos
        for run, joined in join_group(group) if len(group) > 1 else ():
            replacements |= {id(recording): [] for part in run for recording in part}
            replacements[id(run[0][0])] = joined
            first, last = run[0][0].files[0], run[-1][0].files[0]
            record_note(f"{first} to {last.name}: {len(run)} files are read as one recording")
    return [new for old in recordings for new in replacements.get(id(old), [old])]


def _is_single_file(recording: Recording) -> bool:
    opener = recording.opener
    is_plain = isinstance(opener, partial) and opener.func in (open_bag, open_video)
    return is_plain and len(recording.files) == 1 and recording.time_range == ALL_TIME


def _get_base_name(part: Part) -> str:
    return part[0].name.removesuffix(part[0].stream)


def _split_runs(
    parts: Sequence[Part], find_step: Callable[[int], float | None]
) -> Iterator[tuple[list[Part], tuple[float, ...]]]:
    """Yield each run of two or more `parts`, with the offset of each in seconds.

    `find_step(index)` returns the seconds from the start of part `index - 1` to that of part
    `index`, or None if the latter does not continue the former.
    """
    start_index = 0
    steps: list[float] = []
    for index in range(1, len(parts) + 1):
        step = find_step(index) if index < len(parts) else None
        if step is not None:
            steps.append(step)
            continue
        if steps:
            yield list(parts[start_index:index]), tuple(accumulate(steps, initial=0.0))
        start_index = index
        steps = []


def _join_bags(parts: Sequence[Part]) -> Iterator[tuple[list[Part], list[Recording]]]:
    for run, offsets in _split_runs(parts, lambda i: _find_bag_step(parts[i - 1], parts[i])):
        paths = [part[0].files[0] for part in run]
        name = _get_base_name(run[0])
        cameras = list_cameras([_get_bag_file(part).source for part in run], paths, name)
        opener = partial(_open_joined_bags, paths, name, offsets)
        yield run, [replace(camera, part_offsets=offsets, opener=opener) for camera in cameras]


def _open_joined_bags(
    paths: Sequence[Path], name: str, offsets: tuple[float, ...]
) -> list[Recording]:
    return [replace(camera, part_offsets=offsets) for camera in open_bag(paths, name)]


def _get_bag_file(part: Part) -> ClockedFile:
    (file,) = part[0].bag
    assert isinstance(file, ClockedFile)
    return file


def _find_bag_step(earlier: Part, later: Part) -> float | None:
    """Return the seconds between the parts' first frames, if both of their clocks continue."""
    earlier_range = _get_bag_file(earlier).time_range
    later_range = _get_bag_file(later).time_range
    if earlier_range is None or later_range is None:
        return None
    max_overlap = min(_MAX_BAG_OVERLAP, (earlier_range.end - earlier_range.start) // 2)
    if not -max_overlap <= later_range.start - earlier_range.end <= _MAX_BAG_GAP:
        return None
    first, second = _read_first_times(earlier), _read_first_times(later)
    if first is None or second is None or second.received <= first.received:
        return None
    received_step = second.received - first.received
    stamp_step = second.stamp - first.stamp
    has_stamps = bool(first.stamp or second.stamp)
    # A script that converts unrelated clips also writes them one right after another.
    if has_stamps and (stamp_step <= 0 or abs(stamp_step - received_step) > _MAX_BAG_GAP):
        return None
    return received_step / SECOND


def _read_first_times(part: Part) -> FrameTimes | None:
    file = _get_bag_file(part).source
    topic = next(name for name in file.topics if "/" + name.lstrip("/") == part[0].topic)
    with collect_skipped_items(isolated=True):
        return next(read_frame_times(file, topic), None)


def _join_videos(parts: Sequence[Part]) -> Iterator[tuple[list[Part], list[Recording]]]:
    for channel in _split_channels(parts):
        videos = [VideoPart(part[0].files[0], part[0].duration_s) for part in channel]
        for run, offsets in _split_runs(channel, VideoSequenceMatcher(videos).find_step):
            paths = [part[0].files[0] for part in run]
            opener = partial(_open_joined_videos, paths, [*map(_get_base_name, run)], offsets)
            tracks = (_concatenate_tracks(track, offsets) for track in zip(*run, strict=True))
            yield run, [replace(track, opener=opener) for track in tracks]


def _split_channels(parts: Sequence[Part]) -> list[Sequence[Part]]:
    """Separate cameras whose files have the same times in their names, and differ by a number."""
    names = [remove_name_time(part[0].files[0]) for part in parts]
    if len({time for time, _ in names}) == len(parts) or names[0][0] is None:
        return [parts]
    channels: dict[str, list[Part]] = defaultdict(list)
    for part, (_, remainder) in zip(parts, names, strict=True):
        channels[remainder].append(part)
    return list(channels.values())


def _open_joined_videos(
    paths: Sequence[Path], names: Sequence[str], offsets: tuple[float, ...]
) -> list[Recording]:
    parts = [open_video(path, name) for path, name in zip(paths, names, strict=True)]
    if len({len(part) for part in parts}) > 1:
        raise SourceError(f"{paths[0]} has changed since it was listed; run the command again")
    return [_concatenate_tracks(track, offsets) for track in zip(*parts, strict=True)]


def _concatenate_tracks(tracks: Sequence[Recording], offsets: tuple[float, ...]) -> Recording:
    """Return `tracks` as one recording, in which each starts at its value of `offsets` seconds.

    Frames keep their names. Where two files overlap, the later one's frames are used.
    """
    sources = [track.frames for track in tracks if isinstance(track.frames, SeekableFrames)]
    starts = [round(offset * SECOND) for offset in offsets]
    ends = [*(start - _ROUNDING_MARGIN for start in starts[1:]), ALL_TIME.end]

    def read_from(time: int) -> Iterator[Frame]:
        origin = sources[0].get_start_time()
        for source, start, end in zip(sources, starts, ends, strict=True):
            if origin + end < time:
                continue
            shift = origin + start - source.get_start_time()
            for frame in source.read_from(max(time - shift, 0)):
                stamp = (frame.stamp or 0) + shift
                if stamp - origin >= end:
                    break
                yield replace(frame, stamp=stamp)

    duration = offsets[-1] + (tracks[-1].duration_s or 0)
    return replace(
        tracks[0],
        frames=SeekableFrames(read_from, sources[0].get_start_time, lambda: duration),
        files=tuple(track.files[0] for track in tracks),
        length=None,
        part_offsets=offsets,
    )
