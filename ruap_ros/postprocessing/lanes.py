"""The lane mask as geometry: the ego lane's edges, the path along it, and the lanes beside it."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import LANE_WIDTH_M, GroundPlane
from ruap_ros.core.prediction import ADJACENT_LANE, EGO_LANE

_MIN_EGO_FRACTION = 0.004
"""The fraction of the image below which the ego lane counts as not found."""
_MIN_HORIZON_GAP = 0.015
"""The normalized height below the horizon from which rows have a usable distance."""
_MIN_CURVE_GAP = 0.04
_MIN_RELATIVE_WIDTH = 0.6
"""A row that is narrower than this fraction of the median, on the ground, is left out."""
_MAX_PATH_OFFSET_M = 0.5
"""The path stays this near the camera's own track, however wide the ego lane is."""
# The standard deviations of the fit, in image widths: of an edge point, and of the priors.
_EDGE_SIGMA = 0.012
_HEADING_SIGMA = 0.03
_HORIZON_WIDTH_SIGMA = 0.02
_CURVATURE_SIGMA = 0.0012
_SLOPE_SIGMA_M = 0.5
_FIT_ITERATIONS = 3


class EgoLane(NamedTuple):
    """The ego lane's edges as curves x(y), in normalized image coordinates.

    On a flat road of constant curvature, an edge is x = intercept + slope * t + curvature / t,
    where t is y less `horizon_y`. The slope is proportional to the edge's lateral offset.
    """

    horizon_y: float
    intercepts: tuple[float, float]
    """Of the left and the right edge, as are `slopes`."""
    slopes: tuple[float, float]
    curvature: float
    end_y: float
    """The top of the mask. The curves continue beyond it, past whatever cuts the mask short."""
    slope_per_metre: float

    @property
    def camera_offset(self) -> float:
        """The camera's offset to the right of the lane's centre, in lane widths."""
        left, right = self.slopes
        return -(left + right) / 2 / max(right - left, 1e-3)

    def compute_edges(self, y: ArrayLike) -> tuple[Array, Array]:
        """Compute the x of the left and of the right edge at each of `y`."""
        return self.compute_curves(y)[:2]

    def compute_path_x(self, y: ArrayLike) -> Array:
        """Compute the x of the ego path at each of `y`. It runs parallel to the edges."""
        return self.compute_curves(y)[2]

    def compute_curves(self, y: ArrayLike) -> tuple[Array, Array, Array]:
        """Compute the x of the left edge, the right edge and the path at each of `y`."""
        t = np.maximum(np.subtract(y, self.horizon_y), _MIN_HORIZON_GAP)
        bend = self.curvature * _compute_curve_term(t, self.end_y - self.horizon_y)
        max_slope = _MAX_PATH_OFFSET_M * self.slope_per_metre
        path_slope = min(max(sum(self.slopes) / 2, -max_slope), max_slope)
        return (
            self.intercepts[0] + self.slopes[0] * t + bend,
            self.intercepts[1] + self.slopes[1] * t + bend,
            sum(self.intercepts) / 2 + path_slope * t + bend,
        )

    def compute_corridor_mask(self, shape: tuple[int, ...]) -> Array:
        """Compute the fraction of each cell of a `shape` map that lies between the edges."""
        row_count, column_count = shape
        y = (np.arange(row_count) + 0.5) / row_count
        left, right = (edge[:, None] * column_count for edge in self.compute_edges(y))
        columns = np.arange(column_count)
        cover = np.minimum(right, columns + 1) - np.maximum(left, columns)
        return np.asarray(cover.clip(0, 1) * (y > self.horizon_y)[:, None], np.float32)


class LaneGeometry(NamedTuple):
    """One frame's lanes."""

    mask: Array
    """uint8, rows x columns: NOT_DRIVABLE, EGO_LANE or ADJACENT_LANE."""
    ego_lane: EgoLane | None
    side_fractions: tuple[float, float]
    """The fraction of the image that is adjacent lane, left and right of the ego lane."""


def analyze_lanes(mask: Array, plane: GroundPlane) -> LaneGeometry:
    """Compute the geometry of the lane `mask`, whose image has the ground `plane`."""
    ego_lane = fit_ego_lane(mask, plane)
    row_count, column_count = mask.shape
    is_adjacent = mask == ADJACENT_LANE
    adjacent_count = left_count = np.count_nonzero(is_adjacent)
    if adjacent_count:
        centre_x = np.full(row_count, plane.vanishing_x)
        if ego_lane:
            left, right = ego_lane.compute_edges(np.arange(0.5, row_count) / row_count)
            centre_x = (left + right) / 2
        centre_columns = (centre_x * column_count + 0.5).astype(np.int16)
        is_left = np.arange(column_count, dtype=np.int16) < centre_columns[:, None]
        left_count = np.count_nonzero(is_adjacent & is_left)
    side_fractions = (left_count / mask.size, (adjacent_count - left_count) / mask.size)
    return LaneGeometry(mask, ego_lane, side_fractions)


