"""The Attention Prediction Branch whose encoder is the shared backbone."""

from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.architecture import SCENE_CLASSES, BackboneConfig
from ruap_ros.model.attention import AttentionOutputs
from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.layers import build_separable_block

_DECODER_CHANNELS = 32


class SharedAttentionBranch(nn.Module):
    """The backbone as `encoder`, with readouts for the attention map and the scene maps."""

    stride = 8
    """Input pixels for each value of the attention map."""

    def __init__(self, config: BackboneConfig, *, pretrained: bool = False) -> None:
        super().__init__()
        self.encoder = SharedBackbone(config, pretrained=pretrained)
        self._level = self.encoder.strides.index(self.encoder.scene_stride)
        channel_count = self.encoder.channels[self._level]
        self.readout = nn.Sequential(
            build_separable_block(channel_count, _DECODER_CHANNELS, 5),
            nn.Conv2d(_DECODER_CHANNELS, 1, 1),
        )
        self.scene = nn.Conv2d(channel_count, len(SCENE_CLASSES), 1)
        assert self.scene.bias is not None
        nn.init.constant_(self.scene.bias, -3.0)

    def forward(self, pixels: Tensor) -> AttentionOutputs:
        """Run the backbone and both readouts on batch x height x width x RGB in 0..255."""
        features = self.encoder(pixels)
        logits = self.readout(features[self._level]).float()
        logits = F.interpolate(logits, scale_factor=2.0, mode="bilinear")[:, 0]
        log_map = logits.flatten(1).log_softmax(1).view_as(logits)
        return AttentionOutputs(log_map, features, self.scene(features[self._level]))
