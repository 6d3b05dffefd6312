"""Finding the source files that a finished `predict` directory refers to."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ruap_ros.core.errors import SourceError
from ruap_ros.core.fingerprint import compute_file_fingerprint
from ruap_ros.core.frame import Frame, Recording
from ruap_ros.outputs.result_records import ResultRecord
from ruap_ros.sources.images import is_image, read_image
from ruap_ros.sources.storage.bag_file import get_storage_suffix


def get_bag_path(file: Path) -> Path | None:
    """Return the bag that `file` belongs to: its rosbag2 directory, or itself. None if no bag."""
    suffix = get_storage_suffix(file)
    if not suffix:
        return None
    is_numbered = re.fullmatch(re.escape(file.absolute().parent.name) + r"_\d+\..*", file.name)
    has_metadata = (file.parent / "metadata.yaml").exists()
    return file.parent if suffix != ".bag" and (is_numbered or has_metadata) else file


class _Candidate(NamedTuple):
    """A file that `--footage` gave: a recording's first file, or one image."""

    path: Path
    recording: Recording
    frame: Frame | None = None


class SourceLocator:
    """Searches the `given` recordings, and then the path that a result record names.

    A file matches by the fingerprint of its content. Only results without one match by name.
    `open_path` returns the recordings of a video or a bag.
    """

    def __init__(
        self, open_path: Callable[[Path], Sequence[Recording]], given: Sequence[Recording] = ()
    ) -> None:
        self._open_path = open_path
        self._get_fingerprint = lru_cache(maxsize=4096)(compute_file_fingerprint)
        self._candidates_by_name: dict[str, list[_Candidate]] = defaultdict(list)
        self._candidates_by_fingerprint: dict[str, list[_Candidate]] | None = None
        for recording in given:
            for candidate in _list_candidates(recording):
                self._candidates_by_name[candidate.path.name].append(candidate)

    def find_recording(self, record: ResultRecord, results_directory: Path) -> Recording | None:
        """Return the recording of `record`, or None. An image has one only if it was given."""
        if candidate := self._find_given(record):
            return candidate.recording
        if is_image(Path(record.source)):
            return None
        path = self._find_file(record, results_directory)
        try:
            recordings = self._open_path(get_bag_path(path) or path) if path else ()
        except SourceError:
            return None
        return next((item for item in recordings if item.topic == record.topic), None)

    def find_image(self, record: ResultRecord, results_directory: Path) -> Frame | None:
        """Return the frame of `record`, whose source is an image file, or None."""
        if candidate := self._find_given(record):
            return candidate.frame
        path = self._find_file(record, results_directory)
        return Frame(name=path.name, decode=partial(read_image, path)) if path else None

    def _has_content(self, path: Path, record: ResultRecord) -> bool:
        expected = record.source_fingerprint
        return expected is None or self._get_fingerprint(path) == expected

    def _find_file(self, record: ResultRecord, results_directory: Path) -> Path | None:
        paths = _iter_possible_paths(Path(record.source), results_directory)
        return next((p for p in paths if p.is_file() and self._has_content(p, record)), None)

    def _find_given(self, record: ResultRecord) -> _Candidate | None:
        source = Path(record.source)
        named = self._candidates_by_name.get(source.name, [])
        matches = [item for item in named if self._has_content(item.path, record)]
        if not matches and record.source_fingerprint:
            matches = self._index_fingerprints().get(record.source_fingerprint, [])
        return max(
            (item for item in matches if item.recording.topic == record.topic),
            key=lambda item: _count_common_parts(source, item.path.absolute()),
            default=None,
        )

    def _index_fingerprints(self) -> dict[str, list[_Candidate]]:
        """Return the candidates by fingerprint, which finds the files that were renamed."""
        if self._candidates_by_fingerprint is None:
            index = self._candidates_by_fingerprint = defaultdict(list)
            for candidates in self._candidates_by_name.values():
                for candidate in candidates:
                    index[self._get_fingerprint(candidate.path)].append(candidate)
        return self._candidates_by_fingerprint


def _list_candidates(recording: Recording) -> list[_Candidate]:
    if not is_image(recording.files[0]):
        return [_Candidate(recording.files[0], recording)]
    return [
        _Candidate(frame.path, recording, frame)
        for frame in recording.frames()
        if frame.path and frame.path.is_file()
    ]


def _iter_possible_paths(source: Path, results_directory: Path) -> Iterator[Path]:
    """Yield `source` as seen from `results_directory`, from each parent, and from here.

    A relative `source` is from the directory in which `predict` ran, which is usually above its
    results. The paths stay relative, so that no output shows a path that the user did not type.
    """
    directory = results_directory
    for _ in results_directory.resolve().parts:
        path = directory / source
        normalized = Path(os.path.normpath(path))
        yield normalized if normalized.resolve() == path.resolve() else path
        directory /= os.pardir
    yield source


def _count_common_parts(first: Path, second: Path) -> int:
    """Return the number of trailing components that the two paths share."""
    pairs = zip(reversed(first.parts), reversed(second.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
