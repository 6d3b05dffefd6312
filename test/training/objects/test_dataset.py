from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import Detections, decode_detections
from ruap_training.objects import dataset
from ruap_training.objects.labels import GroundTruthBoxes
from ruap_training.objects.light_color import LightColor, classify_light_color
from ruap_training.objects.mining import mine_hard_negatives
from ruap_training.objects.targets import (
    PYRAMID_LEVELS,
    SINGLE_LEVEL,
    DetectorLayout,
    build_detection_targets,
    build_target_maps,
)


def make_truth(*rows, annotated=CLASS_NAMES):
    """Make boxes from rows of a class and its corners. A third item makes a row uncertain."""
    labels = np.array([CLASS_NAMES.index(row[0]) for row in rows], int)
    boxes = np.reshape([row[1] for row in rows], (-1, 4))
    is_certain = np.array([len(row) == 2 for row in rows], bool)
    return GroundTruthBoxes(labels, boxes, is_certain, np.isin(CLASS_NAMES, annotated))


def test_target_maps_decode_to_their_boxes_and_ignore_uncertain_ones():
    rows = [("vehicle", (100, 90, 300, 220)), ("red_light", (33, 21, 39, 37))]
    uncertain = ("person", (8, 160, 40, 240), "uncertain")
    maps = build_target_maps(make_truth(*rows, uncertain, annotated=CLASS_NAMES[:6]), (320, 256))
    labels, _, boxes = decode_detections(maps["scores"], maps["boxes"])
    assert [CLASS_NAMES[label] for label in labels] == ["vehicle", "red_light"]
    np.testing.assert_allclose(boxes * (320, 256, 320, 256), [box for _, box in rows], atol=0.01)
    assert maps["is_known"][:, 25, 3].tolist() == [False, False, True, True, True, True, False]


def test_detection_targets_give_each_object_to_the_level_of_its_size():
    boxes = {"fine": (33, 21, 53, 61), "coarse": (200, 90, 500, 380)}
    truth = make_truth(("person", boxes["fine"]), ("vehicle", boxes["coarse"]))
    targets = build_detection_targets(truth, (640, 384), PYRAMID_LEVELS)
    for level, expected in boxes.items():
        (box,) = decode_detections(targets[f"{level}_scores"], targets[f"{level}_boxes"]).boxes
        np.testing.assert_allclose(box * (640, 384, 640, 384), expected, atol=0.01)


def test_detection_dataset_moves_boxes_with_the_image(monkeypatch):
    monkeypatch.setattr(dataset, "_PASTE_PROBABILITIES", ())
    monkeypatch.setattr(dataset, "_GREY_PASTE_PROBABILITIES", ())
    rgb = np.zeros((480, 640, 3), np.uint8)
    rgb[192:288, 448:480] = 255
    truths = [make_truth(("person", (0.7, 0.4, 0.75, 0.6)))]
    store = SimpleNamespace(read_image=lambda _: rgb)
    centers = dataset.sample_crop_centers(truths)
    layout = DetectorLayout((640, 384), [SINGLE_LEVEL])
    views = dataset.DetectionDataset([None], truths, centers, store, layout)
    for seed in range(10):
        view = views[1, seed]
        pixels = view["pixels"]
        is_bright = pixels.mean(2) > (float(pixels.max()) + pixels.min()) / 2
        x, y, width, height = cv2.boundingRect(cv2.medianBlur(is_bright.astype(np.uint8), 5))
        (box,) = decode_detections(view["fine_scores"], view["fine_boxes"]).boxes
        expected = (x, y, x + width, y + height)
        np.testing.assert_allclose(box * (320, 256, 320, 256), expected, atol=4)


@pytest.mark.parametrize(
    ("colour", "row", "height", "expected"),
    [
        ((250, 40, 60), 8, 48, LightColor(("red_light",))),
        ((250, 180, 30), 24, 48, LightColor(("yellow_light",))),
        ((40, 240, 190), 40, 48, LightColor(("green_light",))),
        ((250, 50, 50), 8, 16, LightColor()),
    ],
    ids=["red", "yellow", "green", "walk signal"],
)
def test_light_color_follows_the_lamps_hue_and_position(colour, row, height, expected):
    rgb = np.full((200, 200, 3), 160, np.uint8)
    rgb[50 : 50 + height, 92:108] = 25
    cv2.circle(rgb, (100, 50 + row), 6, colour, -1)
    assert classify_light_color(rgb, np.array([92, 50, 108, 50 + height]) / 200, 1) == expected


def test_mining_keeps_the_strongest_hazards_that_are_not_there():
    boxes = np.array([(n / 10, 0.1, n / 10 + 0.05, 0.3) for n in range(5)])
    detections = Detections(np.array([0, 3, 3, 2, 0]), np.array([0.9, 0.6, 0.4, 0.9, 0.3]), boxes)
    truths = [make_truth(("rider", boxes[0]), ("green_light", boxes[1]))]
    mined = [
        center.point[0] for center in mine_hard_negatives(iter([detections]), truths, max_count=2)
    ]
    assert mined == pytest.approx([0.125, 0.225])
