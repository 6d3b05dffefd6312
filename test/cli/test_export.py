import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.commands import read_results, run_cli, run_cli_expecting_error
from support.files import write_video

from ruap_ros.sources.synthetic import Scene, render_scene

CLEAR = render_scene(Scene(seed=0), (480, 270))
PERSON = render_scene(Scene(seed=0, person=9), (480, 270))
ANNOTATIONS = "annotations/instances_default.json"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """At 4 Hz: four frames of a clear road, four with a person, and three that are black."""
    directory = tmp_path_factory.mktemp("export")
    frames = [CLEAR] * 4 + [PERSON] * 4 + [np.zeros_like(CLEAR)] * 3
    write_video(directory / "drive.mp4", frames, rate=4)
    run_cli("predict", "drive.mp4", "--out", "results", cwd=directory)
    return directory / "results"


def read_elapsed_times(directory):
    return [
        image["elapsed"] for image in json.loads((directory / ANNOTATIONS).read_text())["images"]
    ]


def test_export_loads_in_pycocotools_with_the_predicted_boxes(results, tmp_path):
    coco_module = pytest.importorskip("pycocotools.coco")
    process = run_cli("export", results, "--out", tmp_path)
    assert "frames with no road view" in process.stderr
    coco = coco_module.COCO(tmp_path / ANNOTATIONS)
    lines = [line for line in read_results(results) if line["view"] == "road"]
    for image, line in zip(coco.loadImgs(coco.getImgIds()), lines, strict=True):
        annotations = coco.loadAnns(coco.getAnnIds(imgIds=image["id"]))
        for annotation, box in zip(annotations, line["objects"], strict=True):
            assert coco.cats[annotation["category_id"]]["name"] == box["label"]
            expected = [box[key] for key in ("x", "y", "width", "height")]
            assert annotation["bbox"] == pytest.approx(expected, abs=0.02)
    (image,) = coco.loadImgs(coco.getImgIds(catIds=coco.getCatIds("person"))[:1])
    bgr = cv2.imread(str(tmp_path / "images" / image["file_name"]))
    assert bgr.shape == (image["height"], image["width"], 3)
    assert np.abs(bgr[..., ::-1] - PERSON.astype(float)).mean() < 5


def test_export_selects_frames_by_rate_and_by_events(results, tmp_path):
    run_cli("export", results, "--out", tmp_path / "rate", "--rate", "2", "--end", "2")
    assert read_elapsed_times(tmp_path / "rate") == [0, 0.5, 1, 1.5]
    table = tmp_path / "review.csv"
    table.write_text(
        "source;topic;start;end;elapsed;review\r\n./drive.mp4;;1,25;1,5;1,25;false\r\nother.mp4;;1;2;1;\r\n"
    )
    process = run_cli("export", results, "--out", tmp_path / "events", "--events", table)
    assert "events with no frame in the results: 1 (first: other.mp4)" in process.stderr
    assert read_elapsed_times(tmp_path / "events") == [1.25, 1.5]


def test_export_errors_name_the_cause(results, tmp_path):
    old_results = Path(__file__).parents[1] / "outputs/results"
    out = tmp_path / "out"
    assert "holds no results" in run_cli_expecting_error("export", tmp_path, "--out", out)
    assert "had no detector" in run_cli_expecting_error(
        "export", old_results / "0.1.0", "--out", out
    )
    assert "--footage" in run_cli_expecting_error("export", old_results / "0.4.0", "--out", out)
    assert not list(out.iterdir())
    run_cli("export", results, "--out", out, "--end", "0.1")
    assert "--overwrite" in run_cli_expecting_error("export", results, "--out", out)
