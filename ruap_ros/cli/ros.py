"""The commands that use ROS 2."""

import json
import logging
import os
import shlex
from dataclasses import asdict, replace
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from ruap_ros.cli.options import (
    Backend,
    CameraFile,
    End,
    Model,
    Overwrite,
    Source,
    SpeedTopic,
    Split,
    Start,
    Topics,
    require_extra,
)
from ruap_ros.core.files import check_paths_unused
from ruap_ros.core.frame import Recording
from ruap_ros.core.progress import track_progress
from ruap_ros.node import middleware
from ruap_ros.sources.selection import Selection
from ruap_ros.sources.topics import DEFAULT_CAMERA, resolve_topic_name, sanitize_topic_name

_logger = logging.getLogger(__name__)


def node(context: typer.Context) -> None:
    """Run the attention node, as `ros2 run ruap_ros attention_node` does.

    Example: `ruap node --ros-args -p image_topics:=/front/image_raw -p backend:=cpu`
    """
    with require_extra("ros"):
        from ruap_ros.node.attention import run_node

    run_node(context.args)


def _apply_settings(recording: Recording) -> Recording:
    """Return `recording` with its frames cropped and rotated, to be published as `rgb8`."""
    from ruap_ros.sources.datasets.camera_settings import apply_camera_settings

    camera = recording.camera
    if camera.height or camera.ignore:
        _logger.warning("no topic carries height or ignore; give them to the node in camera_files")
    if camera.crop or camera.rotate or camera.bits or camera.fov:
        return replace(apply_camera_settings(recording), message_type=None)
    return recording


def play(
    source: Source,
    topic: Annotated[
        list[str] | None,
        typer.Option(
            help="A camera topic of the bag; repeatable. For other sources, where to publish."
        ),
    ] = None,
    also: Annotated[
        list[str] | None,
        typer.Option(help="Another topic of the bag, such as detections or gaze. Repeatable."),
    ] = None,
    speed_topic: Annotated[
        str | None,
        typer.Option(metavar="TOPIC", help="The bag's odometry or twist to play. Default: none."),
    ] = None,
    split: Split = None,
    camera: CameraFile = None,
    start: Start = None,
    end: End = None,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end.")] = False,
    speed: Annotated[float, typer.Option(min=0.001, help="Multiple of the recorded rate.")] = 1.0,
    clock: Annotated[
        bool, typer.Option("--clock", help="Publish /clock, for use_sim_time.")
    ] = False,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for a subscriber first.")
    ] = 3.0,
) -> None:
    """Publish a source's frames at their recorded rate. A bag keeps its topics and headers.

    With --camera, frames are published cropped and upright, with `fov` as their camera_info.
    """
    from ruap_ros.sources.datasets.catalog import open_recordings
    from ruap_ros.sources.discovery import choose_cameras, open_with_following_parts

    with require_extra("ros"):
        from ruap_ros.node.auxiliary_topics import check_topics, list_speed_topics
        from ruap_ros.node.player import open_player
        from ruap_ros.node.playlist import Playlist

    selection = Selection.from_options(camera, start, end, speed_topic)
    recordings = open_recordings([source], split, selection=selection)
    if end is not None and source.is_file() and not recordings[0].dataset:
        # An event of a split drive may end in a later part than the one that it starts in.
        recordings = selection.select_recordings(open_with_following_parts(source))
    topics = topic or []
    default_topic = DEFAULT_CAMERA
    if len(topics) == 1 and not any(recording.topic for recording in recordings):
        default_topic = topics.pop()
    recordings = choose_cameras(recordings, topics)
    auxiliary_topics = [sanitize_topic_name(name) for name in also or ()]
    if speed_topic:
        for recording in recordings:
            auxiliary_topics += list_speed_topics([recording])
    check_topics(recordings, auxiliary_topics)
    if camera:
        recordings = [_apply_settings(recording) for recording in recordings]
    playlist = Playlist(
        recordings,
        resolve_topic_name(default_topic),
        auxiliary_topics=auxiliary_topics,
        has_applied_settings=bool(camera),
    )
    with open_player(clock=clock) as player:
        published_topics = [*playlist.image_topics, *playlist.get_auxiliary_types()]
        _logger.info("publishing on %s", ", ".join(published_topics))
        player.advertise_topics(playlist, wait)
        frames = player.play_frames(playlist, speed, loop=loop)
        for _ in track_progress(frames, "Playing", None if loop else playlist.frame_count):
            pass


