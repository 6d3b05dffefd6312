"""The growth and the sideways motion of the image inside a box, by sparse optical flow.

A detected box changes size by a fifth or more as the detector resolves its object. The pixels
inside it do not, so they measure an approach sooner and more reliably.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.postprocessing.tracking import Tracks

_IMAGE_WIDTH = 320
_MIN_BOX_PIXELS = 12
_SEARCH_MARGIN = 24
"""In pixels of the reduced image, like _MIN_BOX_PIXELS and _WINDOW_SIZE."""
_INTERVAL_S = 0.09
_MAX_INTERVAL_S = 0.25
"""Over a longer time, a near object changes too much to be matched."""
_GRID = np.stack(np.meshgrid(*[np.linspace(0.25, 0.75, 4)] * 2), -1).reshape(-1, 2)
"""The points that are tracked, as fractions of the box. Its outer part is often background."""
_FIRST, _SECOND = np.triu_indices(len(_GRID), 1)
_WINDOW_SIZE = (9, 9)
_PYRAMID_LEVELS = 2
_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
_MIN_PAIR_COUNT = 28
_MIN_RATE_SIGMA = 0.08
_SCATTER_TO_SIGMA = 0.7
"""Points that disagree, as on an object and its background, make a measurement count less."""


class BoxFlow(NamedTuple):
    """The image motion inside one box."""

    growth_rate: float
    """The relative growth in a second: the inverse of the time to collision."""
    growth_sigma: float
    x_velocity: float
    """In image widths a second."""


@dataclass
class BoxFlowEstimator:
    """Compares one stream's frames at intervals of about _INTERVAL_S."""

    target_ids: list[int] = field(default_factory=list)
    """The tracks to measure. Each costs time, so they are only those that matter."""
    previous_image: Array | None = None
    elapsed_s: float = 0.0

    def measure_flows(self, rgb: Pixels, tracks: Tracks, dt: float) -> dict[int, BoxFlow]:
        """Return the flow of each target that is measured in this frame, by its row in `tracks`.

        `rgb` is `dt` seconds after the previous frame.
        """
        assert tracks.ids is not None
        self.elapsed_s += dt
        previous_image = self.previous_image
        interval_s = self.elapsed_s
        if previous_image is not None and interval_s < _INTERVAL_S:
            return {}
        self.elapsed_s = 0.0
        height = min(max(_IMAGE_WIDTH * len(rgb) // rgb.shape[1], _MIN_BOX_PIXELS), _IMAGE_WIDTH)
        size = (_IMAGE_WIDTH, height)
        image = self.previous_image = cv2.cvtColor(cv2.resize(rgb, size), cv2.COLOR_RGB2GRAY)
        if previous_image is None or previous_image.shape != image.shape:
            return {}
        flows = {}
        for row, track_id in enumerate(tracks.ids.tolist()):
            if track_id in self.target_ids and interval_s <= _MAX_INTERVAL_S:
                box = tracks.detections.boxes[row] * (size * 2)
                if flow := _measure_box(image, previous_image, box, interval_s):
                    flows[row] = flow
        return flows


def _measure_box(
    image: Array, earlier_image: Array, box: Array, interval_s: float
) -> BoxFlow | None:
    """Track a grid in `box`, in pixels of `image`, back to `earlier_image`; None if that fails."""
    sides = box[2:] - box[:2]
    if sides[1] < _MIN_BOX_PIXELS or sides[0] < _MIN_BOX_PIXELS / 2:
        return None
    points = box[:2] + _GRID * sides
    left, top = np.maximum(points[0] - _SEARCH_MARGIN, 0).astype(int).tolist()
    right, bottom = (points[-1] + _SEARCH_MARGIN).astype(int).tolist()
    points = (points - (left, top)).astype(np.float32)
    earlier_points, is_found, _ = cv2.calcOpticalFlowPyrLK(
        image[top:bottom, left:right],
        earlier_image[top:bottom, left:right],
        points,
        points.copy(),
        winSize=_WINDOW_SIZE,
        maxLevel=_PYRAMID_LEVELS,
        criteria=_CRITERIA,
    )
    current, earlier = (one.view(np.complex64).ravel() for one in (points, earlier_points))
    return _fit_flow(current, earlier, is_found.ravel() > 0, interval_s)


def _fit_flow(points: Array, earlier: Array, is_found: Array, interval_s: float) -> BoxFlow | None:
    """Fit the flow of one box to its `points`, as x + iy, which were at `earlier` before."""
    ratios = np.abs(earlier[_FIRST] - earlier[_SECOND]) / np.abs(points[_FIRST] - points[_SECOND])
    ratios = np.sort(ratios[is_found[_FIRST] & is_found[_SECOND]])
    if len(ratios) < _MIN_PAIR_COUNT:
        return None
    low, middle, high = (ratios.item(len(ratios) * quarter // 4) for quarter in (1, 2, 3))
    # Without the growth about the box's centre, every point of a rigid object moves alike.
    shifts = (points - earlier).real - (1 - middle) * (points - points[[0, -1]].sum() / 2).real
    shifts = np.sort(shifts[is_found])
    return BoxFlow(
        (1 / max(middle, 0.1) - 1) / interval_s,
        _MIN_RATE_SIGMA + _SCATTER_TO_SIGMA * (high - low) / interval_s,
        shifts.item(len(shifts) // 2) / _IMAGE_WIDTH / interval_s,
    )
