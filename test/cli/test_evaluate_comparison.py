import json
import re
import shutil

import cv2
import numpy as np
import pytest
from support.commands import read_results, run_cli, run_cli_expecting_error, run_evaluation
from support.files import make_camera_messages, render_drive, write_bag, write_image, write_video

from ruap_ros.model.bundle import SHIPPED_DIRECTORY
from ruap_ros.sources.datasets.catalog import open_recordings, open_sources
from ruap_ros.sources.images import read_image
from ruap_ros.sources.selection import Selection
from ruap_ros.sources.synthetic import Scene, render_scene
from ruap_training.cache import Cache
from ruap_training.datasets.samples import SampleStore

BASE_MODEL = "default_0_4"
"""A shipped model that is never retrained, so its results on rendered frames are stable."""


def copy_base_model(directory, thresholds=(), **provenance):
    """Copy BASE_MODEL, with other `thresholds` for its objects' reasons, or `provenance`."""
    path = shutil.copytree(SHIPPED_DIRECTORY / BASE_MODEL, directory) / "model.json"
    manifest = json.loads(path.read_text())
    manifest["architecture"]["heads"]["objects"]["thresholds"].update(thresholds)
    manifest["provenance"].update(provenance)
    path.write_text(json.dumps(manifest))
    return str(directory)


def evaluate_models(source, output_directory, *models):
    return run_evaluation(source, output_directory, *(f"--model={model}" for model in models))


@pytest.fixture(scope="module")
def red_lights(tmp_path_factory):
    """Odd frames have a red light and its box. Frame 0 has a red light and no box."""
    directory = tmp_path_factory.mktemp("red_lights")
    rows = ["image,label,x0,y0,x1,y1"]
    for seed in range(20):
        scene = Scene(seed=seed, light="red" if seed % 2 or not seed else None, light_distance=12)
        write_image(directory / f"{seed}.png", render_scene(scene, (640, 360)))
        rows.append(f"{seed}.png," + ("red_light,300,20,320,60" if seed % 2 else ",,,,"))
    (directory / "boxes.csv").write_text("\n".join(rows))
    return directory


@pytest.fixture(scope="module")
def insensitive_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "insensitive"
    return copy_base_model(directory, thresholds={"red_light": 0.9999})


@pytest.mark.slow
def test_evaluate_compares_models_and_counts_the_errors_of_each(
    red_lights, insensitive_model, tmp_path
):
    copy = copy_base_model(tmp_path / "copy")
    options = [f"--model={model}" for model in (BASE_MODEL, copy, insensitive_model)]
    process = run_cli("evaluate", red_lights, "--out", tmp_path / "out", *options)
    assert process.stdout.startswith(f"{copy} against {BASE_MODEL}: same\n")
    assert "Not measured: heatmaps; stops for people" in process.stdout
    result = json.loads((tmp_path / "out/metrics.json").read_text())["verdict"][insensitive_model]
    assert (result["outcome"], result["why"]) == ("worse", "it does worse on red lights")
    assert result["basis"] == ["labels"]
    assert result["measures"]["red_light"]["model"] == 0.5
    assert {int(name[:-4]) for name in result["most_different"]} <= {0, *range(1, 20, 2)}

    page = (tmp_path / "out/report.html").read_text()
    assert (
        page.index(f"against {BASE_MODEL}: worse")
        < page.index("Hazards")
        < page.index("differs most")
    )
    assert f"<th>{insensitive_model}</th><th>{BASE_MODEL}</th>" in page
    assert "<td>–</td>" not in page  # noqa: RUF001
    sections = dict(re.findall(r'class="errors" open><summary>(.*?)<(.*?)</details>', page, re.S))
    assert ">0.png" in sections[f"{BASE_MODEL} falsely reported red lights in 1 of 10 frames"]
    missed = sections[f"{insensitive_model} missed red lights in 10 of 10 frames"]
    assert missed.count('class="crops"') == 10


def test_comparison_with_no_ground_truth_is_unclear(red_lights, insensitive_model, tmp_path):
    metrics = evaluate_models(red_lights / "1.png", tmp_path, BASE_MODEL, insensitive_model)
    result = metrics["verdict"][insensitive_model]
    assert (result["outcome"], result["basis"]) == ("unclear", [])
    assert "--teachers" in result["why"]


