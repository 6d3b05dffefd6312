"""Temporal segmentation and gaze, on scripted predictions."""

import numpy as np
import pytest
from support.event_results import detect_events, summarize_events

from ruap_ros.sources.gaze import GazeSample


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("..PPPP...PPPP...P...P...", []),
        ("..PPPPP..", [("person_ahead", 0.2, 0.6)]),
        (".P.P.P.P" + "." * 15 + "PP.", [("person_ahead", 0.1, 2.4)]),
        ("P" * 6 + "." * 21 + "P" * 5, [("person_ahead", 0, 0.5), ("person_ahead", 2.7, 3.1)]),
        (".PPBBBBBPP", [("person_ahead", 0.1, 0.9), ("red_light", 0.3, 0.7)]),
        (".SSSSS", [("stop", 0.1, 0.5)]),
        (".V...VVVVVV.", [("no_view", 0.5, 1.0)]),
        ("..AAAAAA..", [("attention_shift", 0.2, 0.7)]),
        ("o" * 10 + "l" * 10, []),
    ],
)
def test_find_events_debounces_triggers(script, expected):
    assert summarize_events(detect_events(script)) == expected


@pytest.mark.parametrize(
    ("gap", "event_count"),
    [("o" * 50, 1), ("." * 50, 2), ("l" * 50, 2), ("o" * 90, 2)],
    ids=["in view", "out of view", "another object in view", "too long"],
)
def test_find_events_resumes_an_event_while_its_object_is_in_view(gap, event_count):
    events = detect_events("O" * 10 + gap + "O" * 10)
    assert [(item.kind, item.object_id) for item in events] == [("person_ahead", 1)] * event_count


@pytest.mark.parametrize("rate", [1, 2, 10, 29.97, 60])
def test_find_events_is_independent_of_the_frame_rate(rate):
    times = np.arange(round(12 * rate)) / rate
    script = ["P" if 2 <= time < 5 or 6 <= time < 8 else "." for time in times]
    (event,) = detect_events(script, lambda index: 1.7e9 + index / rate, lambda index: index / rate)
    span = (event.stamps.start - 1.7e9, event.stamps.end - 1.7e9)
    assert span == pytest.approx((2, 8), abs=1.01 / rate + 0.01)


@pytest.mark.parametrize("first_index_after_gap", [10, 12], ids=["before", "within"])
def test_find_events_does_not_count_a_drop_out_as_duration(first_index_after_gap):
    def get_stamp(index):
        return index / 10 + 1.5 * (index >= first_index_after_gap)

    assert detect_events("." * 10 + "PPP" + "." * 10, get_stamp) == []


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        (lambda index: 50 + index / 10 - 40 * (index > 9), [(50, 50.9), (11, 11.9)]),
        (lambda index: index / 10 + 40 * (index > 9), [(0, 0.9), (41, 41.9)]),
        (lambda index: (index ^ 1) / 10, [(0, 1.9)]),
    ],
    ids=["backward", "forward", "out of order"],
)
@pytest.mark.parametrize("elapsed", [lambda index: index / 10, None], ids=["bag", "video"])
def test_find_events_ends_events_at_a_time_jump(stamps, expected, elapsed):
    events = detect_events("P" * 20, stamps, elapsed)
    assert [summary[1:] for summary in summarize_events(events)] == expected


def test_find_events_gives_each_still_its_own_events():
    events = detect_events("PP.V", lambda _: None)
    assert [(item.kind, item.stamps, item.times.start) for item in events] == [
        ("person_ahead", None, 0),
        ("person_ahead", None, 1),
        ("no_view", None, 3),
    ]


def test_find_events_scores_and_describes_each_kind():
    person, shift, view = detect_events("..PPPQPP..AAAAAA..VVVVVV")
    assert (person.score, shift.score, view.score) == pytest.approx((0.95, 0.75, 1), abs=0.03)
    assert (shift.detail, view.detail) == ("person at 12 m", "turned: set rotate: 180")


@pytest.mark.parametrize(
    ("visit_index", "expected"), [(12, []), (35, [("missed", 1.5, 3.4)]), (None, [])]
)
def test_missed_needs_gaze_and_ends_at_a_visit(caplog, visit_index, expected):
    def read_gaze(frame, _size):
        x = 535 if round(frame.seconds * 10) == visit_index else 320
        return [GazeSample(frame.seconds, np.array([[x, 190.0]]))] if visit_index else []

    assert summarize_events(detect_events("." * 10 + "o" * 40, gaze=read_gaze)) == expected
    assert ("gaze was silent in 50 of 50 frames" in caplog.text) == (visit_index is None)


@pytest.mark.parametrize("point", [(0.84, 0.53), (1.05, -0.1)])
def test_missed_sets_normalized_gaze_aside(caplog, point):
    def read_gaze(frame, _size):
        return [GazeSample(frame.seconds, np.array([point]))]

    assert detect_events("o" * 20, gaze=read_gaze) == []
    assert "gaze stays in 0..1 in 20 of 20 frames" in caplog.text
