"""The Attention Prediction Branch: an encoder, a U-Net decoder and a spatial softmax."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.core.errors import RuapError
from ruap_ros.model.architecture import SCENE_CLASSES, AttentionSpec
from ruap_ros.model.encoder import Encoder

SCENE_STRIDE = 8
_SCENE_WIDTH = 24


def build_decoder_block(
    input_count: int, output_count: int, *, kernel: int = 3, norm: bool = True
) -> nn.Sequential:
    """Build a padded convolution for these channel counts, batch norm if `norm`, and ReLU."""
    convolution = nn.Conv2d(input_count, output_count, kernel, padding=kernel // 2, bias=not norm)
    normalization = nn.BatchNorm2d(output_count) if norm else nn.Identity()
    return nn.Sequential(convolution, normalization, nn.ReLU())


def merge_pyramid(laterals: nn.ModuleList, features: list[Tensor]) -> Tensor:
    """Project each of `features` by its layer in `laterals`, and sum them at the finest size."""
    merged: Tensor = laterals[-1](features[-1])
    for index in reversed(range(len(features) - 1)):
        merged = laterals[index](features[index]) + F.interpolate(merged, scale_factor=2.0)
    return merged


class AttentionOutputs(NamedTuple):
    """The Attention Prediction Branch's outputs. `features` are the encoder's stages."""

    log_map: Tensor
    """Batch x height x width, in float32; its exponential sums to 1."""
    features: list[Tensor]
    scene: Tensor | None
    """Logits of the maps of SCENE_CLASSES, at the encoder's `scene_stride`."""


class AttentionBranch(nn.Module):
    """The RUAP paper's APB. Its map has one value for every `stride` pixels."""

    def __init__(self, spec: AttentionSpec, *, pretrained: bool = False) -> None:
        super().__init__()
        self.encoder = Encoder(spec.encoder, spec.cut, pretrained=pretrained)
        strides = self.encoder.strides
        channels = self.encoder.channels
        self.stride = strides[-1] >> len(spec.decoder)
        if strides[-1] < 16 or len(spec.decoder) > len(strides) or self.stride not in (1, 2, 4):
            raise RuapError(
                f"{len(spec.decoder)} decoder steps do not fit stages of stride {strides}; the "
                "encoder must reach stride 16, and the decoder come back to 4, 2 or 1"
            )
        upsampled = (0, *spec.decoder)
        self.steps = nn.ModuleList(
            build_decoder_block(upsampled[step] + channels[-1 - step], width, norm=spec.batch_norm)
            for step, width in enumerate(spec.decoder)
        )
        self.readout = nn.Sequential(
            build_decoder_block(spec.decoder[-1], spec.readout, norm=spec.batch_norm),
            nn.Conv2d(spec.readout, 1, 3, padding=1),
        )
        self.scene = SceneHead(channels[strides.index(SCENE_STRIDE) :]) if spec.scene else None

    def forward(self, image: Tensor) -> AttentionOutputs:
        """Run on `image`, a standardised batch x 3 x height x width."""
        features = self.encoder(image)
        x = None
        for step, stage in zip(self.steps, reversed(features), strict=False):
            x = step(stage if x is None else torch.cat([x, stage], 1))
            x = F.interpolate(x, scale_factor=2.0, mode="bilinear")
        logits = self.readout(x)[:, 0].float()
        log_map = logits.flatten(1).log_softmax(1).view_as(logits)
        return AttentionOutputs(log_map, features, self.scene(features) if self.scene else None)


class SceneHead(nn.Module):
    """Coarse maps of SCENE_CLASSES. As an auxiliary task, they keep these in the encoder."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(c, _SCENE_WIDTH, 1) for c in channels)
        self.mix = build_decoder_block(_SCENE_WIDTH, _SCENE_WIDTH)
        self.out = nn.Conv2d(_SCENE_WIDTH, len(SCENE_CLASSES), 1)
        assert self.out.bias is not None
        nn.init.constant_(self.out.bias, -3.0)

    def forward(self, features: list[Tensor]) -> Tensor:
        """Compute batch x SCENE_CLASSES x height x width logits from the encoder's `features`."""
        merged = merge_pyramid(self.laterals, features[-len(self.laterals) :])
        logits: Tensor = self.out(self.mix(merged))
        return logits