def _choose_video_path(requested_path: Path | None, *, overwrite: bool) -> Path:
    """Return `requested_path`, or else the first unused one of ruap_demo.mp4, ruap_demo_2.mp4..."""
    if requested_path is None:
        paths = (Path(f"ruap_demo_{n}.mp4" if n > 1 else "ruap_demo.mp4") for n in count(1))
        return next(path for path in paths if overwrite or not path.exists())
    if not overwrite or requested_path.is_dir():
        check_paths_unused(requested_path)
    return requested_path


def demo(
    source: Annotated[
        Path | None,
        typer.Argument(
            help="A bag, video or directory. Default: a synthetic drive.", metavar="[SOURCE]"
        ),
    ] = None,
    topic: Topics = None,
    speed_topic: SpeedTopic = None,
    split: Split = None,
    camera: CameraFile = None,
    start: Start = None,
    end: End = None,
    model: Model = "default",
    backend: Backend = "auto",
    out: Annotated[
        Path | None, typer.Option(help="The overlay video. Default: ruap_demo.mp4.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Play a source through the node over ROS 2, on this machine only, and write the overlay.

    Where rclpy is not installed, the same video is written without the node.
    """
    from ruap_ros.model.backends.factory import load_backend
    from ruap_ros.model.bundle import Bundle
    from ruap_ros.node.offline_demo import run_offline_demo
    from ruap_ros.sources.datasets.catalog import open_sources
    from ruap_ros.sources.synthetic import create_synthetic_drive

    selection = Selection.from_options(camera, start, end, speed_topic)
    if source:
        recordings = open_sources([source], topic or (), split, selection=selection)
    else:
        recordings = selection.select_recordings([create_synthetic_drive()])
    video_path = _choose_video_path(out, overwrite=overwrite)
    _logger.info("playing %s", source or "a synthetic drive")
    if find_spec("rclpy"):
        # Refuse a bad model or back end here, in one line, and not in the node's log.
        load_backend("cpu" if backend == "auto" else backend, Bundle.open(model), threads=1)
        middleware.isolate_discovery()
        with require_extra("ros"):
            from ruap_ros.node.demo import run_demo

        summary = run_demo(recordings, video_path, model, backend)
    else:
        summary = run_offline_demo(recordings, video_path, model, backend)
    typer.echo(f"{summary}\nOverlay video: {video_path}")


def dds_profile() -> None:
    """Print the line that gives a shell the Fast DDS profile for large frames.

    Run `eval "$(ruap dds-profile)"` where the camera starts, after setting any discovery range.
    """
    path = shlex.quote(str(middleware.get_profile_path(os.environ)))
    typer.echo("export " + " ".join(f"{name}={path}" for name in middleware.PROFILE_VARIABLES))


def launch_plan(request: str, rviz_template: Path) -> None:
    """Print what attention.launch.py should start for `request`. Both are JSON."""
    # This package's own processes configure their transport themselves.
    rviz_environment = middleware.get_profile_variables(os.environ)
    # The temporary node that reads the parameters must not appear in the vehicle's graph.
    middleware.isolate_discovery()
    with require_extra("ros"):
        from ruap_ros.node.launch_plan import build_launch_plan

    plan = build_launch_plan(rviz_template=rviz_template, **json.loads(request))
    typer.echo(json.dumps(asdict(plan) | {"rviz_environment": rviz_environment}))
