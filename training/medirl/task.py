"""The maximum-entropy loss, and the paper's schedule."""

import torch
from torch import Tensor

from ruap_ros.model.heads.medirl.network import Policy, SoftValueIteration
from ruap_training.loop import Batch, Task
from ruap_training.medirl.dataset import PATH_END

_EPOCHS = 30


def compute_paper_rate_factor(step: int, step_count: int) -> float:
    """Compute the factor of the peak rate, with `step_count` taken as the paper's 30 epochs.

    It rises from 0.3 over 10 epochs. From epoch 21 it falls to a quarter every 3 epochs.
    """
    epoch = _EPOCHS * step / step_count
    return min(0.3 + 0.07 * epoch, 1.0) * float(0.25 ** max(0, (epoch - 18) // 3))


def compute_negative_log_likelihood(
    values: SoftValueIteration, paths: Tensor, discount: float
) -> Tensor:
    """Compute the discounted negative log policy of each of batch x cell `paths`.

    Its gradient in the reward is the expected minus the demonstrated visits, discounted alike.
    """
    weights = discount ** torch.arange(paths.shape[1] - 1, device=paths.device)
    is_move = paths[:, 1:] != PATH_END
    return -(values.compute_log_policy(paths.clamp_min(0)) * weights * is_move).sum(1)


class RewardTask(Task):
    """Maximum-entropy inverse reinforcement learning: a move's mean negative log-likelihood."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, batch: Batch) -> Tensor:
        spec = self.policy.spec
        # Sums of rewards differ by less than half precision resolves.
        with torch.autocast(batch["state"].device.type, enabled=False):
            values = self.policy.solve_values(batch["state"])
        losses = compute_negative_log_likelihood(values, batch["path"], spec.discount)
        return losses.mean() / spec.horizon
