"""Augmented views of frames, with their attention targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.model.input_format import Preprocessing
from ruap_training.augment import ViewTransform, degrade_image
from ruap_training.cache import Arrays
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.loop import SampleKey, SeededDataset
from ruap_training.recipes.schema import Recipe

CROP_PREFIX = "crop_"
_MIN_VIEW_WIDTH = 0.55


@dataclass
class AttentionDataset(SeededDataset):
    """Yields `pixels` and `labels`; `mask`, `scene` and a crop's arrays if `recipe` uses them."""

    samples: Sequence[Sample]
    store: SampleStore
    read_targets: Callable[[Sample], Arrays]
    recipe: Recipe
    preprocessing: Preprocessing
    stride: int
    """Input pixels for each value of the attention map."""
    scene_stride: int

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, key: SampleKey) -> Arrays:
        index, seed = key
        rgb = self.store.read_image(self.samples[index])
        targets = self.read_targets(self.samples[index])
        if seed is None:
            return self._build_view(rgb, targets, ViewTransform())
        rng = np.random.default_rng(seed)
        probabilities = self.recipe.camera
        transforms = {"": ViewTransform()}
        if rng.random() < probabilities.mounting:
            transforms[""] = ViewTransform.sample_mounting(rng, _MIN_VIEW_WIDTH)
        if self.recipe.crop_mixup.enabled:
            side = self.recipe.crop_mixup.side
            transforms[CROP_PREFIX] = ViewTransform.sample_position(rng, (side, side))
        example: Arrays = {}
        for prefix, transform in transforms.items():
            mirror = rng.random() < probabilities.mirror
            view = self._build_view(rgb, targets, replace(transform, mirror=mirror))
            view["pixels"] = degrade_image(view["pixels"], probabilities, rng)
            example |= {prefix + name: array for name, array in view.items()}
        return example

    def _build_view(self, rgb: Pixels, targets: Arrays, transform: ViewTransform) -> Arrays:
        size = self.preprocessing
        view = {"pixels": transform.to_network_input(rgb, size)}
        for name, planes in targets.items():
            stride = self.scene_stride if name == "scene" else self.stride
            view[name] = transform.warp_planes(planes, size.width // stride, size.height // stride)
        labels = view["labels"] + 1e-9
        view["labels"] = labels / labels.sum((1, 2), keepdims=True)
        return view
