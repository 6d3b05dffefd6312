import numpy as np
import pytest
from scipy.special import expit

from ruap_ros.core.ground import GroundPlane
from ruap_ros.core.labels import LABELS, mirror_label
from ruap_training.cache import Cache
from ruap_training.datasets.samples import Sample
from ruap_training.decision.calibration import calibrate_logits
from ruap_training.decision.feature_cache import DecisionDataset
from ruap_training.decision.rules import FrameEvidence, label_by_rule, label_with_lane_mask
from ruap_training.decision.train import select_learnable_labels
from ruap_training.knowledge.instances import Instance, make_box_mask
from ruap_training.objects.labels import GroundTruthBoxes
from ruap_training.recipes.load import load_recipe
from ruap_training.teachers.readout import LAYOUT_CLASSES

SIZE = (320, 180)
SHAPES = {
    "car": ("vehicle", 1.8, 1.55),
    "person": ("person", 0.6, 1.7),
    "bicycle": ("rider", 0.6, 1.1),
}


def make_evidence(*objects, road=(-6, 6), lamp=None, confirmed=True):
    """Make a flat scene. Each of `objects` is a class, an offset and a distance, in metres."""
    x, y = np.meshgrid(*((np.arange(count) + 0.5) / count - 0.5 for count in SIZE))
    offsets = x * 16 / 9 * 1.4 / np.maximum(y, 1e-6)
    classes = ((y > 0) & (offsets > road[0]) & (offsets < road[1])).astype(int)
    rgb = np.full((*SIZE[::-1], 3), (20, 20, 40), np.uint8)
    instances = []
    for class_name, offset, distance in objects:
        layout_class, width, height = SHAPES[class_name]
        corners_m = np.array([offset - width / 2, 1.4 - height, offset + width / 2, 1.4])
        box = 0.5 + corners_m * (1, 16 / 9, 1, 16 / 9) * 0.85 / distance
        if class_name == "person":
            box[3] -= 0.002  # A rider's feet are above the cycle's wheels.
        instances.append(Instance(class_name, tuple(box), make_box_mask(box)))
        if confirmed:
            classes[make_box_mask(box, SIZE)] = LAYOUT_CLASSES.index(layout_class)
    if lamp:
        rgb[37:42, 162:167] = lamp
        instances.append(Instance("traffic light", (0.5, 0.2, 0.525, 0.3), None))
    layout = {name: np.float32(classes == index) for index, name in enumerate(LAYOUT_CLASSES)}
    return FrameEvidence(rgb, layout, instances, (0.5, 0.5))


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        (make_evidence(), "forward road_clear left right"),
        (make_evidence(("car", 0, 25)), "forward follow_traffic left right"),
        (make_evidence(("car", 0, 8)), "stop car_ahead left right"),
        (make_evidence(("car", 0, 8), confirmed=False), "forward road_clear left right"),
        (make_evidence(("car", -3.2, 9)), "forward road_clear obstacle_left right"),
        (make_evidence(("person", 1, 12)), "stop person_ahead left right"),
        (make_evidence(("person", 5, 20), road=(-6, 1.8)), "forward road_clear left no_lane_right"),
        (make_evidence(("bicycle", 0, 10), ("person", 0, 10)), "stop rider_ahead left right"),
        (make_evidence(lamp=(255, 30, 30)), "stop red_light left right"),
        (
            make_evidence(lamp=(30, 255, 150), road=(-1.8, 6)),
            "forward road_clear green_light no_lane_left right",
        ),
    ],
)
def test_label_by_rule(scene, expected):
    assert {name for name, is_true in label_by_rule(scene).items() if is_true} == set(
        expected.split()
    )


def test_label_with_lane_mask_takes_the_sides_from_the_mask():
    mask = np.zeros((90, 160), np.uint8)
    mask[60:, 60:100] = 1
    mask[60:, :50] = 2
    is_annotated = np.array([False, False, True, False, False, False, False])
    near_car = np.array([[0.42, 0.49, 0.58, 0.73]])
    truth = GroundTruthBoxes(np.array([2]), near_car, np.array([True]), is_annotated)
    labels = label_with_lane_mask(truth, mask, GroundPlane(0.5, 0.5, 16 / 9), np.ones((1, 1)))
    positives = {name for name, value in labels.items() if value == 1}
    assert positives == {"stop", "car_ahead", "left", "no_lane_right"}
    assert np.isnan(labels["person_ahead"])


def test_decision_dataset_swaps_left_and_right_in_a_mirrored_view(tmp_path):
    stage = Cache(tmp_path).open_stage("views")
    sample = Sample("ab", "a")
    stage["ab"] = {"shares": np.array([[0], [1]])}
    table = np.arange(len(LABELS), dtype=np.float32)[None]
    dataset = DecisionDataset([sample], stage, 2, LABELS, table)
    assert dataset[0, None]["labels"].tolist() == table[0].tolist()
    assert [LABELS[int(i)] for i in dataset[1, None]["labels"]] == list(map(mirror_label, LABELS))


def test_label_with_too_few_examples_is_not_learnable():
    table = np.full((60, len(LABELS)), np.nan)
    for name, positives in (("stop", 30), ("red_light", 5), ("left", 20), ("right", 10)):
        table[:, LABELS.index(name)] = np.arange(60) < positives
    assert select_learnable_labels(table, load_recipe("default").decision) == (
        "stop",
        "left",
        "right",
    )


def test_calibration_corrects_overconfidence_and_lowers_rare_labels_thresholds():
    rng = np.random.default_rng(0)
    true_logits = rng.normal((0, -3), 1.5, (100_000, 2))
    truth = (rng.random(true_logits.shape) < expit(true_logits)).astype(float)
    truth[::7] = np.nan
    calibration, (common, rare) = calibrate_logits(4 * true_logits - 2, truth)
    assert calibration == pytest.approx(np.array([[0.25, 0.25], [0.5, 0.5]]), abs=0.07)
    assert rare < common <= 0.5
