"""Layers that the backbone and the heads are built from."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.input_format import Preprocessing


def build_conv_block(
    input_count: int, output_count: int, kernel_size: int, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Build a padded convolution, batch norm and ReLU for the given channel counts."""
    convolution = nn.Conv2d(
        input_count, output_count, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU())


def build_separable_block(
    input_count: int, output_count: int, kernel_size: int = 3
) -> nn.Sequential:
    """Build a depthwise block of `kernel_size`, followed by a pointwise block."""
    return nn.Sequential(
        build_conv_block(input_count, input_count, kernel_size, groups=input_count),
        build_conv_block(input_count, output_count, 1),
    )


class PatchConvolution(nn.Module):
    """A convolution of the standardised image in patches that do not overlap.

    The image is read as one plane with interleaved colours, and the weights are standardised
    instead of the pixels. That saves three passes over the full-size image.
    """

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("mean", "std"):
            levels = 255 * torch.tensor(getattr(Preprocessing(), name)).view(3, 1, 1)
            self.register_buffer(name, levels, persistent=False)

    def forward(self, pixels: Tensor, weight: Tensor) -> Tensor:
        """Convolve `pixels`, batch x height x width x RGB in 0..255, with output x RGB x k x k."""
        plane = pixels.to(self.mean.dtype).flatten(2)[:, None]
        weight = weight / self.std
        kernel = weight.permute(0, 2, 3, 1).flatten(2)[:, None]
        patches = F.conv2d(plane, kernel, -(weight * self.mean).sum((1, 2, 3)), kernel.shape[2:])
        # The layers after it keep this memory format, in which they train faster.
        return patches.contiguous(memory_format=torch.channels_last) if self.training else patches
