"""Frames with ground truth: gaze, decision labels, boxes and lane masks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.frame import Frame, Recording
from ruap_ros.sources.images import read_image

GRID_SIZE = 224
"""The side of every gaze map, in cells."""
DEFAULT_SIGMA = 0.03
"""The standard deviation of a fixation's Gaussian, as a fraction of the frame's width."""


class Gaze(NamedTuple):
    """The gaze ground truth of one frame."""

    map: Array
    """GRID_SIZE x GRID_SIZE, float32."""
    points: Array | None = None
    """N x 2 normalized fixations, if the source has them."""
    paths: Mapping[str, Array] | None = None
    """Each observer's normalized fixations in order, if the source has their order."""


class Box(NamedTuple):
    """A labeled object. In an `Annotation`, its coordinates are normalized."""

    class_name: str
    corners: Sequence[float]
    """Left, top, right, bottom."""
    polygons: Sequence[Sequence[float]] = ()
    """Each as x, y, x, y and so on."""
    may_be_hazard: bool = True
    """False for a pedestrian in a clip who is occluded or not crossing."""


class Annotation(NamedTuple):
    """The boxes of one frame, and the classes that its source labels exhaustively."""

    boxes: Sequence[Box]
    labeled_classes: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Example(Frame):
    """A frame with ground truth. Each callable takes the decoded frame, for its size."""

    gaze: Callable[[Pixels], Gaze] | None = None
    labels: Mapping[str, bool] | None = None
    """The actions and reasons that the source labels."""
    boxes: Callable[[Pixels], Annotation] | None = None
    lanes: Callable[[Pixels], Array] | None = None
    """Returns a uint8 mask that spans the frame: 0 not drivable, 1 ego lane, 2 adjacent lane."""


def to_example(frame: Frame) -> Example:
    """Return `frame` as an Example, with any ground truth that it has."""
    return Example(**vars(frame))


def create_image_example(path: Path, root: Path, **fields: Any) -> Example:
    """Return an Example for the image file `path`, named by its path relative to `root`."""
    decode = partial(read_image, path)
    name = path.relative_to(root).as_posix()
    return Example(name=name, decode=decode, rescale=decode, path=path, **fields)


def build_recording(
    name: str, examples: Sequence[Example], label_files: Iterable[Path] = (), **fields: Any
) -> Recording:
    """Return a recording of `examples`, whose ground truth was read from `label_files`."""
    image_files = [example.path for example in examples if example.path]
    return Recording(
        name=name,
        frames=partial(iter, examples),
        files=(*image_files, *label_files),
        length=len(examples),
        has_gaze=any(example.gaze for example in examples),
        has_boxes=any(example.boxes for example in examples),
        **fields,
    )


def convert_image_to_gaze(image: Pixels) -> Gaze:
    """Convert an RGB `image` whose brightness is the gaze density."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return Gaze(cv2.resize(grey, (GRID_SIZE, GRID_SIZE)).astype(np.float32) / 255)


def read_gaze_image(path: Path, _frame: Pixels) -> Gaze:
    """Read the gaze map at `path`. With `path` bound, this is an `Example.gaze`."""
    return convert_image_to_gaze(read_image(path))


def select_inside_points(points: Array) -> Array:
    """Return the rows of the N x 2 normalized `points` that lie inside the frame."""
    return np.asarray(points[((points >= 0) & (points <= 1)).all(axis=1)])


def rasterize_fixations(
    pixels: Array,
    frame: Pixels,
    sigma: float = DEFAULT_SIGMA,
    paths: Mapping[str, Array] | None = None,
) -> Gaze:
    """Count fixations on the grid, and blur them with a Gaussian that is round in the frame.

    Args:
        pixels: N x 2 fixations, in pixels of `frame`. Those outside it are dropped.
        frame: The decoded frame.
        sigma: The Gaussian's standard deviation, as a fraction of the frame's width.
        paths: Each observer's fixations in order, in pixels.
    """
    height, width = frame.shape[:2]
    points = select_inside_points(pixels.reshape(-1, 2) / (width, height))
    inside_paths = {
        observer: inside
        for observer, path in (paths or {}).items()
        if len(inside := select_inside_points(path.reshape(-1, 2) / (width, height)))
    }
    cells = np.minimum((points * GRID_SIZE).astype(int), GRID_SIZE - 1)
    counts = np.zeros((GRID_SIZE, GRID_SIZE), np.float32)
    np.add.at(counts, (cells[:, 1], cells[:, 0]), 1)
    sigma_x = sigma * GRID_SIZE
    density = cv2.GaussianBlur(
        counts, (0, 0), sigma_x, sigmaY=sigma_x * width / height, borderType=cv2.BORDER_CONSTANT
    )
    return Gaze(density / max(float(density.max()), 1e-12), points, inside_paths)