def fit_ego_lane(mask: Array, plane: GroundPlane) -> EgoLane | None:
    """Fit the edges of the ego lane in `mask`; None if the mask has too little of it.

    The prior is a straight lane of the usual width toward the vanishing point of `plane`. It
    decides what a short mask leaves open, and an edge that lies outside the image.
    """
    row_count, column_count = mask.shape
    spans = _find_ego_spans(mask)
    if spans is None:
        return None
    top_row, starts, ends = spans
    end_y = top_row / row_count
    horizon_y = min(plane.horizon_y, end_y - _MIN_HORIZON_GAP)
    # The mask's outline narrows at the bonnet and at its far end, where it is no lane edge.
    widths = ends - starts
    count = int(widths.argmax()) + 1
    t = np.arange(top_row + 0.5, top_row + count) / row_count - horizon_y
    ground_widths = widths[:count] / t
    is_edge = ground_widths >= _MIN_RELATIVE_WIDTH * np.sort(ground_widths)[count // 2]
    edge_columns = np.array([starts[:count], ends[:count]])
    is_edge = is_edge & (edge_columns > 0) & (edge_columns < column_count)

    # The unknowns: heading, half the width at the horizon, the two slopes, and the curvature.
    design = np.zeros((2, count, 5))
    design[..., 0] = 1
    design[..., 1] = [[-1], [1]]
    design[0, :, 2] = design[1, :, 3] = t
    design[..., 4] = _compute_curve_term(t, end_y - horizon_y)
    slope_per_metre = 1 / (plane.aspect_ratio * plane.camera_height)
    edge_slope = LANE_WIDTH_M / 2 * slope_per_metre
    slope_sigma = _SLOPE_SIGMA_M * slope_per_metre
    prior = np.array([plane.vanishing_x, 0, -edge_slope, edge_slope, 0])
    sigmas = [_HEADING_SIGMA, _HORIZON_WIDTH_SIGMA, slope_sigma, slope_sigma, _CURVATURE_SIGMA]
    solution = _solve_robustly(
        design[is_edge], edge_columns[is_edge] / column_count, prior, np.array(sigmas)
    )
    heading, half_width, left_slope, right_slope, curvature = solution.tolist()
    intercepts = (heading - half_width, heading + half_width)
    slopes = (left_slope, right_slope)
    return EgoLane(horizon_y, intercepts, slopes, curvature, end_y, slope_per_metre)


def _find_ego_spans(mask: Array) -> tuple[int, Array, Array] | None:
    """Return the top row of the ego lane's largest component, and each row's column range."""
    is_ego = (mask == EGO_LANE).view(np.uint8)
    contours, _ = cv2.findContours(is_ego, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outline = max(contours, key=cv2.contourArea, default=None)
    if outline is None or cv2.contourArea(outline) < _MIN_EGO_FRACTION * mask.size:
        return None
    _, top, _, height = cv2.boundingRect(outline)
    component = np.zeros((height, mask.shape[1]), np.uint8)
    cv2.drawContours(component, [outline], 0, (1,), cv2.FILLED, offset=(0, -top))
    starts = component.argmax(1)
    ends = mask.shape[1] - cv2.flip(component, 1).argmax(1)
    return top, starts, ends


def _compute_curve_term(t: Array, end_t: float) -> Array:
    """Compute 1 / `t`, continued along its tangent above `end_t`, where nothing was observed."""
    limited = np.maximum(t, max(end_t, _MIN_CURVE_GAP))
    return np.asarray((2 - t / limited) / limited)


def _solve_robustly(design: Array, targets: Array, prior: Array, prior_sigmas: Array) -> Array:
    """Solve `design` @ x = `targets` near `prior`, by least squares with Cauchy weights."""
    prior_precision = np.diag((_EDGE_SIGMA / prior_sigmas) ** 2)
    offsets = targets - design @ prior
    weighted = design.T
    for _ in range(_FIT_ITERATIONS):
        # For a matrix this small, OpenCV's solver takes a fifth of the time of NumPy's.
        _, change = cv2.solve(weighted @ design + prior_precision, weighted @ offsets[:, None])
        residuals = (design @ change.ravel() - offsets) / _EDGE_SIGMA
        weighted = design.T / (1 + residuals * residuals)
    return np.asarray(prior + change.ravel())


def sample_map(values: Array, x: Array, y: Array) -> Array:
    """Return the cells of `values` at the normalized `x` and `y`, which are clipped to it."""
    row_count, column_count = values.shape
    cells = ((y * row_count).astype(int), (x * column_count).astype(int))
    return np.asarray(values.take(np.ravel_multi_index(cells, values.shape, mode="clip")))
