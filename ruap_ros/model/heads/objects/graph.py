"""The GCN over a frame's attended objects, which scores each object for each reason."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.heads.objects.spec import (
    CLASS_NAMES,
    NODE_WIDTH,
    POSITION_COLUMN,
    REASON_TO_CLASS,
    SCENE_WIDTH,
    SCORE_COLUMN,
)

MASKED_LOGIT = -20.0
"""The logit of a reason that an object of that class cannot give."""
_HIDDEN_WIDTH = 64
_CONTEXT_WIDTH = 16
_EDGE_SIGMA = 0.3


class ObjectGraph(nn.Module):
    """Two layers of ReLU(X W + A X U + s V): an object, its neighbours, and the scene node."""

    reason_mask: Tensor
    calibration: Tensor

    def __init__(self, node_width: int = NODE_WIDTH) -> None:
        super().__init__()
        self.node_width = node_width
        self.embed = nn.Sequential(nn.Linear(node_width, _HIDDEN_WIDTH), nn.ReLU())
        self.scene = nn.Sequential(nn.Linear(SCENE_WIDTH, _CONTEXT_WIDTH), nn.ReLU())
        self.layers = nn.ModuleList(
            nn.Linear(2 * _HIDDEN_WIDTH + _CONTEXT_WIDTH, _HIDDEN_WIDTH) for _ in range(2)
        )
        self.out = nn.Linear(_HIDDEN_WIDTH, len(REASON_TO_CLASS))
        mask = [[float(name == n) for n in REASON_TO_CLASS.values()] for name in CLASS_NAMES]
        self.register_buffer("reason_mask", torch.tensor(mask), persistent=False)
        self.register_buffer("calibration", torch.eye(2, 1).repeat(1, len(REASON_TO_CLASS)))

    def set_node_width(self, node_width: int) -> None:
        """Resize the input layer to `node_width` features. New features start with no effect."""
        layer = self.get_submodule("embed.0")
        assert isinstance(layer, nn.Linear)
        weight = F.pad(layer.weight.detach(), (0, node_width - self.node_width))
        layer.weight = nn.Parameter(weight)
        layer.in_features = self.node_width = node_width

    def forward(self, nodes: Tensor, scene: Tensor) -> Tensor:
        """Compute batch x node x reason logits from batches of NodeFeatures' arrays."""
        centres = nodes[..., POSITION_COLUMN : POSITION_COLUMN + 2]
        squared_distances = (centres[:, :, None] - centres[:, None]).square().sum(3)
        proximity = torch.exp(-squared_distances / (2 * _EDGE_SIGMA**2))
        # An edge is weighted by its source's score, so the rows of padding send nothing.
        edges = proximity * nodes[:, None, :, SCORE_COLUMN] ** 2 / 2
        x = self.embed(nodes)
        context = self.scene(scene)[:, None].expand(-1, nodes.shape[1], -1)
        for layer in self.layers:
            x = x + F.relu(layer(torch.cat([x, edges @ x, context], 2)))
        logits = self.out(x).float() * self.calibration[0] + self.calibration[1]
        mask = nodes[..., : len(CLASS_NAMES)].float() @ self.reason_mask
        masked: Tensor = mask * logits + (1 - mask) * MASKED_LOGIT
        return masked
