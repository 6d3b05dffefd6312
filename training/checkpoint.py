"""The state of a training stage, saved so that an interrupted run resumes exactly."""

import logging
import math
import os
import time
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ruap_ros.core.files import write_atomically
from ruap_training.accelerator import get_accelerator
from ruap_training.migrations import CHECKPOINT_METADATA, select_legacy_checkpoint

CHECKPOINT_DIRECTORY = "checkpoints"
_log = logging.getLogger(__name__)


class TrainingState:
    """The task's weights, its best weights, the optimizer's moments and the step.

    They are saved as one safetensors file at `path`. The previous file is kept beside it.
    """

    def __init__(self, task: nn.Module, optimizer: torch.optim.Optimizer, path: Path) -> None:
        self._task = task
        self._optimizer = optimizer
        self._path = path
        self._previous_path = path.with_name(f"before-{path.name}")
        self.step = 0
        self.best_loss = math.inf
        self.best_weights: dict[str, Tensor] = {}
        self.last_save_time = time.monotonic()

    def restore_checkpoint(self, legacy_paths: Iterable[Path] = ()) -> None:
        """Restore the newest intact checkpoint or, without one, a fitting one of `legacy_paths`."""
        for path in filter(Path.exists, (self._path, self._previous_path)):
            try:
                tensors = load_file(path)
            except SafetensorError:
                _log.warning("checkpoint %s is truncated, so an earlier state is used", path)
                path.unlink(missing_ok=True)
            else:
                self._load_tensors(tensors)
                return
        parameters = [one for group in self._optimizer.param_groups for one in group["params"]]
        if found := select_legacy_checkpoint(legacy_paths, self._task.state_dict(), parameters):
            self._load_tensors(load_file(found))

    def update_best_weights(self, loss: float, *, force: bool = False) -> None:
        """Keep the current weights if `loss` is the lowest so far or, with `force`, is finite."""
        if loss < (math.inf if force else self.best_loss):
            self.best_loss = loss
            self.best_weights = {
                name: tensor.detach().clone() for name, tensor in self._task.state_dict().items()
            }

    def save_checkpoint(self) -> None:
        """Write the checkpoint atomically, from the main process."""
        self.last_save_time = time.monotonic()
        if not get_accelerator().is_main_process:
            return
        progress = torch.tensor([self.step, self.best_loss], dtype=torch.float64)
        sections = {
            "task": self._task.state_dict(),
            "best": self.best_weights,
            "run": {"progress": progress},
            **self._optimizer.state_dict()["state"],
        }
        tensors = {
            f"{section}/{name}": tensor.cpu().contiguous()
            for section, section_tensors in sections.items()
            for name, tensor in section_tensors.items()
        }
        with write_atomically(self._path) as staged:
            # Unlike `save_file`, this reports a full disk as an OSError.
            with staged.open("wb") as file:
                file.write(save(tensors, CHECKPOINT_METADATA))
                file.flush()
                os.fsync(file.fileno())
            if self._path.exists():
                self._path.replace(self._previous_path)

    def _load_tensors(self, tensors: dict[str, Tensor]) -> None:
        sections: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            section, name = key.split("/", 1)
            sections.setdefault(section, {})[name] = tensor
        self._task.load_state_dict(sections.pop("task"))
        self.best_weights = sections.pop("best", {})
        step, self.best_loss = sections.pop("run")["progress"].tolist()
        self.step = int(step)
        moments = {int(index): values for index, values in sections.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        _log.info("resuming from step %d", self.step)
