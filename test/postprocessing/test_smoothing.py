import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ruap_ros.core.labels import LABELS, REASON_ROLES, mirror_label
from ruap_ros.postprocessing.label_selection import build_decision, select_labels
from ruap_ros.postprocessing.smoothing import SETTLE_S, DecisionSmoother, SmoothingConfig

THRESHOLDS = dict.fromkeys(LABELS, 0.5)


def make_scores(stop=0.0, **others):
    longitudinal = {"stop": stop, "forward": 1 - stop, "red_light": stop}
    return dict.fromkeys(LABELS, 0.0) | longitudinal | others


def select_smoothed(frames, rate=30, time_constant=0.2):
    """Return the selected labels for each of `frames`, which are the raw scores of a stream."""
    smoother = DecisionSmoother()
    config = SmoothingConfig(THRESHOLDS, time_constant)
    return [
        smoother.smooth_scores(raw, config, index / rate, 1 / rate if index else None)[1]
        for index, raw in enumerate(frames)
    ]


@settings(derandomize=True)
@given(st.lists(st.lists(st.floats(0, 1), min_size=25, max_size=25), min_size=1, max_size=5))
def test_selected_labels_never_contradict_each_other(rows):
    frames = [dict(zip(LABELS, row, strict=True)) for row in rows]
    for selected in [select_labels(frames[0], THRESHOLDS), *select_smoothed(frames)]:
        assert not {"forward", "stop"} <= set(selected)
        for reason in set(selected) & set(REASON_ROLES):
            assert (REASON_ROLES[reason].action in selected) == REASON_ROLES[reason].chosen


@pytest.mark.parametrize("rate", [2, 10, 12, 14, 18, 25, 30, 60, 240])
@pytest.mark.parametrize("time_constant", [0.2, 5])
def test_weak_stop_is_selected_within_100_ms_with_its_reason(rate, time_constant):
    frames = [make_scores()] + [make_scores(0.51)] * rate
    selections = select_smoothed(frames, rate, time_constant)[1:]
    assert selections.index(["stop", "red_light"]) / rate <= 0.1


def test_scores_at_a_threshold_do_not_flicker():
    values = np.random.default_rng(0).normal(0.5, 0.1, 300).clip(0, 1)
    selections = select_smoothed([make_scores(green_light=value) for value in values])
    assert np.count_nonzero(np.diff(values > 0.5)) > 100
    assert np.count_nonzero(np.diff(["green_light" in labels for labels in selections])) <= 1


def test_alternating_side_stays_blocked_until_it_settles():
    free = [make_scores(left=1.0)] * 15
    blocked = [make_scores(obstacle_left=1.0)] * 15
    selections = select_smoothed(free + (blocked + free) * 3 + free * 2)
    assert selections[0] == selections[-1] == ["forward", "left"]
    assert all(labels == ["forward", "obstacle_left"] for labels in selections[22:105])


def test_road_clear_ends_at_once_and_returns_after_settling():
    clear = [make_scores(road_clear=1.0)] * 40
    is_clear = ["road_clear" in one for one in select_smoothed([*clear, make_scores(), *clear])]
    assert is_clear.index(False) == 40
    assert SETTLE_S <= (is_clear.index(True, 40) - 40) / 30 <= SETTLE_S + 0.2


def test_single_frame_at_30_hz_is_no_stop():
    selections = select_smoothed([make_scores(0.9 * (index == 5)) for index in range(10)])
    assert selections == [["forward"]] * 10


@pytest.mark.parametrize(("dt", "time_constant"), [(None, 0.2), (0.1, 0)])
def test_smoother_forgets_without_dt_or_time_constant(dt, time_constant):
    smoother = DecisionSmoother()
    config = SmoothingConfig(THRESHOLDS, time_constant)
    smoother.smooth_scores(make_scores(1.0), config, 10.0, None)
    raw = make_scores(0.1, left=0.9)
    assert smoother.smooth_scores(raw, config, 10.1, dt) == (raw, ["forward", "left"])


def test_build_decision_ranks_regions_and_formats_text():
    influence = np.array([[0.1, 0.0], [0.9, -1.0], [0.6, -0.2]])
    selected = ["stop", "right", "red_light", "person_ahead", "no_lane_left"]
    decision = build_decision(selected, ["stop", "right"], influence)
    assert decision.regions == {"stop": (1, 2), "right": ()}
    assert str(decision) == "stop: red light, person ahead; not left: no lane left; right possible"


def test_mirror_label_swaps_only_sides():
    mirrored = [mirror_label(name) for name in ("left", "light_allows_right", "red_light")]
    assert mirrored == ["right", "light_allows_left", "red_light"]
    assert sorted(map(mirror_label, LABELS)) == sorted(LABELS)
