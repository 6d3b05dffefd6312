import numpy as np
import pytest

from ruap_training.evaluation.comparison import Comparison
from ruap_training.evaluation.comparison_result import Disagreements, build_comparison_result
from ruap_training.evaluation.statistics import (
    FramePosition,
    assign_blocks,
    compute_interval,
    compute_paired_difference,
)


def test_compute_interval_does_not_shrink_when_frames_repeat():
    values = np.random.default_rng(0).normal(0, 1, 100)
    low, high = compute_interval(values, np.arange(100))
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)
    repeated = compute_interval(values.repeat(30), np.arange(100).repeat(30))
    assert repeated == pytest.approx((low, high))


def test_compute_interval_keeps_its_coverage_on_correlated_frames():
    rng = np.random.default_rng(0)
    blocks = np.repeat(np.arange(8), 30)
    excludes_zero = []
    for _ in range(40):
        values = rng.normal(size=8)[blocks]
        intervals = [compute_interval(values, grouping) for grouping in (blocks, range(240))]
        excludes_zero.append([low * high > 0 for low, high in intervals])
    rate_by_block, rate_by_frame = np.mean(excludes_zero, 0)
    assert rate_by_block <= 0.1 < 0.5 < rate_by_frame


def test_compute_paired_difference_balances_classes_and_needs_more_than_one_block_of_each():
    is_rare = np.arange(100) < 5
    difference = compute_paired_difference(np.ones(100), ~is_rare, np.arange(100) // 5, is_rare)
    assert (difference.model, difference.reference, difference.interval[0]) == (1, 0.5, 0)


@pytest.mark.parametrize(
    ("drives", "seconds", "expected_count"),
    [
        (np.zeros(100), np.arange(100) / 10, 5),
        (np.zeros(6000), np.arange(6000) / 10, 20),
        (np.repeat(np.arange(12), 100), np.tile(np.arange(100.0), 12), 12),
        (np.zeros(7), np.full(7, np.nan), 7),
        (np.zeros(500), np.full(500, np.nan), 20),
    ],
)
def test_assign_blocks_uses_drives_spans_or_runs_of_stills(drives, seconds, expected_count):
    blocks = assign_blocks(drives, seconds)
    assert len(set(blocks)) == expected_count
    assert (np.diff(blocks) >= 0).all()


@pytest.mark.parametrize(
    ("basis", "cc", "kld", "frame_count", "outcome", "phrase"),
    [
        ("gaze", 0.2, -0.2, 20, "better", "better on attention"),
        ("teachers", -0.2, 0.2, 20, "worse", "teachers alone"),
        ("gaze", 0.2, 0.2, 20, "unclear", "but worse"),
        ("gaze", 0.002, -0.002, 20, "same", "enough to matter on attention"),
        ("gaze", 0.2, -0.2, 3, "unclear", "too few frames"),
    ],
)
def test_build_comparison_result_gives_its_reason(basis, cc, kld, frame_count, outcome, phrase):
    comparisons = {name: Comparison([]) for name in ("labels", "gaze", "teachers")}
    disagreements = Disagreements("old")
    disagreements.frame_counts["new"] = frame_count
    for _ in range(frame_count):
        scores = {"new": {"cc": cc, "kld": kld}, "old": {"cc": 0, "kld": 0}}
        comparisons[basis].add_saliency_scores(FramePosition(0), scores)
    result = build_comparison_result("new", comparisons, disagreements)
    assert (result["outcome"], result["basis"]) == (outcome, [basis])
    assert phrase in result["why"] + result["rests_on"]
    assert result["not_measured"] == ["stops for red lights", "stops for people", "left and right"]


def test_measure_with_no_positive_frame_is_titled_as_specificity():
    comparison = Comparison(["silent", "old"])
    for _ in range(10):
        comparison.add_detections("person", FramePosition(0), {"silent": False, "old": True}, False)
    assert "no frame has one" in comparison.compare_models("silent", "old")["person"]["title"]
