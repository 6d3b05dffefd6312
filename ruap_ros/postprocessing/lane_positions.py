"""Each object's position relative to the lanes."""

from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import LANE_WIDTH_M, GroundPlane
from ruap_ros.core.prediction import ADJACENT_LANE, EGO_LANE
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, PERSON_CLASSES
from ruap_ros.postprocessing.geometry import GroundPositions
from ruap_ros.postprocessing.lanes import LaneGeometry

IS_PERSON = np.isin(CLASS_NAMES, PERSON_CLASSES)
IS_VEHICLE = np.isin(CLASS_NAMES, "vehicle")
"""Both are indexed by class."""
_MIN_ROAD_PROBABILITY = 0.1
_SAMPLE_X = np.tile(np.linspace(-1, 1, 5), 4)
_SAMPLE_Y = np.repeat(np.linspace(0.005, 0.035, 4), 5)
"""The mask is sampled in a strip below each box: x in half widths, and y in image heights."""
_LANE_NAMES = np.array([None, "right", "left", "ego"], object)
_MIN_SAMPLE_HALF_WIDTH_M = 0.5
_MIN_LANE_COVER = 0.25
"""The fraction of that strip that has to be of one class, to count."""
_MIN_SIDE_FRACTION = 0.002
_VEHICLE_INSET_M = 0.3
_PERSON_MARGIN_M = 0.2
_MAX_EGO_OFFSET_M = 2.5
_NEAR_LEAD_DISTANCE_M = 11.0
_NEAR_LEAD_OFFSET_M = 1.0


class LanePositions(NamedTuple):
    """For each box, its relation to the lanes. Without an ego lane, the path is straight."""

    positions: GroundPositions
    """Relative to the path along the ego lane."""
    edge_distance: Array
    """Metres from the box's bottom centre to the ego lane's nearer edge; negative outside it."""
    ego_cover: Array
    """The fraction of the strip below the box that is ego lane."""
    adjacent_cover: Array
    beyond_end: Array
    """Above 0 if the box is farther than the end of the ego lane's mask; 1 at the horizon."""
    side_fraction: Array
    """The fraction of the image that is adjacent lane, on the box's side of the path."""
    is_on_road: Array
    lane_names: Array
    """`ego`, `left`, `right` or None."""
    is_in_ego_lane: Array
    is_in_adjacent_lane: Array


def locate_in_lanes(
    labels: Array,
    boxes: Array,
    positions: GroundPositions,
    lanes: LaneGeometry,
    is_on_road: Array,
    plane: GroundPlane,
) -> LanePositions:
    """Relate objects to `lanes`.

    Args:
        labels: Each object's index in CLASS_NAMES.
        boxes: N x 4 normalized left, top, right and bottom.
        positions: The same objects, relative to the straight path of `plane`.
        lanes: The frame's lanes.
        is_on_road: From `check_on_road`, whose map also covers crossings and oncoming lanes.
        plane: The ground plane.
    """
    left, _, right, bottom = boxes.T
    centre_x = (left + right) / 2
    metres_per_x = positions.distance / plane.focal_length
    is_vehicle = IS_VEHICLE[labels]
    # A near lead hides most of its lane, so the fit may be wrong, and no curve shifts it much.
    is_near_lead = is_vehicle & (positions.distance < _NEAR_LEAD_DISTANCE_M)
    is_near_lead &= np.abs(positions.lateral_offset) < _NEAR_LEAD_OFFSET_M
    if lane := lanes.ego_lane:
        left_edge, right_edge, path_x = lane.compute_curves(bottom)
        offsets = (boxes[:, ::2].T - path_x) * metres_per_x
        offsets = np.where(is_near_lead, (positions.left, positions.right), offsets)
        positions = GroundPositions(offsets[0], offsets[1], positions.distance)
        edge_distance = np.minimum(centre_x - left_edge, right_edge - centre_x) * metres_per_x
        beyond_end = (lane.end_y - bottom) / (lane.end_y - lane.horizon_y)
        beyond_end = np.minimum(np.maximum(beyond_end, -1), 1)
    else:
        edge_distance = LANE_WIDTH_M / 2 - np.abs(positions.lateral_offset)
        beyond_end = np.ones_like(bottom)
    half_widths = np.maximum((right - left) / 4, _MIN_SAMPLE_HALF_WIDTH_M / metres_per_x)
    ego_cover, adjacent_cover = _sample_lane_cover(lanes.mask, centre_x, half_widths, bottom)
    path_offsets = positions.lateral_offset
    is_left = path_offsets < 0
    side_fraction = np.where(is_left, *lanes.side_fractions)
    is_on_road = is_on_road | (ego_cover + adjacent_cover >= _MIN_LANE_COVER)

    # The mask directly below a vehicle is more reliable than the fitted edges.
    is_over_adjacent = adjacent_cover > np.maximum(ego_cover, _MIN_LANE_COVER)
    is_road_user = is_vehicle | (IS_PERSON[labels] & is_on_road)
    min_edge_distance = np.where(is_vehicle, _VEHICLE_INSET_M, -_PERSON_MARGIN_M)
    is_in_ego = (edge_distance > min_edge_distance) & ~(is_vehicle & is_over_adjacent)
    is_in_ego |= is_vehicle & (ego_cover > 0.5) & (edge_distance > -_VEHICLE_INSET_M)
    # Without markings, the mask's ego lane may be the whole road.
    is_in_ego &= is_road_user & (np.abs(path_offsets) < _MAX_EGO_OFFSET_M)
    is_in_ego |= is_near_lead
    is_in_adjacent = is_over_adjacent | (side_fraction >= _MIN_SIDE_FRACTION)
    is_in_adjacent &= is_road_user & ~is_in_ego & (edge_distance > -LANE_WIDTH_M)
    lane_names = _LANE_NAMES[np.where(is_in_ego, 3, is_in_adjacent * (1 + is_left))]
    return LanePositions(
        positions,
        edge_distance,
        ego_cover,
        adjacent_cover,
        beyond_end,
        side_fraction,
        is_on_road,
        lane_names,
        is_in_ego,
        is_in_adjacent,
    )


def check_on_road(road_below: Array, road_fraction: float) -> Array:
    """Return whether each object stands on the road; all do if no road shows, as at night.

    `road_below` is from `sample_road_below`, and `road_fraction` is the mean of the same map.
    """
    return np.asarray(
        (road_below > _MIN_ROAD_PROBABILITY) | (road_fraction < _MIN_ROAD_PROBABILITY)
    )


def _sample_lane_cover(
    mask: Array, centre_x: Array, half_widths: Array, top_y: Array
) -> tuple[Array, Array]:
    """Return the ego and the adjacent fraction of `mask` in each strip, given normalized."""
    row_count, column_count = mask.shape
    columns = ((centre_x[:, None] + half_widths[:, None] * _SAMPLE_X) * column_count).astype(int)
    rows = ((top_y[:, None] + _SAMPLE_Y) * row_count).astype(int)
    samples = mask.take(np.ravel_multi_index((rows, columns), mask.shape, mode="clip"))
    count = len(_SAMPLE_X)
    return (samples == EGO_LANE).sum(1) / count, (samples == ADJACENT_LANE).sum(1) / count
