"""The view head's classes, and its configuration as stored in a bundle."""

from pydantic import Field

from ruap_ros.core.spec import Spec

VIEW_CLASSES = ("road", "blank", "not_a_road", "90", "180", "270")
"""A number is a road that is upright after a clockwise rotation by that many degrees."""


class ViewSpec(Spec):
    """Without a shared backbone, it has its own encoder, on a `width` x `height` thumbnail."""

    encoder: str = Field("mobilenetv4_conv_small.e2400_r224_in1k", pattern=r"^[\w.-]+$")
    cut: str | None = "blocks.2.3"
    width: int = Field(112, gt=0, le=512, multiple_of=16)
    height: int = Field(64, gt=0, le=512, multiple_of=16)
    threshold: float = Field(0.5, gt=0, lt=1)
    """The minimum score for `road` of a frame that counts as a road."""
