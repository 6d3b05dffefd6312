"""`ruap events` as a job: each task's events and media, and the table and page of them all."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ruap_ros.analysis.events.event import Event, RecordingEvents, TimeSpan, merge_segments
from ruap_ros.analysis.events.recording_results import RecordingResults
from ruap_ros.batch.driver_gaze import open_gaze_reader
from ruap_ros.batch.inference import SegmentInference
from ruap_ros.batch.job import PublishedFiles
from ruap_ros.batch.segments import Segment
from ruap_ros.batch.shards import Shard, ShardStore
from ruap_ros.core.fingerprint import hash_values
from ruap_ros.core.frame import Recording
from ruap_ros.outputs.events.event_bags import BAGS
from ruap_ros.outputs.events.extraction import extract_events
from ruap_ros.outputs.events.media import CLIPS, THUMBNAILS
from ruap_ros.outputs.events.page import write_events_page
from ruap_ros.outputs.events.saved import SavedResults
from ruap_ros.outputs.events.source_locator import get_bag_path
from ruap_ros.outputs.events.table import write_event_table

EVENTS_TABLE = "events.csv"
EVENTS_PAGE = "index.html"
_EVENTS_ADAPTER = TypeAdapter(RecordingEvents)
_MAX_SLUG_LENGTH = 40


@dataclass(frozen=True, kw_only=True)
class EventsJob:
    """Writes events.csv, the page and thumbnails; on request `clips` and `bags`."""

    clips: bool = False
    bags: bool = False
    gaze_topic: str | None = None
    command: str = "events"
    last_file: str = EVENTS_TABLE
    continues_ids: bool = False

    def list_output_names(self, recordings: Sequence[Recording]) -> list[str]:
        """Return the top-level files and directories that a run writes."""
        names = [EVENTS_TABLE, EVENTS_PAGE, THUMBNAILS]
        if self.clips:
            names.append(CLIPS)
        if self.bags:
            names.append(BAGS)
        return names

    def write_shard(self, inference: SegmentInference, directory: Path) -> Any:
        """Write the media of the events that start in one segment, and return those events."""
        recording = inference.recording
        with closing(inference.iter_results()) as frames:
            results = RecordingResults(
                name=recording.name,
                topic=recording.topic,
                frames=frames,
                recording=recording,
                bag=get_bag_path(recording.files[0]),
            )
            prefix = _build_file_prefix(results, str(recording.files[0]), inference.segment.index)
            events = self.extract_events(results, directory, prefix, inference.segment)
        return _EVENTS_ADAPTER.dump_python(events)

    def extract_events(
        self, results: RecordingResults, directory: Path, file_prefix: str, segment: Segment
    ) -> RecordingEvents:
        """Return the events of `results` that start in `segment`, with media in `directory`."""
        return extract_events(
            results,
            directory,
            file_prefix=file_prefix,
            clips=self.clips,
            bags=self.bags,
            gaze=open_gaze_reader(results, self.gaze_topic),
            time_range=(segment.start_s, segment.end_s),
        )


@dataclass
class EventsMerger:
    """Writes the table and the page of `job`, from its shards and from `saved_results`.

    Saved results need no model, so they are searched here, on every run.
    """

    job: EventsJob
    saved_results: Sequence[SavedResults] = ()
    recordings: list[RecordingEvents] = field(default_factory=list)
    """The events of every recording, once `merge_shards` has run."""

    def merge_shards(
        self, shards: Sequence[Shard], store: ShardStore, staging_directory: Path
    ) -> PublishedFiles:
        """Write the table and the page to `staging_directory`. Media keep their shards' names."""
        self.recordings = list(self._search_saved_results(staging_directory, bool(shards)))
        segments: list[list[RecordingEvents]] = []
        for shard in shards:
            if shard.segment_index == 0:
                segments.append([])
            segment = _EVENTS_ADAPTER.validate_python(shard.marker.result)
            if segment.is_stills:
                # On the page's timeline each still takes one second, counted within its task.
                _shift_times(segment, sum(earlier.frame_count for earlier in segments[-1]))
            segments[-1].append(segment)
        self.recordings += map(merge_segments, segments)
        write_event_table(staging_directory / EVENTS_TABLE, self.recordings)
        write_events_page(staging_directory / EVENTS_PAGE, self.recordings)
        return {shard.key: {name: name for name in shard.marker.files} for shard in shards}

    def _search_saved_results(self, directory: Path, has_shards: bool) -> Iterator[RecordingEvents]:
        prefix_counts: Counter[str] = Counter()
        for saved in self.saved_results:
            for results in saved.iter_recordings():
                first = next(results.frames)
                prefix = _build_file_prefix(results, first.source, 0)
                prefix_counts[prefix] += 1
                # Other results, or a shard, may be of a recording with the same name and path.
                if prefix_counts[prefix] > 1 or has_shards:
                    prefix += f"saved{prefix_counts[prefix]}_"
                all_results = replace(results, frames=chain([first], results.frames))
                yield self.job.extract_events(all_results, directory, prefix, Segment())


def _shift_times(recording: RecordingEvents, offset_s: float) -> None:
    """Move the timeline of `recording`, and its events on it, later by `offset_s`."""
    items: list[RecordingEvents | Event] = [recording, *recording.events]
    for item in items:
        if item.times:
            item.times = TimeSpan(item.times.start + offset_s, item.times.end + offset_s)


def _build_file_prefix(results: RecordingResults, source: str, segment_index: int) -> str:
    """Return the start of the names of a segment's media, which no other recording affects."""
    slug = re.sub("[^A-Za-z0-9]+", "-", results.name).strip("-")[-_MAX_SLUG_LENGTH:].lstrip("-")
    digest = hash_values(results.name, source, results.topic)[:8]
    return f"{slug or 'recording'}_{digest}_{segment_index}_"
