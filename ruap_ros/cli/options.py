"""Command-line arguments and options that several commands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ruap_ros.core.errors import RuapError, format_install_hint

_SOURCE = "A bag (ROS 1 or 2), a video, an image, a directory of these, or a dataset as downloaded."

Source = Annotated[Path, typer.Argument(help=_SOURCE, metavar="SOURCE")]
Sources = Annotated[list[Path], typer.Argument(help=_SOURCE, metavar="SOURCE...")]
Out = Annotated[Path, typer.Option(help="The output directory.", metavar="DIR")]
Topics = Annotated[
    list[str] | None, typer.Option("--topic", help="A camera topic of the bag. Repeatable.")
]
CameraFile = Annotated[
    Path | None,
    typer.Option(
        "--camera",
        metavar="FILE",
        help="A YAML file with any of rotate, crop, fov, height, bits and ignore.",
    ),
]
Start = Annotated[
    float | None,
    typer.Option("--start", metavar="S", help="Begin this many seconds into each recording."),
]
End = Annotated[
    float | None,
    typer.Option("--end", metavar="S", help="Stop this many seconds into each recording."),
]
GazeTopic = Annotated[str | None, typer.Option(help="The bag's gaze: images, or points in pixels.")]
SpeedTopic = Annotated[
    str | None,
    typer.Option(
        metavar="TOPIC", help="The bag's odometry or twist, or none. Default: chosen and named."
    ),
]
DepthTopic = Annotated[
    str | None, typer.Option(help="For MEDIRL: the bag's depth images, over the camera's view.")
]
DepthModel = Annotated[Path | None, typer.Option(help="For MEDIRL: an ONNX model of depth.")]
Split = Annotated[str | None, typer.Option(help="A dataset's split: train, val, test or all.")]
Model = Annotated[str, typer.Option(help="A shipped model's name, or a bundle's directory.")]
Backend = Annotated[
    str, typer.Option(help="auto, cpu, cuda or tensorrt. Only auto ever falls back.")
]
CacheDirectory = Annotated[
    Path | None,
    typer.Option("--cache", help="Frames and labels, which runs may share. Default: DIR/cache."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace the results of an earlier run.")
]
MovedSources = Annotated[
    list[Path] | None,
    typer.Option(
        "--footage", metavar="SOURCE", help="Where the source of saved results is now. Repeatable."
    ),
]
Rate = Annotated[
    float | None,
    typer.Option(metavar="HZ", help="Process at most this many frames a second."),
]
RayAddress = Annotated[
    str | None,
    typer.Option(
        "--ray",
        metavar="ADDRESS",
        help="Run on the Ray cluster at HOST:PORT or auto; local starts one on this machine.",
    ),
]
SegmentSeconds = Annotated[
    float,
    typer.Option(
        "--segment",
        metavar="S",
        help="Split long recordings into tasks of this many seconds; 0 keeps them whole.",
    ),
]


def check_extras(*, ray: bool = False, parquet: bool = False) -> None:
    """Raise RuapError if an extra that the options ask for is not installed."""
    for is_needed, extra, module in ((ray, "ray", "ray"), (parquet, "parquet", "pyarrow")):
        with require_extra(extra):
            if is_needed and not find_spec(module):
                raise ModuleNotFoundError(name=module)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn an ImportError into a RuapError that says how to install the extra `extra`."""
    try:
        yield
    except ImportError as error:
        suggested_fix = format_install_hint(extra)
        if extra == "ros":
            suggested_fix = f"source ROS 2, or {suggested_fix}"
        raise RuapError(
            f"{sys.executable} cannot import {error.name or error}; {suggested_fix}"
        ) from error
