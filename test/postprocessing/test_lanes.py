import cv2
import numpy as np
import pytest
from support.lanes import (
    MASK_SHAPE,
    PLANE,
    compute_centre_offset,
    compute_lane_offsets,
    draw_lane_mask,
    make_detections,
)

from ruap_ros.core.prediction import EGO_LANE
from ruap_ros.postprocessing.geometry import estimate_ground_positions, sample_road_below
from ruap_ros.postprocessing.lane_evidence import BLOCKED_LANE_SCORE, compute_lane_evidence
from ruap_ros.postprocessing.lane_positions import check_on_road, locate_in_lanes
from ruap_ros.postprocessing.lanes import analyze_lanes, fit_ego_lane
from ruap_ros.postprocessing.observation import decode_lane_mask

OFFSETS, DISTANCES = compute_lane_offsets()
ALL_ROAD = np.broadcast_to(DISTANCES < 1e3, MASK_SHAPE).astype(np.float32)
ASPHALT = np.full((540, 960, 3), 90, np.uint8)


def get_lane_names(mask, *objects, road_map=ALL_ROAD):
    labels, _, boxes = make_detections(*objects)
    positions = estimate_ground_positions(labels, boxes, PLANE)
    lanes = analyze_lanes(mask, PLANE)
    is_on_road = check_on_road(sample_road_below(boxes, road_map), road_map.mean())
    return locate_in_lanes(labels, boxes, positions, lanes, is_on_road, PLANE).lane_names.tolist()


def get_evidence(mask, *objects, road_map=ALL_ROAD, rgb=ASPHALT):
    lanes = analyze_lanes(mask, PLANE)
    return compute_lane_evidence(lanes, make_detections(*objects), road_map, PLANE, rgb)


def test_decode_lane_mask_equals_argmax():
    probabilities = np.random.default_rng(0).random((3, 12, 20), np.float32)
    mask = decode_lane_mask(probabilities)
    assert mask.dtype == np.uint8
    np.testing.assert_array_equal(mask, probabilities.argmax(0))


@pytest.mark.parametrize("radius", [np.inf, 100, -100, 250])
@pytest.mark.parametrize("end_distance", [45, 15])
def test_the_path_follows_a_curve_also_past_the_end_of_the_mask(radius, end_distance):
    lane = fit_ego_lane(draw_lane_mask(radius, end_distance), PLANE)
    distance = 20
    expected_x, y = PLANE.project_points(compute_centre_offset(distance, radius), distance)
    error_m = (lane.compute_path_x(y) - expected_x) * distance / PLANE.focal_length
    assert abs(error_m) < (0.5 if end_distance > distance else 0.8)


@pytest.mark.parametrize("camera_offset", [-1.2, 0.0, 0.7])
def test_fit_ego_lane_measures_the_camera_offset(camera_offset):
    lane = fit_ego_lane(draw_lane_mask(camera_offset=camera_offset), PLANE)
    assert lane.camera_offset * 3.5 == pytest.approx(camera_offset, abs=0.15)


def test_the_corridor_mask_continues_a_lane_that_is_cut_short():
    lane = fit_ego_lane(draw_lane_mask(end_distance=9), PLANE)
    corridor = lane.compute_corridor_mask(MASK_SHAPE) > 0.5
    expected = draw_lane_mask() == EGO_LANE
    assert (corridor & expected).sum() / (corridor | expected).sum() > 0.95


@pytest.mark.parametrize("value", [0, 1, 2])
def test_a_uniform_mask_gives_finite_geometry(value):
    mask = np.full(MASK_SHAPE, value, np.uint8)
    assert (fit_ego_lane(mask, PLANE) is None) == (value != EGO_LANE)
    assert np.isfinite(get_evidence(mask)).all()
    assert get_lane_names(mask) == []


def test_vehicles_get_their_lanes_on_a_curve():
    bend = compute_centre_offset(22, 80)
    vehicles = [("vehicle", bend + offset, 22) for offset in (0, -3.5, 3.5, -7)]
    mask = draw_lane_mask(80, end_distance=21, adjacent=[-1])
    # The second is straight ahead of the camera, and the third in no lane of this direction.
    assert get_lane_names(mask, *vehicles) == ["ego", "left", None, None]


def test_a_near_vehicle_straight_ahead_is_in_the_ego_lane_whatever_the_mask_says():
    wrong_mask = draw_lane_mask(end_distance=7, adjacent=[-1], camera_offset=-3)
    assert get_lane_names(wrong_mask, ("vehicle", 0, 7), ("vehicle", 0, 20)) == ["ego", "left"]


def test_a_person_has_a_lane_only_on_the_road():
    road_map = ALL_ROAD * (OFFSETS < 1.75) * (DISTANCES < 20)
    people = [("person", 0.5, 12), ("person", -3.5, 12), ("person", 2.6, 12), ("person", 0, 30)]
    mask = draw_lane_mask(end_distance=11, adjacent=[-1])
    assert get_lane_names(mask, *people, road_map=road_map) == ["ego", "left", None, None]


@pytest.mark.parametrize("adjacent", [[], [-1], [1], [-1, 1]])
def test_a_side_has_evidence_only_with_an_adjacent_lane(adjacent):
    evidence = get_evidence(draw_lane_mask(120, adjacent=adjacent))
    assert (evidence.left > 0.5, evidence.right > 0.5) == (-1 in adjacent, 1 in adjacent)


def test_a_lane_that_ends_early_is_an_obstacle_only_without_another_cause():
    short_mask = draw_lane_mask(end_distance=7)
    blocked_road = ALL_ROAD * ((DISTANCES < 7) | (np.abs(OFFSETS) > 3))
    assert get_evidence(short_mask, road_map=blocked_road).obstacle > 0.5
    behind_vehicle = get_evidence(short_mask, ("vehicle", 0, 7), road_map=blocked_road)
    assert behind_vehicle.obstacle == BLOCKED_LANE_SCORE
    assert get_evidence(short_mask, ("vehicle", 4, 7), road_map=blocked_road).obstacle > 0.5
    assert get_evidence(short_mask).obstacle == 0
    assert get_evidence(draw_lane_mask()).obstacle == 0


@pytest.mark.parametrize("dash_start", [3, 6, 9, 12])
@pytest.mark.parametrize(("end_distance", "expected"), [(45, True), (8, False)])
def test_only_a_continuous_line_of_visible_length_is_solid(dash_start, end_distance, expected):
    rgb = ASPHALT.copy()
    for offset, start, end in ((1.75, 2, 60), (-1.75, dash_start, dash_start + 4)):
        offsets = offset + np.array([-0.08, 0.08, 0.08, -0.08])
        corners = np.column_stack(PLANE.project_points(offsets, np.repeat([start, end], 2)))
        cv2.fillConvexPoly(rgb, (corners * (960, 540)).astype(np.int32), (230, 230, 230))
    evidence = get_evidence(draw_lane_mask(end_distance=end_distance, adjacent=[-1, 1]), rgb=rgb)
    assert (evidence.solid_line_left > 0.5, evidence.solid_line_right > 0.5) == (False, expected)