def test_lanes_option_scores_the_sides_of_each_model(street, predictor, tmp_path):
    source = write_image(tmp_path / "data/a.png", street).parent
    (tmp_path / "masks").mkdir()
    mask = np.pad(np.tile(np.repeat(np.uint8([2, 1, 1, 0]), 40), (45, 1)), ((45, 0), (0, 0)))
    cv2.imwrite(str(tmp_path / "masks/a.png"), mask)
    options = ["--lanes", tmp_path / "masks", "--model", "default", "--model", "medirl"]
    metrics = run_evaluation(source, tmp_path / "out", *options)
    scores = metrics["lanes"]["models"]["default"]
    prediction = predictor(street)
    assert scores["left"]["recall"] == ("left" in prediction.decision.actions)
    assert scores["right"]["false_positive_rate"] == ("right" in prediction.decision.actions)
    assert ("ego_iou" in scores) == (prediction.lane_mask is not None)
    assert {"left", "right"} <= metrics["verdict"]["medirl"]["measures"].keys()
    assert 'id="lanes"' in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_directory_with_a_collision_table_is_scored_and_compared(insensitive_model, tmp_path):
    for name, person in (("1.mp4", 7), ("2.mp4", None)):
        frame = render_scene(Scene(3, person=person), (640, 360))
        write_video(tmp_path / "clips" / name, [frame] * 8, rate=5)
    table = "video,hazard_start_frame,collision_frame\n1.mp4,6,7\n2.mp4,6,7\n"
    (tmp_path / "clips/collisions.csv").write_text(table)
    metrics = evaluate_models(tmp_path / "clips", tmp_path / "out", BASE_MODEL, insensitive_model)
    scores = metrics["collisions"]["models"][BASE_MODEL]
    assert (scores["clips"], scores["warned"], metrics["left_out"]) == (2, 0.5, {})
    assert list(metrics["verdict"][insensitive_model]["measures"]) == ["warned", "early_stops"]
    assert 'id="collisions"' in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_exported_boxes_read_back_as_training_labels(street, tmp_path):
    write_video(tmp_path / "drive.mp4", [street] * 2)
    run_cli("predict", tmp_path / "drive.mp4", "--out", tmp_path / "results")
    run_cli("export", tmp_path / "results", "--out", tmp_path / "export")
    store = SampleStore(Cache(tmp_path / "cache"))
    (clip,) = store.collect_samples(open_recordings([tmp_path / "export"], boxes=True))
    boxes = store.read_annotation(clip.samples[0]).boxes
    objects = read_results(tmp_path / "results")[0]["objects"]
    assert [box.class_name for box in boxes] == [item["label"] for item in objects] != []
    expected = [[item["x"] / 640, item["y"] / 360] for item in objects]
    np.testing.assert_allclose([box.corners[:2] for box in boxes], expected, atol=0.003)


@pytest.mark.slow
def test_training_frames_are_recognized_by_content_and_not_by_name(tmp_path):
    frames = render_drive(8, (320, 180))
    bag = write_bag(tmp_path / "bag", {"/a": make_camera_messages(frames, rate=1)})
    store = SampleStore(Cache(tmp_path / "cache"))
    store.collect_samples(open_sources([bag], selection=Selection(end=4)))
    fingerprints = store.compute_fingerprints()
    new = copy_base_model(tmp_path / "new", footage=fingerprints, trained_on=["other.mp4"])
    old = copy_base_model(tmp_path / "old", footage=[], trained_on=["other.mp4"])

    renamed = write_video(tmp_path / "renamed.mp4", frames)
    warnings = evaluate_models(renamed, tmp_path / "a", new, old)["trained_on_this"]
    assert list(warnings) == [new]
    assert "training frames: 4)" in warnings[new]
    other = write_video(tmp_path / "other.mp4", frames[4:])
    assert list(evaluate_models(other, tmp_path / "b", new, old)["trained_on_this"]) == [old]


@pytest.mark.slow
def test_rotated_camera_is_scored_in_its_own_coordinates(street, tmp_path):
    scores = []
    settings = tmp_path / "camera.yaml"
    for degrees, rgb, point in ((0, street, "330,200"), (180, street[::-1, ::-1], "310,160")):
        source = write_image(tmp_path / f"{degrees}/a.png", rgb).parent
        (source / "fixations.csv").write_text(f"image,x,y\na.png,{point}\n")
        settings.write_text(f"rotate: {degrees}")
        metrics = run_evaluation(source, source / "out", "--camera", settings)
        scores.append(metrics["models"]["default"])
    upright, rotated = scores
    assert rotated["cc"] == pytest.approx(upright["cc"], abs=0.02)
    assert rotated["shown"] == upright["shown"] != {}


def test_frames_with_no_road_view_are_counted_with_their_fix(street, tmp_path):
    for name, gain in zip("abc", (0, 0, 1), strict=True):
        write_image(tmp_path / f"photos/{name}.png", street * gain)
    process = run_cli("evaluate", tmp_path / "photos", "--out", tmp_path / "out")
    assert "no road view in 2 of 3 frames, and gave no decision there: blank" in process.stderr
    assert "blank: uncover the lens" in (tmp_path / "out/report.html").read_text()


def test_extract_applies_the_camera_settings_and_the_time_range(street, tmp_path):
    bag = write_bag(tmp_path / "bag", {"/a": make_camera_messages([np.rot90(street)] * 4, rate=1)})
    (tmp_path / "camera.yaml").write_text("/a: {rotate: 90}")
    options = ["--camera", tmp_path / "camera.yaml", "--start", 1, "--end", 3]
    run_cli("extract", bag, "--out", tmp_path / "out", *options)
    first, second = sorted((tmp_path / "out").rglob("*.png"))
    assert (first.stem, second.stem) == ("000001", "000002")
    np.testing.assert_array_equal(read_image(first), street)
    error = run_cli_expecting_error("extract", bag, "--out", tmp_path / "late", "--start", 9)
    assert "no frame from 9 s" in error
