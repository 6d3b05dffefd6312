"""The lane head's weights: a segmentation readout on the shared backbone."""

from collections.abc import Sequence

from torch import Tensor, nn

from ruap_ros.model.architecture import Architecture
from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.heads.lanes.spec import LANE_CLASSES, LANE_STRIDE, LanesConfig
from ruap_ros.model.layers import build_separable_block
from ruap_ros.model.network import HeadNetwork, SharedOutputs

_INPUT_STRIDE = 16


class LanesNetwork(HeadNetwork):
    """Each pyramid cell predicts a block of the lane maps, so no layer runs at their size."""

    def __init__(
        self,
        spec: LanesConfig,
        architecture: Architecture,
        encoder: SharedBackbone,
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__(spec, architecture, encoder)
        self._level = encoder.strides.index(_INPUT_STRIDE)
        block_size = _INPUT_STRIDE // LANE_STRIDE
        self.layers = nn.Sequential(
            build_separable_block(encoder.channels[self._level], spec.channels, 5),
            build_separable_block(spec.channels, spec.channels),
            nn.Conv2d(spec.channels, len(LANE_CLASSES) * block_size**2, 1),
            nn.PixelShuffle(block_size),
        )

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """Compute batch x LANE_CLASSES x height x width logits from the backbone's `features`."""
        logits: Tensor = self.layers(features[self._level])
        return logits.float()

    def deploy(self, shared: SharedOutputs) -> list[Tensor]:
        """Compute the probability of each of LANE_CLASSES."""
        # ONNX Runtime's Softmax would transpose the maps twice, which costs more than the head.
        logits = self(shared.attention.features)
        odds = (logits - logits.amax(1, keepdim=True)).exp()
        return [odds / odds.sum(1, keepdim=True)]
