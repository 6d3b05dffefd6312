"""Detections as maps: the Knowledge Embedding Block's mask, and additions to the scene maps."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.attention import apply_knowledge_mask
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import CLASS_GROUPS, Detections
from ruap_ros.postprocessing.geometry import CORRIDOR_HALF_WIDTH_M, GroundPositions

_MASK_SCORE_RAMP = (0.3, 0.55)
"""An object's mask grows from zero to its full height between these scores."""
_SCENE_SCORE_RAMP = (0.4, 0.6)
"""The same for the scene maps, in which a light changes MEDIRL's task."""
_PERSON_OFFSET_RAMP_M = (8.0, 4.0)
_PERSON_DISTANCE_RAMP_M = (40.0, 24.0)
_MIN_SIGMA = 0.018
"""In image widths: about one degree, the size of the fovea."""
_MASK_SIGMA_FRACTION = 1 / 7
_SCENE_SIGMA_FRACTION = 1 / 3
_MAX_GAIN = 15.0
_DRAWN_CLASSES = ("person", "rider", "red_light", "green_light")


class AttentionTargets(NamedTuple):
    """The objects on which a heatmap is boosted, one to a row."""

    boxes: Array
    """N x 4 normalized left, top, right and bottom."""
    levels: Array
    """The fraction of the heatmap's peak to which each object is raised."""
    weights: Array
    """The fraction of that boost that is applied."""


def compute_attention_targets(
    detections: Detections,
    positions: GroundPositions,
    levels: Mapping[str, float],
    conflicts: Array | float = 0.0,
) -> AttentionTargets:
    """Select lights, signs, people near the path, and vehicles that are in it or will be.

    Args:
        detections: The frame's objects.
        positions: Their positions relative to the path.
        levels: For each class, the fraction of the heatmap's peak to which it is raised.
        conflicts: The probability that each object will cross the path.
    """
    labels, scores, boxes = detections
    person_weights = _compute_ramp(np.abs(positions.lateral_offset), *_PERSON_OFFSET_RAMP_M)
    person_weights *= _compute_ramp(positions.distance, *_PERSON_DISTANCE_RAMP_M)
    overlaps = positions.compute_overlap(-CORRIDOR_HALF_WIDTH_M, CORRIDOR_HALF_WIDTH_M)
    weights = np.where(CLASS_GROUPS[labels] == CLASS_NAMES.index("person"), person_weights, 1)
    weights = np.where(
        labels == CLASS_NAMES.index("vehicle"), _compute_ramp(overlaps, 0, 1), weights
    )
    weights = np.maximum(weights, conflicts) * _compute_ramp(scores, *_MASK_SCORE_RAMP)
    object_levels = np.array([levels.get(name, 0.0) for name in CLASS_NAMES])[labels]
    object_levels *= 1 + conflicts
    rows = np.flatnonzero(object_levels * weights)
    return AttentionTargets(boxes[rows], object_levels[rows], weights[rows])


def embed_knowledge(heatmap: Array, targets: AttentionTargets) -> Array:
    """Apply the RUAP paper's Eq. 5 to one frame's `heatmap`, with a mask of `targets`.

    The paper mines the classes that get little attention. Here each object's mask is just high
    enough to raise it to its level, so an overlooked object gains most.
    """
    if not len(targets.boxes):
        return heatmap
    row_count, column_count = heatmap.shape
    peak = float(heatmap.max())
    gains = []
    # There are few rows, so NumPy's calls would cost more than the arithmetic.
    for left, top, right, bottom, level, weight in np.column_stack(targets).tolist():
        row = min(int((top + bottom) / 2 * row_count), row_count - 1)
        column = min(int((left + right) / 2 * column_count), column_count - 1)
        required_gain = level * peak / (heatmap.item(row, column) + 1e-12)
        gains.append(weight * (min(max(required_gain, 1), _MAX_GAIN) - 1))
    mask = _draw_gaussians(targets.boxes, np.array(gains), _MASK_SIGMA_FRACTION, heatmap.shape)
    return apply_knowledge_mask(heatmap, mask, alpha=1)


def draw_objects_into_scene(
    scene_maps: Mapping[str, Array], detections: Detections | None
) -> dict[str, Array]:
    """Return a copy of `scene_maps` with the people and lights of `detections` drawn in."""
    maps = dict(scene_maps)
    if detections is None:
        return maps
    for name in _DRAWN_CLASSES:
        _, scores, boxes = detections.select_rows(detections.labels == CLASS_NAMES.index(name))
        if len(scores):
            heights = _compute_ramp(scores, *_SCENE_SCORE_RAMP)
            drawn = _draw_gaussians(boxes, heights, _SCENE_SIGMA_FRACTION, maps[name].shape)
            maps[name] = np.maximum(maps[name], drawn)
    return maps


def _compute_ramp(values: Array, start: float, end: float) -> Array:
    return np.asarray(np.minimum(np.maximum((values - start) / (end - start), 0), 1))


def _draw_gaussians(
    boxes: Array, heights: Array, sigma_fraction: float, shape: tuple[int, ...]
) -> Array:
    """Draw the maximum of one Gaussian for each box, with sigma `sigma_fraction` of its sides."""
    rows, columns = shape
    start, end = (boxes * (columns, rows, columns, rows)).T.reshape(2, 2, -1, 1)
    sigmas = np.hypot((end - start) * sigma_fraction, _MIN_SIGMA * columns)
    offsets = (np.arange(0.5, max(shape)) - (start + end) / 2) / sigmas
    x_profiles, y_profiles = np.exp(-0.5 * offsets * offsets, dtype=np.float32)
    y_profiles = heights[:, None].astype(np.float32) * y_profiles[:, :rows]
    return np.asarray((y_profiles[:, :, None] * x_profiles[:, None, :columns]).max(0, initial=0))
