"""The per-recording task of `ruap events`: detect its events and write their files."""

from contextlib import closing
from pathlib import Path

from ruap_ros.analysis.events.event import RecordingEvents
from ruap_ros.analysis.events.finder import WHOLE_RECORDING, find_events
from ruap_ros.analysis.events.recording_results import GazeReader, RecordingResults
from ruap_ros.outputs.events.event_bags import write_event_bags
from ruap_ros.outputs.events.media import EventMediaWriter


def extract_events(
    results: RecordingResults,
    output_directory: Path,
    *,
    file_prefix: str = "",
    clips: bool = False,
    bags: bool = False,
    gaze: GazeReader | None = None,
    time_range: tuple[float, float] = WHOLE_RECORDING,
) -> RecordingEvents:
    """Return the events of one recording, and write a thumbnail for each.

    Args:
        results: The recording and its per-frame results.
        output_directory: Receives the subdirectories `thumbnails`, `clips` and `bags`.
        file_prefix: The start of every file name, which must differ between calls.
        clips: Also write an MP4 file for each event.
        bags: Also write an MCAP file for each event, if the recording is a bag.
        gaze: The driver's gaze, which adds the kind `missed`.
        time_range: Keep the events that start in this range of seconds from the recording's start.
    """
    with closing(EventMediaWriter(output_directory, file_prefix, clips=clips)) as media_writer:
        found = find_events(results, media_writer, gaze, time_range)
    if bags:
        write_event_bags(found.events, results, output_directory, file_prefix)
    return found
