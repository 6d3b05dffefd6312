"""The backbone and feature pyramid that all heads of a multi-task network share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.architecture import BackboneConfig
from ruap_ros.model.encoder import Encoder
from ruap_ros.model.layers import PatchConvolution, build_conv_block, build_separable_block

_FINEST_STRIDE = 8
_CONTEXT_KERNEL_SIZE = 7
_CONTEXT_EXPANSION = 3
_PYRAMID_KERNEL_SIZE = 5


class ContextBlock(nn.Module):
    """A residual block whose receptive field is the whole image at the coarsest level."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        hidden_count = _CONTEXT_EXPANSION * channel_count
        self.spatial = build_conv_block(
            channel_count, channel_count, _CONTEXT_KERNEL_SIZE, groups=channel_count
        )
        self.pooled = nn.Conv2d(channel_count, channel_count, 1)
        self.expand = build_conv_block(channel_count, hidden_count, 1)
        self.project = nn.Sequential(
            nn.Conv2d(hidden_count, channel_count, 1, bias=False), nn.BatchNorm2d(channel_count)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Add context to `features`, batch x channel x height x width."""
        mixed = self.spatial(features) + self.pooled(F.adaptive_avg_pool2d(features, 1))
        update: Tensor = self.project(self.expand(mixed))
        return features + update


class SharedBackbone(nn.Module):
    """A timm trunk on the half-size image, under context blocks and a top-down pyramid.

    `strides` and `channels` describe the outputs, finest first. Strides are in input pixels.
    """

    scene_stride = 16
    halving: Tensor

    def __init__(self, config: BackboneConfig, *, pretrained: bool = False) -> None:
        super().__init__()
        self.trunk = Encoder(config.encoder, config.last_layer, pretrained=pretrained)
        first_stage = self.trunk.strides.index(_FINEST_STRIDE // 2)
        finest_count, fine_count, coarse_count, coarsest_count = self.trunk.channels[first_stage:]
        fine_width, coarse_width = config.pyramid_channels
        self.strides = [_FINEST_STRIDE << level for level in range(4)]
        self.channels = [finest_count, fine_width, coarse_width, coarsest_count]
        self.context = nn.Sequential(
            *(ContextBlock(coarsest_count) for _ in range(config.context_blocks))
        )
        self.coarse_level = _PyramidLevel(coarse_count, coarsest_count, coarse_width)
        self.fine_level = _PyramidLevel(fine_count, coarse_width, fine_width)
        self.convolve_patches = PatchConvolution()
        averaging_kernel = torch.eye(3)[..., None, None].repeat(1, 1, 2, 2) / 4
        self.register_buffer("halving", averaging_kernel, persistent=False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Compute a feature map for each stride from batch x height x width x RGB in 0..255."""
        stages = self.trunk(self.convolve_patches(pixels, self.halving))
        finest, fine, coarse, coarsest = stages[-len(self.strides) :]
        coarsest = self.context(coarsest)
        coarse = self.coarse_level(coarse, coarsest)
        return [finest, self.fine_level(fine, coarse), coarse, coarsest]


class _PyramidLevel(nn.Module):
    def __init__(self, stage_count: int, coarser_count: int, channel_count: int) -> None:
        super().__init__()
        self.lateral = nn.Conv2d(stage_count, channel_count, 1)
        self.top_down = nn.Conv2d(coarser_count, channel_count, 1, bias=False)
        self.mix = build_separable_block(channel_count, channel_count, _PYRAMID_KERNEL_SIZE)

    def forward(self, stage: Tensor, coarser: Tensor) -> Tensor:
        merged = self.lateral(stage) + F.interpolate(self.top_down(coarser), scale_factor=2.0)
        mixed: Tensor = self.mix(merged)
        return mixed
