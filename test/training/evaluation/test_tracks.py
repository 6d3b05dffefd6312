import pytest

from ruap_training.evaluation.tracks import read_track_table, score_tracks


@pytest.mark.slow
def test_motion_accuracy_on_odd_kitti_sequences(data):
    scores = score_tracks(read_track_table(data / "kitti_tracks.csv"), range(1, 21, 2))
    assert scores["box_count"] > 1000
    assert scores["distance_error"] <= 0.1
    assert scores["time_to_collision_error"] <= 0.2
