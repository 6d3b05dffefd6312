"""Each published dataset in the layout of its download, with a gaze blob at a known point."""

import json

import numpy as np
import pytest
from support.files import compute_centroid, draw_gaze_blob, render_drive, write_image, write_video

from ruap_ros.core.errors import SourceError
from ruap_ros.core.labels import REASONS
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources.datasets import gaze_videos
from ruap_ros.sources.datasets.auxiliary_topics import attach_cues
from ruap_ros.sources.datasets.catalog import TRAINING_SPLITS, open_sources

IMAGE = render_drive(1)[0]


def read_examples(path, split=None, **options):
    recordings = map(attach_cues, open_sources([path], split=split, **options))
    return [frame for recording in recordings for frame in recording.frames()]


def assert_gaze_at(example, point):
    assert compute_centroid(example.gaze(example.decode()).map) == pytest.approx(point, abs=0.02)


def test_bdda_pairs_gaze_by_time_and_crops_its_letterbox(tmp_path):
    for split in ("training", "test"):
        frames = render_drive(1, (160, 90)) * 60
        write_video(tmp_path / f"BDDA/{split}/camera_videos/7.mp4", frames, rate=30)
    blobs = [draw_gaze_blob(0.1 + 0.02 * index, 0.25, (160, 90)) for index in range(40)]
    letterboxed = [np.pad(blob, ((15, 15), (0, 0), (0, 0))) for blob in blobs]
    write_video(tmp_path / "BDDA/test/gazemap_videos/7_pure_hm.mp4", letterboxed, rate=20)
    examples = read_examples(tmp_path)
    assert len(examples) == 60
    assert examples[45].name == "7_01500"
    assert_gaze_at(examples[45], (0.7, 0.25))
    training = read_examples(tmp_path, default_splits=TRAINING_SPLITS)
    assert [example.gaze for example in training] == [None] * 60
    with pytest.raises(SourceError, match="test, train"):
        read_examples(tmp_path, "val")


def test_dreyeve_keeps_its_splits_and_speeds_and_drops_measurement_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(gaze_videos, "_DREYEVE_VALIDATION_FRAMES", range(2, 4))
    for run in ("37", "38"):
        write_video(tmp_path / run / "video_garmin.avi", [IMAGE] * 6, rate=25)
        write_video(tmp_path / run / "video_saliency.avi", [draw_gaze_blob(0.3, 0.6)] * 6, rate=25)
    (tmp_path / "subsequences.txt").write_text("38\t1\t2\te\n38\t3\t4\tk\n")
    (tmp_path / "38/speed_course_coord.txt").write_text("0 36 0\n5 54 0\n")
    assert [item.name for item in read_examples(tmp_path, "val")] == ["37_000002", "37_000003"]
    assert [item.name[-1] for item in read_examples(tmp_path, "train")] == list("0145")
    examples = read_examples(tmp_path)
    assert [index for index, example in enumerate(examples) if not example.gaze] == [1, 2]
    assert [example.cues().speed for example in examples] == pytest.approx(list(range(10, 16)))
    assert_gaze_at(examples[0], (0.3, 0.6))


@pytest.mark.parametrize("is_extracted", [True, False])
def test_dada_reads_the_test_split_in_both_layouts(tmp_path, is_extracted):
    for clip in ("001", "002"):
        if is_extracted:
            write_image(tmp_path / f"6/{clip}/images/0001.jpg", IMAGE)
            write_image(tmp_path / f"6/{clip}/maps/0001.png", draw_gaze_blob(0.8, 0.4))
        else:
            write_video(tmp_path / f"videos/images_6_{clip}.avi", [IMAGE])
            write_video(tmp_path / f"maps/maps_6_{clip}.avi", [draw_gaze_blob(0.8, 0.4)])
    (tmp_path / "train_file.json").write_text('[[["6", "001"], "001"]]')
    (tmp_path / "test_file.json").write_text('[[["6", "002"], "001"]]')
    (example,) = read_examples(tmp_path)
    assert "002" in example.name
    assert_gaze_at(example, (0.8, 0.4))


@pytest.mark.parametrize("list_directory", [".", "trafficframe"])
def test_traffic_gaze_reads_the_fixations_of_its_frame(tmp_path, list_directory):
    scipy_io = pytest.importorskip("scipy.io")
    write_image(tmp_path / "trafficframe/03/000002.jpg", IMAGE)
    cells = np.empty((2, 1), object)
    cells[0, 0] = np.uint16([[3, 1, 10, 10]])
    cells[1, 0] = np.uint16([[3, 2, 120, 24], [3, 2, 120, 72]])
    (tmp_path / "fixdata").mkdir()
    scipy_io.savemat(tmp_path / "fixdata/fixdata3.mat", {"fixdata": cells})
    (tmp_path / list_directory / "test.json").write_text('"03/000002.jpg"\n')
    assert_gaze_at(read_examples(tmp_path)[0], (0.75, 0.5))


def test_driver_attention_prefers_the_resized_directories(tmp_path):
    write_image(tmp_path / "12/camera/12_1.jpg", IMAGE)
    write_image(tmp_path / "12/camera_224_224/12_5.jpg", IMAGE)
    write_image(tmp_path / "12/gaze/12_5.png", draw_gaze_blob(0.2, 0.7))
    (tmp_path / "test.txt").write_text("# scenes\r\n12\r\n")
    (example,) = read_examples(tmp_path)
    assert_gaze_at(example, (0.2, 0.7))


def test_bdd_oia_joins_its_tables_and_skips_confusing_and_missing_images(tmp_path):
    for name in ("a.jpg", "b_1.jpg", "c.jpg"):
        write_image(tmp_path / "data" / name, IMAGE)
    image_ids = {"b_1.jpg": 1, "a.jpg": 0, "c.jpg": 2, "missing.jpg": 3}
    action_flags = [[1, 0, 1, 0], [0, 1, 0, 0, 0], [1, 0, 0, 0, 1], [1, 0, 0, 0]]
    actions = {
        "images": [{"file_name": name, "id": image_id} for name, image_id in image_ids.items()],
        "annotations": [{"category": flags} for flags in action_flags],
    }
    reasons = [
        {"file_name": name, "reason": [int(index == reason_index) for index in range(21)]}
        for name, reason_index in (("a.jpg", 20), ("b_1.jpg", 7))
    ]
    (tmp_path / "test_25k_images_actions.json").write_text(json.dumps(actions))
    (tmp_path / "test_25k_images_reasons.json").write_text(json.dumps(reasons))
    with collect_skipped_items() as report:
        examples = read_examples(tmp_path)
    assert {item.name: list(filter(item.labels.get, item.labels)) for item in examples} == {
        "b_1.jpg": ["stop", "red_light"],
        "a.jpg": ["forward", "left", "solid_line_right"],
    }
    assert list(report.summarize_items()) == ["images flagged as confusing", "missing images"]
    assert (REASONS[9], REASONS[15]) == ("lead_turning_left", "obstacle_left")
