from dataclasses import replace

import cv2
import numpy as np
import pytest

from ruap_ros.sources.synthetic import Scene, locate_objects, render_scene
from ruap_training.multitask.dataset import MultitaskDataset
from ruap_training.multitask.rendered import render_labeled_street

SIZE = (640, 360)


@pytest.mark.parametrize("field", ["car", "person"])
def test_locate_objects_gives_the_box_of_the_rendered_pixels(field):
    empty = Scene(seed=4, offset=0.4, person_offset=1.5)
    scene = replace(empty, **{field: 12})
    is_object = (render_scene(scene, SIZE) != render_scene(empty, SIZE)).any(2)
    x, y, width, height = cv2.boundingRect(is_object.astype(np.uint8))
    (located,) = locate_objects(scene, SIZE)
    expected = (x, y, x + width, y + height)
    np.testing.assert_allclose(np.multiply(located.box, SIZE * 2), expected, atol=6)


def test_rendered_red_lights_are_inside_their_boxes():
    streets = [render_labeled_street(np.random.default_rng(seed)) for seed in range(6)]
    patches = []
    for rgb, truth in streets:
        boxes = truth.boxes[truth.match_classes("red_light")]
        for left, top, right, bottom in np.rint(boxes * (SIZE * 2)).astype(int):
            patches.append(rgb[max(top, 0) : bottom, left:right].astype(int))
    assert len(patches) >= 2
    assert all((patch[..., 0] - patch[..., 1]).max() > 100 for patch in patches if patch.size)


def test_multitask_dataset_gives_rendered_examples_the_keys_of_any_other():
    dataset = MultitaskDataset([], None, None, 2, {})
    card = dataset._build_card(np.random.default_rng(0))
    examples = [dataset._build_rendered(np.random.default_rng(seed)) for seed in range(4)]
    for example in examples:
        assert {name: (one.shape, one.dtype) for name, one in example.items()} == {
            name: (one.shape, one.dtype) for name, one in card.items()
        }
    assert max(example["fine_scores"].max() for example in examples) == 1
