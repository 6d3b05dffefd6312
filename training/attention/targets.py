"""Each frame's training targets: teachers' maps with knowledge embedded, and the scene maps."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.attention import apply_knowledge_mask
from ruap_ros.core.ground import get_aspect_ratio
from ruap_ros.model.architecture import SCENE_CLASSES
from ruap_training.cache import Arrays, Cache, compute_digest
from ruap_training.datasets.samples import Sample
from ruap_training.knowledge.geometry import make_gaussian_map
from ruap_training.knowledge.instances import make_box_mask
from ruap_training.knowledge.mining import build_knowledge_mask
from ruap_training.knowledge.scene_labels import SceneLabels
from ruap_training.labeling import Labeler, open_labeler_stage
from ruap_training.objects.light_color import classify_light_color
from ruap_training.recipes.schema import GeometrySpec, Recipe

_REVISION = 2
"""Of the cached targets: raise it when the same input comes to give others."""
_SCENE_SIZE = (56, 32)
_VANISHING_POINT_SIGMA = (0.04, 0.05)
_LIGHT_PADDING = np.array([-0.012, -0.02, 0.012, 0.02])


def weight_by_vanishing_point(
    label: Array, point: Sequence[float], geometry: GeometrySpec
) -> Array:
    """Weight the map `label` toward the normalized `point`, where drivers look by default."""
    gaussian = make_gaussian_map(point, geometry.sigma, label.shape[::-1])
    weighted = label * (geometry.floor + gaussian)
    label_term = (1 - geometry.share) * weighted / weighted.sum()
    return np.asarray(label_term + geometry.share * gaussian / gaussian.sum())


def mix_with_uniform(label: Array, uniform_fraction: float) -> Array:
    """Normalize the map `label`, and mix in `uniform_fraction` of a uniform distribution."""
    return np.asarray((1 - uniform_fraction) * label / label.sum() + uniform_fraction / label.size)


def build_labels(
    maps: Sequence[Array], recipe: Recipe, mask: Array | None, point: Sequence[float] | None
) -> list[Array]:
    """Convert teachers' `maps` to labels, with a knowledge `mask` and a vanishing `point`."""
    labels = [mix_with_uniform(one, recipe.uniform) for one in maps]
    if mask is not None:
        labels = [apply_knowledge_mask(one, mask, recipe.knowledge.alpha) for one in labels]
    if point is not None:
        labels = [weight_by_vanishing_point(one, point, recipe.geometry) for one in labels]
    return labels


class TargetLabeler:
    """A labeler that combines the cached outputs of `teachers` and `scene_labels`.

    It stores `labels` at the width and height `size` and, as `recipe` asks, `mask` and `scene`.
    `mined_classes` are those of the knowledge mask.
    """

    name = "targets"
    terms: tuple[str, ...] = ()

    def __init__(
        self,
        recipe: Recipe,
        size: tuple[int, int],
        teachers: Sequence[Labeler],
        scene_labels: SceneLabels,
        mined_classes: Collection[str],
        cache: Cache,
    ) -> None:
        self._recipe = recipe
        self._size = size
        self._scene_labels = scene_labels
        self._mined_classes = mined_classes
        self._teacher_stages = [open_labeler_stage(teacher, cache) for teacher in teachers]
        self.key = compute_digest(
            _REVISION,
            recipe.model_dump(include={"uniform", "knowledge", "geometry"}),
            bool(recipe.scene_weight),
            size,
            sorted(mined_classes),
            [teacher.key for teacher in teachers],
            scene_labels.key,
        )

    def __call__(self, frames: Sequence[Pixels], samples: Sequence[Sample]) -> list[Arrays]:
        targets = []
        for rgb, sample in zip(frames, samples, strict=True):
            arrays = self._build_attention_targets(sample)
            if self._recipe.scene_weight:
                arrays["scene"] = self._build_scene_targets(rgb, sample)
            targets.append({name: array.astype(np.float16) for name, array in arrays.items()})
        return targets

    def _build_attention_targets(self, sample: Sample) -> Arrays:
        recipe = self._recipe
        arrays = {}
        mask = None
        if recipe.knowledge.enabled:
            instances = self._scene_labels.get_instances(sample)
            mask = build_knowledge_mask(instances, self._mined_classes)
            mask = cv2.resize(mask, self._size, interpolation=cv2.INTER_AREA)
            if recipe.knowledge.concatenate:
                arrays["mask"] = mask[None]
                mask = None
        point = self._scene_labels.get_vanishing_point(sample) if recipe.geometry.enabled else None
        maps = [cv2.resize(stage[sample.id]["map"], self._size) for stage in self._teacher_stages]
        labels = build_labels(maps, recipe, mask, point)
        # With a mean of 1 instead of a sum of 1, the small values survive half precision.
        return arrays | {"labels": np.stack(labels) * labels[0].size}

    def _build_scene_targets(self, rgb: Pixels, sample: Sample) -> Array:
        planes = {name: np.zeros(_SCENE_SIZE[::-1], np.float32) for name in SCENE_CLASSES}
        for name, plane in self._scene_labels.get_layout(sample).items():
            planes[name] = cv2.resize(plane, _SCENE_SIZE, interpolation=cv2.INTER_AREA)
        point = self._scene_labels.get_vanishing_point(sample)
        planes["vanishing_point"] = make_gaussian_map(point, _VANISHING_POINT_SIGMA, _SCENE_SIZE)
        for instance in self._scene_labels.get_instances(sample):
            if instance.class_name != "traffic light":
                continue
            # The maps are coarse context, so a light counts if only one colour is possible.
            labels = classify_light_color(rgb, instance.box, get_aspect_ratio(rgb)).labels
            if len(labels) == 1 and labels[0] in planes:
                planes[labels[0]][make_box_mask(_LIGHT_PADDING + instance.box, _SCENE_SIZE)] = 1
        return np.stack([planes[name] for name in SCENE_CLASSES])
