import numpy as np
import pytest

from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import Detections
from ruap_ros.sources.datasets.catalog import open_sources
from ruap_training.adapt.color_calibration import estimate_color_correction
from ruap_training.adapt.frame_selection import EMPTY_GROUND_TRUTH, select_frames_to_label
from ruap_training.adapt.report import LossChange, format_report
from ruap_training.camera_changes import KINDS


def make_detection(label="vehicle", score=0.9, height=0.2):
    return Detections(
        np.array([CLASS_NAMES.index(label)]),
        np.array([score]),
        np.array([[0.4, 0.3, 0.5, 0.3 + height]]),
    )


def test_select_frames_prefers_weak_detections_of_people_and_lights():
    frames = [make_detection()] * 50
    frames[7] = make_detection("person", 0.25)
    frames[9] = make_detection("person", 0.9, 0.01)
    frames[31] = make_detection("green_light", 0.3, 0.04)
    indices = select_frames_to_label(frames, 3)
    assert len(indices) == 3
    assert {7, 31} < set(indices)
    assert select_frames_to_label(frames, 99) == [*range(50)]


@pytest.mark.slow
def test_color_correction_restores_infrared_frames_and_skips_others(data):
    frames = [frame.decode() for frame in open_sources([data / "road/bdda"])[0].frames()]
    infrared = [*map(KINDS["infrared"], frames)]
    correction = estimate_color_correction(infrared)

    def compute_color_error(images):
        errors = np.array(images, float) - frames
        return np.abs(errors - errors.mean(3, keepdims=True)).mean()

    assert (
        compute_color_error([*map(correction.correct_colors, infrared)])
        < compute_color_error(infrared) / 2
    )
    assert sum(correction.correct_colors(rgb) is rgb for rgb in frames) >= 90
    assert estimate_color_correction(map(KINDS["grey"], frames)) is None


def test_report_counts_detections_and_says_when_nothing_improved():
    person = make_detection("person")
    truth = EMPTY_GROUND_TRUTH._replace(
        labels=person.labels, boxes=person.boxes, is_certain=np.array([True])
    )
    improved = LossChange(2, 1)
    unchanged = LossChange(2, 1.99)
    report = format_report(unchanged, {"Objects": improved}, [make_detection()], [person], [truth])
    assert report.splitlines()[1].startswith("  Objects: closer")
    assert "fell by 50 %" in report
    assert "people: finds 1 of 1 (was 0), with 0 false" in report
    assert "vehicles: none to find, with 0 false (was 1)" in report
    assert "Nothing improved" in format_report(
        unchanged, {"Objects": unchanged}, [person], [person], [truth]
    )
    report = format_report(improved, {"Objects": unchanged}, [make_detection()], [person], [truth])
    assert "Colours: now corrected" in report
    assert "finds 1 of 1" in report
    assert report.splitlines()[-2].startswith("    vehicles:")
