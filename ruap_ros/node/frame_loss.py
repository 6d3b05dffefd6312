"""Counting the frames that a camera sent and the node never received."""

from collections import deque

from ruap_ros.core.frame import SECOND

_INTERVAL_WINDOW = 16
_MAX_JITTER = 0.2
"""As a fraction of the frame period."""
_MAX_STAMP_GAP = SECOND
"""A longer gap is a pause or a clock jump."""


class LostFrameCounter:
    """Combines the middleware's message-lost events with gaps in the received stream.

    Several middlewares never raise that event for images. Gaps are found in the publisher's
    sequence numbers or, where the middleware has none, in the stamps of a fixed-rate camera.
    """

    def __init__(self) -> None:
        self._event_total = 0
        self._gap_total = 0
        self._reported_total = 0
        self._pending_gap_count = 0
        self._publisher_ids: frozenset[bytes] = frozenset()
        self._last_sequence_number: int | None = None
        self._last_stamp: int | None = None
        self._intervals: deque[int] = deque(maxlen=_INTERVAL_WINDOW)

    def reset(self) -> None:
        """Discard the stream's history, so that no gap spans this call."""
        self._pending_gap_count = 0
        self._last_sequence_number = None
        self._last_stamp = None
        self._intervals.clear()

    def add_loss_event(self, count: int) -> None:
        """Record that the middleware reported `count` lost messages."""
        self._event_total += count

    def add_frame(self, stamp: int, sequence_number: int | None) -> None:
        """Record a received frame, with its header `stamp` in nanoseconds."""
        if sequence_number is not None and self._last_sequence_number is not None:
            self._pending_gap_count += max(sequence_number - self._last_sequence_number - 1, 0)
        elif self._last_stamp is not None:
            self._pending_gap_count += self._estimate_gap(stamp - self._last_stamp)
        self._last_sequence_number = sequence_number
        self._last_stamp = stamp

    def take_lost_count(self, publisher_ids: frozenset[bytes]) -> int:
        """Return the number of frames lost since the last call.

        Gaps count only while `publisher_ids` holds one and the same publisher.
        """
        if len(publisher_ids) != 1 or publisher_ids != self._publisher_ids:
            self.reset()
        self._publisher_ids = publisher_ids
        self._gap_total += self._pending_gap_count
        self._pending_gap_count = 0
        lost_count = max(self._event_total, self._gap_total) - self._reported_total
        self._reported_total += lost_count
        return lost_count

    def _estimate_gap(self, interval: int) -> int:
        """Return the frames missing in `interval` nanoseconds; 0 unless the rate is fixed."""
        if not 0 < interval <= _MAX_STAMP_GAP:
            return 0
        self._intervals.append(interval)
        if len(self._intervals) < _INTERVAL_WINDOW:
            return 0
        period = sorted(self._intervals)[_INTERVAL_WINDOW // 4]
        ratios = [recent / period for recent in self._intervals]
        has_fixed_rate = all(abs(ratio - max(round(ratio), 1)) <= _MAX_JITTER for ratio in ratios)
        return round(ratios[-1]) - 1 if has_fixed_rate else 0
