import math

import numpy as np
import pytest

from ruap_ros import Decision, Prediction
from ruap_ros.core.crop_transform import IDENTITY_TRANSFORM, CropTransform
from ruap_training.evaluation.lanes import LaneScores, label_sides


def make_mask(*columns):
    """Return a 100x100 mask of equally wide stripes."""
    return np.tile(np.repeat(np.uint8(columns), 100 // len(columns)), (100, 1))


def make_prediction(actions, mask):
    return Prediction(np.ones((4, 4), np.float32), decision=Decision(actions), lane_mask=mask)


def test_label_sides_needs_one_percent_of_the_frame():
    mask = make_mask(2, 1, 0, 0)
    assert label_sides(mask) == {"left": 1, "right": 0}
    mask[:9, -9:] = 2
    assert math.isnan(label_sides(mask)["right"])
    assert np.isnan(list(label_sides(make_mask(2, 0)).values())).all()


def test_lane_scores_sum_pixels_over_frames():
    scores = LaneScores(["model"], ["model"])
    for truth, actions, predicted in (
        (make_mask(2, 1, 1, 0), ("left",), make_mask(1, 1, 0, 0)[::25, ::25]),
        (make_mask(0, 1, 0, 0), ("left", "right"), make_mask(0, 1, 0, 0)),
        (make_mask(0, 0, 1, 2), (), None),
    ):
        scores.add_frame({"model": make_prediction(actions, predicted)}, truth, IDENTITY_TRANSFORM)
    row = scores.summarize_scores()["models"]["model"]
    assert (row["ego_iou"], row["adjacent_iou"]) == (2 / 5, 0)
    assert row["drivable_miou"] == pytest.approx((3 / 6 + 6 / 9) / 2)
    counts = {"frames_with": 1, "frames_without": 2}
    assert row["left"] == counts | {"recall": 1, "false_positive_rate": 0.5}
    assert row["right"] == counts | {"recall": 0, "false_positive_rate": 0.5}


def test_lane_scores_judge_sides_in_the_upright_frame():
    predictions = {"model": make_prediction((), None)}
    scores = LaneScores(["model"], [])
    sides, _ = scores.add_frame(predictions, make_mask(2, 1), CropTransform(rotate=180))
    assert sides == {"left": False, "right": True}
