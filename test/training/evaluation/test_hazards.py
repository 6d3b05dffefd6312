import numpy as np
import pytest
from support.commands import run_evaluation
from support.files import write_video

from ruap_ros.core.crop_transform import CropTransform
from ruap_ros.sources.datasets.example import Annotation, Box
from ruap_ros.sources.synthetic import Scene, render_scene
from ruap_training.evaluation.hazards import (
    compute_shuffled_auc,
    count_short_transitions,
    derive_hazard_labels,
)

FRAME = np.zeros((500, 1000, 3), np.uint8)


def make_person(offset_m, height, **fields):
    center = 0.5 + offset_m * height / 1.7 / 2
    return Box("person", (center - 0.01, 0.4, center + 0.01, 0.4 + height), **fields)


def make_light(pixel_height, class_name="red_light"):
    return Box(class_name, (0.5, 0.2, 0.51, 0.2 + pixel_height / 500))


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([make_person(1.4, 0.1)], True),
        ([make_person(1.6, 0.2)], None),
        ([make_person(0, 0.09)], None),
        ([make_person(0, 0.3, may_be_hazard=False)], None),
        ([Box("crowd_person", (0.55, 0.4, 1, 0.5))], None),
        ([make_person(-4.1, 0.2), make_person(0, 0.04)], False),
        ([], False),
    ],
)
def test_derive_hazard_labels_finds_people_in_the_path(boxes, expected):
    labels = derive_hazard_labels(Annotation(boxes, ["person", "light"]), FRAME)
    assert {hazard: label.present for hazard, label in labels.items()} == {"person": expected}


def test_source_that_labels_only_riders_shows_no_absence_of_people():
    assert derive_hazard_labels(Annotation([], ["rider"]), FRAME)["person"].present is None


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([make_light(3), make_light(7)], True),
        ([make_light(6)], None),
        ([make_light(20, "crowd_red_light")], None),
        ([make_light(20, "light")], None),
        ([make_light(20, "green_light")], False),
    ],
)
def test_derive_hazard_labels_finds_red_lights(boxes, expected):
    labels = derive_hazard_labels(Annotation(boxes, ["red_light"]), FRAME)
    assert labels["red_light"].present is expected


def test_derive_hazard_labels_judges_in_the_crop_and_returns_source_coordinates():
    annotation = Annotation([Box("person", (0.3, 0.24, 0.6, 0.26))], ["person"])
    rgb = np.zeros((1280, 360, 3), np.uint8)
    assert derive_hazard_labels(annotation, rgb)["person"].present is False
    label = derive_hazard_labels(annotation, rgb, CropTransform(bottom=0.5, rotate=90))["person"]
    assert label.present is True
    np.testing.assert_allclose(label.boxes, [annotation.boxes[0].corners])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("S.........S", 0), ("..SSS...SSSS", 2), ("....SSSS....", 0), ("SSSS.SSSS", 1)],
)
def test_count_short_transitions_counts_changes_undone_within_three_frames(pattern, expected):
    assert count_short_transitions([symbol == "S" for symbol in pattern]) == expected


def test_compute_shuffled_auc_is_half_for_a_fixed_map_and_one_for_a_perfect_one():
    boxes = [np.array([[index / 4, 0, (index + 1) / 4, 1]]) for index in range(4)]
    assert compute_shuffled_auc([np.array([[1.0, 4, 3, 2]])] * 4, boxes) == 0.5
    assert compute_shuffled_auc(list(np.eye(4)[:, None] + 0.1), boxes) == 1


@pytest.mark.slow
def test_clips_with_boxes_are_scored_as_streams_at_10_hz(tmp_path):
    empty, crossing = (render_scene(Scene(3, person=person), (640, 360)) for person in (None, 9))
    write_video(tmp_path / "clips/a.mp4", [empty] * 15 + [crossing] * 15)
    rows = ["video,frame,id,x0,y0,x1,y1,occlusion,crossing"]
    rows += [f"a.mp4,{frame},7,280,150,325,255,none,1" for frame in range(15, 30)]
    (tmp_path / "clips/pedestrians.csv").write_text("\n".join(rows))
    metrics = run_evaluation(tmp_path / "clips", tmp_path / "out", "--model", "default_0_4")
    scores = metrics["hazards"]["models"]["default_0_4"]
    expected = {"frames_with": 5, "frames_without": 5, "called": 1, "falsely_called": 0}
    expected |= {"road_clear": 0, "cited_right": 1}
    assert {key: scores["person"][key] for key in expected} == expected
    assert scores["blips_per_minute"] == 0
