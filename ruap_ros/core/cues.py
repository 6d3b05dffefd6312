"""The auxiliary sensor data of a frame: speed, depth, intrinsics and position."""

import math
from typing import NamedTuple

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import FrameError
from ruap_ros.core.intrinsics import CameraIntrinsics


class Cues(NamedTuple):
    """Sensor data that accompanies one frame. Each field is optional."""

    speed: float | None = None
    """Metres a second; negative while reversing."""
    depth: Array | None = None
    """Metres, as height x width of any size that spans the frame. Zero or NaN where unknown."""
    lens: CameraIntrinsics | None = None
    """From `camera_info`. A `fov` in the camera's settings overrides it."""
    position: tuple[float, float] | None = None
    """Latitude and longitude, in degrees. The model does not read it."""

    def validate_values(self) -> None:
        """Raise FrameError if `speed` is not finite, or `depth` is not a non-empty 2D array."""
        if self.speed is not None and not math.isfinite(self.speed):
            raise FrameError(f"a speed must be finite, not {self.speed}")
        shape = getattr(self.depth, "shape", ())
        if self.depth is not None and (len(shape) != 2 or 0 in shape):
            raise FrameError(
                "a depth map must be a NumPy array of height x width, got "
                f"{type(self.depth).__name__} of shape {shape}"
            )


NO_CUES = Cues()
