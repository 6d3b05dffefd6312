"""Dropping the photos that resemble a street.

To tell those from a road, a small network would learn the camera's style instead of the scene.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.core.progress import track_progress
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.hub import load_timm
from ruap_training.teachers.backbones import resize_to_batch, standardize_batch

_EMBEDDING_MODEL = "resnet18.a1_in1k"
_EMBEDDING_INPUT_SIZE = (160, 128)
_MAX_ROAD_COUNT = 400
_NEIGHBOR_COUNT = 5
_BATCH_SIZE = 16


@torch.no_grad()
def drop_road_like_images(
    photos: Sequence[Sample], roads: Sequence[Sample], store: SampleStore, drop_fraction: float
) -> list[Sample]:
    """Return `photos` without the `drop_fraction` whose ImageNet features are nearest `roads`."""
    model = load_timm(_EMBEDDING_MODEL, num_classes=0).eval()
    roads = roads[:: math.ceil(len(roads) / _MAX_ROAD_COUNT)]
    similarities = _embed_samples(model, photos, store) @ _embed_samples(model, roads, store).T
    scores = similarities.topk(min(_NEIGHBOR_COUNT, len(roads))).values.mean(1)
    kept_indices = scores.argsort()[: max(1, round((1 - drop_fraction) * len(photos)))]
    return [photos[index] for index in sorted(kept_indices.tolist())]


def _embed_samples(model: nn.Module, samples: Sequence[Sample], store: SampleStore) -> Tensor:
    starts = range(0, len(samples), _BATCH_SIZE)
    embeddings = []
    for start in track_progress(starts, "Comparing photos with roads", len(starts)):
        frames = [store.read_image(sample) for sample in samples[start : start + _BATCH_SIZE]]
        embeddings.append(model(standardize_batch(resize_to_batch(frames, *_EMBEDDING_INPUT_SIZE))))
    return F.normalize(torch.cat(embeddings))
