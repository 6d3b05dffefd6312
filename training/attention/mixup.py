"""RoboMixup: soft-attention mixup with dynamic selection (Eq. 14), and RegMixup (Eq. 13, 17)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_training.loop import Batch
from ruap_training.recipes.schema import SoftMixupSpec

_EPSILON = 1e-7
_BIN_WIDTH = 0.1
_BIN_COUNT = 100
_MOMENTUM = 0.99


def select_rows(batch: Batch, rows: Tensor) -> Batch:
    """Return the examples of `batch` at the indices `rows`."""
    return {name: tensor[rows] for name, tensor in batch.items()}


def concatenate_batches(*batches: Batch) -> Batch:
    """Concatenate `batches` along their first dimension, in float32."""
    return {name: torch.cat([batch[name].float() for batch in batches]) for name in batches[0]}


def blend_batches(first: Batch, second: Batch, weight: Tensor) -> Batch:
    """Compute weight x first + (1 - weight) x second. `weight` is batch x height x width."""
    blended = {}
    for name, tensor in first.items():
        size = tensor.shape[1:3] if name == "pixels" else tensor.shape[2:]
        resized = F.interpolate(weight[:, None], size, mode="bilinear")
        if name == "pixels":
            resized = resized.permute(0, 2, 3, 1)
        blended[name] = resized * tensor + (1 - resized) * second[name]
    blended["labels"] = blended["labels"] / blended["labels"].sum((2, 3), keepdim=True)
    return blended


def compute_soft_weight(first: Tensor, second: Tensor) -> Tensor:
    """Compute Eq. 14's S_i / (S_i + S_j) for two maps. It is 1/2 where both are 0."""
    return (first + _EPSILON) / (first + second + 2 * _EPSILON)


def apply_reg_mixup(batch: Batch, weight: float) -> Batch:
    """Blend each example of `batch`, at `weight`, with a random other."""
    pixels = batch["pixels"]
    partners = torch.randperm(len(pixels), device=pixels.device)
    weights = torch.full((len(pixels), 1, 1), weight, device=pixels.device)
    return blend_batches(batch, select_rows(batch, partners), weights)


class DynamicMixup(nn.Module):
    """Blends a batch's most unusual frames, and keeps the blends that fill the histogram's tail.

    The paper does this once an epoch. Here the mean map and the histogram are running averages,
    so no candidate is ever stored. `map_shape` is the attention map's height and width.
    """

    mean_map: Tensor
    histogram: Tensor

    def __init__(self, spec: SoftMixupSpec, map_shape: tuple[int, int]) -> None:
        super().__init__()
        self._spec = spec
        self.register_buffer("mean_map", torch.zeros(map_shape))
        self.register_buffer("histogram", torch.zeros(_BIN_COUNT))

    def compute_divergences(self, maps: Tensor) -> Tensor:
        """Compute KL(mean map || map) for each of batch x height x width `maps`."""
        mean = self.mean_map / self.mean_map.sum()
        return (torch.xlogy(mean, mean) - mean * (maps + _EPSILON).log()).sum((1, 2))

    def select_candidates(self, divergences: Tensor) -> list[int]:
        """Return the indices of `divergences` whose bin is above the mode, non-empty and smaller.

        Each one that is selected enters the histogram.
        """
        counts = self.histogram.tolist()
        mode = int(self.histogram.argmax())
        bins = _compute_bins(divergences).tolist()
        selected = []
        for index in torch.randperm(len(bins)).tolist():
            if bins[index] > mode and 0 < counts[bins[index]] <= counts[mode] - 1:
                counts[bins[index]] += 1
                selected.append(index)
        self.histogram.copy_(torch.tensor(counts))
        return selected

    @torch.no_grad()
    def forward(self, batch: Batch, predict_maps: Callable[[Tensor], Tensor]) -> Batch:
        """Return the blends, possibly none, to train on beside `batch`."""
        maps = predict_maps(batch["pixels"])
        self.mean_map.lerp_(maps.mean(0), 1 - _MOMENTUM)
        divergences = self.compute_divergences(maps)
        counts = _compute_bins(divergences).bincount(minlength=_BIN_COUNT)
        self.histogram.mul_(_MOMENTUM).add_(counts)
        unusual = divergences.topk(max(1, round(self._spec.top * len(maps)))).indices
        offsets = torch.randperm(len(maps) - 1, device=maps.device)[: self._spec.partners] + 1
        first = unusual.repeat_interleave(len(offsets))
        second = (first + offsets.repeat(len(unusual))) % len(maps)
        weight = compute_soft_weight(maps[first], maps[second])
        candidates = blend_batches(select_rows(batch, first), select_rows(batch, second), weight)
        candidate_divergences = self.compute_divergences(predict_maps(candidates["pixels"]))
        selected = self.select_candidates(candidate_divergences)[: len(maps)]
        return select_rows(candidates, torch.tensor(selected, dtype=torch.long, device=maps.device))


def _compute_bins(divergences: Tensor) -> Tensor:
    return (divergences / _BIN_WIDTH).long().clamp(0, _BIN_COUNT - 1)
