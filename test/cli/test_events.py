"""`ruap events` with the shipped model, on a bag in which the vehicle drives at a person."""

import csv
import json
import os
import shutil

import cv2
import numpy as np
import pytest
from support.commands import read_results, run_cli, run_cli_expecting_error
from support.files import (
    EPOCH,
    make_camera_messages,
    make_compressed_message,
    make_twist_message,
    write_bag,
    write_image,
    write_video,
)
from support.killing import read_directory_tree

from ruap_ros.core.frame import SECOND
from ruap_ros.sources.discovery import open_source
from ruap_ros.sources.serialization import build_header, build_message
from ruap_ros.sources.synthetic import Scene, render_scene

pytestmark = pytest.mark.slow

BAG_NAME = "=1+1;'$(touch hit)' <!--<script>.bag"
FRAME_RATE = 4
CLEAR = render_scene(Scene(seed=0), (480, 270))
PERSON = render_scene(Scene(seed=0, person=9), (480, 270))
OPTIONS = ("--clips", "--gaze-topic", "/gaze")
MEDIA_COLUMNS = ("clip", "thumbnail", "bag")


def read_rows(directory):
    with (directory / "events.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_rows_without_media(directory):
    return [row | dict.fromkeys(MEDIA_COLUMNS) for row in read_rows(directory)]


def read_spans(directory):
    """Return each kind's first and last stamp, in seconds after EPOCH."""
    rows = read_rows(directory)
    return {row["kind"]: (float(row["start"]) % 100, float(row["end"]) % 100) for row in rows}


def make_fix_message(stamp):
    status = build_message("sensor_msgs/NavSatStatus", 0, 1)
    header = build_header(stamp, "gps")
    return build_message("sensor_msgs/NavSatFix", header, status, 48.1, 11.5, 0.0, np.zeros(9), 0)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A bag with a person from 2.5 to 4.25 s and a covered lens from 6 s, and its outputs.

    The gaze is in a corner throughout. `found` is from `events`, and `predicted` from `predict`.
    """
    directory = tmp_path_factory.mktemp("private_name")
    frames = [CLEAR] * 10 + [PERSON] * 8 + [CLEAR] * 6 + [np.zeros_like(CLEAR)] * 6
    stamps = range(EPOCH, EPOCH + 8 * SECOND, SECOND // 20)
    corner = build_message("geometry_msgs/Point", 20.0, 20.0, 0.0)
    topics = {
        "/front/image": make_camera_messages(frames, FRAME_RATE, make_compressed_message),
        "/twist": [make_twist_message(10.0, stamp) for stamp in stamps],
        "/fix": [make_fix_message(stamp) for stamp in stamps[::4]],
        "/gaze": [
            build_message("geometry_msgs/PointStamped", build_header(stamp, ""), corner)
            for stamp in stamps
        ],
    }
    write_bag(directory / BAG_NAME, topics)
    run_cli("events", BAG_NAME, *OPTIONS, "--bags", "--out", "found", cwd=directory)
    run_cli("predict", BAG_NAME, "--out", "predicted", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def no_view_start(workspace):
    results = read_results(workspace / "predicted")
    return next(result["elapsed"] for result in results if result["view"] != "road")


@pytest.fixture
def moved_results(workspace, tmp_path):
    """A copy of the `predict` directory, from which its bag cannot be found."""
    return shutil.copytree(workspace / "predicted", tmp_path / "predicted")


def test_events_table_has_each_kind_at_the_source_stamps(workspace, no_view_start):
    spans = read_spans(workspace / "found")
    assert spans.keys() == {"person_ahead", "not_slowing", "missed", "no_view"}
    assert spans["person_ahead"] == spans["not_slowing"] == pytest.approx((2.5, 4.5), abs=0.3)
    assert spans["missed"] == pytest.approx((3, 4.5), abs=0.3)
    assert spans["no_view"] == (no_view_start, 7.25)
    assert 6 <= no_view_start <= 6.25
    stamps = {result["stamp"] for result in read_results(workspace / "predicted")}
    for row in read_rows(workspace / "found"):
        assert list(row)[:7] == ["source", "topic", "kind", "start", "end", "score", "clip"]
        assert (row["source"], row["topic"]) == (f"./{BAG_NAME}", "/front/image")
        assert {float(row["start"]), float(row["end"])} <= stamps
        assert all((workspace / "found" / row[column]).is_file() for column in MEDIA_COLUMNS)


def test_events_table_has_the_object_the_speed_and_the_position(workspace):
    row = next(row for row in read_rows(workspace / "found") if row["kind"] == "person_ahead")
    assert row["object_id"].isdigit()
    objects = [one for result in read_results(workspace / "predicted") for one in result["objects"]]
    distances = [one["distance"] for one in objects if one["id"] == int(row["object_id"])]
    assert float(row["min_distance"]) == pytest.approx(min(distances), abs=0.1)
    assert float(row["elapsed"]) == float(row["start"]) % 100
    assert [float(row[column]) for column in ("speed", "latitude", "longitude")] == [10, 48.1, 11.5]


def test_events_bag_opens_as_a_source(workspace, no_view_start):
    (recording,) = open_source(workspace / "found" / read_rows(workspace / "found")[-1]["bag"])
    frames = list(recording.frames())
    assert (frames[0].seconds % 100, frames[-1].seconds % 100) == (no_view_start - 2, 7.25)


def test_events_outputs_hold_only_paths_as_typed(workspace):
    run_cli("events", "predicted", "--out", "from_results", cwd=workspace)
    for directory in (workspace / "found", workspace / "from_results"):
        assert "ruap play " in (directory / "index.html").read_text()
        for path, content in read_directory_tree(directory).items():
            assert b"private_name" not in content, path


@pytest.mark.parametrize("result_format", ["jsonl", "parquet"])
def test_events_from_saved_results_equal_those_from_the_bag(workspace, tmp_path, result_format):
    results = "predicted"
    if result_format == "parquet":
        results = "tables"
        run_cli("predict", BAG_NAME, "--format", "parquet", "--out", results, cwd=workspace)
    run_cli("events", results, *OPTIONS, "--model", "none", "--out", tmp_path, cwd=workspace)
    assert read_rows_without_media(tmp_path) == read_rows_without_media(workspace / "found")
    assert all((tmp_path / row["clip"]).is_file() for row in read_rows(tmp_path))


def test_events_finds_moved_and_renamed_footage_by_content(workspace, moved_results, tmp_path):
    process = run_cli("events", moved_results, "--clips", "--out", tmp_path / "a")
    assert "say where it is with --footage" in process.stderr
    assert [row["clip"] for row in read_rows(tmp_path / "a")] == [""] * 3
    arguments = ("events", moved_results, *OPTIONS, "--out", tmp_path / "b")
    assert "--footage" in run_cli_expecting_error(*arguments)
    run_cli(*arguments, "--footage", shutil.copy(workspace / BAG_NAME, tmp_path / "renamed.bag"))
    assert read_rows_without_media(tmp_path / "b") == read_rows_without_media(workspace / "found")
    assert all(row["clip"] for row in read_rows(tmp_path / "b"))


def test_events_never_draws_on_another_video_of_the_same_name(tmp_path):
    monday = write_video(tmp_path / "monday/front.mp4", [PERSON] * 4, FRAME_RATE)
    tuesday = write_video(tmp_path / "tuesday/front.mp4", [CLEAR // 4] * 4, FRAME_RATE)
    run_cli("predict", "front.mp4", "--out", "results", cwd=monday.parent)
    run_cli("events", "../monday/results", "--out", "a", cwd=tuesday.parent)
    (row,) = read_rows(tuesday.parent / "a")
    thumbnail = cv2.imread(str(tuesday.parent / "a" / row["thumbnail"]))
    assert thumbnail.mean() == pytest.approx(PERSON.mean(), rel=0.2)
    monday.unlink()
    run_cli("events", "../monday/results", "--footage", ".", "--out", "../b", cwd=tuesday.parent)
    assert [row["thumbnail"] for row in read_rows(tmp_path / "b")] == [""]


def test_events_reads_results_without_the_newer_fields(workspace, moved_results, tmp_path):
    results = read_results(moved_results)
    object_keys = ("x", "y", "width", "height", "share", "label", "score", "id", "distance")
    for result in results:
        for key in ("source_fingerprint", "position", "lane_mask", "collision_risk", "lane_change"):
            result.pop(key, None)
        result["objects"] = [{key: item[key] for key in object_keys} for item in result["objects"]]
    text = "".join(json.dumps(result) + "\r\n" for result in results)
    (moved_results / "results.jsonl").write_text(text, encoding="utf-8-sig")
    bag = workspace / BAG_NAME
    run_cli("events", moved_results, *OPTIONS, "--footage", bag, "--out", tmp_path / "a")
    assert read_spans(tmp_path / "a") == read_spans(workspace / "found")


@pytest.mark.parametrize("source", [BAG_NAME, "predicted"], ids=["bag", "results"])
def test_events_in_a_time_range_keep_their_times(workspace, no_view_start, tmp_path, source):
    run_cli("events", workspace / source, "--start", 5.5, "--end", 6.6, "--out", tmp_path)
    assert read_spans(tmp_path) == {"no_view": (no_view_start, 6.5)}
    assert read_rows(tmp_path)[0]["clip"] == ""
    assert f"--start {no_view_start - 2:.2f} --end 8.50" in (tmp_path / "index.html").read_text()


def test_events_finds_missed_objects_in_stills_with_fixations(tmp_path):
    for name in ("seen.png", "unseen.png"):
        write_image(tmp_path / "stills" / name, PERSON)
    fixations = "".join(f"seen.png,{x},160\n" for x in range(200, 280, 10))
    (tmp_path / "stills/fixations.csv").write_text(f"image,x,y\nunseen.png,20,20\n{fixations}")
    run_cli("events", tmp_path / "stills", "--clips", "--out", tmp_path / "out")
    rows = read_rows(tmp_path / "out")
    assert sorted((os.path.basename(row["source"]), row["kind"]) for row in rows) == [
        ("seen.png", "person_ahead"),
        ("unseen.png", "missed"),
        ("unseen.png", "person_ahead"),
    ]
    assert {(row["start"], row["end"], row["clip"]) for row in rows} == {("", "", "")}


def test_events_does_not_read_its_earlier_outputs_as_sources(workspace, tmp_path):
    shutil.copytree(workspace / "found", tmp_path / "found")
    write_image(tmp_path / "a.png", PERSON)
    run_cli("events", tmp_path, "--out", tmp_path / "found", "--overwrite")
    assert [row["source"] for row in read_rows(tmp_path / "found")] == [str(tmp_path / "a.png")]
    assert not list((tmp_path / "found").glob("clips/*"))


def test_events_errors_name_the_cause(workspace, moved_results, tmp_path):
    def get_error(*arguments):
        return run_cli_expecting_error("events", *arguments, "--out", tmp_path / "out")

    bag = workspace / BAG_NAME
    image = write_image(tmp_path / "a.png", CLEAR)
    assert "no gaze topic /eyes" in get_error(bag, "--gaze-topic", "/eyes")
    assert "only bags have topics" in get_error(image, "--gaze-topic", "/gaze")
    assert "--footage is for" in get_error(bag, "--footage", bag)
    assert "its cameras are /front/image" in get_error(moved_results, "--topic", "/rear")
    assert "has no frame to search" in get_error(moved_results, "--start", 100)
    heatmap = moved_results / read_results(moved_results)[20]["heatmap"]
    heatmap.unlink()
    assert f"{heatmap.name} is missing or damaged" in get_error(moved_results)
    results_file = moved_results / "results.jsonl"
    results_file.write_text(results_file.read_text()[:50])
    assert "line 1 of" in get_error(moved_results)
    assert not (tmp_path / "out/events.csv").exists()


def test_events_judges_no_hazard_that_end_cuts_short(workspace, tmp_path):
    run_cli("events", workspace / BAG_NAME, "--end", 5.5, "--out", tmp_path)
    assert read_spans(tmp_path).keys() == {"person_ahead"}


def test_events_joins_a_split_bag_and_names_the_part(tmp_path):
    frames = [CLEAR] * 6 + [PERSON] * 8
    messages = make_camera_messages(frames, FRAME_RATE, make_compressed_message)
    for index in range(3):
        write_bag(tmp_path / f"drive_{index}.bag", {"/image": messages[5 * index : 5 * index + 5]})
    run_cli("events", *(f"drive_{index}.bag" for index in range(3)), "--out", "out", cwd=tmp_path)
    (row,) = read_rows(tmp_path / "out")
    assert (row["source"], row["part"]) == ("drive_0.bag", "drive_1.bag")
    assert float(row["part_elapsed"]) == pytest.approx(float(row["elapsed"]) - 1.25)
    assert float(row["end"]) % 100 == 3.25
