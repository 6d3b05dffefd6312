"""The road's vanishing point, from line segments and the road's outline. No gaze is involved."""

from collections.abc import Sequence

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_training.cache import Arrays, compute_digest
from ruap_training.datasets.samples import Sample

_IMAGE_SIZE = (384, 216)
_GRID_SIZE = (64, 36)
_SLOPE_RANGE = (np.radians(7), np.radians(75))
_ANGLE_TOLERANCE = np.radians(2.5)
_MAX_SEGMENTS = 150
_MIN_SEGMENT_LENGTH_PX = 7


class LineVoter:
    """A labeler that stores `compute_line_votes` as `map`."""

    name = "lines"
    key = compute_digest(_IMAGE_SIZE, _GRID_SIZE, _SLOPE_RANGE, _ANGLE_TOLERANCE, _MAX_SEGMENTS)
    terms: tuple[str, ...] = ()

    def __call__(self, frames: Sequence[Pixels], _samples: Sequence[Sample]) -> list[Arrays]:
        return [{"map": compute_line_votes(rgb).astype(np.float16)} for rgb in frames]


def make_gaussian_map(
    point: Sequence[float], sigma: float | tuple[float, float], size: tuple[int, ...]
) -> Array:
    """Make a Gaussian of peak 1 at the width and height `size`; `point` and `sigma` normalized."""
    x, y = _make_cell_centers(size)
    sigma_x, sigma_y = sigma if isinstance(sigma, tuple) else (sigma, sigma)
    squared_distance = ((x - point[0]) / sigma_x) ** 2 + ((y - point[1]) / sigma_y) ** 2
    return np.asarray(np.exp(-squared_distance / 2), np.float32)


def compute_line_votes(rgb: Pixels) -> Array:
    """Compute for each grid cell the length, in frame widths, of oblique edges that point at it.

    A cell scores highest if edges that lean left and edges that lean right both agree on it.
    """
    segments = _detect_oblique_segments(rgb)
    directions = segments[:, 2:] - segments[:, :2]
    midpoints = (segments[:, 2:] + segments[:, :2]) / 2
    lengths = np.hypot(*directions.T)
    x, y = _make_cell_centers(_GRID_SIZE)
    dx = x[..., None] * _IMAGE_SIZE[0] - midpoints[:, 0]
    dy = y[..., None] * _IMAGE_SIZE[1] - midpoints[:, 1]
    distances = np.hypot(dx, dy)
    line_distances = np.abs(dx * directions[:, 1] - dy * directions[:, 0]) / lengths
    agreement = np.exp(-((line_distances / (3 + _ANGLE_TOLERANCE * distances)) ** 2) / 2)
    votes = agreement * lengths * (distances > lengths / 2)
    # Edges below a point are mostly on the ground; those above are as often branches and wires.
    votes *= np.where(dy < 0, 1, 0.5) / _IMAGE_SIZE[0]
    leans_left = directions[:, 0] * directions[:, 1] > 0
    left_votes = votes[..., leans_left].sum(-1)
    right_votes = votes[..., ~leans_left].sum(-1)
    return np.asarray((np.sqrt(left_votes) + np.sqrt(right_votes)) ** 2, np.float32)


def find_road_tip(road: Array) -> tuple[float, float] | None:
    """Return the normalized far end of the largest region in the probabilities `road`, if any."""
    _, regions, statistics, _ = cv2.connectedComponentsWithStats((road > 0.5).astype(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    if areas.max(initial=0) < 0.02 * road.size:
        return None
    rows, columns = np.nonzero(regions == 1 + areas.argmax())
    is_far = rows <= rows.min() + 0.06 * len(road)
    return (columns[is_far].mean() + 0.5) / road.shape[1], rows.min() / len(road) - 0.02


def estimate_vanishing_point(votes: Array, road: Array | None = None) -> tuple[float, float]:
    """Return the normalized point with the most `votes`, favouring the far end of `road`."""
    prior = make_gaussian_map((0.5, 0.48), (0.4, 0.25), _GRID_SIZE)
    if road is not None and (tip := find_road_tip(road)):
        prior *= 0.1 + make_gaussian_map(tip, (0.2, 0.1), _GRID_SIZE)
    posterior = (votes.astype(np.float32) + 0.1) * prior
    row, column = np.unravel_index(posterior.argmax(), posterior.shape)
    return float((column + 0.5) / _GRID_SIZE[0]), float((row + 0.5) / _GRID_SIZE[1])


def _make_cell_centers(size: tuple[int, ...]) -> tuple[Array, Array]:
    x, y = np.meshgrid(*((np.arange(count, dtype=np.float32) + 0.5) / count for count in size))
    return x, y


def _detect_oblique_segments(rgb: Pixels) -> Array:
    """Detect the longest oblique line segments, as rows of x0, y0, x1, y1 at _IMAGE_SIZE."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(grey, _IMAGE_SIZE, interpolation=cv2.INTER_AREA)
    found = cv2.createLineSegmentDetector().detect(cv2.createCLAHE(2.0, (4, 4)).apply(grey))[0]
    segments = np.zeros((0, 4), np.float32) if found is None else found.reshape(-1, 4)
    dx, dy = np.abs(segments[:, 2:] - segments[:, :2]).T
    lengths = np.hypot(dx, dy)
    slopes = np.arctan2(dy, dx)
    is_oblique = (slopes > _SLOPE_RANGE[0]) & (slopes < _SLOPE_RANGE[1])
    indices = np.flatnonzero(is_oblique & (lengths > _MIN_SEGMENT_LENGTH_PX))
    return np.asarray(segments[indices[np.argsort(-lengths[indices])[:_MAX_SEGMENTS]]])
