"""Thread helpers. Each thread inherits its caller's `contextvars`, and so its skip report."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_MAX_THREADS = 8
"""More threads only wait for the GIL, and hold frames in memory while they do."""


def get_thread_count() -> int:
    """Return the number of cores that this process may use, up to _MAX_THREADS."""
    return min(len(os.sched_getaffinity(0)), _MAX_THREADS)


def prefetch_items(items: Iterable[T], buffer_size: int = 4) -> Iterator[T]:
    """Yield `items` in order, while a thread produces up to `buffer_size` of them in advance.

    An exception in the producer is raised in the consumer.
    """
    wrapped_items = ((item,) for item in items)
    context = copy_context()

    def fetch_next() -> tuple[T] | None:
        return context.run(lambda: next(wrapped_items, None))

    with ThreadPoolExecutor(1, "prefetch") as pool:
        pending = deque(pool.submit(fetch_next) for _ in range(buffer_size))
        while wrapped := pending.popleft().result():
            pending.append(pool.submit(fetch_next))
            yield wrapped[0]


def map_ordered(
    function: Callable[[T], R], items: Iterable[T], thread_count: int | None = None
) -> Iterator[tuple[T, Future[R]]]:
    """Yield each of `items` in order, with a future of `function(item)` from a thread pool.

    `thread_count` defaults to `get_thread_count()`.
    """
    thread_count = thread_count or get_thread_count()
    pending: deque[tuple[T, Future[R]]] = deque()
    with ThreadPoolExecutor(thread_count, "parallel") as pool:
        for item in items:
            pending.append((item, pool.submit(copy_context().run, function, item)))
            if len(pending) > 2 * thread_count:
                yield pending.popleft()
        yield from pending
