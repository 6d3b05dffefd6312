"""The inverse reinforcement learning itself."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch

from ruap_ros.model.heads.medirl import grid
from ruap_ros.model.heads.medirl.network import Policy, SoftValueIteration
from ruap_ros.model.heads.medirl.planes import CHANNEL_COUNT, PLANES
from ruap_ros.model.heads.medirl.spec import MedirlSpec
from ruap_training.evaluation.scanpaths import fit_baseline
from ruap_training.medirl.dataset import PATH_END, sample_scanpath
from ruap_training.medirl.task import (
    RewardTask,
    compute_negative_log_likelihood,
    compute_paper_rate_factor,
)


def make_random_reward(cells):
    return torch.randn(1, cells, cells, generator=torch.Generator().manual_seed(0)).double()


def test_gradient_is_expected_minus_demonstrated_visits():
    """The expectation is over every path, each as likely as the exponential of its reward."""
    reward = make_random_reward(4).requires_grad_()
    demonstration = (2, 0, 3, 3)
    compute_negative_log_likelihood(
        SoftValueIteration(reward, 3, 1.0), torch.tensor([demonstration]), 1.0
    ).backward()

    def count_visits(path):
        counts = np.zeros((4, 4))
        np.add.at(counts, (path[:-1], path[1:]), 1)
        return counts

    all_visits = np.array([count_visits((2, *rest)) for rest in product(range(4), repeat=3)])
    odds = np.exp((all_visits * reward.detach().numpy()).sum((1, 2)))
    expected = np.average(all_visits, 0, odds)
    np.testing.assert_allclose(reward.grad[0], expected - count_visits(demonstration), atol=1e-9)


def test_with_a_discount_each_steps_visits_are_weighted_by_it():
    reward = make_random_reward(5).requires_grad_()
    demonstration = (1, 4, 0, 2)
    discount = 0.98
    values = SoftValueIteration(reward, 3, discount)
    compute_negative_log_likelihood(values, torch.tensor([demonstration]), discount).backward()

    value = np.zeros(5)
    policies = []
    for _ in range(3):
        quality = reward.detach().numpy()[0] + discount * value
        value = np.log(np.exp(quality).sum(1))
        policies.insert(0, np.exp(quality - value[:, None]))
    distribution = np.eye(5)[1]
    expected = np.zeros((5, 5))
    reached = []
    for step, (policy, move) in enumerate(zip(policies, pairwise(demonstration), strict=True)):
        expected += discount**step * distribution[:, None] * policy
        expected[move] -= discount**step
        distribution = distribution @ policy
        reached.append(distribution)
    np.testing.assert_allclose(reward.grad[0], expected, atol=1e-7)
    np.testing.assert_allclose(
        values.compute_visitation(torch.eye(5)[1:2].double())[0].detach(), reached
    )


def test_path_that_ends_early_counts_only_its_own_moves():
    values = SoftValueIteration(make_random_reward(4), 3, 0.98)
    first = -values.compute_log_policy(torch.tensor([[2, 1, 0, 0]]))[0, 0]
    assert (
        compute_negative_log_likelihood(values, torch.tensor([[2, 1, PATH_END, PATH_END]]), 0.98)
        == first
    )


@pytest.mark.slow
def test_reward_task_recovers_a_planted_reward():
    torch.manual_seed(0)
    spec = MedirlSpec(horizon=2)
    rightward = torch.from_numpy(grid.MOVES.index("right") == grid.MOVE_INDEX)

    def sample_world(count):
        """Sample states whose reward favours people, short saccades and moves to the right."""
        state = torch.zeros(count, grid.ROWS, grid.COLUMNS, CHANNEL_COUNT)
        people = (torch.rand(count, grid.ROWS, grid.COLUMNS) < 0.06).float()
        state[..., PLANES["instances"].start + 1] = people
        reward = (
            3 * people.flatten(1)[:, None] - 0.4 * torch.from_numpy(grid.CELL_DISTANCE) + rightward
        )
        return state, SoftValueIteration(reward, spec.horizon, spec.discount)

    def sample_paths(values, count):
        path = torch.randint(grid.CELL_COUNT, (count, spec.horizon + 1))
        rows = torch.arange(count)
        for step in range(spec.horizon):
            ahead, _ = values._steps[step]
            path[:, step + 1] = torch.multinomial(
                values._odds[rows, path[:, step]] * ahead.exp(), 1
            )[:, 0]
        return path

    task = RewardTask(Policy(spec))
    optimizer = torch.optim.Adam(task.parameters(), 0.004)
    for _ in range(150):
        state, values = sample_world(16)
        optimizer.zero_grad()
        task({"state": state, "path": sample_paths(values, 16)}).backward()
        optimizer.step()
    state, values = sample_world(32)
    cell = torch.randint(grid.CELL_COUNT, (32,))
    planted = values.compute_visitation(torch.eye(grid.CELL_COUNT)[cell])[:, 0].log()
    learned = task.policy.eval()(state, cell)[0].detach().log()
    assert np.corrcoef(planted.ravel(), learned.ravel())[0, 1] > 0.9
    assert (planted.exp() * (planted - learned)).sum(1).mean() < 0.15


def test_reward_network_has_the_papers_widths():
    layers = [m for m in Policy(MedirlSpec()).modules() if isinstance(m, torch.nn.Conv2d)]
    assert [layer.out_channels for layer in layers] == [52, 34, 20, 20, 7]


def test_schedule_is_the_papers():
    rates = [
        5e-4 * compute_paper_rate_factor(epoch, 30) for epoch in (0, 5, 10, 20, 21, 23, 24, 27)
    ]
    quarter = 1.25e-4
    assert rates == pytest.approx(
        [1.5e-4, 3.25e-4, 5e-4, 5e-4, quarter, quarter, quarter / 4, quarter / 16]
    )


def test_sampled_scanpaths_follow_the_map_with_shorter_saccades_than_chance():
    fractions = np.exp(-grid.CELL_DISTANCE[70] / 2) + np.exp(-grid.CELL_DISTANCE[30])
    fractions /= fractions.sum()
    path = np.array(sample_scanpath(fractions, 30000, np.random.default_rng(0)))
    assert np.abs(np.bincount(path, minlength=grid.CELL_COUNT) / len(path) - fractions).sum() < 0.08
    assert grid.CELL_DISTANCE[path[:-1], path[1:]].mean() < 0.8 * (
        fractions @ grid.CELL_DISTANCE @ fractions
    )


@pytest.mark.slow
def test_each_baseline_finds_what_it_can_know_and_no_more():
    short = np.exp(-grid.CELL_DISTANCE.astype(float))
    short /= short.sum(1, keepdims=True)
    np.testing.assert_allclose(np.exp(fit_baseline(100 * short, 0, 1)), short, atol=1e-3)
    central = np.exp(fit_baseline(100 * short, 1, 0))
    np.testing.assert_allclose(central[0], central[77])
