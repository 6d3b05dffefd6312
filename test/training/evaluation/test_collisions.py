import numpy as np
import pytest
from support.files import render_drive, write_video

from ruap_ros import RuapError
from ruap_ros.core.prediction import Decision, Prediction
from ruap_ros.sources.discovery import open_source
from ruap_training.evaluation.collisions import (
    ClipScorer,
    CollisionLabel,
    CollisionScores,
    read_collision_labels,
    summarize_clips,
)

LABEL = CollisionLabel(hazard_start_frame=60, collision_frame=90)
HEADER = "video,hazard_start_frame,collision_frame\n"


def make_prediction(is_stop=False, risk=0.0):
    action, reason = ("stop", "rider_ahead") if is_stop else ("forward", "road_clear")
    return Prediction(
        np.full((2, 2), 0.25),
        actions={action: 1.0},
        reasons={reason: 1.0},
        decision=Decision((action,), (reason,)),
        collision_risk=risk,
    )


def score_clip(stop_frames=(), risk_frames=(), frames=range(100)):
    scorer = ClipScorer()
    for index in frames:
        prediction = make_prediction(index in stop_frames, float(index in risk_frames))
        scorer.add_frame(index, index / 30, prediction)
    return scorer.score_clip(LABEL)


@pytest.mark.parametrize(
    ("stop_frames", "warned", "road_clear"),
    [(range(71, 100), True, False), (range(72, 100), False, False), (range(71), True, True)],
)
def test_warning_needs_half_of_the_window(stop_frames, warned, road_clear):
    scores = score_clip(stop_frames)
    assert (scores["warned"], scores["road_clear"]) == (warned, road_clear)


@pytest.mark.parametrize(
    ("risk_frames", "expected"),
    [(range(50, 62), True), (range(40, 59), False), (range(92, 100), False), ([80], False)],
)
def test_risk_event_must_overlap_the_last_second(risk_frames, expected):
    assert score_clip(risk_frames=risk_frames)["found"] == expected


def test_summary_pools_early_frames():
    summary = summarize_clips([score_clip(range(15, 100)), score_clip()])
    assert (summary["clips"], summary["warned"], summary["early_stops"]) == (2, 0.5, 0.25)


def test_clip_is_scored_at_a_lower_rate_but_not_without_its_window():
    assert score_clip(range(66, 76), frames=range(30, 100, 3))["warned"]
    assert score_clip(frames=range(50)) is None


@pytest.fixture
def recordings(tmp_path):
    write_video(tmp_path / "clip.mp4", render_drive(1) * 30)
    return open_source(tmp_path)


def test_collision_scores_read_the_table_beside_the_videos(recordings, tmp_path):
    (tmp_path / "collisions.csv").write_text(f"{HEADER}clip.mp4,0,29\n")
    scores = CollisionScores(recordings)
    for index, frame in enumerate(recordings[0].frames()):
        predictions = {"early": make_prediction(index > 5), "late": make_prediction(index > 20)}
        scores.add_frame(recordings[0], frame, predictions)
    models = scores.summarize_scores()["models"]
    assert (models["early"]["warned"], models["late"]["warned"]) == (1, 0)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("clip.mp4,20,10", "line 2: hazard_start_frame 20 and collision_frame 10"),
        ("clip.mp4,0,1.5", "must be frame indices"),
        ("other.mp4,0,10", "is not a file beside"),
        ("clip.mp4,0,10\nclip.mp4,0,12", "listed twice"),
    ],
)
def test_invalid_table_is_refused(recordings, tmp_path, rows, message):
    (tmp_path / "collisions.csv").write_text(HEADER + rows)
    with pytest.raises(RuapError, match=message):
        read_collision_labels(recordings)
