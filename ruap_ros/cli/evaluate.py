"""`ruap evaluate` and `ruap corrupt`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from ruap_ros.cli.options import (
    Backend,
    CacheDirectory,
    CameraFile,
    DepthModel,
    DepthTopic,
    End,
    GazeTopic,
    Out,
    Overwrite,
    Source,
    SpeedTopic,
    Split,
    Start,
    Topics,
    require_extra,
)
from ruap_ros.core.skip_report import to_printable_text
from ruap_ros.sources.selection import Selection

_log = logging.getLogger(__name__)

Severity = Annotated[int, typer.Option(min=1, max=5, help="The severity of the corruptions.")]
Seed = Annotated[int, typer.Option(min=0, help="The seed of the corruptions.")]
StandIns = Annotated[
    list[str] | None,
    typer.Option(
        "--stand-in", metavar="KIND=ONNX", help="An image-to-image model for one corruption."
    ),
]


def evaluate(
    source: Source,
    out: Out,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A model, teacher:NAME, teachers:RECIPE or maps:DIR. Repeatable."),
    ] = None,
    reference: Annotated[
        str | None, typer.Option(help="The model for differences and mCD. Default: the first.")
    ] = None,
    lanes: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="PNG lane masks, named like the images. Repeatable."),
    ] = None,
    topic: Topics = None,
    speed_topic: SpeedTopic = None,
    gaze_topic: GazeTopic = None,
    depth_topic: DepthTopic = None,
    depth_model: DepthModel = None,
    split: Split = None,
    camera: CameraFile = None,
    start: Start = None,
    end: End = None,
    rate: Annotated[
        float | None,
        typer.Option(
            min=0.001,
            help="Frames a second. Default: all; 3 for gaze datasets, 10 for clips with boxes.",
        ),
    ] = None,
    corruptions: Annotated[
        bool, typer.Option("--corruptions", help="Also score corrupted frames.")
    ] = False,
    severity: Severity = 2,
    seed: Seed = 0,
    stand_in: StandIns = None,
    teachers: Annotated[
        int,
        typer.Option(
            min=0, metavar="N", help="Compare with teachers, detector and rules on N frames."
        ),
    ] = 0,
    paper_protocol: Annotated[
        bool, typer.Option("--paper-protocol", help="Keep frames whose gaze is all zero.")
    ] = False,
    backend: Backend = "auto",
    cache: CacheDirectory = None,
    overwrite: Overwrite = False,
) -> None:
    """Score models on a labeled or unlabeled source, into DIR/report.html and DIR/metrics.json."""
    with require_extra("eval"):
        from ruap_training.evaluation.report import REPORT_FILE, list_warnings
        from ruap_training.evaluation.request import Request, run_request
        from ruap_training.evaluation.robustness import Corrupter
        from ruap_training.evaluation.terminal_summary import format_summary_lines

    request = Request(
        source=source,
        models=model or ["default"],
        reference=reference,
        topics=topic or (),
        gaze_topic=gaze_topic,
        depth_topic=depth_topic,
        depth_model=depth_model,
        lane_directories=lanes or (),
        split=split,
        selection=Selection.from_options(camera, start, end, speed_topic),
        rate=rate,
        corrupter=Corrupter.from_options(severity, seed, stand_in or ()) if corruptions else None,
        teachers=teachers,
        paper_protocol=paper_protocol,
        backend=backend,
        cache=cache or out / "cache",
    )
    with require_extra("train"):
        summary = run_request(request, out, overwrite=overwrite)
    for warning in list_warnings(summary):
        _log.warning("%s", warning)
    last_line = f"{summary['frames']} frames. Report: {out / REPORT_FILE}"
    for line in (*format_summary_lines(summary), last_line):
        typer.echo(to_printable_text(line))


def corrupt(
    source: Source,
    out: Out,
    topic: Topics = None,
    split: Split = None,
    camera: CameraFile = None,
    start: Start = None,
    end: End = None,
    rate: Annotated[float, typer.Option(min=0.001, help="Frames a second to keep.")] = 3.0,
    severity: Severity = 2,
    seed: Seed = 0,
    stand_in: StandIns = None,
) -> None:
    """Write a source, clean and under six corruptions, in DriverAttention-C's layout."""
    from ruap_ros.sources.datasets.catalog import open_sources
    from ruap_training.datasets.frame_export import write_corrupted
    from ruap_training.evaluation.robustness import Corrupter

    corrupter = Corrupter.from_options(severity, seed, stand_in or ())
    selection = Selection.from_options(camera, start, end)
    recordings = open_sources([source], topic or (), split, selection=selection)
    frame_count = write_corrupted(recordings, out, corrupter, rate)
    typer.echo(to_printable_text(f"{frame_count} frames, each in seven versions: {out}"))
