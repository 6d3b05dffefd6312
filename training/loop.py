"""The training loop of every network: seeded, resumable, and keeping the best weights."""

import logging
import math
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, default_collate
from torch.utils.tensorboard import SummaryWriter

from ruap_ros.core.errors import RuapError
from ruap_ros.core.progress import track_progress
from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.encoder import Encoder
from ruap_ros.model.network import Network
from ruap_training.accelerator import get_accelerator
from ruap_training.checkpoint import CHECKPOINT_DIRECTORY, TrainingState
from ruap_training.recipes.schema import OptimizerSpec
from ruap_training.schedule import compute_rate_factor

Batch = dict[str, Tensor]
SampleKey = tuple[int, int | None]
"""An example's index, and the seed of its augmentation; None for no augmentation."""

_CHECKPOINT_INTERVAL_S = 60.0
_VALIDATION_COUNT = 5
_LOG_INTERVAL_STEPS = 10
_MAX_GRADIENT_NORM = 10.0
_MAX_WORKER_COUNT = 16
_log = logging.getLogger(__name__)


class SeededDataset(Dataset[dict[str, Any]]):
    """A data set that is indexed by `SampleKey`. It must be picklable, for the loader's workers."""

    def __len__(self) -> int:
        raise NotImplementedError


class Task(nn.Module):
    """The modules to train. `forward` returns the mean loss of a batch."""

    def compute_validation_loss(self, batch: Batch) -> Tensor:
        """Compute the mean validation loss of `batch`."""
        loss: Tensor = self(batch)
        return loss

    def render_samples(self, batch: Batch) -> Tensor | None:
        """Render `batch` for TensorBoard, as batch x height x width x RGB."""
        return None


@dataclass(frozen=True)
class StageConfig:
    """One call of `fit_task`: the location of its files, and its optimizer's settings."""

    name: str
    output_directory: Path
    key: str
    """Part of the checkpoint's filename, so that only the same run resumes from it."""
    settings: OptimizerSpec
    seed: int
    is_fine_tuning: bool = False
    """Whether the weights are trained already. They are then a candidate for the best, and the
    batch-norm statistics are frozen, since a short run on a few frames would corrupt them."""
    schedule: Callable[[int, int], float] | None = None
    """Maps the step and the step count to a factor of the peak rate; by default a cosine."""
    keep_last_weights: bool = False
    """Whether the last weights are kept, for a validation set too small to choose the best by."""
    legacy_checkpoints: Sequence[Path] = ()
    """Checkpoints of an earlier release, to resume from if the stage has none of its own."""

    @property
    def checkpoint_path(self) -> Path:
        """The file from which the stage resumes."""
        return self.output_directory / CHECKPOINT_DIRECTORY / f"{self.name}-{self.key}.safetensors"


def fit_task(
    task: Task, training: SeededDataset, validation: SeededDataset, stage: StageConfig
) -> float:
    """Train `task` in place, leave it at its lowest loss on `validation`, and return that loss.

    Raises:
        RuapError: No validation loss was finite.
    """
    accelerator = get_accelerator()
    step_count = compute_step_count(len(training), stage.settings)
    task.to(accelerator.device)
    base_optimizer = _create_optimizer(task, stage.settings)
    state = TrainingState(task, base_optimizer, stage.checkpoint_path)
    state.restore_checkpoint(stage.legacy_checkpoints)
    model, optimizer = accelerator.prepare(task, base_optimizer)
    _set_training_mode(task, stage)
    schedule = stage.schedule or partial(compute_rate_factor, warmup=stage.settings.warmup)
    keys = _sample_batch_keys(len(training), stage, range(state.step, step_count))
    batches = _load_batches(training, keys, _get_worker_count() if state.step < step_count else 0)
    with closing(_open_summary_writer(stage)) as writer:
        validate = partial(_validate_task, task, validation, stage, writer)
        if stage.is_fine_tuning and state.step == 0:
            state.update_best_weights(validate(0))
        description = f"Training {stage.name}"
        for batch in track_progress(batches, description, step_count, completed=state.step):
            torch.manual_seed(hash((stage.seed, state.step, accelerator.process_index)))
            for group in base_optimizer.param_groups:
                group["lr"] = group["peak_rate"] * schedule(state.step, step_count)
            loss = model(batch)
            optimizer.zero_grad()
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM)
            optimizer.step()
            state.step += 1
            if state.step % _LOG_INTERVAL_STEPS == 0:
                writer.add_scalar("loss/training", float(loss.detach()), state.step)
            should_validate = state.step * _VALIDATION_COUNT % step_count < _VALIDATION_COUNT
            if should_validate:
                state.update_best_weights(validate(state.step), force=stage.keep_last_weights)
            if should_validate or time.monotonic() - state.last_save_time > _CHECKPOINT_INTERVAL_S:
                state.save_checkpoint()
    if not state.best_weights:
        raise RuapError(
            f"training stage {stage.name} diverged at rate {stage.settings.rate:g}; lower the "
            "recipe's optimiser.rate"
        )
    accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    accelerator.free_memory()
    task.load_state_dict(state.best_weights)
    task.eval()
    return state.best_loss


@torch.no_grad()
def evaluate_loss(task: Task, dataset: SeededDataset, batch_size: int) -> float:
    """Compute the mean validation loss of `task` on `dataset`."""
    task.eval()
    total = 0.0
    for batch in iter_batches(dataset, batch_size):
        example_count = len(next(iter(batch.values())))
        total += float(task.compute_validation_loss(batch)) * example_count
    return total / len(dataset)


