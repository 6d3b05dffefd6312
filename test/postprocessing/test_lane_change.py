import numpy as np
import pytest

from ruap_ros.postprocessing.lane_change import LaneChangeDetector

TIMES = np.arange(0, 10, 0.1)


def detect_changes(positions):
    """Return the detector's result for `positions`, in lane widths from the first lane's centre."""
    detector = LaneChangeDetector()
    return [detector.detect_lane_change(value - round(value), 0.1) for value in positions]


@pytest.mark.parametrize(("target", "expected"), [(1, "right"), (-1, "left")])
def test_lane_change_is_reported_once_from_the_line(target, expected):
    changes = detect_changes(np.interp(TIMES, (1, 5), (0, target)))
    indices = [index for index, change in enumerate(changes) if change]
    assert {changes[index] for index in indices} == {expected}
    assert indices == list(range(indices[0], indices[-1] + 1))
    assert 3 <= TIMES[indices[0]] <= 3.4
    assert TIMES[indices[-1]] < 6.5


@pytest.mark.parametrize(
    "positions",
    [
        pytest.param(0.4 * np.sin(TIMES), id="weaving within the lane"),
        pytest.param(0.5 + 0.08 * np.sin(3 * TIMES), id="driving along a line"),
        pytest.param(0.1 + 0.45 * (np.arange(100) % 10 == 0), id="errors of the mask"),
    ],
)
def test_no_lane_change_without_a_crossing(positions):
    assert not any(detect_changes(positions))
