"""`ruap predict` and `ruap extract`: the commands that turn a source into files."""

from enum import Enum
from typing import Annotated

import typer

from ruap_ros.batch.segments import DEFAULT_SEGMENT_S
from ruap_ros.cli.options import (
    Backend,
    CameraFile,
    DepthModel,
    DepthTopic,
    End,
    Model,
    Out,
    Overwrite,
    Rate,
    RayAddress,
    SegmentSeconds,
    Source,
    SpeedTopic,
    Split,
    Start,
    Topics,
    check_extras,
)
from ruap_ros.core.skip_report import to_printable_text


class ResultFormat(str, Enum):
    """The values of `--format`."""

    JSONL = "jsonl"
    PARQUET = "parquet"


def predict_source(
    source: Source,
    out: Out,
    topic: Topics = None,
    split: Split = None,
    camera: CameraFile = None,
    start: Start = None,
    end: End = None,
    rate: Rate = None,
    model: Model = "default",
    backend: Backend = "auto",
    result_format: Annotated[
        ResultFormat,
        typer.Option("--format", help="JSON lines with PNG files, or Parquet tables alone."),
    ] = ResultFormat.JSONL,
    video: Annotated[bool, typer.Option("--video", help="Also write the overlay as MP4.")] = False,
    bag: Annotated[
        bool, typer.Option("--bag", help="Also write the node's topics as MCAP.")
    ] = False,
    speed_topic: SpeedTopic = None,
    depth_topic: DepthTopic = None,
    depth_model: DepthModel = None,
    ray: RayAddress = None,
    segment: SegmentSeconds = DEFAULT_SEGMENT_S,
    overwrite: Overwrite = False,
) -> None:
    """Predict for every frame, into DIR/results.jsonl and DIR/heatmaps. Needs no ROS."""
    from ruap_ros.batch.job import RunSettings
    from ruap_ros.batch.predict_job import PredictJob
    from ruap_ros.batch.runner import run_job
    from ruap_ros.sources.datasets.auxiliary_topics import AuxiliaryTopics
    from ruap_ros.sources.datasets.catalog import open_recordings
    from ruap_ros.sources.selection import Selection

    job = PredictJob(parquet=result_format is ResultFormat.PARQUET, video=video, bag=bag)
    check_extras(ray=ray is not None, parquet=job.parquet)
    settings = RunSettings(
        model=model,
        backend=backend,
        selection=Selection.from_options(camera, start, end, speed_topic),
        depth_topic=depth_topic,
        depth_model=depth_model,
        rate=rate,
        segment_s=segment,
    )
    cameras = open_recordings([source], split, selection=settings.selection)
    recordings = AuxiliaryTopics(depth_topic=depth_topic).select_cameras(cameras, topic or ())
    summary = run_job(
        job, job.merge_shards, recordings, out, settings, overwrite=overwrite, ray_address=ray
    )
    typer.echo(
        f"{summary.frame_count} frames of {summary.recording_count} recording(s)"
        f"{summary.describe_throughput()}: {to_printable_text(str(out))}"
    )


def extract_images(
    source: Source,
    out: Out,
    topic: Topics = None,
    split: Split = None,
    camera: CameraFile = None,
    start: Start = None,
    end: End = None,
    rate: Annotated[
        float, typer.Option(min=0.001, help="Frames a second, as in the recipe.")
    ] = 3.0,
    speed_topic: SpeedTopic = None,
) -> None:
    """Write the frames that training samples as images, for an outside teacher or for labelling."""
    from ruap_ros.sources.datasets.catalog import TRAINING_SPLITS, open_sources
    from ruap_ros.sources.selection import Selection
    from ruap_training.datasets.frame_export import extract_frames

    selection = Selection.from_options(camera, start, end, speed_topic)
    recordings = open_sources([source], topic or (), split, TRAINING_SPLITS, selection=selection)
    frame_count = extract_frames(recordings, out, rate)
    typer.echo(f"{frame_count} frames: {to_printable_text(str(out))}")
