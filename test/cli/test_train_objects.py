"""`ruap train objects` from end to end, on real pretrained weights, for a few steps."""

import json
import re
import shutil

import numpy as np
import pytest
from support.commands import run_cli, run_cli_expecting_error
from support.files import make_camera_messages, write_bag
from support.training import render_car, write_labeled_streets, write_recipe

from ruap_ros import Cues, Predictor
from ruap_ros.model.bundle import SHIPPED_DIRECTORY
from ruap_ros.sources.synthetic import Scene, render_scene

NEW_HEAD_RECIPE = """
keep_heads: false
objects:
  network: {width: 192, height: 128}
  min_examples: 5
  optimiser: {min_steps: 160, max_steps: 160, batch: 4, rate: 0.01}
  graph: {min_steps: 40, max_steps: 40, batch: 16, rate: 0.01}
"""
# At this rate no weight changes.
NO_PROGRESS_RECIPE = """
objects:
  teacher: {width: 384, height: 224}
  optimiser: {min_steps: 2, max_steps: 2, batch: 2, rate: 1.0e-30}
"""


@pytest.mark.slow
def test_new_head_on_an_older_bundle_learns_a_users_boxes_and_no_other_class(tmp_path):
    photos, _ = write_labeled_streets(tmp_path, 30)
    options = ["--init", "default_0_4", "--recipe", write_recipe(tmp_path, NEW_HEAD_RECIPE)]
    run_cli("train", "objects", photos, "--out", tmp_path / "run", *options)
    model = Predictor(tmp_path / "run", "cpu")
    rgb, expected_box = render_car(101)
    result = model(rgb)
    car = result.objects[result.decision.objects["car_ahead"][0]]
    assert (car.x, car.y, car.width, car.height) == pytest.approx(expected_box, abs=15)
    assert model.heads["objects"].labels == ("vehicle",)
    assert "traffic_sign" not in result.reasons
    heatmap, expected_heatmap = (
        one.run_network([rgb], [Cues()])[0].outputs.heatmap
        for one in (model, Predictor("default_0_4", "cpu"))
    )
    np.testing.assert_allclose(heatmap, expected_heatmap, rtol=1e-4)


@pytest.mark.slow
def test_unlabelled_bag_keeps_the_other_heads_and_an_unchanged_detector_is_reported(
    tmp_path, medirl
):
    scenes = [Scene(3, 3 * index, person=8 + index, light="red") for index in range(6)]
    frames = [render_scene(scene, (640, 360)) for scene in scenes]
    bag = write_bag(tmp_path / "bag", {"/camera/image": make_camera_messages(frames, rate=3)})
    for name in ("default", "medirl"):
        shutil.copytree(SHIPPED_DIRECTORY / name, tmp_path / name)
    manifest_path = tmp_path / "medirl/model.json"
    palette = {"palette": {"matrix": np.diag([1, 1, 0.95]).tolist()}}
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | palette))
    options = [
        "--init",
        tmp_path / "medirl",
        "--recipe",
        write_recipe(tmp_path, NO_PROGRESS_RECIPE),
    ]
    log = run_cli("train", "objects", bag, "--out", tmp_path / "run", *options).stderr
    assert re.search(r"to learn from: .* [1-9]\d* red_light", log), log
    assert "warning: the detector is unchanged" in log
    model = Predictor(tmp_path / "run", "cpu")
    assert model.heads == medirl.heads
    mean_color = model.preprocess_frame(frames[0], Cues()).image.mean((0, 1))
    assert mean_color == pytest.approx(frames[0].mean((0, 1)) * (1, 1, 0.95), abs=1)
    assert model(frames[0]).scanpath
    initial_model = Predictor(tmp_path / "medirl", "cpu")
    assert model(frames[0]).decision.reasons == initial_model(frames[0]).decision.reasons


def test_normalized_boxes_are_refused_before_training(tmp_path):
    photos, _ = write_labeled_streets(tmp_path, 8)
    rows = ["image,label,x0,y0,x1,y1", *(f"{index}.png,car,.4,.5,.6,.8" for index in range(8))]
    (photos / "boxes.csv").write_text("\n".join(rows))
    error = run_cli_expecting_error("train", "objects", photos, "--out", tmp_path / "run")
    assert "boxes.csv" in error
    assert not list(tmp_path.glob("run/checkpoints/objects*"))
