"""A frame's prediction with its context: the input of every message, file and event."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.camera import DEFAULT_CAMERA_SETTINGS, Camera
from ruap_ros.core.frame import Frame
from ruap_ros.core.prediction import Prediction


@dataclass(frozen=True, kw_only=True)
class FrameResult:
    """The result of one frame, from the node, from a command or from a results file."""

    prediction: Prediction
    """In the pixels of the source frame."""
    topic: str | None = None
    """The camera's image topic."""
    source: str = ""
    """The frame's image file, or the first file of its recording."""
    stamp: float | None = None
    """Capture time in seconds; None for a still."""
    elapsed: float | None = None
    """Seconds from the recording's start, as `--start` counts them."""
    speed: float | None = None
    """The vehicle's speed in metres a second."""
    position: tuple[float, float] | None = None
    """The vehicle's latitude and longitude in degrees."""
    header: Any = None
    """The image message's header."""
    frame: Frame | None = None
    """None in the node, and if the recording is no longer available."""
    load_image: Callable[[], Pixels] | None = None
    """Returns the RGB image, which may be smaller than `prediction.size`. Raises FrameError."""
    camera: Camera = DEFAULT_CAMERA_SETTINGS
