import shutil
from contextlib import closing
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from support.browser import Browser
from support.commands import run_cli, run_cli_expecting_error, run_evaluation
from support.files import (
    EPOCH,
    draw_gaze_blob,
    make_camera_messages,
    make_image_message,
    make_twist_message,
    render_drive,
    write_bag,
    write_image,
)

from ruap_ros.sources.images import read_image
from ruap_ros.sources.serialization import build_header, build_message

MARKUP_NAME = "<img src=x onerror=\"document.title='changed'\">$x^$.png"
NEGATION_MODEL = """<ir_version: 9, opset_import: ["": 18]>
g (float[1, 3, 32, 32] x) => (float[1, 3, 32, 32] y) {y = Neg(x)}"""
FRAME_PERIOD = 10**8


class Study(NamedTuple):
    directory: object
    maps_model: str
    metrics: dict


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    names = [MARKUP_NAME, "b.png", "c.png", "no_gaze.png", "outside.png"]
    for name, rgb, x in zip(names, render_drive(5), (0.5, 0.55, 0.2, 0.5, 0.5), strict=True):
        write_image(directory / "photos" / name, rgb)
        write_image(directory / "maps" / name, draw_gaze_blob(x, 0.5))
    quoted = MARKUP_NAME.replace('"', '""')
    rows = f'"{quoted}",80,48\nb.png,88,48\nc.png,32,48\noutside.png,999,48\nmissing\x7f.png,5,5\n'
    (directory / "photos/fixations.csv").write_text(f"image,x,y\n{rows}")
    maps_model = f"maps:{directory / 'maps'}"
    options = ["--model", "default", "--model", maps_model, "--corruptions"]
    metrics = run_evaluation(directory / "photos", directory / "out", *options)
    return Study(directory, maps_model, metrics)


@pytest.mark.slow
def test_evaluate_scores_models_and_baselines_and_reports_skipped_items(study):
    models = study.metrics["models"]
    assert set(models) == {"default", study.maps_model, "centre", "mean_map"}
    assert models[study.maps_model]["cc"] > 0.85
    gain = models[study.maps_model]["cc"] - models["default"]["cc"]
    assert study.metrics["differences"][study.maps_model]["cc"] == pytest.approx(gain, abs=1e-5)
    skipped = {
        cause: entry["first"][0].split(":")[0].rpartition("/")[2]
        for cause, entry in study.metrics["left_out"].items()
    }
    assert skipped == {
        "frames without gaze": "no_gaze.png",
        "all-zero gaze": "outside.png",
        "fixations outside their image": "fixations.csv, line 5",
        "malformed or missing frames": r"missing\x7f.png",
    }
    assert study.metrics["hard_subsets"][0]["frames"] == study.metrics["frames_with_gaze"] == 3
    assert study.metrics["robustness"]["degradation"]["default"]["mcd_kld"] == 1


@pytest.mark.slow
def test_paper_protocol_scores_empty_gaze_as_zero(study, tmp_path):
    metrics = run_evaluation(study.directory / "photos", tmp_path, "--paper-protocol")
    expected = study.metrics["models"]["default"]["cc"] * 3 / 4
    assert metrics["models"]["default"]["cc"] == pytest.approx(expected)


