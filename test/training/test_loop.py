import multiprocessing
import resource
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.regression import LineDataset
from torch import nn

from ruap_ros.model.encoder import Encoder
from ruap_training import loop
from ruap_training.recipes.load import load_recipe
from ruap_training.schedule import compute_rate_factor


class RegressionTask(loop.Task):
    def __init__(self, interrupt_at=None, width=8):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(1, width), nn.Dropout(0.1), nn.Linear(width, 1))
        self.step_count = 0
        self._interrupt_at = interrupt_at

    def forward(self, batch):
        if self.step_count == self._interrupt_at:
            raise KeyboardInterrupt
        self.step_count += 1
        return self.compute_validation_loss(batch)

    def compute_validation_loss(self, batch):
        return (self.layers(batch["x"]) - batch["y"]).square().mean()


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_get_worker_count", lambda: 0)
    recipe = load_recipe("default", optimiser={"min_steps": 50, "batch": 4, "rate": 0.05})
    return loop.StageConfig("line", tmp_path, "key", recipe.optimiser, seed=1)


def fit_line(stage, **task_options):
    task = RegressionTask(**task_options)
    assert loop.fit_task(task, LineDataset(), LineDataset(), stage) < 0.2
    return task


def interrupt_training(stage):
    """Stop after 27 steps, which leaves the checkpoints of steps 10 and 20."""
    with pytest.raises(KeyboardInterrupt):
        fit_line(stage, interrupt_at=27)


def assert_same_as_uninterrupted(task, stage):
    expected = fit_line(replace(stage, output_directory=stage.output_directory / "other"))
    torch.testing.assert_close(task.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_fit_task_resumes_to_exactly_the_same_weights(stage):
    interrupt_training(stage)
    resumed = fit_line(stage)
    assert resumed.step_count == 30
    assert_same_as_uninterrupted(resumed, stage)


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["forkserver", "spawn"])
def test_fit_task_resumes_with_workers_of_any_start_method(stage, monkeypatch, start_method):
    interrupt_training(stage)
    with monkeypatch.context() as patch:
        context = multiprocessing.get_context(start_method)
        loader_class = loop.DataLoader

        def create_loader(*arguments, num_workers, **options):
            options |= {"multiprocessing_context": context} if num_workers else {}
            return loader_class(*arguments, num_workers=num_workers, **options)

        patch.setattr(loop, "_get_worker_count", lambda: 1)
        patch.setattr(loop, "DataLoader", create_loader)
        resumed = fit_line(stage)
    assert_same_as_uninterrupted(resumed, stage)


@pytest.mark.parametrize(
    ("pattern", "kept_fraction", "expected_step_count"),
    [("line-*", 0, 40), ("line-*", 0.5, 40), ("*", 0, 50)],
)
@pytest.mark.slow
def test_fit_task_falls_back_from_a_truncated_checkpoint(
    stage, pattern, kept_fraction, expected_step_count
):
    interrupt_training(stage)
    for path in stage.checkpoint_path.parent.glob(pattern):
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    resumed = fit_line(stage)
    assert resumed.step_count == expected_step_count
    assert_same_as_uninterrupted(resumed, stage)


@pytest.mark.parametrize(("width", "expected_step_count"), [(8, 30), (9, 50)])
def test_fit_task_resumes_a_legacy_checkpoint_only_if_its_shapes_fit(
    stage, tmp_path, width, expected_step_count
):
    interrupt_training(stage)
    save_file(load_file(stage.checkpoint_path), tmp_path / "legacy")
    stage = replace(stage, key="new", legacy_checkpoints=[tmp_path / "legacy"])
    assert fit_line(stage, width=width).step_count == expected_step_count


def test_fit_task_raises_an_os_error_if_a_checkpoint_cannot_be_written(stage):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    state = loop.TrainingState(
        task := nn.Linear(64, 64), torch.optim.AdamW(task.parameters()), stage.checkpoint_path
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            state.save_checkpoint()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(stage.checkpoint_path.parent.iterdir()) == []


def test_optimizer_gives_encoder_modules_their_rate_under_any_attribute_name(stage):
    task = loop.Task()
    task.trunk = Encoder("test_resnet", "layer1")
    task.head = nn.ModuleDict({"encoder": nn.Linear(1, 1)})
    optimizer = loop._create_optimizer(task, stage.settings)
    rates = {one: group["peak_rate"] for group in optimizer.param_groups for one in group["params"]}
    assert {rates[parameter] for parameter in task.trunk.parameters()} == {0.025}
    assert {rates[parameter] for parameter in task.head.parameters()} == {0.05}


def test_rate_factor_warms_up_and_then_follows_a_cosine():
    factors = map(partial(compute_rate_factor, step_count=100, warmup=0.2), (0, 20, 60, 100))
    np.testing.assert_allclose(list(factors), [1e-3, 1, 0.5, 0], atol=1e-9)
