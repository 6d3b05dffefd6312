"""Resuming runs: by their stored settings, and from the checkpoints of earlier releases.

Each archive in data/checkpoints holds what that release wrote in the first 4 steps of
`train attention` with RECIPE, from the tiny bundle of its own format.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.bundles import extract_bundle
from support.commands import run_cli
from support.training import write_photos_with_maps, write_recipe

from ruap_ros import Predictor
from ruap_ros.model.bundle import Bundle
from ruap_ros.sources.datasets.catalog import open_sources
from ruap_training.cache import compute_digest, compute_files_digest
from ruap_training.recipes.load import load_recipe
from ruap_training.run import TrainingRun

ARCHIVE_DIRECTORY = Path(__file__).parents[1] / "data/checkpoints"
RECIPE = """
extends: quick
teachers: [{maps: maps}]
geometry: {enabled: false}
optimiser: {min_steps: 10, max_steps: 10, batch: 2}
decision: {optimiser: {min_steps: 5, max_steps: 5, batch: 4}}
"""


def create_attention_stage(run):
    run = replace(run)
    run.lock_output_directory()
    return run.create_stage("attention", (), run.recipe.optimiser)


def extract_checkpoints(release, output_directory):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / f"release_{release}.tar.xz", output_directory)


def update_record(output_directory, **fields):
    (path,) = output_directory.glob("checkpoints/run-*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture
def run(tmp_path):
    recipe = load_recipe("quick")
    return TrainingRun(command="attention", recordings=[], output_directory=tmp_path, recipe=recipe)


@pytest.mark.slow
def test_run_is_identified_by_the_meaning_of_its_stored_settings(run, tmp_path):
    create_attention_stage(run)
    older_recipe = run.recipe.model_dump(mode="json")
    del older_recipe["keep_heads"], older_recipe["camera"]["blur"]
    update_record(tmp_path, key="earlier", recipe=older_recipe)
    key = create_attention_stage(run).key
    assert key != create_attention_stage(replace(run, output_directory=tmp_path / "new")).key
    for change in ({"keep_heads": False}, {"camera": {"blur": 0.9}}, {"seed": 1}):
        other_run = replace(run, recipe=load_recipe("quick", **change))
        assert create_attention_stage(other_run).key != key
    assert create_attention_stage(replace(run, inputs=["gaze_topic /gaze"])).key != key
    assert create_attention_stage(run).key == key


@pytest.mark.slow
@pytest.mark.parametrize(("release", "format_version"), [("0.2.1", 2), ("0.4.0", 4)])
def test_run_of_an_earlier_release_resumes(release, format_version, tmp_path, street):
    photos = write_photos_with_maps(tmp_path)
    recipe_path = write_recipe(tmp_path, RECIPE)
    bundle = extract_bundle(format_version, tmp_path) / "model"
    out = tmp_path / "run"
    extract_checkpoints(release, out)
    if record_paths := list(out.glob("checkpoints/run-*.json")):
        # The record identifies its inputs by their absolute paths, which differ here.
        files = [(r.name, r.split, compute_files_digest(r.files)) for r in open_sources([photos])]
        checksums = json.loads((bundle / "model.json").read_text())["sha256"]
        recipe = json.loads(record_paths[0].read_text())["recipe"]
        recipe["teachers"][0]["maps"] = str(tmp_path / "maps")
        input_digest = compute_digest(files, checksums, "any_view True")
        update_record(out, footage=input_digest, recipe=recipe)
    options = ["--init", bundle, "--recipe", recipe_path, "--any-view"]
    log = run_cli("train", "attention", photos, "--out", out, *options).stderr
    assert "resuming from step 4" in log
    assert "attention: validation loss" in log.partition("resuming from step 4")[2]
    assert Predictor(out, "cpu")(street).heatmap.sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_run_that_began_from_a_shipped_name_keeps_the_weights_of_its_release(
    run, release, tmp_path
):
    run = replace(run, initial_bundle=Bundle.open("medirl"))
    assert run.resolve_initial_bundle() is run
    extract_checkpoints("0.4.0", tmp_path)
    # What these releases stored for `--init medirl` with no recordings.
    input_digest = {"0.3.0": "b4f1d0a63071a4f1c604", "0.4.0": "bdf97538ba4f7c641da2"}[release]
    update_record(tmp_path, footage=input_digest, recipe=run.recipe.model_dump(mode="json"))
    run = run.resolve_initial_bundle()
    assert run.initial_bundle.directory.name == "medirl_0_4"
    assert len(create_attention_stage(run).legacy_checkpoints) == 1


def test_legacy_checkpoint_of_another_run_is_kept_and_not_resumed(run, tmp_path):
    extract_checkpoints("0.4.0", tmp_path)
    assert create_attention_stage(run).legacy_checkpoints == []
    assert len(list(tmp_path.glob("checkpoints/attention-*"))) == 1


def test_legacy_checkpoint_of_a_finished_run_is_not_resumed(run, tmp_path):
    extract_checkpoints("0.2.1", tmp_path)
    assert len(create_attention_stage(run).legacy_checkpoints) == 1
    (tmp_path / "model").mkdir()
    assert create_attention_stage(replace(run, overwrite=True)).legacy_checkpoints == []
