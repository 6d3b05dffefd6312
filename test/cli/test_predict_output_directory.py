"""`predict` touches only what it wrote, and survives being killed."""

import fcntl
import os

import pytest
from support.commands import read_results, run_cli, run_cli_expecting_error
from support.files import render_drive, write_image, write_video
from support.killing import kill_command_when, read_directory_tree

from ruap_ros.core.output_directory import read_output_files
from ruap_ros.sources.synthetic import Scene, render_scene


def test_predict_rejects_an_output_that_overlaps_the_input(tmp_path):
    image = write_image(tmp_path / "heatmaps/000000.png", render_drive(1)[0])
    before = read_directory_tree(tmp_path)
    error = run_cli_expecting_error("predict", image.parent, "--out", tmp_path, "--overwrite")
    assert "is an input" in error
    assert read_directory_tree(tmp_path) == before


def test_predict_does_not_read_its_own_output_as_a_source(tmp_path):
    write_image(tmp_path / "a.jpg", render_drive(1)[0])
    write_video(tmp_path / "a.mp4", render_drive(2))
    run_cli("predict", tmp_path, "--out", tmp_path, "--video")
    assert "--overwrite" in run_cli_expecting_error("predict", tmp_path, "--out", tmp_path)
    run_cli("predict", tmp_path, "--out", tmp_path, "--overwrite")
    names = [line["name"] for line in read_results(tmp_path)]
    assert names == ["a.jpg", "a.mp4/000000", "a.mp4/000001"]


@pytest.mark.slow
def test_overwrite_removes_the_previous_runs_files_and_no_others(tmp_path):
    out = tmp_path / "out"
    video = write_video(tmp_path / "a.mp4", render_drive(3))
    run_cli("predict", video, "--out", out, "--video", "--bag")
    user_files = {"notes.txt": b"1", "heatmaps/best/000002.png": b"2", "overlay_mine.mp4": b"3"}
    for name, data in user_files.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(data)
    image = write_image(tmp_path / "a.png", render_drive(1)[0])
    run_cli("predict", image, "--out", out, "--overwrite")
    files = {name: data for name, data in read_directory_tree(out).items() if name[0] != "."}
    assert files.items() > user_files.items()
    own_files = files.keys() - user_files.keys()
    assert own_files == read_output_files(out)
    assert own_files - {"lane_masks/000000.png"} == {"results.jsonl", "heatmaps/000000.png"}


def test_an_output_directory_takes_one_run_at_a_time(tmp_path):
    image = write_image(tmp_path / "a.png", render_drive(1)[0])
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    assert "another run is writing" in run_cli_expecting_error("predict", image, "--out", tmp_path)
    os.close(descriptor)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_files_of_an_uninterrupted_one(tmp_path):
    scenes = (Scene(3, n, car=14, person=9, person_offset=3 - n / 10) for n in range(30))
    frames = [render_scene(scene, (320, 180)) for scene in scenes]
    video = write_video(tmp_path / "a.mp4", frames, rate=5)
    arguments = ["predict", video, "--model", "medirl", "--video", "--bag", "--segment", "2"]
    run_cli(*arguments, "--out", tmp_path / "whole")

    out = tmp_path / "killed"

    def is_in_second_task():
        has_shard = any(out.glob(".ruap-shards/predict/*-0/complete.json"))
        return has_shard and any(out.glob(".ruap-shards/predict/.partial-*/heatmaps/*"))

    assert not kill_command_when([*arguments, "--out", out], is_in_second_task, 0)
    assert not (out / "results.jsonl").exists()
    assert "has not finished" in run_cli_expecting_error("events", out, "--out", tmp_path / "e")
    process = run_cli(*arguments, "--out", out)
    assert "recordings: 1 partly done" in process.stderr
    assert "30 frames of 1 recording(s), 20 of them new" in process.stdout
    assert read_directory_tree(out) == read_directory_tree(tmp_path / "whole")
