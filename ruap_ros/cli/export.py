"""`ruap export`: saved results as a COCO data set."""

from pathlib import Path
from typing import Annotated

import typer

from ruap_ros.cli.options import CameraFile, End, MovedSources, Out, Overwrite, Rate, Start, Topics
from ruap_ros.core.errors import SourceError
from ruap_ros.core.output_directory import OutputDirectory
from ruap_ros.core.skip_report import to_printable_text


def export_results(
    results: Annotated[
        Path, typer.Argument(help="A directory that predict wrote.", metavar="RESULTS")
    ],
    out: Out,
    events: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV", help="Only the frames of these events: events.csv or a review."
        ),
    ] = None,
    rate: Rate = None,
    topic: Topics = None,
    start: Start = None,
    end: End = None,
    moved_sources: MovedSources = None,
    camera: CameraFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Write frames and their predicted boxes as a COCO data set, to correct and to train on."""
    from ruap_ros.batch.job import check_rate
    from ruap_ros.batch.saved_sources import open_saved_results
    from ruap_ros.outputs import coco_export
    from ruap_ros.outputs.result_layout import find_results_directories
    from ruap_ros.sources.selection import Selection

    check_rate(rate)
    directories = find_results_directories(results)
    if not directories:
        raise SourceError(f"{results} holds no results; give a directory that ruap predict wrote")
    selection = Selection.from_options(camera, start, end)
    saved_results = open_saved_results(directories, moved_sources or (), topic or (), selection)
    event_filter = coco_export.EventFilter(events) if events else None
    names = [coco_export.IMAGES_DIRECTORY, coco_export.ANNOTATIONS_DIRECTORY]
    output = OutputDirectory(out, "export", overwrite=overwrite)
    with (
        output.acquire_lock(names, [results, *(moved_sources or ())]),
        output.stage_files(last=coco_export.ANNOTATIONS_DIRECTORY) as staging_directory,
    ):
        writer = coco_export.CocoWriter(staging_directory)
        for saved in saved_results:
            for recording in saved.iter_recordings():
                writer.add_frames(recording.frames, event_filter, rate)
        if event_filter:
            event_filter.report_unmatched_sources()
        if not writer.images:
            raise SourceError(
                f"{results} gives no frame to export; check --events, or say with --footage where "
                "its source is now"
            )
        writer.write_annotations()
    typer.echo(
        f"{len(writer.images)} frames with {len(writer.annotations)} boxes: "
        f"{to_printable_text(str(out))}"
    )
