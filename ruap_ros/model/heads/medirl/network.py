"""MEDIRL's networks: a projection of the encoder's features, the reward, value iteration."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.architecture import Architecture
from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.encoder import Encoder
from ruap_ros.model.heads.medirl import grid
from ruap_ros.model.heads.medirl.planes import (
    CHANNEL_COUNT,
    ENCODER_PLANES,
    PLANES,
    TEMPORAL_PLANES,
)
from ruap_ros.model.heads.medirl.spec import MedirlSpec
from ruap_ros.model.network import ExportGraph, HeadNetwork, SharedOutputs

_WIDTHS = (52, 34, 20, 20)
_COST_SCALE = 10.0
"""Lets the table of saccade costs move as fast as the network's output does."""


class FeatureProjection(nn.Module):
    """The deeper stages of the encoder on the grid, projected onto their principal components."""

    projection: Tensor
    mean: Tensor

    def __init__(self, encoder: Encoder | SharedBackbone) -> None:
        super().__init__()
        self._first_stage = encoder.strides.index(encoder.scene_stride)
        channels = sum(encoder.channels[self._first_stage :])
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("projection", torch.zeros(ENCODER_PLANES, channels, 1, 1))

    def gather_features(self, features: list[Tensor]) -> Tensor:
        """Resize and concatenate the deeper `features` to batch x channel x ROWS x COLUMNS."""
        size = (grid.ROWS, grid.COLUMNS)
        stages = [
            F.interpolate(stage, size, mode="bilinear") for stage in features[self._first_stage :]
        ]
        return torch.cat(stages, 1)

    def fit_projection(self, gathered: Tensor) -> None:
        """Fit the projection to the `gathered` features, for components of variance 1."""
        rows = gathered.transpose(0, 1).flatten(1).double()
        mean = rows.mean(1, keepdim=True)
        std = rows.std(1, keepdim=True) + 1e-4
        variances, axes = torch.linalg.eigh(((rows - mean) / std).cov())
        components = (axes / (variances.clamp_min(0) + 1e-3).sqrt()).flip(1).T / std.T
        self.mean.copy_(mean[..., None])
        self.projection[: len(components), :, 0, 0] = components[:ENCODER_PLANES]

    def forward(self, features: list[Tensor]) -> Tensor:
        """Project the encoder's `features` to batch x ENCODER_PLANES x ROWS x COLUMNS."""
        return F.conv2d(self.gather_features(features) - self.mean, self.projection).float()


class RewardNetwork(nn.Module):
    """A move's reward: that of its end cell and its type, less the cost of its saccade."""

    positions: Tensor
    moves: Tensor
    saccades: Tensor

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in zip((CHANNEL_COUNT + 2, *_WIDTHS), _WIDTHS, strict=False):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(outputs)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(_WIDTHS[-1], len(grid.MOVES), 1))
        self.cost = nn.Parameter(torch.from_numpy(grid.CELL_DISTANCE[0]).log1p() / _COST_SCALE)
        positions = torch.from_numpy(2 * grid.CENTRES.T - 1).float()
        tables = {
            "positions": positions.reshape(1, 2, grid.ROWS, grid.COLUMNS),
            "moves": torch.from_numpy(grid.MOVE_INDEX)[None],
            "saccades": torch.from_numpy(grid.SACCADE_INDEX),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
        # A feature that training never shows then has no effect, instead of a random one.
        for name in TEMPORAL_PLANES:
            nn.init.zeros_(self.get_input_weights(name))

    def get_input_weights(self, feature: str) -> Tensor:
        """Return the first layer's weights on `feature`, one of PLANES."""
        return self.get_parameter("layers.0.weight")[:, PLANES[feature]]

    def forward(self, state: Tensor) -> Tensor:
        """Compute batch x cell x next cell from `state`, batch x ROWS x COLUMNS x CHANNEL_COUNT."""
        batch_size = state.shape[0]
        planes = torch.cat(
            [state.permute(0, 3, 1, 2), self.positions.expand(batch_size, -1, -1, -1)], 1
        )
        arrival_rewards: Tensor = self.layers(planes).float().flatten(2)
        by_move = arrival_rewards.gather(1, self.moves.expand(batch_size, -1, -1))
        return by_move - _COST_SCALE * self.cost[self.saccades]


class SoftValueIteration:
    """Soft value iteration: Q(s, s') = r(s, s') + discount x V'(s'), and V = logsumexp of Q.

    The rewards are exponentiated once, so that each step is one product of a matrix and a vector.
    """

    def __init__(self, reward: Tensor, horizon: int, discount: float) -> None:
        best = reward.amax(2, keepdim=True).detach()
        self._reward = reward - best
        self._odds = self._reward.exp()
        self._steps: list[tuple[Tensor, Tensor]] = []
        """For each step: the discounted value of each next cell, and each cell's sum of odds."""
        value = torch.zeros_like(best)
        for _ in range(horizon):
            # A constant added to every value changes no policy.
            next_value = discount * (value - value.amax(1, keepdim=True).detach())
            total = (self._odds @ next_value.exp()).clamp_min(1e-30)
            self._steps.insert(0, (next_value[..., 0], total[..., 0]))
            value = total.log() + best

    def compute_log_policy(self, paths: Tensor) -> Tensor:
        """Compute batch x step log-probabilities of `paths`, which have `horizon` + 1 cells."""
        cells = paths[:, :-1]
        next_cells = paths[:, 1:]
        next_value, total = (torch.stack(part, 2) for part in zip(*self._steps, strict=True))
        reward = self._reward.flatten(1).gather(1, cells * self._reward.shape[2] + next_cells)
        return (
            reward
            + (next_value.gather(1, next_cells[:, None]) - total.gather(1, cells[:, None]).log())[
                :, 0
            ]
        )

    def compute_visitation(self, start: Tensor) -> Tensor:
        """Compute the batch x step x cell visitation from `start`, a distribution over cells."""
        steps = [start]
        for next_value, total in self._steps:
            steps.append(((steps[-1] / total)[:, None] @ self._odds)[:, 0] * next_value.exp())
        return torch.stack(steps[1:], 1)


class Policy(nn.Module):
    """The reward network under soft value iteration."""

    def __init__(self, spec: MedirlSpec) -> None:
        super().__init__()
        self.spec = spec
        self.reward = RewardNetwork()

    def solve_values(self, state: Tensor) -> SoftValueIteration:
        """Run value iteration for `state`, a batch of foveated states."""
        return SoftValueIteration(self.reward(state), self.spec.horizon, self.spec.discount)

    def forward(self, state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the probabilities of the cell after `cell`, and the horizon's mean visitation."""
        start = torch.arange(grid.CELL_COUNT, device=cell.device) == cell[:, None]
        visits = self.solve_values(state).compute_visitation(start.float())
        return visits[:, 0], visits.mean(1)


class MedirlNetwork(HeadNetwork):
    """The projection runs in the main pass, and the policy as the planner."""

    def __init__(
        self,
        spec: MedirlSpec,
        architecture: Architecture,
        encoder: Encoder | SharedBackbone,
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__(spec, architecture, encoder)
        self.digest = FeatureProjection(encoder)
        self.policy = Policy(spec)

    def deploy(self, shared: SharedOutputs) -> list[Tensor]:
        return [self.digest(shared.attention.features)]

    def get_export_graphs(self) -> list[ExportGraph]:
        inputs = {
            "state": torch.zeros(2, grid.ROWS, grid.COLUMNS, CHANNEL_COUNT),
            "cell": torch.arange(2),
        }
        return [ExportGraph(self.policy, inputs, ["following", "visits"])]
