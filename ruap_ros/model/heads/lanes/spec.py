"""The lane head's classes, and its configuration as stored in a bundle."""

from ruap_ros.core.spec import ChannelCount, Spec

LANE_CLASSES = ("not_drivable", "ego", "adjacent")
LANE_STRIDE = 4
"""Input pixels for each value of the lane maps."""


class LanesConfig(Spec):
    """The lane head's size. It needs the shared backbone."""

    channels: ChannelCount = 64
