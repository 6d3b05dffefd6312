"""The view head's torch module: a classifier of whole frames."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.architecture import SHARED_INPUT, Architecture
from ruap_ros.model.attention import build_decoder_block
from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.encoder import Encoder
from ruap_ros.model.heads.view.spec import VIEW_CLASSES, ViewSpec
from ruap_ros.model.network import HeadNetwork, SharedOutputs

_CELL_CHANNELS = 32
_HIDDEN_CHANNELS = 96


class ViewNetwork(HeadNetwork):
    """Pools by row and by column, since the spatial order of features gives the rotation."""

    def __init__(
        self,
        spec: ViewSpec,
        architecture: Architecture,
        encoder: Encoder | SharedBackbone,
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__(spec, architecture, encoder)
        self.encoder: Encoder | None = None
        if isinstance(encoder, SharedBackbone):
            self._size = (SHARED_INPUT.height, SHARED_INPUT.width)
        else:
            self._size = (spec.height, spec.width)
            self.encoder = encoder = Encoder(spec.encoder, spec.cut, pretrained=pretrained)
        self.cells = build_decoder_block(encoder.channels[-1], _CELL_CHANNELS, kernel=1)
        rows, columns = (-(-side // encoder.strides[-1]) for side in self._size)
        self.out = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(_CELL_CHANNELS * (rows + columns), _HIDDEN_CHANNELS),
            nn.ReLU(),
            nn.Linear(_HIDDEN_CHANNELS, len(VIEW_CLASSES)),
        )

    def forward(self, source: Tensor) -> Tensor:
        """Compute a logit for each of VIEW_CLASSES.

        `source` is the shared backbone's coarsest map or, for a head with its own encoder, the
        standardised images at any size.
        """
        if self.encoder:
            source = self.encoder(F.interpolate(source, self._size, mode="bilinear"))[-1]
        cells = self.cells(source)
        logits: Tensor = self.out(torch.cat([cells.mean(3), cells.mean(2)], 2).flatten(1))
        return logits.float()

    def deploy(self, shared: SharedOutputs) -> list[Tensor]:
        source = shared.image if self.encoder else shared.attention.features[-1]
        return [self(source).softmax(1)]
