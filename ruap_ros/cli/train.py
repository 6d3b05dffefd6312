"""`ruap train ...`"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ruap_ros.cli.options import DepthModel, DepthTopic, GazeTopic, require_extra
from ruap_ros.cli.train_run import CommonOptions, add_common_options, create_run, open_photos
from ruap_ros.core.errors import RuapError
from ruap_ros.core.output_directory import OutputDirectory
from ruap_ros.sources.datasets.camera_settings import apply_camera_settings
from ruap_ros.sources.datasets.catalog import TRAINING_SPLITS, open_sources

app = typer.Typer(help="Train a model. Run the same command again to resume.", no_args_is_help=True)

RecipeName = Annotated[
    str,
    typer.Option("--recipe", help="default, quick, paper, supervised and others, or a YAML file."),
]
InitialModel = Annotated[
    str, typer.Option("--init", help="The model to start from: a shipped name, or a directory.")
]
AnyView = Annotated[
    bool,
    typer.Option("--any-view", help="Keep the frames in which the shipped model sees no road."),
]
LaneDirectories = Annotated[
    list[Path] | None,
    typer.Option(
        "--lanes", metavar="DIR", help="Lane masks, as PNGs named like the frames. Repeatable."
    ),
]
_OTHERS_OPTION = typer.Option("--others", help="Photos or videos of no road. Repeatable.")


@app.callback()
def _enable_huge_pages() -> None:
    # Torch reads this as it loads. Without it, page faults take a quarter of labelling on a CPU.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@app.command("adapt")
@add_common_options
def run_adapt(
    options: CommonOptions,
    recipe: RecipeName = "adapt",
    init: InitialModel = "default",
    any_view: AnyView = False,
) -> None:
    """Adapt objects, attention and the decision to your camera, from a few minutes of driving."""
    with require_extra("train"):
        run = create_run("adapt", options, recipe, init, any_view=any_view)
        from ruap_training.adapt.train import adapt_model

    model, report = adapt_model(run)
    typer.echo(f"{report}\nModel: {model}")


@app.command("network")
@add_common_options
def run_network(
    options: CommonOptions,
    lanes: LaneDirectories = None,
    close_ups: Annotated[
        list[Path] | None,
        typer.Option("--close-ups", help="Photos of road users and signs. Repeatable."),
    ] = None,
    others: Annotated[list[Path] | None, _OTHERS_OPTION] = None,
    recipe: RecipeName = "network",
    init: InitialModel = "default",
    any_view: AnyView = False,
) -> None:
    """Train the shared backbone with all heads into DIR/model, from frames with lane masks."""
    with require_extra("train"):
        run = create_run(
            "network", options, recipe, init, any_view=any_view, lane_directories=lanes or ()
        )
        from ruap_training.multitask.train import FRAME_LONG_SIDE, ExtraSources, train_network

    extras = ExtraSources(open_photos(close_ups), open_photos(others))
    typer.echo(f"Model: {train_network(replace(run, long_side=FRAME_LONG_SIDE), extras)}")


@app.command("attention")
@add_common_options
def run_attention(
    options: CommonOptions,
    recipe: RecipeName = "default",
    init: Annotated[
        str | None, typer.Option(help="A model to start from. Default: ImageNet weights.")
    ] = None,
    any_view: AnyView = False,
) -> None:
    """Train the attention branch into DIR/model, with no eye tracker."""
    with require_extra("train"):
        run = create_run("attention", options, recipe, init, any_view=any_view)
        from ruap_training.attention.train import train_attention

    typer.echo(f"Model: {train_attention(run)}")


@app.command("objects")
@add_common_options
def run_objects(
    options: CommonOptions,
    recipe: RecipeName = "default",
    init: InitialModel = "default",
    lanes: LaneDirectories = None,
    any_view: AnyView = False,
) -> None:
    """Train the objects head into DIR/model: on boxes.csv, COCO or YOLO labels, or on none."""
    with require_extra("train"):
        run = create_run(
            "objects", options, recipe, init, any_view=any_view, lane_directories=lanes or ()
        )
        from ruap_training.objects.train import train_objects

    typer.echo(f"Model: {train_objects(run)}")


@app.command("decision")
@add_common_options
def run_decision(
    options: CommonOptions,
    recipe: RecipeName = "default",
    init: InitialModel = "default",
    lanes: LaneDirectories = None,
    any_view: AnyView = False,
) -> None:
    """Train a decision head into DIR/model: on BDD-OIA, a labels.csv, or by rule on any frames."""
    with require_extra("train"):
        run = create_run(
            "decision", options, recipe, init, any_view=any_view, lane_directories=lanes or ()
        )
        from ruap_training.decision.train import train_decision

    typer.echo(f"Model: {train_decision(run)}")


@app.command("medirl")
@add_common_options
def run_medirl(
    options: CommonOptions,
    recipe: RecipeName = "default",
    init: InitialModel = "default",
    gaze_topic: GazeTopic = None,
    depth_topic: DepthTopic = None,
    depth_model: DepthModel = None,
    any_view: AnyView = False,
) -> None:
    """Train MEDIRL into DIR/model: on people's scanpaths, or on ones sampled from RUAP's maps."""
    with require_extra("train"):
        run = create_run(
            "medirl",
            options,
            recipe,
            init,
            any_view=any_view,
            gaze_topic=gaze_topic,
            depth_topic=depth_topic,
            depth_model=depth_model,
        )
        from ruap_training.medirl.train import train_medirl

    typer.echo(f"Model: {train_medirl(run, depth_model)}")


@app.command("view")
@add_common_options
def run_view(
    options: CommonOptions,
    others: Annotated[list[Path], _OTHERS_OPTION],
    recipe: RecipeName = "default",
    init: InitialModel = "default",
) -> None:
    """Train the view head into DIR/model: SOURCE is what counts as a road, seen upright."""
    with require_extra("train"):
        run = create_run("view", options, recipe, init)
        from ruap_training.view.train import train_view

    typer.echo(f"Model: {train_view(run, open_sources(others))}")


@app.command("teacher")
@add_common_options
def run_teacher(
    options: CommonOptions,
    backbone: Annotated[
        str, typer.Option(help="The frozen network: dinov2 or resnet50.")
    ] = "dinov2",
    masks: Annotated[
        Path | None,
        typer.Option(help="Fit the road-layout readout on these masks, instead of saliency."),
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the frames.")] = 8,
) -> None:
    """Fit a teacher, a small readout on a frozen backbone, on images with fixations."""
    with require_extra("train"):
        from ruap_training.cache import Cache
        from ruap_training.teachers.backbones import BACKBONES
        from ruap_training.teachers.fit import fit_readout

    if backbone not in BACKBONES:
        raise RuapError(f"--backbone is {backbone!r}; choose one of {', '.join(BACKBONES)}")
    cameras = open_sources(
        options.sources,
        options.topic or (),
        options.split,
        TRAINING_SPLITS,
        selection=options.selection,
    )
    if masks and any(one.camera.crop or one.camera.rotate for one in cameras):
        raise RuapError("--masks are not cropped or rotated; leave crop and rotate out of --camera")
    path = options.out / f"{'layout' if masks else backbone}.safetensors"
    output = OutputDirectory(options.out, path.stem, overwrite=options.overwrite)
    with output.acquire_lock([path.name]):
        loss = fit_readout(
            [apply_camera_settings(one) for one in cameras],
            path,
            Cache(options.cache or options.out / "cache"),
            backbone=BACKBONES[backbone],
            mask_directory=masks,
            terms=options.terms or (),
            epochs=epochs,
            max_frames=options.max_frames,
        )
    typer.echo(f"Teacher: {path} (validation loss {loss:.3f})")
