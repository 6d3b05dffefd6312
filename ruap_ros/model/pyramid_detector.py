"""The detector on the shared backbone: a fine level for small objects, a coarse one for large."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.layers import PatchConvolution, build_conv_block, build_separable_block

_PATCH_SIZE = 4
_PATCH_CHANNELS = 16
_FINE_CHANNELS = 32
_COARSE_CHANNELS = 96
_BOX_CHANNELS = 4


class PyramidDetector(nn.Module):
    """Reads the pyramid, and the full-size image through a thin branch for the traffic lights."""

    def __init__(self, backbone: SharedBackbone, class_count: int) -> None:
        super().__init__()
        self._class_count = class_count
        finest_count, fine_count, coarse_count, _ = backbone.channels
        self.convolve_patches = PatchConvolution()
        self.patches = nn.Conv2d(3, _PATCH_CHANNELS, _PATCH_SIZE, _PATCH_SIZE, bias=False)
        self.detail = nn.Sequential(
            nn.BatchNorm2d(_PATCH_CHANNELS),
            nn.ReLU(),
            build_conv_block(_PATCH_CHANNELS, _FINE_CHANNELS, 3, stride=2),
        )
        self.finest = nn.Conv2d(finest_count, _FINE_CHANNELS, 1)
        self.top_down = build_separable_block(fine_count, _FINE_CHANNELS)
        self.mix = nn.Sequential(
            *(build_separable_block(_FINE_CHANNELS, _FINE_CHANNELS) for _ in range(2))
        )
        self.out = self._build_output(_FINE_CHANNELS)
        self.coarse_mix = nn.Sequential(
            build_separable_block(coarse_count, _COARSE_CHANNELS, 5),
            build_separable_block(_COARSE_CHANNELS, _COARSE_CHANNELS),
        )
        self.coarse_out = self._build_output(_COARSE_CHANNELS)

    def _build_output(self, input_count: int) -> nn.Conv2d:
        output = nn.Conv2d(input_count, self._class_count + _BOX_CHANNELS, 1)
        assert output.bias is not None
        nn.init.constant_(output.bias[: self._class_count], -5.0)
        return output

    def forward(self, pixels: Tensor, features: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Compute the class logits and box maps at stride 8 and at stride 32, in float32.

        A box is its centre's offset from the cell's centre, and the logarithms of its width and
        height, all in cells.

        Args:
            pixels: Batch x height x width x RGB in 0..255.
            features: The backbone's outputs for `pixels`.
        """
        finest, fine, coarse, _ = features
        detail = self.detail(self.convolve_patches(pixels, self.patches.weight))
        top_down = F.interpolate(self.top_down(fine), scale_factor=2.0)
        levels = (
            self.out(self.mix(top_down + self.finest(finest) + detail)).float(),
            self.coarse_out(self.coarse_mix(coarse)).float(),
        )
        return [(maps[:, : self._class_count], maps[:, self._class_count :]) for maps in levels]
