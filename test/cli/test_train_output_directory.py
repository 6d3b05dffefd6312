"""`train` and `evaluate` replace only what they wrote, and report the input that they skipped."""

import base64
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support.bundles import extract_bundle
from support.commands import run_cli, run_cli_expecting_error, run_evaluation
from support.files import make_camera_messages, render_drive, write_bag
from support.killing import kill_command_when, read_directory_tree
from support.training import write_photos_with_maps, write_recipe

RECIPE = """
extends: quick
keep_heads: false
teachers: [{maps: maps}]
geometry: {enabled: false}
optimiser: {min_steps: 30, max_steps: 30, batch: 2}
decision: {refit: false}
"""


def list_processes_naming(path):
    """List the ids of the running processes whose command line has `path`."""
    process_ids = []
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if os.fsencode(path) in command_line.read_bytes():
                process_ids.append(command_line.parent.name)
    return process_ids


@pytest.mark.slow
def test_killed_training_ends_with_the_same_model_and_replaces_no_user_file(tmp_path):
    command = ["train", "attention", write_photos_with_maps(tmp_path), "--any-view"]
    command += ["--recipe", write_recipe(tmp_path, RECIPE)]
    uninterrupted = tmp_path / "uninterrupted"
    # The later runs start from this one, whose graph they reuse.
    run_cli(*command, "--init", extract_bundle(4, tmp_path), "--out", tmp_path / "initial")
    command += ["--init", tmp_path / "initial", "--out"]
    run_cli(*command, uninterrupted)

    out = tmp_path / "interrupted"
    out.mkdir()
    (out / "run.json").write_text("mine")
    assert "run.json exists" in run_cli_expecting_error(*command, out)
    (out / "run.json").rename(out / "mine.json")
    delays_s = np.random.default_rng(0).uniform(0, 0.02, 2)
    for pattern, delay_s in zip(("checkpoints/attention-*", ".partial-*"), delays_s, strict=True):
        assert not kill_command_when([*command, out], lambda p=pattern: any(out.glob(p)), delay_s)
    run_cli(*command, out)
    # A killed run's fork server exits only once it has finished importing torch.
    deadline = time.monotonic() + 60
    while list_processes_naming(out) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert list_processes_naming(out) == []
    files, expected_files = (read_directory_tree(one / "model") for one in (out, uninterrupted))
    for name in ("model.safetensors", "model.onnx"):
        assert files[name] == expected_files[name]
    assert not any(out.rglob(".partial*"))

    (out / "model/notes.txt").write_text("mine")
    assert "model exists" in run_cli_expecting_error(*command, out, "--terms", "Other")
    run_cli(*command, out, "--terms", "Other", "--overwrite")
    assert "Other" in (out / "model/model.json").read_text()
    assert (out / "mine.json").read_text() == "mine"
    assert (out / "model/notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_evaluation_report_lists_skipped_files_and_names_in_any_encoding(tmp_path):
    directory = tmp_path / "drives"
    directory.mkdir()
    for name in (os.fsdecode(b"caf\xe9.bag"), "東京.bag"):
        bag = write_bag(tmp_path / "plain.bag", {"/image": make_camera_messages(render_drive(6))})
        bag.rename(directory / name)
    truncated = directory / "東京.bag"
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size * 2 // 3])
    (directory / "empty.mcap").touch()
    skipped = run_evaluation(directory, tmp_path / "out")["left_out"]
    assert [entry["count"] for entry in skipped.values()] == [1, 1]
    page = (tmp_path / "out/report.html").read_text()
    assert re.search("東京.bag (was cut short|is truncated)", page)
    assert "empty.mcap" in page
    plot = base64.b64decode(re.search(r'id="timeline-plot".*?base64,([^"]+)', page)[1]).decode()
    assert ">café.bag/image<" in plot
    assert ">東京.bag/image<" in plot
