"""The user's settings for a camera: its mount, its field of view and the regions to use."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationError, field_validator

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import FrameError, RuapError, format_validation_error
from ruap_ros.core.spec import Spec
from ruap_ros.core.yaml_file import read_yaml

MIN_FOV_DEGREES = 10
MAX_FOV_DEGREES = 220
MAX_IGNORED_RECTANGLES = 64

Rectangle = tuple[NonNegativeFloat, NonNegativeFloat, PositiveFloat, PositiveFloat]
"""x, y, width and height in the source frame: pixels or, if none is over 1, normalized."""


class Camera(Spec):
    """A camera's settings. Each is optional.

    Raises:
        RuapError: A setting is unknown, or out of its range.
    """

    rotate: Literal[0, 90, 180, 270] = 0
    """Clockwise rotation in degrees that makes the image upright. -90 means 270."""
    crop: Rectangle | None = None
    """The region to use, measured before the rotation."""
    ignore: Annotated[tuple[Rectangle, ...], Field(max_length=MAX_IGNORED_RECTANGLES)] = ()
    """Regions in which nothing is detected, measured before the crop and the rotation."""
    fov: Annotated[float, Field(ge=MIN_FOV_DEGREES, le=MAX_FOV_DEGREES)] | None = None
    """Horizontal field of view of the cropped, upright image, in degrees."""
    height: Annotated[float, Field(ge=0.05, le=10)] | None = None
    """Height above the road, in metres."""
    bits: Annotated[int, Field(ge=8, le=16)] | None = None
    """The number of bits that the sensor uses of each 16-bit sample."""

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise RuapError(
                f"bad camera settings ({format_validation_error(error)}); the keys are "
                + ", ".join(type(self).model_fields)
            ) from error

    @field_validator("rotate", mode="before")
    @classmethod
    def _normalize_rotation(cls, degrees: Any) -> Any:
        if degrees is None:
            return 0
        if isinstance(degrees, str) and degrees.removeprefix("-").isdecimal():
            degrees = int(degrees)
        return degrees % 360 if type(degrees) in (int, float) else degrees

    @field_validator("ignore", mode="before")
    @classmethod
    def _wrap_single_rectangle(cls, rectangles: Any) -> Any:
        if rectangles is None:
            return ()
        is_flat = isinstance(rectangles, list | tuple) and any(
            isinstance(value, int | float | str) for value in rectangles
        )
        return [rectangles] if is_flat else rectangles

    def get_ignored_boxes(self, width: int, height: int) -> Array:
        """Return `ignore` as N x 4 normalized left, top, right and bottom.

        Args:
            width: Of the source frame, in pixels.
            height: Likewise.

        Raises:
            FrameError: A rectangle lies entirely outside the frame.
        """
        boxes = []
        for rectangle in self.ignore:
            box = normalize_rectangle(rectangle, width, height)
            if box[:2].max() >= 1:
                values = ", ".join(f"{value:g}" for value in rectangle)
                raise FrameError(
                    f"ignore [{values}] lies outside a frame of {width}x{height}; give x, y, "
                    "width and height, before any crop or rotation"
                )
            boxes.append(box.clip(0, 1))
        return np.array(boxes, float).reshape(-1, 4)


DEFAULT_CAMERA_SETTINGS = Camera()
CameraSetting = Camera | str | Path


def normalize_rectangle(rectangle: Rectangle, width: int, height: int) -> Array:
    """Return `rectangle` as left, top, right and bottom, normalized by `width` and `height`."""
    corners = np.reshape(rectangle, (2, 2)).cumsum(0).astype(float)
    if max(rectangle) > 1:
        corners /= (width, height)
    return corners.ravel()


@dataclass(frozen=True)
class CameraRegistry:
    """The settings of each stream. A leading slash in a stream's name is ignored."""

    default: Camera = DEFAULT_CAMERA_SETTINGS
    named: Mapping[str, Camera] = field(default_factory=dict)

    @classmethod
    def from_settings(
        cls, settings: "CameraSetting | Mapping[str, CameraSetting] | CameraRegistry | None"
    ) -> "CameraRegistry":
        """Build a registry from a `Camera`, a YAML path, or a mapping of streams to either."""
        if isinstance(settings, CameraRegistry):
            return settings
        if isinstance(settings, Mapping):
            named = {
                stream.strip("/"): cls.from_settings(setting)[stream]
                for stream, setting in settings.items()
            }
            return cls(named=named)
        if isinstance(settings, str | Path):
            return _read_camera_file(Path(settings).expanduser())
        if settings is None or isinstance(settings, Camera):
            return cls(settings or DEFAULT_CAMERA_SETTINGS)
        raise RuapError(f"{settings!r} is no camera; give a Camera, or the path of a YAML file")

    def __getitem__(self, stream: str) -> Camera:
        return self.named.get(stream.strip("/"), self.default)


def _read_camera_file(path: Path) -> CameraRegistry:
    """Read the settings of one camera, or of several under their topics, from YAML at `path`."""
    fields = read_yaml(path)
    try:
        if fields and all(isinstance(value, dict) for value in fields.values()):
            named = {str(key).strip("/"): _parse_camera(value) for key, value in fields.items()}
            return CameraRegistry(named=named)
        return CameraRegistry(_parse_camera(fields))
    except RuapError as error:
        raise RuapError(f"{path}: {error}") from error


def _parse_camera(fields: Mapping[Any, Any]) -> Camera:
    return Camera(**{str(key): value for key, value in fields.items()})
