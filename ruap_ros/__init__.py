"""Where a human driver would look, and what they would do and why, for every camera frame."""

import sys

try:
    from ruap_ros.core.camera import Camera
    from ruap_ros.core.cues import Cues
    from ruap_ros.core.errors import RuapError
    from ruap_ros.core.prediction import Decision, Fixation, Prediction, Region, RoadObject
    from ruap_ros.predictor import Predictor
except ModuleNotFoundError as error:
    # colcon installs no dependencies, and binds the node to the Python that ran it.
    raise ModuleNotFoundError(
        f"{sys.executable} lacks {error.name}; pip install the ruap_ros checkout into a venv, and "
        "build with that venv's `python -m colcon build` (docs/install.md)",
        name=error.name,
    ) from None

__all__ = [
    "Camera",
    "Cues",
    "Decision",
    "Fixation",
    "Prediction",
    "Predictor",
    "Region",
    "RoadObject",
    "RuapError",
]
