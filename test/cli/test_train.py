"""`train attention` and `train decision` from end to end, on real weights, for a few steps."""

import subprocess
import sys

import numpy as np
import pytest
from support.commands import run_cli, run_cli_expecting_error
from support.files import (
    compute_centroid,
    make_camera_messages,
    render_drive,
    write_bag,
    write_image,
)
from support.killing import kill_command_when
from support.training import write_photos_with_maps, write_recipe

from ruap_ros import Predictor
from ruap_ros.sources.synthetic import Scene, render_scene
from ruap_training.evaluation.metrics import compute_cc

QUICK_RECIPE = """
extends: quick
teachers: [{readout: resnet50}]
layout: null
detector: {width: 224, height: 128}
knowledge: {enabled: true}
optimiser: {min_steps: 20, max_steps: 20, batch: 2}
decision: {optimiser: {min_steps: 5, batch: 4}}
"""
FROM_SCRATCH_RECIPE = """
network: {encoder: resnet18.a1_in1k, cut: layer3.0, decoder: [16, 16], readout: 8}
preprocessing: {width: 96, height: 64}
teachers: [{maps: maps}, {maps: maps, terms: [Theirs]}]
layout: null
scene_weight: 0
geometry: {enabled: false}
knowledge: {enabled: false}
uncertainty: {enabled: true}
soft_mixup: {enabled: true}
crop_mixup: {enabled: true}
camera: {mirror: 0, mounting: 0}
gaze: {use: first, share: 0.5}
optimiser: {min_steps: 20, max_steps: 20, batch: 2, rate: 0.01}
decision: {refit: false}
"""


@pytest.mark.slow
def test_quick_recipe_resumes_after_a_kill_and_keeps_the_shipped_decisions(tmp_path, predictor):
    frames = render_drive(10, (320, 180))
    bag = write_bag(tmp_path / "bag", {"/camera/image": make_camera_messages(frames, rate=3)})
    out = tmp_path / "run"
    command = ["train", "attention", bag, "--out", out, "--init", "default"]
    command += ["--recipe", write_recipe(tmp_path, QUICK_RECIPE)]
    assert not kill_command_when(command, lambda: any(out.glob("checkpoints/attention-*")), 0)
    assert not (out / "model").exists()
    write_times = {path: path.stat().st_mtime_ns for path in out.glob("cache/resnet50-*/*/*")}
    assert "resuming from step" in run_cli(*command).stderr
    assert write_times
    assert write_times == {path: path.stat().st_mtime_ns for path in write_times}

    adapted = Predictor(out / "model", "cpu")
    provenance = adapted.bundle.manifest.provenance
    assert set(provenance.terms) >= set(predictor.bundle.manifest.provenance.terms)
    assert "bag/camera/image" in provenance.trained_on
    assert adapted.heads.keys() == predictor.heads.keys()
    for rgb in frames[::3]:
        assert 0.8 < compute_cc(adapted(rgb).heatmap, predictor(rgb).heatmap) < 1
        assert adapted(rgb).actions == pytest.approx(predictor(rgb).actions, abs=0.1)
    assert (out / "knowledge.svg").exists()
    assert any(out.glob("tensorboard/attention/events*"))
    assert "--overwrite" in run_cli_expecting_error(*command[:-1], "quick")


@pytest.mark.slow
def test_two_processes_train_every_part_from_scratch_with_no_inherited_terms(tmp_path):
    photos = write_photos_with_maps(tmp_path, 12)
    rows = ["image,x,y", *(f"{index}.png,48,58" for index in range(12))]
    (photos / "fixations.csv").write_text("\n".join(rows))
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", "--nproc-per-node=2", "-m", "ruap_ros", "train"]
    command += ["attention", "photos", "--out", "run", "--terms", "Mine"]
    command += ["--recipe", write_recipe(tmp_path, FROM_SCRATCH_RECIPE)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    model = Predictor(tmp_path / "run", "cpu")
    result = model(render_drive(1)[0])
    assert compute_centroid(result.heatmap**4) == pytest.approx((0.3, 0.6), abs=0.1)
    assert result.actions == {}
    assert len(result.regions) == 12
    assert model.bundle.manifest.architecture.backbone is None
    assert model.bundle.manifest.provenance.terms == ("Mine", "Theirs")


@pytest.mark.slow
def test_train_decision_learns_a_users_labels_and_keeps_the_heatmap(tmp_path, predictor):
    def render_street(seed, is_blocked):
        return render_scene(Scene(seed=seed, car=6 if is_blocked else None), (224, 128))

    rows = ["image,actions,reasons"]
    for seed in range(30):
        write_image(tmp_path / f"photos/{seed}.png", render_street(seed, seed % 2))
        rows.append(f"{seed}.png," + ("stop,other_obstacle" if seed % 2 else "forward,"))
    (tmp_path / "photos/labels.csv").write_text("\n".join(rows))
    recipe = "decision: {views: 2, min_examples: 5, optimiser: {min_steps: 50, batch: 16}}"
    options = ["--out", tmp_path / "run", "--recipe", write_recipe(tmp_path, recipe)]
    run_cli("train", "decision", tmp_path / "photos", *options)
    model = Predictor(tmp_path / "run", "cpu")
    blocked = render_street(99, True)
    assert str(model(blocked).decision) == "stop: other obstacle"
    assert str(model(render_street(99, False)).decision) == "forward"
    assert list(model(blocked).actions) == ["forward", "stop"]
    np.testing.assert_allclose(model(blocked).heatmap, predictor(blocked).heatmap, rtol=1e-4)


@pytest.mark.parametrize("command", ["adapt", "attention", "medirl", "network", "teacher"])
def test_speed_topic_that_the_bag_lacks_is_refused(tmp_path, command):
    bag = write_bag(tmp_path / "bag", {"/image": make_camera_messages(render_drive(2))})
    options = ["--out", tmp_path / "run", "--speed-topic", "/wheels"]
    assert "/wheels" in run_cli_expecting_error("train", command, bag, *options)


def test_train_network_without_lane_masks_is_refused(tmp_path):
    photos = write_photos_with_maps(tmp_path)
    options = ["--out", tmp_path / "run", "--any-view"]
    assert "--lanes DIR" in run_cli_expecting_error("train", "network", photos, *options)
