"""The hazard rules: which of a frame's true objects give which reason.

They label both GCNs. No calibration is known, so metres are estimates: see
`ruap_ros.postprocessing.geometry`.
"""

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import GroundPlane
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, REASON_TO_CLASS
from ruap_ros.postprocessing.geometry import (
    CORRIDOR_HALF_WIDTH_M,
    GroundPositions,
    estimate_ground_positions,
    sample_road_below,
)
from ruap_ros.postprocessing.hazard_range import TRAINED_RANGE_M
from ruap_ros.postprocessing.lane_positions import LanePositions, check_on_road, locate_in_lanes
from ruap_ros.postprocessing.lanes import LaneGeometry

SIDE_LANE = (2.0, 4.2)
"""Without a lane mask: the lateral offsets of an adjacent lane's two edges, in metres."""
SIDE_RANGE = (7.0, 16.0)
"""Without a lane mask: the distances between which an adjacent lane has to be free, in metres."""
_FOLLOW_DISTANCE_M = 45.0
_MIN_LEAD_OVERLAP_M = 0.9
"""The minimum overlap of a lead vehicle with a straight corridor, in metres."""
_MIN_LANE_LEAD_OVERLAP_M = 0.3
"""The same for a vehicle that is in the ego lane of a lane mask."""
_MIN_SIDE_OVERLAP_M = 1.0
_ALONGSIDE_DISTANCE_M = 6.0
"""A vehicle in an adjacent lane of a lane mask blocks that lane within this distance."""
_MAX_PERSON_OFFSET_M = 2.1
_INNER_PERSON_OFFSET_M = 1.6
"""A person on the road within this offset is a hazard, however narrow the mask's ego lane is."""
_LANE_MARGIN_M = 0.35
_MIN_ADJACENT_COVER = 0.25
_MAX_SIGN_OFFSET_M = 8.0
_LIGHT_SIGMA = 0.3
"""The normalized horizontal distance from the path over which a light's weight falls off."""
_MIN_GREEN_TO_RED_RATIO = 0.6


def compute_reason_matrix(
    labels: Array, boxes: Array, path: GroundPlane, road: Array, lanes: LaneGeometry | None = None
) -> Array:
    """Compute object x REASON_TO_CLASS flags: whether each object gives each reason.

    Args:
        labels: Each object's index in CLASS_NAMES.
        boxes: Object x 4 normalized left, top, right and bottom.
        path: The ground plane, with the ego path's vanishing point.
        road: Height x width road probabilities that span the frame.
        lanes: The frame's lanes. Without them, the path is a straight corridor.
    """
    positions = estimate_ground_positions(labels, boxes, path)
    distance = positions.distance
    is_on_road = check_on_road(sample_road_below(boxes, road), road.mean())
    if lanes and lanes.ego_lane:
        in_lanes = locate_in_lanes(labels, boxes, positions, lanes, is_on_road, path)
        is_lead, is_in_path, blocks_left, blocks_right = _apply_lane_rules(positions, in_lanes)
    else:
        is_lead, is_in_path, blocks_left, blocks_right = _apply_corridor_rules(
            positions, is_on_road
        )
    is_in_path &= distance < TRAINED_RANGE_M["person"]
    light_weights = _compute_light_weights(boxes, distance, path)
    red_weight = light_weights[labels == CLASS_NAMES.index("red_light")].sum()
    green_weight = light_weights[labels == CLASS_NAMES.index("green_light")].sum()
    is_green = green_weight > _MIN_GREEN_TO_RED_RATIO * red_weight
    is_sign_in_range = np.abs(positions.lateral_offset) < _MAX_SIGN_OFFSET_M
    is_sign_in_range &= distance < TRAINED_RANGE_M["stop_sign"]
    conditions = {
        "follow_traffic": is_lead & (distance < _FOLLOW_DISTANCE_M),
        "green_light": (light_weights > 0) & is_green,
        "car_ahead": is_lead & (distance < TRAINED_RANGE_M["vehicle"]),
        "person_ahead": is_in_path,
        "rider_ahead": is_in_path,
        "red_light": (light_weights > 0) & ~is_green,
        "traffic_sign": is_sign_in_range,
        "obstacle_left": blocks_left,
        "obstacle_right": blocks_right,
    }
    return np.column_stack(
        [
            conditions[reason] & (labels == CLASS_NAMES.index(class_name))
            for reason, class_name in REASON_TO_CLASS.items()
        ]
    )


def _apply_corridor_rules(positions: GroundPositions, is_on_road: Array) -> tuple[Array, ...]:
    """Return whether each object would be a lead, a person in the path, or block either side."""
    is_lead = (
        positions.compute_overlap(-CORRIDOR_HALF_WIDTH_M, CORRIDOR_HALF_WIDTH_M)
        > _MIN_LEAD_OVERLAP_M
    )
    is_in_path = is_on_road & (np.abs(positions.lateral_offset) < _MAX_PERSON_OFFSET_M)
    is_alongside = (positions.distance < SIDE_RANGE[1]) & ~is_lead
    inner, outer = SIDE_LANE
    blocks_left = is_alongside & (positions.compute_overlap(-outer, -inner) > _MIN_SIDE_OVERLAP_M)
    blocks_right = is_alongside & (positions.compute_overlap(inner, outer) > _MIN_SIDE_OVERLAP_M)
    return is_lead, is_in_path, blocks_left, blocks_right


def _apply_lane_rules(straight: GroundPositions, in_lanes: LanePositions) -> tuple[Array, ...]:
    """Return the flags of `_apply_corridor_rules`, for a path that follows the ego lane."""
    along_lane = in_lanes.positions
    overlap = along_lane.compute_overlap(-CORRIDOR_HALF_WIDTH_M, CORRIDOR_HALF_WIDTH_M)
    is_lead = in_lanes.is_in_ego_lane & (overlap > _MIN_LANE_LEAD_OVERLAP_M)

    offset = np.abs(along_lane.lateral_offset)
    is_on_lane = in_lanes.edge_distance > -_LANE_MARGIN_M
    is_on_lane |= in_lanes.adjacent_cover > _MIN_ADJACENT_COVER
    # Straight ahead counts too, unless the lane visibly passes beside the person, as in a turn.
    is_straight_ahead = np.abs(straight.lateral_offset) < _INNER_PERSON_OFFSET_M
    is_straight_ahead &= is_on_lane | (in_lanes.beyond_end > 0)
    is_in_path = offset < np.where(is_on_lane, _MAX_PERSON_OFFSET_M, _INNER_PERSON_OFFSET_M)
    is_in_path = in_lanes.is_on_road & (is_in_path | is_straight_ahead)

    is_alongside = along_lane.distance < _ALONGSIDE_DISTANCE_M
    blocks_left = is_alongside & (in_lanes.lane_names == "left")
    blocks_right = is_alongside & (in_lanes.lane_names == "right")
    return is_lead, is_in_path, blocks_left, blocks_right


def _compute_light_weights(boxes: Array, distance: Array, path: GroundPlane) -> Array:
    """Weight each box as a traffic light: most if it is near and over the path, 0 if too far."""
    offset = (boxes[:, 0] + boxes[:, 2]) / 2 - path.vanishing_x
    weights = np.exp(-((offset / _LIGHT_SIGMA) ** 2) / 2) / distance
    return np.asarray(weights * (distance < TRAINED_RANGE_M["red_light"]))
