"""The planes that describe a frame to the reward network, and their amplification by depth."""

from collections.abc import Collection
from itertools import accumulate

import numpy as np

from ruap_ros.core.arrays import Array

TASKS = ("lane_keeping", "merging_in", "braking")
INSTANCES = ("vehicle", "person", "rider", "red_light", "green_light")
ENCODER_PLANES = 48
_PLANE_COUNTS = {
    "encoder": ENCODER_PLANES,
    "instances": len(INSTANCES),
    "lights": 1,
    "lane": 2,
    "lead": 1,
    "task": len(TASKS),
    "speed": 1,
    "depth": 1,
}
PLANES = {
    name: slice(end - _PLANE_COUNTS[name], end)
    for name, end in zip(_PLANE_COUNTS, accumulate(_PLANE_COUNTS.values()), strict=True)
}
"""The channels of each feature in an array of ROWS x COLUMNS x CHANNEL_COUNT."""
CHANNEL_COUNT = sum(_PLANE_COUNTS.values())
TEMPORAL_PLANES = ("lights", "task", "speed")
"""The features that are zero in a still."""
AMPLIFICATION = 1.2


def fuse_planes(planes: Array, without: Collection[str] = ()) -> Array:
    """Compute the paper's H: visual `planes` x (1 + 1.2 x nearness), and the driving `planes`.

    The features in `without` are zeroed. The depth plane becomes ones, which the fovea uses to
    mark the cells that are sharp.
    """
    fused = planes.astype(np.float32)
    for name in PLANES.keys() & without:
        fused[..., PLANES[name]] = 0
    fused[..., : PLANES["lights"].stop] *= 1 + AMPLIFICATION * fused[..., PLANES["depth"]]
    fused[..., PLANES["depth"]] = 1
    return fused
