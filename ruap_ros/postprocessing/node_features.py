"""The input of the object GCN: each object's class, position, size and attention, and the scene."""

from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.attention import compute_attention_peaks
from ruap_ros.core.ground import (
    DEFAULT_ASPECT_RATIO,
    DEFAULT_CAMERA_HEIGHT_M,
    DEFAULT_FOCAL_LENGTH,
    GroundPlane,
)
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, MAX_NODES
from ruap_ros.postprocessing.geometry import (
    CORRIDOR_HALF_WIDTH_M,
    GroundPositions,
    estimate_ground_positions,
    sample_road_below,
)
from ruap_ros.postprocessing.lane_positions import (
    IS_PERSON,
    LanePositions,
    check_on_road,
    locate_in_lanes,
)
from ruap_ros.postprocessing.lanes import LaneGeometry
from ruap_ros.postprocessing.tracking import Tracks

_PREDICTION_HORIZON_S = 1.0
_DIFFERENCE_STEP_S = 0.1
_MIN_WALKING_SPEED_MPS = 0.5
_MAX_WALKING_SPEED_MPS = 1.5


class NodeFeatures(NamedTuple):
    """The object GCN's input for one frame."""

    rows: Array
    """For each node, its row in the tracks. The nodes have the highest score and attention."""
    features: Array
    """MAX_NODES x the node width, padded with zeros."""
    scene: Array
    positions: GroundPositions
    """Of all the tracks, extrapolated, and relative to the path along the ego lane if known."""
    lateral_offsets: Array
    """Of all the tracks, in metres to the right of the straight path, and not extrapolated."""
    lane_positions: LanePositions | None
    """Of all the tracks; None without lanes."""


def build_node_features(
    tracks: Tracks,
    heatmap: Array,
    road_map: Array,
    path: GroundPlane,
    distance_scale: Array | float = 1.0,
    lanes: LaneGeometry | None = None,
) -> NodeFeatures:
    """Describe each of `tracks` as the default camera would see it.

    Args:
        tracks: The frame's objects.
        heatmap: The attention branch's own map, before objects are boosted.
        road_map: The scene map `road`.
        path: The ground plane, with its vanishing point on the ego path.
        distance_scale: The divisor of each object's distance.
        lanes: If given, LANE_FEATURE_COUNT further columns follow the others.
    """
    labels, scores, boxes = tracks.detections
    current = estimate_ground_positions(labels, boxes, path)
    travel = _estimate_inward_travel(tracks, current, path)
    positions = _shift_toward_path(current, travel)
    road_below = sample_road_below(boxes, road_map)
    road_fraction = road_map.sum() / road_map.size
    peaks = compute_attention_peaks(heatmap, boxes)
    left, top, right, bottom = path.undistort_boxes(boxes).T
    x_scale = DEFAULT_FOCAL_LENGTH / path.focal_length * distance_scale
    y_scale = x_scale * DEFAULT_ASPECT_RATIO / path.aspect_ratio
    distances = positions.distance / distance_scale
    height_difference_m = DEFAULT_CAMERA_HEIGHT_M - path.camera_height
    y_shift = height_difference_m * DEFAULT_FOCAL_LENGTH * DEFAULT_ASPECT_RATIO / distances
    centre_x = x_scale * ((left + right) / 2 - path.vanishing_x)
    bottom_y = y_scale * (bottom - path.horizon_y) + y_shift
    widths = np.maximum(x_scale * (right - left), 1e-3)
    heights = np.maximum(y_scale * (bottom - top), 1e-3)
    lateral_offsets = _scale_offsets(positions.lateral_offset)
    columns = [
        scores,
        centre_x,
        bottom_y - heights / 2,
        8 * (scores - 0.4),
        4 * np.abs(centre_x),
        4 * bottom_y,
        np.log(heights) + 3,
        np.log(widths * DEFAULT_ASPECT_RATIO / heights),
        2 * np.log(distances / 20),
        lateral_offsets,
        2 * np.abs(lateral_offsets),
        _scale_offsets(positions.left),
        _scale_offsets(positions.right),
        np.maximum(positions.compute_overlap(-CORRIDOR_HALF_WIDTH_M, CORRIDOR_HALF_WIDTH_M), -2),
        2 * np.sqrt(peaks),
        2 * road_below,
    ]
    lane_positions = None
    if lanes:
        is_on_road = check_on_road(road_below, road_fraction)
        lane_positions = locate_in_lanes(labels, boxes, current, lanes, is_on_road, path)
        positions = _shift_toward_path(lane_positions.positions, travel)
        columns += _build_lane_columns(lane_positions, positions, travel, lanes)
    rows = np.argsort(-scores * (0.5 + peaks), kind="stable")[:MAX_NODES]
    features = np.zeros((MAX_NODES, len(CLASS_NAMES) + len(columns)), np.float32)
    features[np.arange(len(rows)), labels[rows]] = 1
    features[: len(rows), len(CLASS_NAMES) :] = np.array(columns, np.float32).T[rows]
    scene = [path.vanishing_x - path.principal_x, path.horizon_y - 0.5, road_fraction]
    scene_features = 4 * np.array(scene, np.float32)
    return NodeFeatures(
        rows, features, scene_features, positions, current.lateral_offset, lane_positions
    )


def _build_lane_columns(
    current: LanePositions, extrapolated: GroundPositions, travel: Array, lanes: LaneGeometry
) -> list[Array]:
    """Build the LANE_FEATURE_COUNT columns. Each person is `travel` metres nearer the path."""
    offsets = _scale_offsets(extrapolated.lateral_offset)
    return [
        np.full(len(offsets), lanes.ego_lane is not None),
        offsets,
        2 * np.abs(offsets),
        np.maximum(extrapolated.compute_overlap(-CORRIDOR_HALF_WIDTH_M, CORRIDOR_HALF_WIDTH_M), -2),
        np.minimum(np.maximum(current.edge_distance + travel, -3), 2),
        2 * current.ego_cover,
        2 * current.adjacent_cover,
        current.beyond_end,
        4 * np.sqrt(current.side_fraction),
        current.is_on_road,
        current.is_in_ego_lane,
    ]


def _scale_offsets(offsets_m: Array) -> Array:
    return np.asarray(np.minimum(np.maximum(offsets_m / 3, -3), 3))


def _estimate_inward_travel(tracks: Tracks, current: GroundPositions, path: GroundPlane) -> Array:
    """Estimate the metres that each person walks toward `path` in a second; 0 for other objects.

    Driving straight on changes no lateral offset in metres, although it moves the boxes.
    """
    labels, _, boxes = tracks.detections
    is_person = IS_PERSON[labels]
    if tracks.ids is None or not is_person.any():
        return np.zeros(len(labels))
    later = estimate_ground_positions(labels, boxes + _DIFFERENCE_STEP_S * tracks.velocities, path)
    offsets = current.lateral_offset
    speeds = (offsets - later.lateral_offset) * np.sign(offsets) / _DIFFERENCE_STEP_S
    is_approaching = is_person & (speeds > _MIN_WALKING_SPEED_MPS)
    travel = np.minimum(speeds, _MAX_WALKING_SPEED_MPS) * _PREDICTION_HORIZON_S
    return np.asarray(is_approaching * travel)


def _shift_toward_path(positions: GroundPositions, travel: Array) -> GroundPositions:
    """Move each of `positions` by `travel` metres toward the path's centre, but not past it."""
    if not travel.any():
        return positions
    shifts = np.minimum(np.maximum(positions.lateral_offset, -travel), travel)
    return GroundPositions(positions.left - shifts, positions.right - shifts, positions.distance)