@pytest.mark.slow
def test_report_loads_and_enlarges_images_and_keeps_names_as_text(study, tmp_path):
    image_width = "document.querySelector('.zoom img').getBoundingClientRect().width"
    with closing(Browser(tmp_path)) as browser:
        browser.open_file(study.directory / "out/report.html")
        assert browser.run_script("document.title").startswith("ruap evaluate")
        widths = browser.run_script("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 13
        assert min(widths) > 0
        assert len(browser.get_texts("#gaze tr")) == 5
        assert browser.run_script("document.documentElement.scrollWidth") <= 1366
        assert any(text.startswith(MARKUP_NAME) for text in browser.get_texts("figcaption"))
        for is_enlarged in (True, False):
            browser.click_element(".zoom img")
            assert (browser.run_script(image_width) > 1300) == is_enlarged


@pytest.mark.slow
def test_corrupted_copy_scores_like_generated_corruptions(study, tmp_path):
    source = shutil.copytree(study.directory / "photos", tmp_path / "photos")
    run_cli("corrupt", source, "--out", tmp_path / "copy")
    stored = run_evaluation(tmp_path / "copy", tmp_path / "out", "--corruptions")["robustness"]
    assert set(stored["origins"].values()) == {"read from the dataset"}
    assert "RUAP paper, Table 3" in (tmp_path / "out/report.html").read_text()
    for corruption in stored["origins"]:
        expected = study.metrics["robustness"]["models"]["default"][corruption]["cc"]
        assert stored["models"]["default"][corruption]["cc"] == pytest.approx(expected, abs=0.002)
    assert "not empty" in run_cli_expecting_error("corrupt", source, "--out", tmp_path / "copy")


def test_stand_in_model_replaces_a_corruption(tmp_path):
    model = tmp_path / "negation.onnx"
    onnx.save(onnx.parser.parse_model(NEGATION_MODEL), model)
    source = write_image(tmp_path / "a.png", np.full((50, 50, 3), 55, np.uint8))
    run_cli("corrupt", source, "--out", tmp_path / "copy", "--stand-in", f"fog={model}")
    assert (read_image(next((tmp_path / "copy").glob("*/fog*/*.png"))) == 200).all()


@pytest.mark.parametrize("encoding", ["mono8", "32FC1", None])
def test_gaze_topic_is_paired_by_stamp(tmp_path, encoding):
    stamps = [EPOCH + index * FRAME_PERIOD + 5 for index in (0, 1, 2, 30)]
    if encoding:
        blob = draw_gaze_blob(0.5, 0.5)[..., 0].astype(np.uint8 if encoding == "mono8" else "f4")
        gaze = [make_image_message(blob, encoding, stamp) for stamp in stamps]
    else:
        point = build_message("geometry_msgs/Point", 80.0, 48.0, 0.0)
        headers = [build_header(stamp, "") for stamp in stamps]
        gaze = [build_message("geometry_msgs/PointStamped", header, point) for header in headers]
    camera = make_camera_messages(render_drive(5))
    bag = write_bag(tmp_path / "bag", {"/camera/image": camera, "/gaze": gaze})
    metrics = run_evaluation(bag, tmp_path / "out", "--gaze-topic", "gaze")
    assert metrics["frames_with_gaze"] == 3
    counts = {cause: entry["count"] for cause, entry in metrics["left_out"].items()}
    assert counts == {"frames without gaze": 2, "gaze without a frame": 1}
    assert metrics["models"]["centre"]["cc"] > 0.4


def test_speed_topic_selects_the_motion_that_decisions_are_compared_with(tmp_path):
    stamps = [EPOCH + index * FRAME_PERIOD for index in range(20)]
    braking_speeds = np.clip(2.5 - 0.25 * np.arange(20), 0, None).tolist()
    topics = {
        "/camera/image": make_camera_messages(render_drive(10), rate=5),
        "/camera/twist": [make_twist_message(5.0, stamp) for stamp in stamps],
        "/other/twist": list(map(make_twist_message, braking_speeds, stamps)),
    }
    bag = write_bag(tmp_path / "bag", topics)
    metrics = run_evaluation(bag, tmp_path / "out", "--speed-topic", "/other/twist")
    assert metrics["models"]["default"]["motion"]["stops"] == 1
    assert metrics["models"]["default"]["steadiness"] > 0.8
    assert metrics["left_out"] == {}
    assert any("/other/twist" in note for note in metrics["notes"])
    assert 'id="timeline-plot"' in (tmp_path / "out/report.html").read_text()
    assert "--overwrite" in run_cli_expecting_error("evaluate", bag, "--out", tmp_path / "out")
    options = ["--out", tmp_path / "other", "--corruptions"]
    assert "has none" in run_cli_expecting_error("evaluate", bag, *options)


@pytest.mark.slow
def test_teachers_score_an_unlabeled_source(tmp_path, street):
    source = write_image(tmp_path / "street.png", street)
    teachers = run_evaluation(source, tmp_path / "out", "--teachers", 1)["teachers"]
    assert teachers["models"]["default"]["cc"] > 0.4
    assert "always_yes" in teachers["rules"]["models"]


def test_malformed_depth_image_costs_every_model_only_that_frame(tmp_path):
    depth = np.full((4, 4), 7000, np.uint16)
    depths = [make_image_message(depth, "16UC1", EPOCH + i * FRAME_PERIOD) for i in range(4)]
    depths[1].height = 40
    camera = make_camera_messages(render_drive(4))
    bag = write_bag(tmp_path / "bag", {"/image": camera, "/range": depths})
    options = ["--model", "default", "--model", "medirl", "--depth-topic", "range"]
    metrics = run_evaluation(bag, tmp_path / "out", *options)
    assert metrics["frames"] == 3
    assert metrics["left_out"]["malformed or missing frames"]["count"] == 1