def iter_batches(dataset: SeededDataset, batch_size: int) -> Iterator[Batch]:
    """Yield every example of `dataset` once, in order and without augmentation."""
    keys: list[SampleKey] = [(index, None) for index in range(len(dataset))]
    batch_keys = [keys[start : start + batch_size] for start in range(0, len(keys), batch_size)]
    # On a CPU, starting a worker costs more than it saves on a validation set.
    worker_count = 0 if get_accelerator().device.type == "cpu" else _get_worker_count()
    return _load_batches(dataset, batch_keys, min(worker_count, len(batch_keys) - 1))


def freeze_backbone(network: Network) -> SharedBackbone | None:
    """Freeze and return the shared backbone of `network`, or return None if it has none.

    `fit_task` then changes neither its weights nor its batch-norm statistics, so training one
    head leaves the outputs of the others as they are.
    """
    encoder = network.attention.encoder
    return encoder.requires_grad_(False) if isinstance(encoder, SharedBackbone) else None


def compute_step_count(example_count: int, settings: OptimizerSpec) -> int:
    """Compute the steps of `settings.epochs` over `example_count` examples, within its bounds."""
    examples_per_step = settings.batch * get_accelerator().num_processes
    step_count = max(
        math.ceil(settings.epochs * example_count / examples_per_step), settings.min_steps
    )
    return min(step_count, settings.max_steps or step_count)


def _sample_batch_keys(
    example_count: int, stage: StageConfig, steps: range
) -> Iterator[list[SampleKey]]:
    """Yield this process's batches. They depend on the step alone, so a resumed run is exact."""
    accelerator = get_accelerator()
    batch_size = stage.settings.batch
    epoch = -1
    order = np.zeros(0, int)
    for step in steps:
        start = (step * accelerator.num_processes + accelerator.process_index) * batch_size
        keys: list[SampleKey] = []
        for position in range(start, start + batch_size):
            if position // example_count != epoch:
                epoch = position // example_count
                order = np.random.default_rng([stage.seed, epoch]).permutation(example_count)
            keys.append((int(order[position % example_count]), stage.seed << 40 | position))
        yield keys


def _get_worker_count() -> int:
    """Return the loader's worker count. On a CPU it is 1 only if training leaves a core free."""
    accelerator = get_accelerator()
    core_count = os.cpu_count() or 1
    if accelerator.device.type == "cpu":
        return int(core_count > torch.get_num_threads() * accelerator.num_processes)
    return min(_MAX_WORKER_COUNT, core_count)


def _initialize_worker(_worker_index: int) -> None:
    cv2.setNumThreads(1)
    threading.Thread(target=_wait_for_parent_and_exit, daemon=True).start()


def _wait_for_parent_and_exit() -> None:
    """End this worker if training is killed. Torch watches only the fork server, which survives."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _load_batches(
    dataset: SeededDataset, batch_keys: Iterable[list[SampleKey]], worker_count: int
) -> Iterator[Batch]:
    device = get_accelerator().device
    # Otherwise each worker that the fork server starts would import torch again.
    multiprocessing.set_forkserver_preload([__name__])
    loader = DataLoader(
        dataset,
        batch_sampler=batch_keys,
        num_workers=worker_count,
        worker_init_fn=_initialize_worker,
        generator=torch.Generator(),
        pin_memory=device.type == "cuda",
    )
    for batch in loader:
        yield {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}


def _create_optimizer(task: Task, settings: OptimizerSpec) -> torch.optim.Optimizer:
    """Group the parameters by rate and weight decay. An `encoder_rate` of 0 freezes encoders."""
    encoders = (one for one in task.modules() if isinstance(one, Encoder | SharedBackbone))
    encoder_parameters = {parameter for encoder in encoders for parameter in encoder.parameters()}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in task.parameters():
        factor = settings.encoder_rate if parameter in encoder_parameters else 1.0
        if factor == 0:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            weight_decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((settings.rate * factor, weight_decay), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_rate": rate, "weight_decay": weight_decay}
            for (rate, weight_decay), parameters in groups.items()
        ],
        fused=True,
    )


def _set_training_mode(task: Task, stage: StageConfig) -> None:
    """Enable training mode, except for batch norm that is frozen or being fine-tuned."""
    task.train()
    for module in task.modules():
        if isinstance(module, nn.BatchNorm2d):
            is_frozen = module.affine and not module.weight.requires_grad
            module.train(not is_frozen and not stage.is_fine_tuning)


def _open_summary_writer(stage: StageConfig) -> SummaryWriter:
    accelerator = get_accelerator()
    directory = stage.output_directory / "tensorboard" / stage.name
    if not accelerator.is_main_process:
        directory /= str(accelerator.process_index)
    return SummaryWriter(str(directory))


@torch.no_grad()
def _validate_task(
    task: Task, validation: SeededDataset, stage: StageConfig, writer: SummaryWriter, step: int
) -> float:
    loss = evaluate_loss(task, validation, stage.settings.batch)
    examples = [validation[index, None] for index in range(min(8, len(validation)))]
    device = get_accelerator().device
    batch = {name: tensor.to(device) for name, tensor in default_collate(examples).items()}
    if (images := task.render_samples(batch)) is not None:
        writer.add_images("samples", images, step, dataformats="NHWC")
    writer.add_scalar("loss/validation", loss, step)
    _log.info("%s: validation loss %.4f at step %d", stage.name, loss, step)
    _set_training_mode(task, stage)
    return loss
