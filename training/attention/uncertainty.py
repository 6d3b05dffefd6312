"""The Uncertainty Mining Branch (Eq. 6 and 7) and its loss (Eq. 12). Used in training only."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.attention import build_decoder_block
from ruap_training.recipes.schema import UncertaintySpec

_STAGE_INDICES = (0, 1, 3)


def compute_kl_divergences(log_map: Tensor, labels: Tensor) -> Tensor:
    """Compute batch x teacher KL(label || prediction).

    Args:
        log_map: Batch x height x width, the logarithm of the prediction.
        labels: Batch x teacher x height x width, each with a sum of 1.
    """
    return (torch.xlogy(labels, labels) - labels * log_map[:, None]).sum((2, 3))


def compute_uncertainty_loss(divergences: Tensor, log_variance: Tensor, weights: Tensor) -> Tensor:
    """Compute Eq. 12 for each example, from batch x teacher `divergences` and `log_variance`.

    `weights` has one value for each teacher. If all are 1, this is the paper's sum.
    """
    return (weights * (divergences * torch.exp(-log_variance) + log_variance / 2)).sum(1)


class NonLocal(nn.Module):
    """Self-attention over all positions, fused so that the affinity matrix is never stored."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(channel_count, 3 * channel_count, 1)
        self.out = nn.Conv2d(channel_count, channel_count, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Add the attention's update to `features`, batch x channel x height x width."""
        tokens = self.project(features).flatten(2).transpose(1, 2)[:, None]
        query, key, value = (part.contiguous() for part in tokens.chunk(3, 3))
        mixed = F.scaled_dot_product_attention(query, key, value)[:, 0]
        update: Tensor = self.out(mixed.transpose(1, 2).reshape(features.shape))
        return features + update


class UncertaintyBlock(nn.Module):
    """Merges all teachers' streams with an encoder stage, attends, and updates each stream."""

    def __init__(self, stage_channels: int, teacher_count: int, stream_channels: int) -> None:
        super().__init__()
        self.image = build_decoder_block(stage_channels, stream_channels, kernel=1)
        self.mix = nn.Sequential(
            build_decoder_block((teacher_count + 1) * stream_channels, stream_channels),
            NonLocal(stream_channels),
            nn.Conv2d(stream_channels, teacher_count * stream_channels, 1),
        )

    def forward(self, streams: Tensor, stage: Tensor) -> Tensor:
        """Update `streams` from the encoder's `stage`, which may have another resolution."""
        size = streams.shape[2:]
        if stage.shape[2] > size[0]:
            stage = F.avg_pool2d(stage, stage.shape[2] // size[0])
        image = F.interpolate(self.image(stage), size, mode="bilinear")
        update: Tensor = self.mix(torch.cat([streams, image], 1))
        return streams + update


class UncertaintyBranch(nn.Module):
    """Predicts each example's log-variance for each teacher, in 0..1.

    Args:
        encoder_channels: The channel count of each of the encoder's stages.
        teacher_count: The number of labels for each example.
        label_stride: Input pixels for each value of a label.
        spec: The branch's own stride and width.
        has_mask: Whether it also reads the knowledge mask.
    """

    def __init__(
        self,
        encoder_channels: Sequence[int],
        teacher_count: int,
        label_stride: int,
        spec: UncertaintySpec,
        has_mask: bool,
    ) -> None:
        super().__init__()
        input_count = teacher_count * (2 if has_mask else 1)
        channel_count = teacher_count * spec.width
        stride = max(1, spec.stride // label_stride)
        self.stem = nn.Sequential(
            nn.Conv2d(input_count, channel_count, stride, stride, groups=teacher_count, bias=False),
            nn.BatchNorm2d(channel_count),
        )
        self._stage_indices = [min(index, len(encoder_channels) - 1) for index in _STAGE_INDICES]
        self.blocks = nn.ModuleList(
            UncertaintyBlock(encoder_channels[index], teacher_count, spec.width)
            for index in self._stage_indices
        )
        self.out = nn.Sequential(
            nn.ReLU(), nn.Conv2d(channel_count, teacher_count, 1, groups=teacher_count)
        )

    def forward(self, labels: Tensor, mask: Tensor | None, features: Sequence[Tensor]) -> Tensor:
        """Map batch x teacher x height x width `labels` to batch x teacher log-variances."""
        inputs = labels / labels.amax((2, 3), keepdim=True)
        if mask is not None:
            inputs = torch.stack([inputs, mask.expand_as(inputs)], 2).flatten(1, 2)
        streams = self.stem(inputs)
        for block, index in zip(self.blocks, self._stage_indices, strict=True):
            streams = block(streams, features[index])
        logits: Tensor = self.out(streams).float().mean((2, 3))
        # As in the authors' code, the bound keeps each teacher's weight between 1/e and 1.
        return logits.sigmoid()
