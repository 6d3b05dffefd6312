"""Run tasks on a Ray cluster, with one `Worker` and so one `Predictor` in each actor."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from ruap_ros.batch.worker import Worker, WorkerConfig
from ruap_ros.core.errors import RuapError, to_single_line
from ruap_ros.core.process import configure_process
from ruap_ros.core.progress import track_progress

T = TypeVar("T")
R = TypeVar("R")
_MAX_ATTEMPT_COUNT = 3
_START_TIMEOUT_S = 120.0
_MAX_ACTORS_PER_GPU = 4
"""Decoding takes longer than the network does on a GPU, so several actors share each."""
_log = logging.getLogger(__name__)


class _WarningCollector(logging.Handler):
    """Keeps a worker's warnings, for the driver to print."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class _RuapWorker:
    """The actor. Paths are relative to `working_directory`, as they are in the driver."""

    def __init__(self, config: WorkerConfig, working_directory: Path) -> None:
        configure_process()
        # Absolute paths need no working directory, and the worker names a path that it cannot see.
        with suppress(OSError):
            os.chdir(working_directory)
        self._worker = Worker(config, is_remote=True)
        self._warnings = _WarningCollector()
        logging.getLogger("ruap_ros").addHandler(self._warnings)

    def call_function(self, function: Callable[..., R], *arguments: Any) -> tuple[R, list[str]]:
        """Return `function(worker, *arguments)`, and the warnings that it logged."""
        self._warnings.messages = []
        return function(self._worker, *arguments), self._warnings.messages


@dataclass(frozen=True)
class _Actor:
    handle: Any
    gpu_fraction: float


@dataclass
class _Call:
    item: Any
    attempt_count: int = 0


def plan_actors(nodes: Sequence[Mapping[str, float]], backend: str) -> list[float]:
    """Return the fraction of a GPU for each actor, GPU actors first. Each also takes one CPU.

    `nodes` holds each node's resources. With `backend` auto, nodes with no GPU get CPU actors.
    """
    gpu_fractions = []
    for resources in nodes:
        cpu_count = int(resources.get("CPU", 0))
        gpu_count = 0 if backend == "cpu" else int(resources.get("GPU", 0))
        if gpu_count:
            actors_per_gpu = min(max(cpu_count // gpu_count, 1), _MAX_ACTORS_PER_GPU)
            gpu_fractions += [1 / actors_per_gpu] * min(actors_per_gpu * gpu_count, cpu_count)
        elif backend in ("auto", "cpu"):
            gpu_fractions += [0.0] * cpu_count
    return sorted(gpu_fractions, reverse=True)


class RayExecutor:
    """Gives each idle actor one call at a time. Ray must be connected."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._actor_class: Any = ray.remote(_RuapWorker)
        self._idle_actors: list[_Actor] = []
        self._starting_actors: dict[Any, _Actor] = {}
        self._actor_handles: list[Any] = []
        self._failed_start_count = 0
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._unstarted_actors = deque(plan_actors(nodes, config.settings.backend))
        if not self._unstarted_actors:
            raise RuapError(
                f"the Ray cluster has no CPU or GPU for --backend {config.settings.backend}; add "
                "a node, or choose another --backend"
            )
        self._max_failed_start_count = _MAX_ATTEMPT_COUNT * len(self._unstarted_actors)

    def map_unordered(
        self, function: Callable[[Worker, T], R], items: Sequence[T], label: str
    ) -> Iterator[tuple[T, R]]:
        """Yield each of `items` with `function(worker, item)`, as the calls finish.

        The call of a lost actor is repeated on another. `label` names the progress bar.
        """
        return track_progress(self._run_calls(function, items), label, len(items))

    def stop_actors(self) -> None:
        """Kill every actor, so that none goes on writing after an error."""
        for handle in self._actor_handles:
            ray.kill(handle)

    def _run_calls(
        self, function: Callable[[Worker, T], R], items: Sequence[T]
    ) -> Iterator[tuple[T, R]]:
        queue = deque(map(_Call, items))
        running: dict[Any, tuple[_Actor, _Call]] = {}
        while queue or running:
            while queue and self._idle_actors:
                actor = self._idle_actors.pop()
                call = queue.popleft()
                running[actor.handle.call_function.remote(function, call.item)] = actor, call
            while self._unstarted_actors and len(self._starting_actors) < len(queue):
                self._start_actor(self._unstarted_actors.popleft())
            reference = self._wait_for_reference(list(running))
            if reference in self._starting_actors:
                self._finish_start(reference)
                continue
            actor, call = running.pop(reference)
            try:
                result = _get_result(reference)
            except RayError as error:
                self._replace_actor(actor)
                _count_lost_call(call, error)
                queue.appendleft(call)
            else:
                self._idle_actors.append(actor)
                yield call.item, result

    def _start_actor(self, gpu_fraction: float) -> None:
        options = self._actor_class.options(num_cpus=1, num_gpus=gpu_fraction)
        handle = options.remote(self._config, Path.cwd())
        self._actor_handles.append(handle)
        reference = handle.call_function.remote(Worker.check_environment)
        self._starting_actors[reference] = _Actor(handle, gpu_fraction)

    def _finish_start(self, reference: Any) -> None:
        actor = self._starting_actors.pop(reference)
        try:
            _get_result(reference)
        except RayError as error:
            self._failed_start_count += 1
            if self._failed_start_count >= self._max_failed_start_count:
                raise RuapError(
                    f"the Ray workers do not start: {_describe_error(error)}; install the same "
                    "ruap_ros on every node"
                ) from error
            self._replace_actor(actor)
        else:
            self._idle_actors.append(actor)

    def _replace_actor(self, actor: _Actor) -> None:
        """Plan a new actor. If the node is gone, that never starts, and so never gets a call."""
        ray.kill(actor.handle)
        self._unstarted_actors.append(actor.gpu_fraction)

    def _wait_for_reference(self, running: list[Any]) -> Any:
        timeout = None if running else _START_TIMEOUT_S
        ready, _ = ray.wait([*running, *self._starting_actors], timeout=timeout)
        if not ready:
            raise RuapError(
                f"no Ray worker has started in {_START_TIMEOUT_S:g} s; check `ray status` for free "
                "CPUs, then run the same command again to resume"
            )
        return ready[0]


def _get_result(reference: Any) -> Any:
    """Return a call's value and log its warnings. Raise its error, or RayError if it is lost."""
    try:
        result, warnings = ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, RayError):
            raise
        if isinstance(error.cause, RuapError | OSError):
            raise error.cause from None
        raise RuntimeError("a task failed on a Ray worker") from error
    for warning in warnings:
        _log.warning("%s", warning)
    return result


def _count_lost_call(call: _Call, error: RayError) -> None:
    call.attempt_count += 1
    if call.attempt_count >= _MAX_ATTEMPT_COUNT:
        raise RuapError(
            f"{call.attempt_count} Ray workers were lost on {_describe_item(call.item)}: "
            f"{_describe_error(error)}; check the nodes' memory, then run the same command again"
        ) from error
    _log.warning("a Ray worker was lost; %s runs again", _describe_item(call.item))


def _describe_error(error: RayError) -> str:
    """Return the last line of `error`, which follows any remote traceback."""
    return to_single_line(str(error).strip().rpartition("\n")[2])


def _describe_item(item: Any) -> str:
    """Return the name of a task, or the first of a recording's files."""
    return str(item[0] if isinstance(item, tuple) else item)
