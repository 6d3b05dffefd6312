"""The one-stage detector of a network without a shared backbone."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.encoder import Encoder
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, STRIDE, DetectorSpec
from ruap_ros.model.layers import PatchConvolution, build_conv_block, build_separable_block

_PATCH_SIZE = 4
_PATCH_WIDTH = 16
_FINE_WIDTH = 32
_NECK_WIDTH = 48


class Detector(nn.Module):
    """A pretrained trunk under a feature pyramid, joined at STRIDE by the full-size branch."""

    halving: Tensor

    def __init__(self, spec: DetectorSpec, *, pretrained: bool = False) -> None:
        super().__init__()
        self.encoder = Encoder(spec.encoder, spec.cut, pretrained=pretrained)
        finest, *deeper = self.encoder.channels[self.encoder.strides.index(STRIDE // 2) :]
        self.laterals = nn.ModuleList(nn.Conv2d(width, _NECK_WIDTH, 1) for width in deeper)
        widths = [_FINE_WIDTH] + [_NECK_WIDTH] * (len(deeper) - 2)
        self.merges = nn.ModuleList(build_separable_block(_NECK_WIDTH, width) for width in widths)
        self.finest = nn.Conv2d(finest, _FINE_WIDTH, 1)
        self.patches = nn.Conv2d(3, _PATCH_WIDTH, _PATCH_SIZE, _PATCH_SIZE, bias=False)
        self.detail = nn.Sequential(
            nn.BatchNorm2d(_PATCH_WIDTH),
            nn.ReLU(),
            build_conv_block(_PATCH_WIDTH, _FINE_WIDTH, 3, 2),
        )
        self.mix = nn.Sequential(
            *(build_separable_block(_FINE_WIDTH, _FINE_WIDTH) for _ in range(2))
        )
        self.out = nn.Conv2d(_FINE_WIDTH, len(CLASS_NAMES) + 4, 1)
        assert self.out.bias is not None
        nn.init.constant_(self.out.bias[: len(CLASS_NAMES)], -5.0)
        self.convolve_patches = PatchConvolution()
        halving = torch.eye(3)[..., None, None].repeat(1, 1, 2, 2) / 4
        self.register_buffer("halving", halving, persistent=False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Compute float32 maps at STRIDE from `pixels`, batch x height x width x RGB in 0..255.

        They are a logit for each of CLASS_NAMES, and a box: its centre's offset from the cell's,
        and the logarithms of its width and height, all in cells.
        """
        stages = self.encoder(self.convolve_patches(pixels, self.halving))
        finest, *deeper = stages[-len(self.laterals) - 1 :]
        x = self.laterals[-1](deeper[-1])
        for level in reversed(range(len(self.merges))):
            x = self.laterals[level](deeper[level]) + F.interpolate(x, scale_factor=2.0)
            x = self.merges[level](x)
        patches = self.convolve_patches(pixels, self.patches.weight)
        x = F.interpolate(x, scale_factor=2.0) + self.finest(finest) + self.detail(patches)
        maps = self.out(self.mix(x)).float()
        return maps[:, : len(CLASS_NAMES)], maps[:, len(CLASS_NAMES) :]
