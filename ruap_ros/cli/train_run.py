"""The options that the `train` commands share, and the training run that they describe."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ruap_ros.cli.options import (
    CacheDirectory,
    CameraFile,
    End,
    Out,
    Overwrite,
    Sources,
    SpeedTopic,
    Split,
    Start,
    Topics,
)
from ruap_ros.core.frame import Recording
from ruap_ros.model.bundle import Bundle
from ruap_ros.sources.datasets.auxiliary_topics import AuxiliaryTopics
from ruap_ros.sources.datasets.camera_settings import apply_camera_settings
from ruap_ros.sources.datasets.catalog import TRAINING_SPLITS, open_recordings
from ruap_ros.sources.selection import Selection

if TYPE_CHECKING:
    from ruap_training.run import TrainingRun

MaxFrames = Annotated[int | None, typer.Option(min=2, help="Subsample to this many frames.")]
Terms = Annotated[
    list[str] | None,
    typer.Option("--terms", help="A condition of this data, for the result to carry. Repeatable."),
]


@dataclass(frozen=True)
class CommonOptions:
    """The arguments and options of every `train` command."""

    sources: Sources
    out: Out
    topic: Topics = None
    speed_topic: SpeedTopic = None
    split: Split = None
    camera: CameraFile = None
    start: Start = None
    end: End = None
    max_frames: MaxFrames = None
    cache: CacheDirectory = None
    terms: Terms = None
    overwrite: Overwrite = False

    @functools.cached_property
    def selection(self) -> Selection:
        """The validated camera settings, time range and speed topic."""
        return Selection.from_options(self.camera, self.start, self.end, self.speed_topic)


def add_common_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the fields of `CommonOptions` as options, in place of its first parameter."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        common = {field.name: arguments.pop(field.name) for field in fields(CommonOptions)}
        command(CommonOptions(**common), **arguments)

    sources, out, *common_parameters = inspect.signature(CommonOptions).parameters.values()
    _, *own_parameters = inspect.signature(command).parameters.values()
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in (sources, out, *own_parameters, *common_parameters)
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {one.name: one.annotation for one in parameters}
    return run_command


def create_run(
    command: str,
    options: CommonOptions,
    recipe_name: str,
    init: str | None,
    *,
    any_view: bool | None = None,
    lane_directories: Sequence[Path] | None = None,
    gaze_topic: str | None = None,
    depth_topic: str | None = None,
    depth_model: Path | None = None,
) -> "TrainingRun":
    """Open the sources, the recipe and the initial bundle of one call of `ruap train command`.

    Args:
        command: The subcommand's name.
        options: Its common options.
        recipe_name: A shipped recipe's name, or a YAML file.
        init: The initial bundle's name or directory.
        any_view: If False, frames that show no road are skipped. None if there is no such option.
        lane_directories: If not None, boxes and lane masks are read, also from these directories.
        gaze_topic: The bags' topic of gaze.
        depth_topic: The bags' topic of depth images.
        depth_model: MEDIRL's depth model, which is part of the run's identity.
    """
    from ruap_training.datasets.color_correction import apply_color_correction
    from ruap_training.datasets.road_views import filter_road_views
    from ruap_training.recipes.load import load_recipe

    overrides = {"sampling": {"max_frames": options.max_frames}} if options.max_frames else {}
    recipe = load_recipe(recipe_name, **overrides)
    bundle = Bundle.open(init) if init else None
    cameras = open_recordings(
        options.sources,
        options.split,
        TRAINING_SPLITS,
        boxes=lane_directories is not None,
        lane_directories=lane_directories or (),
        selection=options.selection,
    )
    auxiliary_topics = AuxiliaryTopics(gaze_topic, depth_topic)
    recordings = auxiliary_topics.select_cameras(cameras, options.topic or ())
    input_options = {
        "gaze_topic": gaze_topic,
        "depth_topic": depth_topic,
        "depth_model": depth_model,
        "any_view": any_view,
        "speed_topic": options.selection.speed_topic,
    }
    inputs = [f"{name} {value}" for name, value in input_options.items() if value]
    inputs += [one.key for one in recordings if one.key != one.name]
    if any_view is False:
        recordings = filter_road_views(recordings, options.selection.cameras)
    recordings = [apply_camera_settings(one) for one in recordings]
    # `train adapt` estimates the colour correction anew.
    if bundle and bundle.manifest.palette and command != "adapt":
        recordings = [apply_color_correction(one, bundle.manifest.palette) for one in recordings]
    # Imported last, so that a mistake in the options is reported before torch has loaded.
    from ruap_training.run import TrainingRun

    return TrainingRun(
        command=command,
        recordings=recordings,
        output_directory=options.out,
        recipe=recipe,
        initial_bundle=bundle,
        cache=options.cache,
        terms=options.terms or (),
        overwrite=options.overwrite,
        inputs=inputs,
    ).resolve_initial_bundle()


def open_photos(paths: Sequence[Path] | None) -> list[Recording]:
    """Open the training splits of `paths`, with any boxes, and with no camera settings."""
    return open_recordings(paths, None, TRAINING_SPLITS, boxes=True) if paths else []
