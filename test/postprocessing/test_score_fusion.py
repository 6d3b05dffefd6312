import numpy as np
import pytest

from ruap_ros.model.heads.objects.spec import REASON_TO_CLASS
from ruap_ros.postprocessing.label_selection import select_labels
from ruap_ros.postprocessing.lane_evidence import LaneEvidence
from ruap_ros.postprocessing.score_fusion import ScoreFusion
from ruap_ros.postprocessing.smoothing import STOP_HOLD_S, DecisionSmoother, SmoothingConfig

SCENE = {"forward": 0.4, "stop": 0.3, "left": 0.4, "red_light": 0.2, "obstacle_left": 0.4}
OBJECTS = {"green_light": 0.4, "person_ahead": 0.15, "red_light": 0.3, "obstacle_left": 0.6}
STOP_SCORES = {"forward": 0.1, "stop": 0.9, "left": 0.9, "red_light": 0.9, "obstacle_left": 0.0}
FUSION = ScoreFusion(SCENE, OBJECTS, by_people=False)


def build_evidence(*objects):
    rows = [[scores.get(name, 0) for name in REASON_TO_CLASS] for scores in objects]
    return np.reshape(rows, (-1, len(REASON_TO_CLASS)))


def select_fused(*objects, fusion=FUSION, scene_scores=STOP_SCORES):
    scores = fusion.fuse_scores(scene_scores, build_evidence(*objects))
    return select_labels(scores, fusion.thresholds)


def select_smoothed(objects_by_frame, dt):
    smoother = DecisionSmoother()
    config = SmoothingConfig(FUSION.thresholds, 0.2, FUSION.hazards)
    selections = []
    for index, object_scores in enumerate(objects_by_frame):
        scores = FUSION.fuse_scores(STOP_SCORES, build_evidence(object_scores))
        _, selected = smoother.smooth_scores(scores, config, index * dt, dt if index else None)
        selections.append(selected)
    return selections


def test_objects_replace_scene_scores_that_were_learnt_from_rules():
    assert select_fused() == ["forward", "left", "road_clear"]
    assert select_fused({"person_ahead": 0.14}) == ["forward", "left", "road_clear"]
    assert select_fused({"person_ahead": 0.16}) == ["stop", "left", "person_ahead"]
    assert "stop" in select_fused({"red_light": 0.4})
    assert "stop" not in select_fused({"red_light": 0.4}, {"green_light": 0.9})
    assert select_fused({"obstacle_left": 0.61}) == ["forward", "road_clear", "obstacle_left"]


def test_objects_only_add_to_scene_scores_that_were_learnt_from_people():
    fusion = ScoreFusion(SCENE, OBJECTS, by_people=True)
    assert select_fused(fusion=fusion) == ["stop", "left", "red_light"]
    forward_scores = STOP_SCORES | {"forward": 0.9, "stop": 0.1, "red_light": 0.1}
    options = {"fusion": fusion, "scene_scores": forward_scores}
    assert select_fused({"red_light": 0.31}, **options) == ["stop", "left", "red_light"]
    assert select_fused({"person_ahead": 0.9}, **options) == ["forward", "left"]


def test_find_supporting_objects_returns_the_strongest_first():
    evidence = build_evidence(
        {"red_light": 0.5}, {"red_light": 0.1}, {"red_light": 0.8}, {"person_ahead": 1}
    )
    supporting = FUSION.find_supporting_objects(["red_light", "road_clear"], evidence)
    assert supporting == {"red_light": (2, 0)}


@pytest.mark.parametrize(("later", "expected_s"), [({}, STOP_HOLD_S), ({"green_light": 0.9}, 0)])
def test_a_stop_is_held_unless_the_light_turns_green(later, expected_s):
    selections = select_smoothed([{"red_light": 0.4}] * 3 + [later] * 30, 1 / 30)
    stops = ["stop" in selected for selected in selections]
    assert stops == ["red_light" in selected for selected in selections]
    assert expected_s <= (stops.index(False) - 3) / 30 <= expected_s + 0.15


def test_a_stop_always_has_a_reason_as_one_hazard_follows_another():
    frames = [{"red_light": 0.9}] * 3 + [{}] * 3 + [{"person_ahead": 0.16}] * 8 + [{}] * 9
    selections = select_smoothed(frames, 0.1)
    for selected in selections:
        assert ("stop" in selected) == bool({"red_light", "person_ahead"} & {*selected})
    assert all("stop" in selected for selected in selections[:14])
    assert "forward" in selections[-1]


@pytest.mark.parametrize(
    ("lanes", "expected"),
    [
        (LaneEvidence(0.9, 0, 0), ["forward", "left", "road_clear"]),
        (LaneEvidence(0.1, 0, 0), ["forward", "road_clear", "no_lane_left"]),
        (LaneEvidence(0.9, 0, 0, solid_line_left=1), ["forward", "road_clear", "solid_line_left"]),
        (LaneEvidence(0.9, 0, 0.8), ["stop", "left", "other_obstacle"]),
    ],
)
def test_lanes_limit_the_sides_and_give_other_obstacle(lanes, expected):
    fusion = ScoreFusion(SCENE | {"no_lane_left": 0.4}, OBJECTS, by_people=False, has_lanes=True)
    scores = fusion.fuse_scores(STOP_SCORES | {"no_lane_left": 0.1}, build_evidence(), lanes)
    assert select_labels(scores, fusion.thresholds) == expected
