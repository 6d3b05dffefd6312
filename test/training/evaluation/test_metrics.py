import math

import numpy as np
import pytest

from ruap_ros import Decision, Prediction
from ruap_ros.core.labels import LABELS
from ruap_ros.sources.datasets.example import Gaze
from ruap_training.corruptions import CORRUPTIONS
from ruap_training.evaluation.behavior import BehaviorScores
from ruap_training.evaluation.decisions import summarize_decisions
from ruap_training.evaluation.metrics import SaliencyScorer, compute_auc, compute_cc, resize_to_grid
from ruap_training.evaluation.robustness import compute_degradation


def make_stripes(*levels):
    return np.tile(np.repeat(np.float32(levels), 56), (224, 1))


def test_saliency_scorer_matches_values_derived_by_hand():
    gaze = Gaze(make_stripes(1, 1, 0, 0), np.array([[0.1, 0.5], [0.3, 0.5]]))
    uniform = resize_to_grid(make_stripes(1, 1, 1, 1))
    scorer = SaliencyScorer(gaze, uniform, np.array([[0.3, 0.1], [0.9, 0.1]]))
    expected = {
        "kld": 0.5 * math.log(2),
        "cc": 1 / math.sqrt(1.5),
        "sim": 0.75,
        "f_beta": 1,
        "nss": 1 / math.sqrt(1.5),
        "auc_judd": 0.75,
        "ig": 0.5,
        "sauc": 0.875,
    }
    assert scorer(resize_to_grid(make_stripes(4, 2, 1, 1))) == pytest.approx(expected, abs=0.006)
    assert compute_cc(uniform, gaze.map) == 0
    assert compute_auc(np.array([1, 2]), np.array([0, 2])) == 0.625


def test_compute_degradation_reproduces_table_3_of_the_paper():
    def make_scores(*klds):
        pairs = zip(("clean", *CORRUPTIONS), klds, strict=True)
        return {variant: {"kld": kld, "cc": 0} for variant, kld in pairs}

    ruap = make_scores(1.121, 1.294, 1.321, 1.194, 1.167, 1.131, 1.248)
    ml_net = make_scores(2.177, 2.306, 2.424, 2.324, 2.263, 2.191, 2.387)
    ratios = compute_degradation(ruap, ml_net)
    assert round(ratios["mcd_kld"], 3) == 0.529
    assert round(ratios["relative_mcd_kld"], 3) == 0.755
    assert ratios["relative_mcd_cc"] is None


def test_summarize_decisions_averages_mf1_over_labels_and_f1_all_over_frames():
    truth = np.full((2, len(LABELS)), np.nan)
    truth[:, :4] = [[1, 0, 1, 1], [0, 1, 0, 1]]
    predicted = np.zeros((2, len(LABELS)), bool)
    predicted[:, :4] = [[1, 0, 0, 1], [1, 0, 0, 1]]
    summary = summarize_decisions(predicted, truth)
    assert summary["action_mf1"] == pytest.approx((2 / 3 + 0 + 0 + 1) / 4)
    assert summary["action_f1_all"] == pytest.approx((0.8 + 0.5) / 2)
    assert "reason_mf1" not in summary


def test_behavior_scores_compare_decisions_with_the_vehicles_motion():
    behavior = BehaviorScores()
    behavior.begin_recording("drive")
    for second in range(20):
        decision = Decision(("stop",) if second in (3, 4, 5) else ("forward", "left"))
        behavior.add_frame(Prediction(make_stripes(1, 2, 3, 4), decision=decision), second, 0.001)
    times = [0, 5, 6, 8, 9, 10, 12, 18]
    speeds = [5, 0, 0.1, 5, 5, 5, 5, 0]
    yaw_rates = [0, 0, 0.5, 0.3, 0.3, 0, -0.3, 0]
    behavior.add_motion(np.column_stack([times, speeds, yaw_rates]))
    summary = behavior.summarize_scores()
    events = [(event["action"], event["lead_s"]) for event in summary["motion"].pop("events")]
    assert events == [("stop", 2), ("left", 1), ("right", None), ("stop", None)]
    assert summary["motion"] == {"stops": 2, "stops_called": 1, "turns": 2, "turns_called": 1}
    assert summary["steadiness"] == pytest.approx(1, rel=1e-4)
    assert summary["decision_changes_per_minute"] == pytest.approx(120 / 19)
