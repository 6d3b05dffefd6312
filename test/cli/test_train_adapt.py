"""`ruap train adapt` from end to end, with the real teachers, on real frames with a green cast."""

import re

import pytest
from support.commands import run_cli, run_evaluation
from support.files import write_image

from ruap_ros.model.bundle import Bundle
from ruap_ros.sources.images import is_image, read_image

RECIPE = """
extends: adapt
teachers: [{classic: spectral_residual}]
objects: {teacher: {width: 448, height: 256}}
sampling: {validation: 0.4}
adapt:
  frames: 14
  objects: {min_steps: 100, max_steps: 100, batch: 4, rate: 0.001}
  attention: {min_steps: 5, max_steps: 5, batch: 2, rate: 1.0e-9}
  decision: {min_steps: 10, max_steps: 10, batch: 4}
"""


def write_tinted_copy(source, directory):
    for path in filter(is_image, source.iterdir()):
        write_image(directory / path.name, (read_image(path) * (0.4, 1, 0.8)).astype("u1"))
    return directory


@pytest.mark.slow
def test_train_adapt_restores_a_tinted_cameras_red_lights(data, tmp_path):
    (tmp_path / "short.yaml").write_text(RECIPE)
    command = ["train", "adapt", write_tinted_copy(data / "road/bdda", tmp_path / "drive")]
    command += ["--init", "medirl", "--recipe", tmp_path / "short.yaml"]
    process = run_cli(*command, "--out", tmp_path / "mine")
    assert re.search(r"3\. Train the detector for 100 steps: about \d+ (s|min)", process.stderr)
    assert "Colours: now corrected" in process.stdout
    assert "Objects: closer to the teachers" in process.stdout
    assert "Attention: left as it was" in process.stdout

    test_set = write_tinted_copy(data / "red_lights", tmp_path / "held")
    (test_set / "boxes.csv").symlink_to(data / "red_lights/boxes.csv")
    models = ["--model", "default", "--model", tmp_path / "mine"]
    comparisons = run_evaluation(test_set, tmp_path / "report", *models)["verdict"]
    assert [one["outcome"] for one in comparisons.values()] == ["better"]
    manifest = Bundle.open(tmp_path / "mine").manifest
    initial = Bundle.open("medirl").manifest
    for name in initial.sha256.keys() & {
        "model.safetensors",
        "lanes.safetensors",
        "view.safetensors",
    }:
        assert manifest.sha256[name] == initial.sha256[name]
    assert "medirl" in manifest.architecture.heads
    assert manifest.provenance.steps[-1].recipe["adapt"]["frames"] == 14
