"""The recordings of a finished `predict` directory, read without running the model."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from ruap_ros.analysis.events.recording_results import RecordingResults
from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.frame import Frame, Recording
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import Prediction
from ruap_ros.core.progress import track_progress
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.outputs.events.source_locator import SourceLocator, get_bag_path
from ruap_ros.outputs.result_records import ResultRecord, read_records
from ruap_ros.sources.images import is_image
from ruap_ros.sources.selection import Selection, trim_recording

_FRAME_NUMBER = re.compile(r"/\d{6,}$")
_MAX_WIDTH_ERROR = 8
"""In pixels. The width of a JPEG that was decoded at a reduced size is rounded."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedResults:
    """The results in `directory`, limited to the cameras `topics` and the times of `selection`."""

    directory: Path
    locator: SourceLocator
    topics: Sequence[str]
    selection: Selection

    def iter_recordings(self) -> Iterator[RecordingResults]:
        """Yield each recording's results. Raises SourceError if no frame is selected."""
        _log.info("reading the results in %s; the model is not run on them again", self.directory)
        requested_topics = {"/" + topic.strip("/ ") for topic in self.topics}
        stored_topics = set()
        is_empty = True
        for (_, topic, _), records in groupby(read_records(self.directory), _get_recording_key):
            if topic:
                stored_topics.add(topic)
            if topic and requested_topics and topic not in requested_topics:
                continue
            selected = filter(self._is_in_time_range, records)
            if first := next(selected, None):
                is_empty = False
                yield self._open_recording(first, chain([first], selected))
        if is_empty:
            cameras = f" (its cameras are {', '.join(sorted(stored_topics))})"
            raise SourceError(
                f"{self.directory} has no frame to search{cameras if stored_topics else ''}; "
                "check any --topic, --start and --end, or run ruap predict again"
            )

    def _is_in_time_range(self, record: ResultRecord) -> bool:
        start = self.selection.start
        end = self.selection.end
        if record.elapsed is None:
            return start is None and end is None
        return (start or 0) <= record.elapsed + 1e-6 < (end or math.inf)

    def _open_recording(
        self, first: ResultRecord, records: Iterable[ResultRecord]
    ) -> RecordingResults:
        source = Path(first.source)
        recording = self.locator.find_recording(first, self.directory)
        if is_image(source):
            name = source.parent.name or "images"
        else:
            name = _FRAME_NUMBER.sub("", first.name)
        return RecordingResults(
            name=name,
            topic=first.topic,
            frames=track_progress(self._iter_results(first, records, recording), name, None),
            recording=recording,
            bag=get_bag_path(recording.files[0] if recording else source),
            end_time=self.selection.end,
        )

    def _iter_results(
        self, first: ResultRecord, records: Iterable[ResultRecord], recording: Recording | None
    ) -> Iterator[FrameResult]:
        is_images = is_image(Path(first.source))
        frames: Iterator[Frame] = iter(())
        if recording and not is_images:
            frames = trim_recording(recording, first.elapsed or None).frames()
        missing_count = 0
        for record in records:
            if is_images:
                frame = self.locator.find_image(record, self.directory)
            else:
                frame = _find_frame(frames, record)
            missing_count += frame is None
            yield self._build_result(record, frame)
        record_skipped_item(
            "images of frames whose source was not found",
            f"{first.source} has moved or changed; say where it is with --footage",
            missing_count,
        )

    def _build_result(self, record: ResultRecord, frame: Frame | None) -> FrameResult:
        prediction = record.load_prediction(self.directory)
        return FrameResult(
            prediction=prediction,
            topic=record.topic,
            source=record.source,
            stamp=record.stamp,
            elapsed=record.elapsed,
            speed=record.speed,
            position=record.position,
            frame=frame,
            load_image=partial(_decode_image, frame, prediction) if frame else None,
        )


def _get_recording_key(record: ResultRecord) -> tuple[Path, str | None, str | None]:
    source = Path(record.source)
    if is_image(source):
        return source.parent, record.topic, None
    return source, record.topic, record.source_fingerprint


def _find_frame(frames: Iterator[Frame], record: ResultRecord) -> Frame | None:
    """Advance `frames` to that of `record`: the same stamp and, since stamps repeat, number."""
    number = _FRAME_NUMBER.search(record.name)
    for frame in frames:
        has_other_number = (
            number and _FRAME_NUMBER.search(frame.name) and not frame.name.endswith(number[0])
        )
        if frame.seconds == record.stamp and not has_other_number:
            return frame
    return None


def _decode_image(frame: Frame, prediction: Prediction) -> Pixels:
    rgb = frame.decode()
    if prediction.regions and abs(rgb.shape[1] - prediction.size[0]) > _MAX_WIDTH_ERROR:
        raise FrameError(
            f"frame {frame.name} has width {rgb.shape[1]}, but its result has width "
            f"{prediction.size[0]}"
        )
    return rgb
