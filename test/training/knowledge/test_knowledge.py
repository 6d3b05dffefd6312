import numpy as np
import pytest
import torch

from ruap_ros.core.attention import apply_knowledge_mask
from ruap_ros.sources.synthetic import Scene, render_scene
from ruap_training.attention.targets import weight_by_vanishing_point
from ruap_training.knowledge.geometry import (
    compute_line_votes,
    estimate_vanishing_point,
    find_road_tip,
)
from ruap_training.knowledge.instances import (
    MASK_SIZE,
    Instance,
    TeacherDetector,
    from_mask_rcnn,
    make_box_mask,
    parse_instances,
)
from ruap_training.knowledge.mining import build_knowledge_mask, mine_classes
from ruap_training.recipes.load import load_recipe
from ruap_training.recipes.schema import GeometrySpec


def make_instance(class_name, *box):
    return Instance(class_name, box, make_box_mask(box))


def test_mining_keeps_frequent_classes_that_teachers_overlook():
    # The two teachers' mean, each scaled to a peak of 1, is 1, 0.3 and 0.05 over the three bands.
    first, second = (
        np.tile(np.repeat(levels, (56, 28, 28)), (64, 1))
        for levels in ([2, 0.8, 0.2], [1, 0.2, 0.0])
    )
    car = make_instance("car", 0, 0, 0.5, 1)
    bus = make_instance("bus", 0.5, 0, 0.75, 1)
    light = make_instance("light", 0.75, 0, 1, 1)
    instances = [car] * 60 + [bus] * 20 + [light] * 18 + [make_instance("kite", 0.75, 0, 1, 1)] * 2
    result = mine_classes([([first, second], instances)], coverage=0.98, eta=0.1)
    assert result.attention_fractions == pytest.approx(
        {"car": 1 / 1.35, "bus": 0.3 / 1.35, "light": 0.05 / 1.35}
    )
    assert result.mined_classes == ["light"]
    np.testing.assert_array_equal(build_knowledge_mask(instances, result.mined_classes), light.mask)


def test_embedding_is_equation_5():
    embedded = apply_knowledge_mask(np.array([[0.5, 0.25, 0.25]]), np.array([[0, 1, 0]]), alpha=0.3)
    assert embedded[0] == pytest.approx(np.array([0.15, 0.325, 0.075]) / 0.55)


def test_geometry_weights_a_label_toward_the_point_and_adds_the_gaussian():
    # The Gaussian is 1 on the left pixel and 1/2 on the right.
    sigma = 0.5 / np.sqrt(2 * np.log(2))
    geometry = GeometrySpec(enabled=True, floor=0.5, sigma=sigma, share=0.25)
    label = weight_by_vanishing_point(np.array([[0.4, 0.6]]), (0.25, 0.5), geometry)
    assert label[0] == pytest.approx([0.75 * 0.5 + 0.25 * 2 / 3, 0.75 * 0.5 + 0.25 / 3])


@pytest.mark.parametrize("seed", range(4))
def test_vanishing_point_follows_the_scene(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0.46, 0.54), rng.uniform(0.44, 0.52)  # The renderer's first two draws.
    output = estimate_vanishing_point(compute_line_votes(render_scene(Scene(seed=seed))[:, 320:]))
    assert output == pytest.approx((1.5 * x - 0.5, y), abs=0.03)


def test_road_tip_is_the_far_end_of_the_largest_region():
    rows, columns = np.mgrid[:50, :100]
    road = (np.abs(columns - 70) < rows - 20) | ((rows < 3) & (columns < 5))
    assert find_road_tip(road.astype(np.float32)) == pytest.approx((0.705, 0.4), abs=0.01)
    assert find_road_tip(np.zeros((50, 100))) is None


def test_mask_rcnn_output_becomes_instances_with_their_masks():
    spec = load_recipe("default").detector
    masks = torch.zeros(2, 1, spec.height, spec.width)
    masks[:, :, :128, :112] = 1
    boxes = torch.tensor([[0.0, 0, 224, 128]] * 2)
    output = {
        "boxes": boxes,
        "labels": torch.tensor([10, 3]),
        "scores": torch.tensor([0.9, 0.1]),
        "masks": masks,
    }
    (light,) = parse_instances(from_mask_rcnn(output, spec))
    assert (light.class_name, light.box, light.mask.shape[::-1]) == (
        "traffic light",
        (0, 0, 0.5, 0.5),
        MASK_SIZE,
    )
    assert light.mask.mean() == 1 / 8
    assert (
        parse_instances(from_mask_rcnn({key: value[1:] for key, value in output.items()}, spec))
        == []
    )


@pytest.mark.slow
def test_hub_detector_finds_the_car_ahead(street):
    (arrays,) = TeacherDetector(load_recipe("default").detector, torch.device("cpu"))([street], [])
    assert any(
        one.class_name in ("car", "truck", "bus") and one.box[0] < 0.5 < one.box[2]
        for one in parse_instances(arrays)
    )
