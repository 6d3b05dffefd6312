"""The lanes' evidence for the decision: side lanes, solid lines, and an unknown obstacle ahead."""

from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import GroundPlane
from ruap_ros.core.prediction import EGO_LANE
from ruap_ros.postprocessing.detection import Detections
from ruap_ros.postprocessing.lane_markings import SOLID_PAINT_FRACTION, measure_paint_fraction
from ruap_ros.postprocessing.lane_positions import IS_PERSON, IS_VEHICLE
from ruap_ros.postprocessing.lanes import EgoLane, LaneGeometry, sample_map
from ruap_ros.postprocessing.ramp import compute_ramp

MIN_SIDE_LANE_FRACTION = 0.02
"""The fraction of the image that an adjacent lane has to cover, to allow a move to its side."""
BLOCKED_LANE_SCORE = 0.25
"""From this `obstacle` score the road is not clear. A detected road user limits it to this."""
_OBSTACLE_DISTANCE_RAMP_M = (15.0, 10.0)
"""An end of the ego lane counts as an obstacle from the first distance, and fully at the second."""
_OBSTACLE_ROAD_RAMP = (0.6, 0.2)
"""Likewise for the road probability behind that end."""
_PROBE_DEPTH_FACTORS = np.array([1.4, 2.0, 3.0])
"""The road is probed behind the lane's end at these multiples of its distance."""
_PROBE_OFFSETS_M = np.array([-0.7, 0.0, 0.7])
_NEAREST_VISIBLE_DISTANCE_M = 5.0
_MIN_EXPLAINING_SCORE = 0.35


class LaneEvidence(NamedTuple):
    """Scores in 0..1, each with a threshold of 0.5."""

    left: float
    """That there is a free lane on the left, in the same direction."""
    right: float
    obstacle: float
    """That something which the detector does not know cuts the ego lane short."""
    solid_line_left: float = 0.0
    """That a solid line lies before that lane; 0 if the mask shows no lane there."""
    solid_line_right: float = 0.0


def compute_lane_evidence(
    lanes: LaneGeometry, detections: Detections, road_map: Array, plane: GroundPlane, rgb: Pixels
) -> LaneEvidence:
    """Score the `lanes` of the image `rgb`, given its `detections`, `road_map` and `plane`."""
    left, right = (area / (area + MIN_SIDE_LANE_FRACTION) for area in lanes.side_fractions)
    obstacle = _score_unknown_obstacle(lanes, detections, road_map, plane)
    solid_lines = (_score_solid_line(rgb, lanes, plane, side_index) for side_index in (0, 1))
    return LaneEvidence(left, right, obstacle, *solid_lines)


def _score_solid_line(
    rgb: Pixels, lanes: LaneGeometry, plane: GroundPlane, side_index: int
) -> float:
    if not lanes.ego_lane or lanes.side_fractions[side_index] < MIN_SIDE_LANE_FRACTION:
        return 0.0
    fraction = measure_paint_fraction(rgb, lanes.mask, lanes.ego_lane, plane, side_index)
    return compute_ramp(fraction, 2 * SOLID_PAINT_FRACTION - 1, 1)


def _score_unknown_obstacle(
    lanes: LaneGeometry, detections: Detections, road_map: Array, plane: GroundPlane
) -> float:
    """Score a near end of the ego lane, with neither road nor a detected road user behind it.

    The mask also ends at stop lines and crossings, but there the road continues.
    """
    lane = lanes.ego_lane
    end_distance = _NEAREST_VISIBLE_DISTANCE_M
    if lane:
        plane = plane._replace(horizon_y=lane.horizon_y)
        row_scale = plane.focal_length * plane.aspect_ratio * plane.camera_height
        end_distance = row_scale / (_find_path_end(lanes.mask, lane) - lane.horizon_y)
    nearness = compute_ramp(end_distance, *_OBSTACLE_DISTANCE_RAMP_M)
    if not nearness:
        return 0.0
    x, y = plane.project_points(_PROBE_OFFSETS_M, end_distance * _PROBE_DEPTH_FACTORS[:, None])
    if lane:
        x = x - plane.vanishing_x + lane.compute_path_x(y)
    road_probability = float(sample_map(road_map, x, y).mean())
    score = min(nearness, compute_ramp(road_probability, *_OBSTACLE_ROAD_RAMP))
    labels, scores, boxes = detections
    is_road_user = (IS_PERSON | IS_VEHICLE)[labels] & (scores >= _MIN_EXPLAINING_SCORE)
    left, top, right, bottom = boxes[is_road_user].T[..., None, None]
    is_explained = ((left <= x) & (x <= right) & (top <= y) & (y <= bottom)).any()
    return min(score, BLOCKED_LANE_SCORE) if is_explained else score


def _find_path_end(mask: Array, lane: EgoLane) -> float:
    """Return the y of the last ego-lane cell of `mask` on the path, or else the lane's own end."""
    row_count = len(mask)
    y = np.arange(round(lane.end_y * row_count) + 0.5, row_count) / row_count
    is_ego = sample_map(mask, lane.compute_path_x(y), y) == EGO_LANE
    return float(y[is_ego.argmax()])
