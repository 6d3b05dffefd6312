"""Whether an edge of the ego lane is a solid line, from the image along that edge."""

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import GroundPlane
from ruap_ros.core.prediction import EGO_LANE
from ruap_ros.postprocessing.lanes import EgoLane, sample_map

MIN_PAINT_CONTRAST = 0.8
"""Paint is brighter than the road beside it by this fraction."""
SOLID_PAINT_FRACTION = 0.9
"""A line is solid if this fraction of its visible length is paint."""
_DISTANCES_M = np.linspace(4, 19, 31)
"""Longer than the period of a dashed line, which is about 12 m on a motorway."""
_OFFSETS_M = np.linspace(-0.6, 0.6, 25)
_PAINT_KERNEL = np.ones((1, 9), np.uint8)
"""Wider than any line, at the spacing of _OFFSETS_M."""
_DARK_LEVEL = 20
"""Added to the road's level, so that noise at night has no contrast."""
_MIN_VISIBLE_SAMPLES = 26
"""Of _DISTANCES_M. A shorter solid line is usually the approach to a junction."""
_INSIDE_OFFSET_M = 0.6


def measure_paint_fraction(
    rgb: Pixels, mask: Array, lane: EgoLane, plane: GroundPlane, side_index: int
) -> float:
    """Return the fraction of an edge's visible length that is painted; 0 if too little shows.

    Args:
        rgb: The image.
        mask: Its lane mask, which tells where a vehicle or the bonnet hides the edge.
        lane: The fitted ego lane.
        plane: The ground plane.
        side_index: 0 for the left edge, and 1 for the right.
    """
    y = lane.horizon_y + plane.focal_length / lane.slope_per_metre / _DISTANCES_M
    edge_x = lane.compute_edges(y)[side_index]
    x_per_metre = plane.focal_length / _DISTANCES_M
    inside_x = edge_x + (1 - 2 * side_index) * _INSIDE_OFFSET_M * x_per_metre
    is_visible = (
        (sample_map(mask, inside_x, y) == EGO_LANE)
        & (y > 0)
        & (y < 1)
        & (np.abs(edge_x - 0.5) < 0.5)
    )
    if np.count_nonzero(is_visible) < _MIN_VISIBLE_SAMPLES:
        return 0.0
    height, width = rgb.shape[:2]
    x = edge_x[is_visible, None] + x_per_metre[is_visible, None] * _OFFSETS_M
    rows = (y[is_visible, None] * height).astype(int)
    columns = np.minimum(np.maximum(x * width, 0), width - 1).astype(int)
    # The red channel shows white and yellow paint alike.
    strip = rgb[rows, columns, 0]
    road_levels = cv2.morphologyEx(strip, cv2.MORPH_OPEN, _PAINT_KERNEL).astype(np.float32)
    contrasts = ((strip - road_levels) / (road_levels + _DARK_LEVEL)).max(1)
    return np.count_nonzero(contrasts > MIN_PAINT_CONTRAST) / len(contrasts)
