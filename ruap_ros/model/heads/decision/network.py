"""The attention-guided GCN: regions are nodes, and a state node gives actions and reasons."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.core.labels import ACTIONS
from ruap_ros.core.prediction import GRID_SIZE
from ruap_ros.model.architecture import SCENE_CLASSES, Architecture
from ruap_ros.model.attention import AttentionOutputs, build_decoder_block, merge_pyramid
from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.encoder import Encoder
from ruap_ros.model.heads.decision.lane_summary import LANE_SUMMARY_WIDTH, summarize_lanes
from ruap_ros.model.heads.decision.spec import DecisionSpec
from ruap_ros.model.network import HeadNetwork, SharedOutputs
from ruap_ros.model.regions import pool_cells

_CONTEXT_SHAPE = (8, 14)
_EDGE_SIGMA = 0.3


class SharedFeatures(nn.Module):
    """Cell and context features from the attention branch's own pass."""

    def __init__(
        self, encoder: Encoder | SharedBackbone, width: int, *, scene: bool, lanes: bool
    ) -> None:
        super().__init__()
        self._stage = encoder.strides.index(2 * encoder.scene_stride)
        self._channels = encoder.channels[self._stage]
        self.squeeze = nn.Sequential(
            nn.Dropout2d(0.2), build_decoder_block(self._channels, 16, kernel=1)
        )
        self.mix = build_decoder_block(16 + 4 * len(SCENE_CLASSES) * scene + 4, width)
        self.thin = build_decoder_block(width, 8, kernel=1)
        self.context = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(8 * _CONTEXT_SHAPE[0] * _CONTEXT_SHAPE[1], width),
            nn.ReLU(),
        )
        self.peaks = nn.Linear(width, width)
        self.lane_summary = nn.Linear(LANE_SUMMARY_WIDTH, width) if lanes else None

    def select_input(
        self, _image: Tensor, attention: AttentionOutputs, lanes: Tensor | None = None
    ) -> Tensor:
        """Stack the input of `forward`: an encoder stage, the scene maps and the lane summary.

        `lanes` are the lane head's probabilities, which a head with `reads_lanes` requires.
        """
        stage = attention.features[self._stage]
        planes = [stage]
        if attention.scene is not None:
            planes.append(F.pixel_unshuffle(attention.scene.sigmoid(), 2))
        if self.lane_summary:
            assert lanes is not None
            summary = summarize_lanes(lanes).to(stage.dtype)
            planes.append(summary[..., None, None].expand(-1, -1, *stage.shape[2:]))
        return torch.cat(planes, 1)

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """Compute batch x cell x width cell features and batch x width context from `source`."""
        scene_end = source.shape[1] - (LANE_SUMMARY_WIDTH if self.lane_summary else 0)
        stage = source[:, : self._channels]
        scene = source[:, self._channels : scene_end]
        rows, columns = (torch.linspace(-1, 1, n, device=source.device) for n in source.shape[2:])
        positions = torch.stack(torch.meshgrid(rows, columns, indexing="ij")).to(source.dtype)
        positions = torch.cat([positions, positions.abs()])
        positions = positions.expand(source.shape[0], -1, -1, -1)
        x = self.mix(torch.cat([self.squeeze(stage), 4 * scene, positions], 1))
        layout = F.interpolate(self.thin(x), size=_CONTEXT_SHAPE, mode="bilinear")
        context = self.context(layout) + self.peaks(x.amax((2, 3)))
        if self.lane_summary:
            context = context + self.lane_summary(source[:, scene_end:, 0, 0])
        return pool_cells(x, 2), context


