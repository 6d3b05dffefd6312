"""Where tasks run: in this process, or on a Ray cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

from ruap_ros.batch.worker import Worker, WorkerConfig
from ruap_ros.predictor import Predictor

T = TypeVar("T")
R = TypeVar("R")


class Executor(Protocol):
    """Calls methods of workers."""

    def map_unordered(
        self, function: Callable[[Worker, T], R], items: Sequence[T], label: str
    ) -> Iterator[tuple[T, R]]:
        """Yield each of `items` with `function(worker, item)`. `label` names the step."""


class LocalExecutor:
    """Runs every call in this process, in order."""

    def __init__(self, config: WorkerConfig, predictor: Predictor | None) -> None:
        self._worker = Worker(config, is_remote=False, predictor=predictor)

    def map_unordered(
        self, function: Callable[[Worker, T], R], items: Sequence[T], label: str
    ) -> Iterator[tuple[T, R]]:
        """Yield each of `items` with `function(worker, item)`. Each task shows its own progress."""
        for item in items:
            yield item, function(self._worker, item)


@contextmanager
def open_executor(
    config: WorkerConfig, ray_address: str | None, predictor: Predictor | None
) -> Iterator[Executor]:
    """Yield an executor on the Ray cluster at `ray_address`, or a local one if that is None.

    The local one uses `predictor`, if it is given.
    """
    if ray_address is None:
        yield LocalExecutor(config, predictor)
        return
    from ruap_ros.batch.ray_cluster import connect_to_cluster

    with connect_to_cluster(ray_address):
        from ruap_ros.batch.ray_executor import RayExecutor

        executor = RayExecutor(config)
        try:
            yield executor
        finally:
            executor.stop_actors()
