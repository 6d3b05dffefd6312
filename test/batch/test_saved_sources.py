"""Which results `events` reads, and which recordings it runs the model on."""

import csv
from pathlib import Path

import pytest
from support.commands import run_cli, run_cli_expecting_error
from support.files import write_image, write_video

from ruap_ros.sources.synthetic import Scene, render_scene


def write_drive(path, seed):
    return write_video(Path(path), [render_scene(Scene(seed, person=9), (480, 270))] * 3, rate=2)


def read_person_events(directory):
    with Path(directory, "events.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["kind"] == "person_ahead"]


@pytest.fixture(autouse=True)
def enter_temp_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_events_runs_a_recording_that_was_added_beside_results():
    write_drive("d/old.mp4", 0)
    run_cli("predict", "d", "--out", "d", "--video")
    write_drive("d/new.mp4", 1)
    run_cli("events", "d", "--out", "found")
    assert [row["source"] for row in read_person_events("found")] == ["d/old.mp4", "d/new.mp4"]


def test_events_names_an_image_that_was_added_beside_results():
    write_image(Path("d/a.png"), render_scene(Scene(0), (160, 96)))
    run_cli("predict", "d", "--out", "d")
    write_image(Path("d/b.png"), render_scene(Scene(1), (160, 96)))
    process = run_cli("events", "d", "--out", "found")
    assert "files that the saved results lack: 1 (first: d/b.png" in process.stderr


def test_events_reads_a_directory_of_results_directories():
    for seed, day in enumerate(("monday", "tuesday")):
        write_drive(f"{day}/front.mp4", seed)
        run_cli("predict", "front.mp4", "--out", f"../results/{day}", cwd=day)
    options = ("--model", "none", "--footage", "monday", "--footage", "tuesday")
    run_cli("events", "results", "--out", "found", *options)
    thumbnails = {
        Path("found", row["thumbnail"]).read_bytes() for row in read_person_events("found")
    }
    assert len(thumbnails) == 2
    error = run_cli_expecting_error("events", "results", "--out", "other", "--rate", "5")
    assert "--rate cannot change saved results" in error


def test_events_counts_a_recording_once_if_its_results_lie_below_it():
    write_drive("d/a.mp4", 0)
    run_cli("predict", "d", "--out", "d/results")
    process = run_cli("events", "d", "--out", "found")
    assert "results among recordings: 1 (first: d/results" in process.stderr
    assert len(read_person_events("found")) == 1
