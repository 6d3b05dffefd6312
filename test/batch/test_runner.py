"""Incremental runs: what is processed again, and what is never lost."""

import csv
import errno
import os
import shutil
from itertools import count
from pathlib import Path

import av
import pytest
from rosbags.highlevel import AnyReader
from support.commands import read_results, run_cli, run_cli_expecting_error, run_cli_unchecked
from support.files import render_drive, write_image, write_video
from support.killing import read_directory_tree

from ruap_ros.sources.synthetic import Scene, render_scene

PERSON = render_scene(Scene(seed=0, person=9), (480, 270))


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """Two videos in `archive`, below the working directory."""
    monkeypatch.chdir(tmp_path)
    write_video(Path("archive/b.mp4"), [PERSON] * 3, rate=2)
    write_video(Path("archive/d.mp4"), render_drive(2), rate=2)
    return Path("archive")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [("predict", "--video", "--bag"), ("predict", "--format", "parquet"), ("events", "--clips")],
    ids=["jsonl", "parquet", "events"],
)
def test_a_grown_archive_ends_with_the_files_of_a_fresh_run(archive, arguments):
    pytest.importorskip("pyarrow")
    run_cli(*arguments, archive, "--out", "out")
    write_video(archive / "a.mp4", [PERSON] * 2, rate=2)
    write_video(archive / "d.mp4", render_drive(1, seed=1), rate=2)
    process = run_cli(*arguments, archive, "--out", "out")
    assert "updating out; recordings: 1 changed, 1 new, 1 up to date" in process.stderr
    assert process.stdout.startswith("6 frames of 3 recording(s), 3 of them new")
    run_cli(*arguments, archive, "--out", "fresh")
    assert read_directory_tree(Path("out")) == read_directory_tree(Path("fresh"))


def test_a_recording_counts_by_its_content_and_not_by_its_modification_time(archive):
    run_cli("predict", archive, "--out", "out")
    os.utime(archive / "b.mp4", (0, 0))
    assert "all up to date" in run_cli("predict", archive, "--out", "out").stdout


def test_other_settings_and_missing_recordings_need_overwrite(archive):
    run_cli("predict", archive, "--out", "out")
    before = read_results(Path("out"))
    for options in (("--rate", "1"), ("--model", "medirl"), ("--format", "parquet")):
        assert "--overwrite" in run_cli_expecting_error(
            "predict", archive, "--out", "out", *options
        )
    (archive / "b.mp4").unlink()
    assert "no longer finds, such as b.mp4" in run_cli_expecting_error(
        "predict", archive, "--out", "out"
    )
    assert read_results(Path("out")) == before
    assert "all up to date" in run_cli("predict", archive, "--out", "out", "--overwrite").stdout
    assert sorted(os.listdir("out/heatmaps")) == ["000000.png", "000001.png"]


def test_another_drive_with_the_same_name_needs_overwrite(archive, tmp_path):
    run_cli("predict", "b.mp4", "--out", tmp_path / "out", cwd=archive)
    write_video(Path("tuesday/b.mp4"), render_drive(1))
    error = run_cli_expecting_error("predict", "b.mp4", "--out", tmp_path / "out", cwd="tuesday")
    assert "--overwrite" in error


def test_a_directory_of_images_may_gain_one_that_sorts_first(tmp_path):
    write_image(tmp_path / "images/b.png", PERSON)
    run_cli("predict", tmp_path / "images", "--out", tmp_path / "out")
    write_image(tmp_path / "images/a.png", PERSON)
    run_cli("predict", tmp_path / "images", "--out", tmp_path / "out")
    assert [line["name"] for line in read_results(tmp_path / "out")] == ["a.png", "b.png"]


def test_an_update_restores_deleted_files_and_replaces_none_of_the_users(archive):
    run_cli("predict", archive, "--out", "out")
    expected = read_directory_tree(Path("out"))
    Path("out/heatmaps/000004.png").unlink()
    assert "2 of them new" in run_cli("predict", archive, "--out", "out").stdout
    assert read_directory_tree(Path("out")) == expected

    Path("out/heatmaps/000005.png").write_text("mine")
    write_video(archive / "e.mp4", render_drive(1))
    assert "000005.png exists" in run_cli_expecting_error("predict", archive, "--out", "out")
    assert Path("out/heatmaps/000005.png").read_text() == "mine"


@pytest.mark.slow
def test_a_failure_at_any_rename_of_the_merge_loses_no_shard(archive, monkeypatch):
    run_cli("predict", archive, "--out", "before")
    write_video(archive / "c.mp4", render_drive(1, seed=1))
    run_cli("predict", archive, "--out", "fresh")
    expected = read_directory_tree(Path("fresh"))
    for shard in Path("fresh/.ruap-shards/predict").glob("*-0"):
        # The new recording's shard, so that no run below needs the model.
        if not (copy := Path("before/.ruap-shards/predict", shard.name)).exists():
            shutil.copytree(shard, copy)
            for image in Path("fresh").glob("[hl]*/000003.png"):
                shutil.copy(image, copy / image.parent.name / "000000.png")
    replace = os.replace

    for failing_index in count():
        out = shutil.copytree("before", Path(f"out{failing_index}"))
        call_indices = count()

        def replace_or_fail(path, target, indices=call_indices, failing=failing_index):
            if next(indices) >= failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_or_fail)
            exit_status = run_cli_unchecked("predict", archive, "--out", out).returncode
        assert "all up to date" in run_cli("predict", archive, "--out", out).stdout
        assert read_directory_tree(out) == expected
        if exit_status == 0:
            break
    assert failing_index > 8


def test_merged_videos_and_bags_put_each_recording_after_the_last(archive):
    run_cli("predict", archive, "--out", "out", "--video", "--bag")
    expected_times = pytest.approx([0, 0.5, 1, 1.5, 2], abs=1e-3)
    with av.open("out/overlay.mp4") as video:
        assert [frame.time for frame in video.decode(video=0)] == expected_times
    with AnyReader([Path("out/results.mcap")]) as reader:
        connections = [one for one in reader.connections if one.topic.endswith("/regions")]
        stamps = [
            (time / 1e9, reader.deserialize(data, connection.msgtype).detections[0].header.stamp)
            for connection, time, data in reader.messages(connections)
        ]
    assert [time for time, _ in stamps] == expected_times
    assert [stamp.sec + stamp.nanosec / 1e9 for _, stamp in stamps] == expected_times


def test_events_keeps_no_data_for_each_frame(tmp_path):
    video = write_video(tmp_path / "a.mp4", [PERSON] * 20, rate=10)
    run_cli("events", video, "--out", tmp_path / "out")
    hidden_files = read_directory_tree(tmp_path / "out/.ruap-shards")
    assert sum(map(len, hidden_files.values())) < 5000
    with (tmp_path / "out/events.csv").open() as file:
        assert "person_ahead" in {row["kind"] for row in csv.DictReader(file)}
