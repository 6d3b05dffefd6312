import numpy as np
import pytest
from support.lanes import PLANE, compute_centre_offset, draw_lane_mask, make_detections

from ruap_ros.model.heads.objects.spec import CLASS_NAMES, REASON_TO_CLASS
from ruap_ros.postprocessing.lanes import analyze_lanes
from ruap_training.objects.rules import compute_reason_matrix

ALL_ROAD = np.ones((24, 40))
CURVE_LANES = analyze_lanes(draw_lane_mask(60, adjacent=[-1]), PLANE)


def get_reasons(labels, boxes, lanes=None, road=ALL_ROAD):
    flags = compute_reason_matrix(labels, boxes, PLANE, road, lanes).any(0)
    return {reason for reason, holds in zip(REASON_TO_CLASS, flags, strict=True) if holds}


@pytest.mark.parametrize(
    ("road_user", "expected"),
    [
        (("person", 1, 15), {"person_ahead"}),
        (("person", 3, 15), set()),
        (("rider", 0, 40), set()),
        (("vehicle", 0, 10), {"car_ahead", "follow_traffic"}),
        (("vehicle", 0, 25), {"follow_traffic"}),
        (("vehicle", -3.2, 10), {"obstacle_left"}),
    ],
)
def test_without_lanes_the_path_is_a_straight_corridor(road_user, expected):
    labels, _, boxes = make_detections(road_user)
    assert get_reasons(labels, boxes) == expected


@pytest.mark.parametrize(
    ("name", "lane_offset", "distance", "expected"),
    [
        ("person", 0, 20, {"person_ahead"}),
        ("person", 3.0, 20, set()),
        ("vehicle", 0, 20, {"follow_traffic"}),
        ("vehicle", -3.5, 20, set()),
        ("vehicle", -3.5, 12, set()),
        ("vehicle", -3.0, 5, {"obstacle_left"}),
    ],
)
def test_with_lanes_the_path_follows_the_curve(name, lane_offset, distance, expected):
    offset = compute_centre_offset(distance, 60) + lane_offset
    labels, _, boxes = make_detections((name, offset, distance))
    assert get_reasons(labels, boxes, CURVE_LANES) == expected


def test_a_person_straight_ahead_on_the_pavement_of_a_curve_is_no_hazard():
    labels, _, boxes = make_detections(("person", 0, 20))
    assert get_reasons(labels, boxes, analyze_lanes(draw_lane_mask(60), PLANE)) == set()
    road = ALL_ROAD.copy()
    road[:16] = 0
    assert get_reasons(labels, boxes, road=road) == set()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["red_light"], {"red_light"}),
        (["red_light", "green_light", "green_light"], {"green_light"}),
        (["red_light", "red_light", "green_light"], {"red_light"}),
    ],
)
def test_lights_are_weighed_against_each_other(names, expected):
    labels = np.array([CLASS_NAMES.index(name) for name in names])
    boxes = np.tile([0.49, 0.2, 0.51, 0.25], (len(names), 1))
    assert get_reasons(labels, boxes) == expected
