"""Rendered streets with their true boxes, so that the model also works in a simulator."""

import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Pixels
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import compute_areas, compute_intersections
from ruap_ros.sources.synthetic import Scene, locate_objects, render_scene
from ruap_training.objects.labels import GroundTruthBoxes

_IMAGE_SIZE = (640, 360)
_SEED_RANGE = (1000, 10**6)
"""Smaller seeds are left to the demo and the tests."""


def render_labeled_street(rng: Generator) -> tuple[Pixels, GroundTruthBoxes]:
    """Render a random street, and return it with its boxes. An occluded object is uncertain."""
    scene = Scene(
        seed=int(rng.integers(*_SEED_RANGE)),
        travelled=rng.uniform(0, 200),
        car=_sample_distance(0.5, 45, rng),
        person=_sample_distance(0.65, 32, rng),
        person_offset=rng.normal(0, 2),
        light=rng.choice(np.array(["red", "red", "green", None], object)),
        light_distance=rng.uniform(10, 45),
        brake_lights=rng.random() < 0.5,
        offset=rng.normal(0, 0.5),
    )
    objects = locate_objects(scene, _IMAGE_SIZE)
    labels = np.array([CLASS_NAMES.index(one.class_name) for one in objects], int)
    boxes = np.reshape([one.box for one in objects], (-1, 4))
    distances = np.array([one.distance for one in objects])
    overlaps = compute_intersections(boxes, boxes) > 0.5 * compute_areas(boxes)[:, None]
    is_occluded = (overlaps & (distances < distances[:, None])).any(1)
    truth = GroundTruthBoxes(labels, boxes, ~is_occluded, np.ones(len(CLASS_NAMES), bool))
    return render_scene(scene, _IMAGE_SIZE), truth


def _sample_distance(probability: float, max_distance_m: float, rng: Generator) -> float | None:
    """With `probability`, sample a log-uniform distance from 4 m up; else return None."""
    if rng.random() >= probability:
        return None
    return float(np.exp(rng.uniform(np.log(4), np.log(max_distance_m))))
