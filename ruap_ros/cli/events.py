"""`ruap events`: find the events in recordings or in saved results."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from ruap_ros.batch.segments import DEFAULT_SEGMENT_S
from ruap_ros.cli.options import (
    Backend,
    CameraFile,
    End,
    GazeTopic,
    Model,
    MovedSources,
    Out,
    Overwrite,
    Rate,
    RayAddress,
    SegmentSeconds,
    SpeedTopic,
    Split,
    Start,
    Topics,
    check_extras,
)
from ruap_ros.core.errors import RuapError, SourceError
from ruap_ros.core.skip_report import to_printable_text

_SOURCE_HELP = "Whatever predict takes, or a directory that predict has finished."
_MIN_RATE = 2.0
"""An event lasts half a second, and tracks end after a gap of one."""


def search_events(
    sources: Annotated[list[Path], typer.Argument(help=_SOURCE_HELP, metavar="SOURCE...")],
    out: Out,
    clips: Annotated[
        bool, typer.Option("--clips", help="Also write each event as MP4, with its overlay.")
    ] = False,
    bags: Annotated[
        bool, typer.Option("--bags", help="Also write each event as MCAP, with all of its topics.")
    ] = False,
    topic: Topics = None,
    gaze_topic: GazeTopic = None,
    speed_topic: SpeedTopic = None,
    moved_sources: MovedSources = None,
    camera: CameraFile = None,
    start: Start = None,
    end: End = None,
    rate: Rate = None,
    split: Split = None,
    model: Model = "default",
    backend: Backend = "auto",
    ray: RayAddress = None,
    segment: SegmentSeconds = DEFAULT_SEGMENT_S,
    overwrite: Overwrite = False,
) -> None:
    """Find where something happened, into DIR/events.csv and DIR/index.html. Needs no ROS."""
    from ruap_ros.batch.driver_gaze import check_gaze_topic
    from ruap_ros.batch.events_job import EVENTS_PAGE, EventsJob, EventsMerger
    from ruap_ros.batch.job import RunSettings
    from ruap_ros.batch.runner import run_job
    from ruap_ros.batch.saved_sources import open_saved_results, sort_sources
    from ruap_ros.sources.discovery import choose_cameras
    from ruap_ros.sources.selection import Selection

    check_extras(ray=ray is not None)
    selection = Selection.from_options(camera, start, end, speed_topic)
    settings = RunSettings(
        model=model, backend=backend, selection=selection, rate=rate, segment_s=segment
    )
    if rate and rate < _MIN_RATE:
        raise RuapError(f"--rate is {rate:g}, too low to find events; give at least {_MIN_RATE:g}")
    directories, recordings = sort_sources(sources, split)
    if recordings:
        gaze_name = gaze_topic and "/" + gaze_topic.strip("/")
        cameras = [one for one in recordings if not gaze_name or one.topic != gaze_name]
        if not cameras:
            raise SourceError(f"{sources[0]} has no camera besides --gaze-topic {gaze_topic}")
        recordings = choose_cameras(selection.select_recordings(cameras), topic or ())
    elif rate or speed_topic:
        option = "--rate" if rate else "--speed-topic"
        raise RuapError(f"{option} cannot change saved results; give it to ruap predict")
    saved_results = open_saved_results(directories, moved_sources or (), topic or (), selection)
    if gaze_topic:
        check_gaze_topic(gaze_topic, recordings, require_bag=not saved_results)
    job = EventsJob(clips=clips, bags=bags, gaze_topic=gaze_topic)
    merger = EventsMerger(job, saved_results)
    summary = run_job(
        job,
        merger.merge_shards,
        recordings,
        out,
        settings,
        overwrite=overwrite,
        ray_address=ray,
        other_inputs=directories,
    )
    frame_count = sum(recording.frame_count for recording in merger.recordings)
    kind_counts = Counter(event.kind for one in merger.recordings for event in one.events)
    kinds = ", ".join(f"{count} {kind}" for kind, count in kind_counts.most_common())
    typer.echo(
        f"{frame_count} frames of {len(merger.recordings)} recording(s)"
        f"{summary.describe_throughput() if recordings else ''}: {kinds or 'no events'}\n"
        f"{to_printable_text(str(out / EVENTS_PAGE))}"
    )
