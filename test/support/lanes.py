"""Lane masks and boxes of a flat road, as the default camera sees it."""

import numpy as np

from ruap_ros.core.ground import LANE_WIDTH_M, GroundPlane
from ruap_ros.core.prediction import ADJACENT_LANE, EGO_LANE
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import Detections

PLANE = GroundPlane(0.5, 0.45, 16 / 9)
MASK_SHAPE = (96, 160)
_SIZES_M = {"person": (0.6, 1.7), "rider": (0.6, 1.7), "vehicle": (1.8, 1.55)}


def compute_centre_offset(distance, radius):
    """Return the metres by which a curve of `radius` has moved to the right at `distance`."""
    return distance**2 / (2 * radius)


def compute_lane_offsets(radius=np.inf, camera_offset=0.0):
    """Return each mask cell's metres right of the ego lane's centre, and its metres ahead."""
    row_count, column_count = MASK_SHAPE
    distances = 1 / np.maximum(PLANE.compute_inverse_distances(row_count), 1e-4)[:, None]
    x = (np.arange(column_count) + 0.5) / column_count
    offsets = (x - PLANE.vanishing_x) * distances / PLANE.focal_length + camera_offset
    return offsets - compute_centre_offset(distances, radius), distances


def draw_lane_mask(radius=np.inf, end_distance=45.0, adjacent=(), camera_offset=0.0):
    """Draw the ego lane up to `end_distance`, with the lanes -1 and 1 that are in `adjacent`."""
    offsets, distances = compute_lane_offsets(radius, camera_offset)
    lane_indices = np.round(offsets / LANE_WIDTH_M)
    mask = np.zeros(MASK_SHAPE, np.uint8)
    mask[np.isin(lane_indices, adjacent) & (distances < 45)] = ADJACENT_LANE
    mask[(lane_indices == 0) & (distances < end_distance)] = EGO_LANE
    return mask


def make_detections(*objects):
    """Make detections of `objects`, each a class name with metres to the right and ahead."""
    boxes = []
    for name, offset, distance in objects:
        width, height = _SIZES_M[name]
        left, bottom = PLANE.project_points(offset - width / 2, distance)
        right, _ = PLANE.project_points(offset + width / 2, distance)
        top = bottom - PLANE.focal_length * PLANE.aspect_ratio * height / distance
        boxes.append((left, top, right, bottom))
    labels = np.array([CLASS_NAMES.index(name) for name, _, _ in objects], int)
    return Detections(labels, np.full(len(labels), 0.9), np.reshape(boxes, (-1, 4)))
