from dataclasses import replace

import numpy as np
import pytest
from support.event_results import make_heatmap

from ruap_ros import Decision, Prediction, Region, RoadObject
from ruap_ros.core.palette import ACTION_COLOURS, WARNING_COLOUR
from ruap_ros.render import overlay

BLACK_FRAME = np.zeros((540, 960, 3), np.uint8)
EMPTY = Prediction(make_heatmap(60, 3), size=(960, 540), has_detector=True)
PERSON = RoadObject(300, 200, 40, 100, 0.1, "person", 1)
RED = list(ACTION_COLOURS["stop"])


def test_overlay_colours_the_peak_marks_the_cited_region_and_keeps_its_input():
    rgb = np.full((1080, 1920, 3), (120, 100, 80), np.uint8)
    regions = (Region(1200, 270, 240, 135, 0.5),)
    decision = Decision(("stop",), ("red_light",), {"stop": (0,)})
    image = overlay(rgb, Prediction(make_heatmap(44, 11), regions, decision=decision))
    assert image.shape == (540, 960, 3)
    assert image[20, 20].tolist() == [80, 100, 120]
    assert image[172, 667, 2] > 2 * image[172, 667, 0]
    assert image[135, 660].tolist() == RED
    assert image[-25:, :150].std() > 20
    assert (rgb == (120, 100, 80)).all()


def test_overlay_draws_objects_in_place_of_regions():
    empty = replace(EMPTY, regions=(Region(600, 135, 120, 67, 0.5),))
    decision = Decision(("stop",), ("person_ahead",), {"stop": (0,)}, {"person_ahead": (0,)})
    image = overlay(BLACK_FRAME, replace(empty, decision=decision, objects=(PERSON,)))
    assert image[250, 298].tolist() == RED
    assert image[186:196, 300:335].std() > 20
    assert not image[130:210, 590:730].any()
    assert not overlay(BLACK_FRAME, empty)[130:210, 590:730].any()


def test_overlay_scales_source_coordinates_to_a_reduced_image():
    prediction = replace(EMPTY, objects=(PERSON,))
    reduced = overlay(BLACK_FRAME[::2, ::2], prediction)
    assert np.array_equal(reduced, overlay(BLACK_FRAME, prediction, max_width=480))


def test_overlay_tints_the_ego_lane_green_and_adjacent_lanes_blue():
    lane_mask = np.zeros((96, 160), np.uint8)
    lane_mask[60:, 60:100] = 1
    lane_mask[60:, 110:150] = 2
    image = overlay(BLACK_FRAME, replace(EMPTY, lane_mask=lane_mask))
    assert (image[450, 480].argmax(), image[450, 780].argmax()) == (1, 0)
    assert not image[450, 200].any()
    assert np.abs(image.astype(int) - overlay(BLACK_FRAME, EMPTY))[:300].mean() < 0.2


@pytest.mark.parametrize(
    ("risk", "expected_colour"), [(0.1, [0, 0, 0]), (0.3, list(WARNING_COLOUR)), (0.8, RED)]
)
def test_overlay_shows_collision_risk_and_time_to_collision(risk, expected_colour):
    def draw_person(time_to_collision):
        person = replace(PERSON, collision_risk=risk, time_to_collision=time_to_collision)
        return overlay(BLACK_FRAME, replace(EMPTY, objects=(person,), collision_risk=risk))

    image = draw_person(1.4)
    differences = image != draw_person(2.7)
    is_shown = risk > 0.1
    assert image[250, 297].tolist() == expected_colour
    assert differences[:30, :400].any() == is_shown
    assert differences[180:200, 300:420].any() == is_shown
