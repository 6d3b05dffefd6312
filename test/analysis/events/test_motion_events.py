"""`collision_risk`, `cut_in`, `lane_change` and severity, on constructed predictions."""

from dataclasses import replace

import numpy as np
import pytest
from support.event_results import (
    CLEAR,
    LEAD_VEHICLE,
    PERSON,
    detect_events,
    make_stop,
    summarize_events,
)

from ruap_ros.analysis.events.severity import compute_object_severity


def make_approach(road_object, distance, closing_speed, risk):
    """Return a prediction in which `road_object` approaches."""
    moving = replace(
        road_object,
        distance=distance,
        closing_speed=closing_speed,
        time_to_collision=distance / closing_speed,
        collision_risk=risk,
    )
    return replace(CLEAR, objects=(moving,), collision_risk=risk)


def make_lateral_movement(offsets, lanes=None, distance=15.0):
    """Return a prediction for each of a vehicle's lateral `offsets`, in metres."""
    if lanes is None:
        lanes = ["ego" if abs(x) < 1.75 else "right" if x > 0 else "left" for x in offsets]
    vehicles = (
        replace(LEAD_VEHICLE, lateral_offset=float(offset), lane=lane, distance=distance)
        for offset, lane in zip(offsets, lanes, strict=True)
    )
    return [replace(CLEAR, objects=(vehicle,)) for vehicle in vehicles]


CUT_IN_OFFSETS = np.interp(np.arange(80), [20, 40], [3.5, 0])


def test_collision_risk_has_the_measurements_of_its_object():
    script = [make_approach(LEAD_VEHICLE, 25 - index, 10, index / 20) for index in range(20)]
    (event,) = detect_events(script, speeds=lambda _: 10, position=(48.1, 11.5))
    assert summarize_events([event]) == [("collision_risk", 1, 1.9)]
    assert (event.object_id, event.min_distance, event.min_time_to_collision) == (2, 6, 0.6)
    assert (event.score, event.speed, event.position) == (0.95, 10, (48.1, 11.5))
    assert event.detail == "vehicle at 6 m"


def test_collision_risk_ignores_a_single_frame():
    assert detect_events([".", ".", make_approach(LEAD_VEHICLE, 8, 10, 0.9), ".", "."]) == []


def test_severity_ranks_a_collision_above_a_confident_stop_for_a_crossing():
    crossing = make_stop("person_ahead", score=0.99, cited=replace(PERSON, distance=6.0))
    collision = make_approach(LEAD_VEHICLE, 4, 8, 0.62)
    first, second = detect_events([crossing] * 10 + [collision] * 10)
    assert first.score > second.score
    assert second.severity > 2 * first.severity


@pytest.mark.parametrize(
    "change",
    [
        {"time_to_collision": 1.0},
        {"distance": 5.0},
        {"closing_speed": 15.0},
        {"collision_risk": 0.9},
        {"label": "rider"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_compute_object_severity_rises_with_each_factor(change):
    (baseline,) = make_approach(LEAD_VEHICLE, 15, 5, 0.4).objects
    worse = replace(baseline, **change)
    assert 0 < compute_object_severity(baseline, None) < compute_object_severity(worse, None) < 1


def test_compute_object_severity_is_low_for_an_object_that_is_passed():
    (ahead,) = make_approach(LEAD_VEHICLE, 5, 10, 0.0).objects
    parked = replace(ahead, lateral_offset=-4.0)
    assert compute_object_severity(parked, 10) < compute_object_severity(ahead, 10) / 3


@pytest.mark.parametrize(("sign", "side"), [(1, "right"), (-1, "left")])
def test_cut_in_starts_when_a_vehicle_enters_the_ego_lane(sign, side):
    (event,) = detect_events(make_lateral_movement(sign * CUT_IN_OFFSETS))
    assert (event.kind, event.object_id) == ("cut_in", 2)
    assert event.stamps.start == pytest.approx(3.1)
    assert event.detail == f"vehicle at 15 m, from the {side}"


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(make_lateral_movement(CUT_IN_OFFSETS[::-1]), id="leaving"),
        pytest.param(make_lateral_movement(CUT_IN_OFFSETS, distance=70.0), id="far"),
        pytest.param(make_lateral_movement(np.linspace(20, -20, 80)), id="crossing"),
        pytest.param(
            make_lateral_movement([3.0] * 40, ["right"] * 20 + ["ego"] * 20), id="lane mask error"
        ),
        pytest.param(
            [
                replace(prediction, lane_change="right" if index == 33 else None)
                for index, prediction in enumerate(make_lateral_movement(CUT_IN_OFFSETS))
            ],
            id="ego lane change",
        ),
    ],
)
def test_cut_in_ignores_other_lateral_movement(script):
    assert "cut_in" not in {event.kind for event in detect_events(script)}


def test_lane_change_names_its_side():
    (event,) = detect_events("L......LLLLLLL...")
    assert (summarize_events([event]), event.detail) == ([("lane_change", 0.7, 1.3)], "to the left")
