"""Attention targets for every road frame: the teachers' for some, the initial model's elsewhere."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.attention import apply_knowledge_mask
from ruap_ros.model.network import Network
from ruap_training.cache import Arrays, CacheStage, compute_digest
from ruap_training.datasets.samples import Sample
from ruap_training.export import compute_weights_digest
from ruap_training.knowledge.mining import build_knowledge_mask
from ruap_training.objects.labels import GroundTruthBoxes, compute_boxes_digest, to_instances
from ruap_training.recipes.schema import KnowledgeSpec


class DistillationLabeler:
    """A labeler that stores the attention map of `network` as `labels`, and its `scene` maps.

    If `knowledge` is enabled, the map gets its classes' boxes from `truths`, by sample id.
    """

    name = "distilled_targets"
    terms: tuple[str, ...] = ()

    def __init__(
        self, network: Network, knowledge: KnowledgeSpec, truths: Mapping[str, GroundTruthBoxes]
    ) -> None:
        self._network = network.eval()
        self._knowledge = knowledge
        self._truths = truths
        self.key = compute_digest(
            compute_weights_digest(network.attention),
            knowledge.model_dump(),
            compute_boxes_digest(truths.values()),
        )

    @torch.no_grad()
    def __call__(self, frames: Sequence[Pixels], samples: Sequence[Sample]) -> list[Arrays]:
        pixels = np.stack([self._network.preprocessing.resize_image(rgb) for rgb in frames])
        attention = self._network.compute_attention(
            torch.from_numpy(pixels).to(self._network.mean.device)
        )
        assert attention.scene is not None
        heatmaps = attention.log_map.exp().cpu().numpy()
        scenes = attention.scene.sigmoid().half().cpu().numpy()
        results = []
        for sample, heatmap, scene in zip(samples, heatmaps, scenes, strict=True):
            label = heatmap
            if self._knowledge.enabled:
                instances = to_instances(self._truths[sample.id])
                mask = build_knowledge_mask(instances, self._knowledge.classes)
                mask = cv2.resize(mask, heatmap.shape[::-1], interpolation=cv2.INTER_AREA)
                label = apply_knowledge_mask(heatmap, mask, self._knowledge.alpha)
            results.append({"labels": (label * label.size).astype(np.float16), "scene": scene})
        return results


@dataclass(frozen=True)
class AttentionTargetReader:
    """Reads the teachers' targets for `teacher_ids`, and all others from `distilled`."""

    read_teacher_targets: Callable[[Sample], Arrays]
    teacher_count: int
    teacher_ids: frozenset[str]
    distilled: CacheStage

    def __call__(self, sample: Sample) -> Arrays:
        if sample.id in self.teacher_ids:
            return self.read_teacher_targets(sample)
        arrays = self.distilled[sample.id]
        return arrays | {"labels": np.stack([arrays["labels"]] * self.teacher_count)}
