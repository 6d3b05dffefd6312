import numpy as np
import pytest

from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import decode_detections, decode_levels

LARGE_BOX = (0.3, 0.2, 0.7, 0.9)
UPPER_BOX = (0.4, 0.2, 0.6, 0.7)


def encode_level(stride, *objects):
    """Encode `objects`, each a class name, a score and a normalized box, as one level's maps."""
    size = np.array([640, 384]) // stride
    scores = np.zeros((len(CLASS_NAMES), *size[::-1]), np.float32)
    box_maps = np.zeros((4, *size[::-1]), np.float32)
    for name, score, box in objects:
        corners = np.reshape(box, (2, 2)) * size
        centre = corners.mean(0)
        column, row = centre.astype(int)
        scores[CLASS_NAMES.index(name), row, column] = score
        box_maps[:, row, column] = (*(centre % 1 - 0.5), *np.log(corners[1] - corners[0]))
    return scores, box_maps


def list_detections(detections):
    names = [CLASS_NAMES[label] for label in detections.labels]
    return list(zip(names, detections.scores.astype(float).round(2).tolist(), strict=True))


def test_decode_detections_keeps_one_box_for_each_class_group():
    objects = [("person", 0.9, UPPER_BOX), ("rider", 0.5, UPPER_BOX), ("vehicle", 0.4, UPPER_BOX)]
    detections = decode_detections(*encode_level(8, *objects))
    assert list_detections(detections) == [("person", 0.9), ("vehicle", 0.4)]
    assert detections.boxes[0] == pytest.approx(UPPER_BOX)


def test_decode_levels_keeps_the_stronger_of_the_two_levels():
    fine = encode_level(8, ("vehicle", 0.4, (0.3, 0.25, 0.68, 0.9)), ("person", 0.5, UPPER_BOX))
    detections = decode_levels([fine, encode_level(32, ("vehicle", 0.8, LARGE_BOX))])
    assert list_detections(detections) == [("vehicle", 0.8), ("person", 0.5)]
    assert detections.boxes[0] == pytest.approx(LARGE_BOX)
    assert decode_levels([encode_level(8), encode_level(32)]).boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("rider_score", "person_box", "expected"),
    [
        (0.9, UPPER_BOX, [("rider", 0.9)]),
        (0.65, UPPER_BOX, [("rider", 0.7)]),
        (0.25, UPPER_BOX, [("person", 0.7)]),
        (0.9, (0.32, 0.4, 0.35, 0.55), [("rider", 0.9), ("person", 0.7)]),
    ],
)
def test_decode_levels_reports_a_rider_once(rider_score, person_box, expected):
    fine = encode_level(8, ("person", 0.7, person_box))
    coarse = encode_level(32, ("rider", rider_score, LARGE_BOX))
    assert list_detections(decode_levels([fine, coarse])) == expected
