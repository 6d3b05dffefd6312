"""The shipped models on real data. The limits lie just below their scores, to catch regressions."""

from itertools import islice

import numpy as np
import pytest
from support.commands import run_evaluation

from ruap_ros.core.labels import mirror_label
from ruap_ros.sources.discovery import open_source

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gaze_metrics(data, tmp_path_factory):
    return run_evaluation(data / "driver_gaze", tmp_path_factory.mktemp("gaze"), "--corruptions")


def evaluate_hazards(source, output_directory):
    return run_evaluation(source, output_directory)["hazards"]["models"]["default"]


def test_default_stops_at_red_lights(data, tmp_path):
    row = evaluate_hazards(data / "red_lights", tmp_path)["red_light"]
    assert (row["frames_with"], row["frames_without"]) == (75, 73)
    assert row["called"] >= 0.78
    assert row["falsely_called"] <= 0.06
    assert row["shuffled_auc"] >= 0.82


def test_default_stops_steadily_for_people_who_cross(data, tmp_path):
    model = evaluate_hazards(data / "crossings", tmp_path)
    row = model["person"]
    assert (row["frames_with"], row["frames_without"]) == (153, 434)
    assert row["called"] >= 0.95
    assert row["cited_right"] >= 0.85
    assert row["falsely_called"] <= 0.075
    assert row["road_clear"] <= 0.03
    assert row["shuffled_auc"] >= 0.8
    assert model["blips_per_minute"] <= 2


def test_a_red_light_ends_with_the_green_though_its_arrow_stays_red(data, predictor):
    (video,) = open_source(data / "videos/urban_timelapse.mp4")
    red = [
        "red_light" in predictor(frame.decode(), frame.seconds).decision.reasons
        for frame in islice(video.frames(), 340, 500)
    ]
    assert all(red[10:120])
    assert not any(red[135:])


def test_the_baselines_match_an_independent_computation_on_these_images(gaze_metrics):
    rows = [
        gaze_metrics["models"][name][key]
        for name in ("centre", "mean_map")
        for key in ("kld", "cc")
    ]
    assert rows == pytest.approx([0.728, 0.616, 0.660, 0.646], abs=0.002)


def test_default_predicts_drivers_gaze(gaze_metrics):
    assert gaze_metrics["models"]["default"]["cc"] >= 0.82
    assert gaze_metrics["models"]["default"]["kld"] <= 0.40


def test_default_is_robust_to_corruption_and_off_centre_crops(gaze_metrics):
    scores = {
        kind: row["cc"] for kind, row in gaze_metrics["robustness"]["models"]["default"].items()
    }
    for kind in ("gaussian_noise", "impulse_noise", "motion_blur", "jpeg_compression"):
        assert scores[kind] >= 0.76
    assert min(scores["left_third_cut"], scores["right_third_cut"]) >= 0.72


def test_default_actions_agree_with_human_labels(data, tmp_path):
    decisions = run_evaluation(data / "oia_thumbnails", tmp_path)["decisions"]
    assert decisions["models"]["default"]["action_auc"] >= 0.55


def test_a_mirrored_frame_swaps_left_and_right(data, predictor):
    agreed = []
    for frame in open_source(data / "road/bdda")[0].frames():
        rgb = frame.decode()
        original, mirrored = (predictor(view).decision.actions for view in (rgb, rgb[:, ::-1]))
        agreed += [
            (side in original) == (mirror_label(side) in mirrored) for side in ("left", "right")
        ]
    assert np.mean(agreed) >= 0.85


def test_night_frames_are_not_blank(data, predictor):
    frames = open_source(data / "dreyeve_clip")[0].frames()
    assert all(predictor(frame.decode()).actions for frame in frames)


def test_medirl_predicts_drivers_gaze(data, tmp_path):
    assert (
        run_evaluation(data / "driver_gaze", tmp_path, "--model=medirl")["models"]["medirl"]["cc"]
        >= 0.78
    )


def test_medirl_predicts_the_next_fixation_on_held_out_photos(data, tmp_path):
    header, *rows = (data / "natural/osie/fixations.csv").read_text().splitlines()
    names = sorted({row.partition(",")[0] for row in rows})[-25:]
    for name in names:
        (tmp_path / name).symlink_to(data / "natural/osie" / name)
    kept = [row for row in rows if row.partition(",")[0] in names]
    (tmp_path / "fixations.csv").write_text("\n".join([header, *kept]))
    scores = run_evaluation(tmp_path, tmp_path / "out", "--model=medirl")["scanpaths"]["models"]
    bits = [scores[name]["bits"] for name in ("centre", "saccade_lengths", "medirl")]
    assert 0 < bits[0] < bits[1] < bits[2]
    assert scores["medirl"]["gain_interval"][0] > 0
