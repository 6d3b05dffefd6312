"""`not_slowing` and `hard_braking`, on scripted speeds at 10 Hz."""

from dataclasses import replace

import numpy as np
import pytest
from support.event_results import detect_events, make_results, summarize_events

from ruap_ros.outputs.events.extraction import extract_events

HAZARD_SCRIPT = "." * 30 + "P" * 20 + "." * 40
NOISE = np.random.default_rng(0).normal(0, 0.3, 200)


@pytest.mark.parametrize(
    ("speeds", "is_not_slowing"),
    [
        pytest.param(lambda index: 10 + NOISE[index], True, id="noise"),
        pytest.param(lambda index: 0 if index == 40 else 10, True, id="one zero"),
        pytest.param(lambda index: 30 if index == 25 else 10, True, id="one spike"),
        pytest.param(lambda index: 5 + index / 10, True, id="accelerating"),
        pytest.param(lambda index: 10 - 2 * (index > 80), True, id="too late"),
        pytest.param(lambda index: 10 - 2 * (index > 55), False, id="late"),
        pytest.param(lambda index: 10 - 3 * (index > 20), False, id="early"),
        pytest.param(lambda _: 0, False, id="standing"),
        pytest.param(lambda _: -2, False, id="reversing"),
        pytest.param(lambda index: 10 if index < 55 else None, False, id="speed ends"),
        pytest.param(lambda index: None if 35 < index < 55 else 10, False, id="speed has a gap"),
        pytest.param(lambda _: None, False, id="no speed"),
    ],
)
def test_not_slowing_depends_on_the_filtered_speed(speeds, is_not_slowing):
    expected = [("not_slowing", 3, 4.9)] if is_not_slowing else []
    events = detect_events(HAZARD_SCRIPT, speeds=speeds)
    assert summarize_events(events) == [*expected, ("person_ahead", 3, 4.9)]


@pytest.mark.parametrize(
    ("ending", "is_trimmed", "is_not_slowing"),
    [
        ("P" * 19, False, False),
        ("P" * 25, False, True),
        ("P" * 25 + "." * 10, True, False),
        ("P" * 25 + "." * 20, True, True),
    ],
)
def test_not_slowing_needs_time_for_a_response(tmp_path, ending, is_trimmed, is_not_slowing):
    script = "." * 10 + ending
    results = make_results(script, speeds=lambda _: 10)
    results = replace(results, end_time=len(script) / 10 if is_trimmed else None)
    kinds = {event.kind for event in extract_events(results, tmp_path).events}
    assert ("not_slowing" in kinds) == is_not_slowing


def test_not_slowing_ignores_braking_while_the_event_waits_to_resume():
    script = "O" * 20 + "o" * 70
    not_slowing, hazard = detect_events(script, speeds=lambda index: 10 - 2 * (index > 50))
    assert not_slowing.detail == "person ahead, never under 36 km/h"
    assert not_slowing.severity > hazard.severity


def make_braking(deceleration, hold_frames=1):
    """Return the speeds of braking from 20 m/s between seconds 3 and 5, read every few frames."""

    def get_speed(index):
        time = index // hold_frames * hold_frames / 10
        return 20 - deceleration * float(np.clip(time - 3, 0, 2)) + NOISE[index] / 3

    return get_speed


@pytest.mark.parametrize(("hold_frames", "start"), [(1, 3.0), (10, 4.9)], ids=["10 Hz", "1 Hz"])
def test_hard_braking_reports_its_start_and_deceleration(hold_frames, start):
    (event,) = detect_events("." * 90, speeds=make_braking(6, hold_frames))
    assert event.kind == "hard_braking"
    assert event.stamps.start == pytest.approx(start, abs=0.15)
    assert event.score == pytest.approx(6 / 9.81, abs=0.04)


def test_hard_braking_belongs_to_the_segment_in_which_it_began():
    speeds = make_braking(6)
    assert len(detect_events("." * 90, speeds=speeds, time_range=(0, 3.3))) == 1
    assert detect_events("." * 90, speeds=speeds, time_range=(3.3, 9)) == []


@pytest.mark.parametrize(
    "speeds",
    [
        pytest.param(make_braking(2.5), id="gentle"),
        pytest.param(make_braking(2.5, 10), id="gentle at 1 Hz"),
        pytest.param(make_braking(-6), id="accelerating"),
        pytest.param(lambda index: 0 if index == 40 else 20, id="one zero"),
        pytest.param(lambda index: 0 if 40 <= index < 60 else 20, id="drop-out to zero"),
    ],
)
def test_hard_braking_ignores_gentle_braking_and_sensor_faults(speeds):
    assert detect_events("." * 90, speeds=speeds) == []
