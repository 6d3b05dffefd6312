"""The decision head's inputs, computed once for each frame, as the attention branch is frozen."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.labels import LABELS, mirror_label
from ruap_ros.model.heads.decision.network import DecisionNetwork
from ruap_ros.model.input_format import Preprocessing
from ruap_ros.model.network import Network
from ruap_ros.model.regions import compute_cell_fractions
from ruap_training.accelerator import get_accelerator
from ruap_training.augment import ViewTransform, degrade_image
from ruap_training.cache import Arrays, CacheStage, compute_digest
from ruap_training.datasets.samples import Sample
from ruap_training.export import compute_weights_digest
from ruap_training.loop import SampleKey, SeededDataset
from ruap_training.recipes.schema import Recipe

_MIN_VIEW_WIDTH = 0.82
"""A narrower view would cut off what the labels describe."""


class DecisionFeatureLabeler:
    """A labeler that stores `source` and `shares` for each of the recipe's views of a frame.

    Odd views are mirrored, and from the third on the camera is augmented too. With a `teacher`,
    which has a decision head alone, each view also gets that network's scores as `labels`.
    """

    name = "views"
    terms: tuple[str, ...] = ()

    def __init__(self, network: Network, recipe: Recipe, teacher: Network | None = None) -> None:
        self._device = get_accelerator().device
        self._network = network.eval().to(self._device)
        self._head = network.get_head(DecisionNetwork)
        self._teacher = teacher.to(self._device) if teacher else None
        self._view_count = recipe.decision.views
        self._augmentation = recipe.camera
        self.key = compute_digest(
            compute_weights_digest(network.attention),
            teacher and compute_weights_digest(teacher),
            self._head.spec.form,
            *(
                [compute_weights_digest(network.heads["lanes"])]
                if self._head.spec.reads_lanes
                else []
            ),
            self._view_count,
            self._augmentation.model_dump(),
        )

    @torch.no_grad()
    def __call__(self, frames: Sequence[Pixels], samples: Sequence[Sample]) -> list[Arrays]:
        return [self._label_frame(rgb, one) for rgb, one in zip(frames, samples, strict=True)]

    def _label_frame(self, rgb: Pixels, sample: Sample) -> Arrays:
        pixels = self._build_views(rgb, sample, self._network.preprocessing)
        attention = self._network.compute_attention(pixels)
        image = self._network.standardize_pixels(pixels)
        lanes = self._network.compute_lanes(attention)
        tensors = {
            "source": self._head.features.select_input(image, attention, lanes).half(),
            "shares": compute_cell_fractions(attention.log_map.exp()),
        }
        if self._teacher:
            outputs = self._teacher(self._build_views(rgb, sample, self._teacher.preprocessing))
            tensors["labels"] = outputs[self._teacher.architecture.outputs.index("scores")]
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    def _build_views(self, rgb: Pixels, sample: Sample, preprocessing: Preprocessing) -> Tensor:
        views = []
        for index in range(self._view_count):
            mirror = index % 2 == 1
            if index < 2:
                views.append(ViewTransform(mirror=mirror).to_network_input(rgb, preprocessing))
                continue
            rng = np.random.default_rng([zlib.crc32(sample.id.encode()), index])
            transform = replace(ViewTransform.sample_mounting(rng, _MIN_VIEW_WIDTH), mirror=mirror)
            view = transform.to_network_input(rgb, preprocessing)
            views.append(degrade_image(view, self._augmentation, rng))
        return torch.from_numpy(np.stack(views)).to(self._device)


@dataclass
class DecisionDataset(SeededDataset):
    """Yields each view of each sample, from the `stage` of a `DecisionFeatureLabeler`."""

    samples: Sequence[Sample]
    stage: CacheStage
    view_count: int
    labels: Sequence[str]
    """The head's labels."""
    table: Array | None = None
    """Sample x LABELS. Without it, the teacher's scores are the labels."""

    def __len__(self) -> int:
        return len(self.samples) * self.view_count

    def __getitem__(self, key: SampleKey) -> Arrays:
        sample_index, view_index = divmod(key[0], self.view_count)
        arrays = self.stage[self.samples[sample_index].id]
        example = {name: array[view_index] for name, array in arrays.items()}
        if self.table is not None:
            names = map(mirror_label, self.labels) if view_index % 2 else self.labels
            example["labels"] = self.table[sample_index, [LABELS.index(name) for name in names]]
        return example