class OwnFeatures(nn.Module):
    """The paper's form: a second encoder under a feature pyramid."""

    def __init__(self, encoder: Encoder, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.laterals = nn.ModuleList(nn.Conv2d(c, width, 1) for c in encoder.channels)
        self.finest = nn.Conv2d(width, width, 3, padding=1)
        self.coarsest = nn.Conv2d(width, width, 3, padding=1)

    def select_input(
        self, image: Tensor, _attention: AttentionOutputs, _lanes: Tensor | None = None
    ) -> Tensor:
        """Return the input of `forward`: the standardised `image`."""
        return image

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the cell features and the context from `source`, as SharedFeatures does."""
        stages = self.encoder(source)
        context = self.coarsest(self.laterals[-1](stages[-1])).amax((2, 3))
        return pool_cells(self.finest(merge_pyramid(self.laterals, stages)), 7), context


class DecisionNetwork(HeadNetwork):
    """The RUAP paper's attention-guided GCN, over the grid cells with most attention."""

    centres: Tensor
    random_ranking: Tensor
    calibration: Tensor

    def __init__(
        self,
        spec: DecisionSpec,
        architecture: Architecture,
        encoder: Encoder | SharedBackbone,
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__(spec, architecture, encoder)
        self.spec = spec
        self._region_count = architecture.regions
        trunk = architecture.attention
        width = spec.width
        self.features: SharedFeatures | OwnFeatures
        if spec.form == "paper":
            own_encoder = Encoder(trunk.encoder, trunk.cut, pretrained=pretrained)
            self.features = OwnFeatures(own_encoder, width)
        else:
            self.features = SharedFeatures(
                encoder, width, scene=trunk.scene, lanes=spec.reads_lanes
            )
            self.place = nn.Linear(3, width)
        self.dropout = nn.Dropout(0.1)
        self.first, self.second = (_build_graph_layer(2 * width) for _ in range(2))
        action_count = sum(label in ACTIONS for label in spec.labels)
        self.outputs = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, 64), nn.ReLU(), nn.Linear(64, count))
            for count in (action_count, len(spec.labels) - action_count)
            if count
        )
        axis = (torch.arange(GRID_SIZE) + 0.5) / GRID_SIZE * 2 - 1
        self.register_buffer("centres", torch.cartesian_prod(axis, axis), persistent=False)
        random_ranking = torch.rand(GRID_SIZE**2, generator=torch.Generator().manual_seed(0))
        self.register_buffer("random_ranking", random_ranking, persistent=False)
        self.register_buffer("calibration", torch.eye(2, 1).repeat(1, len(spec.labels)))

    def forward(self, source: Tensor, fractions: Tensor) -> Tensor:
        """Compute batch x label logits from `source` and the cells' attention `fractions`."""
        nodes, edges = self._build_graph(source, fractions)
        return self._compute_logits(nodes, edges[:, None])[:, 0]

    def deploy(self, shared: SharedOutputs) -> tuple[Tensor, Tensor]:
        """Compute calibrated scores, and the fall of each logit when each region is left out."""
        lanes = shared.head_outputs.get("lanes")
        source = self.features.select_input(shared.image, shared.attention, lanes)
        nodes, edges = self._build_graph(source, shared.cell_fractions)
        # Variant r lacks region r. The last variant, at the state node's index, lacks none.
        identity = torch.eye(self._region_count, device=edges.device, dtype=edges.dtype)
        absent = F.pad(identity, (0, 1, 0, 1))
        logits = self._compute_logits(nodes, edges[:, None] * (1 - absent)[:, None])
        influence = logits[:, -1:] - logits[:, :-1]
        uses_attention = self.spec.selection == "attention"
        return logits[:, -1].sigmoid(), influence if uses_attention else torch.zeros_like(influence)

    def _build_graph(self, source: Tensor, fractions: Tensor) -> tuple[Tensor, Tensor]:
        """Build batch x node x feature nodes, the state node last, and their incoming edges."""
        cells, context = self.features(source)
        ranking = fractions
        if self.spec.selection == "random":
            # Drawn anew in training; a deployed network must be deterministic.
            ranking = (
                torch.rand_like(fractions)
                if self.training
                else self.random_ranking.expand_as(fractions)
            )
        selected_cells = ranking.topk(self._region_count).indices
        regions = cells.gather(1, selected_cells[..., None].expand(-1, -1, cells.shape[2]))
        context = context[:, None].expand(-1, self._region_count + 1, -1)
        if self.spec.form == "paper":
            nodes = F.pad(torch.cat([regions, context[:, 1:]], 2), (0, 0, 0, 1))
            region_edges = torch.eye(self._region_count, dtype=regions.dtype, device=regions.device)
            region_edges = region_edges.expand(regions.shape[0], -1, -1)
            state_edges = torch.ones_like(regions[..., 0])
        else:
            region_fractions = fractions.gather(1, selected_cells).to(regions.dtype)
            centres = self.centres[selected_cells]
            regions = regions + self.place(torch.cat([centres, 8 * region_fractions[..., None]], 2))
            nodes = torch.cat([F.pad(regions, (0, 0, 0, 1)), context], 2)
            distance = (centres[:, :, None] - centres[:, None]).square().sum(3)
            region_edges = torch.exp(-distance / (2 * _EDGE_SIGMA**2))
            state_edges = 4 * region_fractions.sqrt()
        if self.spec.selection == "none":
            state_edges = torch.zeros_like(state_edges)
        state_row = F.pad(state_edges, (0, 1), value=1.0)[:, None]
        return self.dropout(nodes), torch.cat([F.pad(region_edges, (0, 1)), state_row], 1)

    def _compute_logits(self, nodes: Tensor, edges: Tensor) -> Tensor:
        """Apply two layers of ReLU(A X W + b), for batch x variant x node x node `edges`."""
        adjacency = edges / edges.sum(3, keepdim=True).clamp_min(1e-3)
        hidden = F.relu(adjacency @ self.first(nodes)[:, None])
        state = F.relu(self.second((adjacency[:, :, -1:] @ hidden)[:, :, 0]))
        logits = torch.cat([output(state) for output in self.outputs], 2).float()
        return logits * self.calibration[0] + self.calibration[1]


def _build_graph_layer(width: int) -> nn.Linear:
    layer = nn.Linear(width, width)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
