import math

import pytest

from ruap_ros.core.timing import MAX_GAP_S, compute_decay, compute_dt


@pytest.mark.parametrize("dt", [0.25, MAX_GAP_S])
def test_compute_dt_returns_the_step_between_consecutive_frames(dt):
    assert compute_dt(10.0, 10.0 + dt) == dt


@pytest.mark.parametrize(
    ("previous", "timestamp"),
    [(None, 1.0), (1.0, None), (1.0, 1.0), (1.0, 0.9), (1.0, 1.01 + MAX_GAP_S), (1.0, math.nan)],
)
def test_compute_dt_returns_none_for_a_still_or_a_discontinuity(previous, timestamp):
    assert compute_dt(previous, timestamp) is None


def test_compute_decay_does_not_depend_on_the_frame_rate():
    assert compute_decay(0.02, 0.2) ** 10 == pytest.approx(1 / math.e)
