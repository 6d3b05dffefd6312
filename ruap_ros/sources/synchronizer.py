"""The time synchronizer: matching one stream's items to another stream's times.

All times are integer nanoseconds. Two items are compared by their header stamps if both have one,
and otherwise by their receive times. A stamp of zero or None means that there is none.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from ruap_ros.core.frame import SECOND

_MAX_REORDERING = SECOND // 2
"""A stamp that goes back further than this is a clock jump, and not a late message."""


class Stamped(Protocol):
    """An item with a header stamp and a receive time."""

    @property
    def stamp(self) -> int | None: ...

    @property
    def received(self) -> int | None: ...


T = TypeVar("T")
A = TypeVar("A", bound=Stamped)
B = TypeVar("B", bound=Stamped)


class Times(NamedTuple):
    """The times of one item or query."""

    stamp: int | None
    received: int | None = None


@dataclass(frozen=True)
class Match(Generic[T]):
    """A buffered item. `offset` is its time minus the query's."""

    value: T
    stamp: int
    offset: int


def compute_offset(item: Stamped, query: Stamped) -> int:
    """Return the time of `item` minus that of `query`, on the best clock that both have."""
    if (item.stamp and query.stamp) or item.received is None or query.received is None:
        return (item.stamp or 0) - (query.stamp or 0)
    return item.received - query.received


def _compute_distance(item: Stamped, query: Stamped) -> tuple[int, int]:
    """Return a sort key for nearness, in which the receive time breaks ties of equal stamps."""
    if item.received is None or query.received is None:
        return abs(compute_offset(item, query)), 0
    return abs(compute_offset(item, query)), abs(item.received - query.received)


class TimeSynchronizer(Generic[T]):
    """A buffer of the latest `capacity` items of one stream, searchable by time.

    `tolerance` is the default for the largest offset of a match. Not thread-safe.
    """

    def __init__(self, tolerance: int, capacity: int = 256) -> None:
        self.tolerance = tolerance
        self._capacity = capacity
        self._stamps: list[int] = []
        self._items: list[tuple[Times, T]] = []

    def __len__(self) -> int:
        return len(self._items)

    @property
    def oldest_stamp(self) -> int | None:
        return self._stamps[0] if self._stamps else None

    @property
    def newest_stamp(self) -> int | None:
        return self._stamps[-1] if self._stamps else None

    def reset(self) -> None:
        """Discard all items."""
        self._stamps.clear()
        self._items.clear()

    def add_item(self, value: T, stamp: int | None, received: int | None = None) -> None:
        """Buffer `value`. If `stamp` shows that the clock jumped back, reset the buffer first."""
        stamp = stamp or 0
        if self._stamps and stamp < self._stamps[-1] - _MAX_REORDERING:
            self.reset()
        index = bisect_right(self._stamps, stamp)
        self._stamps.insert(index, stamp)
        self._items.insert(index, (Times(stamp, received), value))
        if len(self._items) > self._capacity:
            del self._stamps[0], self._items[0]

    def find_within(
        self, stamp: int | None, received: int | None = None, tolerance: int | None = None
    ) -> list[Match[T]]:
        """Return the items within `tolerance` of `stamp` or `received`, oldest first."""
        query = Times(stamp, received)
        return [_create_match(*item, query) for item in self._select_items(query, tolerance)]

    def find_nearest(
        self, stamp: int | None, received: int | None = None, tolerance: int | None = None
    ) -> Match[T] | None:
        """Return the nearest of the items that `find_within` returns; the later one on a tie."""
        query = Times(stamp, received)
        items = self._select_items(query, tolerance)
        if not items:
            return None
        nearest = min(reversed(items), key=lambda item: _compute_distance(item[0], query))
        return _create_match(*nearest, query)

    def _select_items(self, query: Times, tolerance: int | None) -> list[tuple[Times, T]]:
        if tolerance is None:
            tolerance = self.tolerance
        if query.stamp and self.oldest_stamp:
            start = bisect_left(self._stamps, query.stamp - tolerance)
            end = bisect_right(self._stamps, query.stamp + tolerance)
            return self._items[start:end]
        return [item for item in self._items if abs(compute_offset(item[0], query)) <= tolerance]


def _create_match(times: Times, value: T, query: Times) -> Match[T]:
    return Match(value, times.stamp or 0, compute_offset(times, query))


def interpolate_value(
    synchronizer: TimeSynchronizer[float], stamp: int | None, received: int | None = None
) -> float | None:
    """Interpolate linearly between the items around the query's `stamp` or `received`.

    With items on one side only, return the nearest. With none within the tolerance, return None.
    """
    matches = synchronizer.find_within(stamp, received)
    before = next((match for match in reversed(matches) if match.offset <= 0), None)
    after = next((match for match in matches if match.offset > 0), None)
    if before and after:
        weight = before.offset / (before.offset - after.offset)
        return before.value + weight * (after.value - before.value)
    nearest = before or after
    return nearest.value if nearest else None


def pair_by_time(
    items: Iterable[A], others: Iterator[B], tolerance: int
) -> Iterator[tuple[A, B | None]]:
    """Yield each of `items` with the nearest of `others` within `tolerance`, or with None.

    Both streams are in recorded order. At most two of `others` are held in memory.
    """
    current = next(others, None)
    following = next(others, None)
    previous_stamp = 0
    has_jumped = False
    for item in items:
        if item.stamp:
            has_jumped = has_jumped or item.stamp < previous_stamp
            previous_stamp = item.stamp
        while current is not None and following is not None:
            is_nearer = _compute_distance(following, item) <= _compute_distance(current, item)
            if not is_nearer and not (has_jumped and _is_before_clock_jump(current, item)):
                break
            current = following
            following = next(others, None)
        is_match = current is not None and abs(compute_offset(current, item)) <= tolerance
        yield item, current if is_match else None


def _is_before_clock_jump(other: Stamped, item: Stamped) -> bool:
    """Return True if `other` is stamped well after `item`, but was received before it."""
    was_received_first = (other.received or 0) <= (item.received or 0)
    return was_received_first and compute_offset(other, item) > _MAX_REORDERING
