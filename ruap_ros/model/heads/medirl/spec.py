"""MEDIRL's configuration, as stored in a bundle."""

from typing import Literal

from pydantic import Field

from ruap_ros.core.spec import Spec

Feature = Literal[
    "encoder", "instances", "lights", "lane", "lead", "task", "speed", "depth", "fovea"
]


class MedirlSpec(Spec):
    """MEDIRL's planning horizon, and in `without` the features that it leaves out."""

    horizon: int = Field(4, ge=1, le=32)
    """The fixations over which value iteration plans."""
    discount: float = Field(0.98, gt=0, le=1)
    fixations: int = Field(5, ge=1, le=32)
    """The length of a predicted scanpath."""
    without: tuple[Feature, ...] = ()
