import numpy as np
import pytest
from support.tracks import make_detections, project_object

from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import decode_detections
from ruap_ros.postprocessing.tracking import Tracker

PERSON = project_object("person", 0, 10)


def track_ids(frames, dt=0.1, tracker=None):
    """Return the reported ids for each of `frames`, which are lists of detection rows."""
    tracker = tracker or Tracker()
    return [tracker.update_tracks(make_detections(*rows), dt).ids.tolist() for rows in frames]


def test_decode_detections_gives_one_box_for_each_peak_and_class_group():
    scores = np.zeros((7, 48, 80), np.float32)
    scores[0, 20, 30:33] = (0.6, 0.9, 0.6)
    scores[1:3, 20, 31] = (0.5, 0.4)
    box_maps = np.zeros((4, 48, 80), np.float32)
    box_maps[:, 20, 31] = (0.5, -0.5, np.log(4), np.log(12))
    detections = decode_detections(scores, box_maps)
    assert [CLASS_NAMES[label] for label in detections.labels] == ["person", "vehicle"]
    assert detections.scores == pytest.approx([0.9, 0.4])
    assert detections.boxes[0] * (80, 48, 80, 48) == pytest.approx([30, 14, 34, 26])
    assert decode_detections(0 * scores, box_maps).boxes.shape == (0, 4)


def test_tracker_keeps_ids_of_crossing_people_through_a_missed_frame():
    tracker = Tracker()
    for index in range(40):
        people = [
            project_object("person", -3 + 0.15 * index, 10),
            project_object("person", 3 - 0.15 * index, 16),
        ]
        detected = people[1:] if index == 12 else people[:: (-1) ** index]
        tracks = tracker.update_tracks(make_detections(*detected), 0.1)
        assert tracks.ids.tolist() == [0, 1]
        assert tracks.is_detected.tolist() == [index != 12, True]
        expected_boxes = make_detections(*people).boxes
        np.testing.assert_allclose(tracks.detections.boxes, expected_boxes, atol=0.004)


@pytest.mark.parametrize("rate", [10, 30])
@pytest.mark.parametrize(("absent_s", "expected_id"), [(0.8, 0), (1.2, 1)])
def test_tracker_returns_the_id_only_within_the_lost_timeout(rate, absent_s, expected_id):
    frames = [[PERSON]] * rate + [[]] * round(absent_s * rate) + [[PERSON]]
    ids = track_ids(frames, 1 / rate)
    assert sum(map(len, ids[rate:-1])) == int(0.25 * rate)
    assert ids[-1] == [expected_id]


def test_tracker_does_not_extrapolate_a_single_detection():
    assert track_ids([[PERSON], []]) == [[0], []]


def test_tracker_gives_new_ids_after_a_gap_in_time():
    tracker = Tracker()
    assert track_ids([[PERSON]] * 2, tracker=tracker) == [[0], [0]]
    assert track_ids([[PERSON]], None, tracker) == [[1]]


def test_tracker_delays_only_weak_scores():
    tracker = Tracker()
    detections = make_detections(
        project_object("person", -2, 10, 0.8), project_object("person", 2, 10, 0.45)
    )
    scores = [tracker.update_tracks(detections, 0.1).detections.scores.copy() for _ in range(8)]
    assert scores[0] == pytest.approx([0.8, 0.315])
    assert scores[-1] == pytest.approx([0.8, 0.45], abs=0.01)


def test_tracker_changes_a_light_at_once_and_keeps_its_id():
    tracker = Tracker()
    box = np.array([0.5, 0.2, 0.51, 0.24])
    tracker.update_tracks(make_detections(("red_light", 0.9, box)), None)
    tracks = tracker.update_tracks(make_detections(("green_light", 0.5, box + 0.011)), 0.1)
    assert tracks.ids.tolist() == [0]
    assert tracks.detections.scores.tolist() == [0.5]
    assert CLASS_NAMES[tracks.detections.labels[0]] == "green_light"


def test_tracker_labels_a_rider_by_the_recent_majority():
    tracker = Tracker()
    detected_labels = ["rider", "rider", "person"] * 4 + ["person"] * 8
    labels = []
    for label in detected_labels:
        tracks = tracker.update_tracks(make_detections((label, *PERSON[1:])), 0.1)
        labels.append(CLASS_NAMES[tracks.detections.labels[0]])
    assert labels[:12] == ["rider"] * 12
    assert labels[-1] == "person"
