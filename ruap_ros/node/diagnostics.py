"""One camera's counters and state, for /diagnostics. All times are monotonic seconds."""

import math
import threading
from collections import Counter, deque
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from ruap_ros.core.prediction import BLANK, ROAD, Prediction
from ruap_ros.outputs.messages import ERROR, OK, WARN

_WINDOW_S = 2.0
"""Rates and latencies cover this duration, and a warning expires after it."""
_MAX_WINDOW_SAMPLES = 4096
_COUNTERS = ("received", "processed", "skipped", "bad_frames", "errors", "lost", "time_jumps")


class CameraStatus(NamedTuple):
    """The fields of a DiagnosticStatus."""

    level: int
    message: str
    values: dict[str, object]


class _ResultTiming(NamedTuple):
    time: float
    latency_s: float


class _Failure(NamedTuple):
    time: float
    level: int
    message: str


class CameraDiagnostics:
    """Counts each received frame as processed, skipped, bad or failed. Thread-safe.

    `middleware_hint` is the fix for frames that are too large for the middleware in use.
    """

    def __init__(self, now: float, middleware_hint: str) -> None:
        self.subscription = ""
        """As `Subscription.description`."""
        self._type_error = ""
        self._lock = threading.RLock()
        self._middleware_hint = middleware_hint
        self._counts = Counter(dict.fromkeys(_COUNTERS, 0))
        self._receive_times: deque[float] = deque(maxlen=_MAX_WINDOW_SAMPLES)
        self._results: deque[_ResultTiming] = deque(maxlen=_MAX_WINDOW_SAMPLES)
        self._last_failure = _Failure(-math.inf, OK, "")
        self._last_receive_time = now
        self._last_change_time = now
        self._warning_times: dict[str, float] = {}
        self._fingerprint = b""
        self._last_stamp: int | None = None
        self._view = ""
        self._view_text = ""

    def update_subscription(self, description: str, type_error: str, now: float) -> None:
        """Store the `description` and `type_error` of the image subscription."""
        if description and description != self.subscription:
            self._last_receive_time = now
            self._last_change_time = now
        self.subscription = description
        self._type_error = type_error

    def record_warning(self, message: str, now: float) -> None:
        """Report `message`, of a problem that stops no result, until it expires."""
        with self._lock:
            self._warning_times[message] = now

    def record_received(self, now: float) -> None:
        """Count a frame as it arrives."""
        with self._lock:
            self._counts["received"] += 1
            self._receive_times.append(now)
            self._last_receive_time = now

    def record_lost(self, count: int, now: float) -> None:
        """Add `count` frames that were lost in transport, and so are not among those received."""
        with self._lock:
            self._counts["lost"] += count
        message = f"frames are lost on the way. If they are large: {self._middleware_hint}"
        self.record_warning(message, now)

    def record_skipped(self) -> None:
        """Count a frame that a newer one replaced, or that `max_rate` excluded."""
        with self._lock:
            self._counts["skipped"] += 1

    def record_processed(
        self,
        prediction: Prediction,
        stamp: int,
        fingerprint: bytes,
        received_time: float,
        now: float,
    ) -> None:
        """Count a published frame. `fingerprint` is equal for identical images."""
        with self._lock:
            self._counts["processed"] += 1
            self._results.append(_ResultTiming(now, now - received_time))
            if self._last_stamp is not None and stamp < self._last_stamp:
                self._counts["time_jumps"] += 1
                self.record_warning("time jumped back, as in a looping bag: state was reset", now)
            if fingerprint != self._fingerprint:
                self._last_change_time = now
            self._fingerprint = fingerprint
            self._last_stamp = stamp
            self._view = prediction.view
            self._view_text = prediction.view_text

    def record_failure(self, cause: str, now: float, *, is_bad_frame: bool) -> int:
        """Count a frame without a result, and return the new value of its counter."""
        if is_bad_frame:
            counter = "bad_frames"
            failure = _Failure(now, WARN, f"bad frame: {cause}")
        else:
            counter = "errors"
            failure = _Failure(now, ERROR, f"inference failed: {cause}")
        with self._lock:
            self._counts[counter] += 1
            self._last_failure = failure
            return self._counts[counter]

    def get_status(
        self, now: float, silence_timeout: float, image_topics: Sequence[str]
    ) -> CameraStatus:
        """Return the status. `image_topics` are listed while the camera has no publisher."""
        with self._lock:
            receive_times = [time for time in self._receive_times if now - time <= _WINDOW_S]
            results = [result for result in self._results if now - result.time <= _WINDOW_S]
            latencies_ms = [1000 * result.latency_s for result in results] or [0.0]
            values: dict[str, object] = {
                "input_hz": _compute_rate(receive_times),
                "output_hz": _compute_rate([result.time for result in results]),
                "latency_ms": round(median(latencies_ms), 1),
                "latency_max_ms": round(max(latencies_ms), 1),
                **self._counts,
                "silence_s": round(now - self._last_receive_time, 1),
                "view": self._view,
                "subscription": self.subscription,
            }
            problem = self._check_input(now, silence_timeout, image_topics) or self._check_results(
                now, silence_timeout, has_recent_results=bool(results)
            )
            self._warning_times = {
                text: time for text, time in self._warning_times.items() if now - time < _WINDOW_S
            }
            problems = [problem] if problem else []
            problems += [(WARN, text) for text in self._warning_times]
        level = max((level for level, _ in problems), default=OK)
        return CameraStatus(level, "; ".join(text for _, text in problems) or "ok", values)

    def _check_input(
        self, now: float, silence_timeout: float, image_topics: Sequence[str]
    ) -> tuple[int, str] | None:
        """Return the level and the message of the reason why no frames arrive, if there is one."""
        if self._type_error:
            return ERROR, f"{self._type_error}, which image_transport's `republish` can make"
        if not self.subscription:
            cause = (
                f"nobody publishes this topic; image topics: {', '.join(image_topics) or 'none'}"
            )
            if self._counts["received"]:
                return ERROR, f"the camera is gone: {cause}"
            return WARN, f"no frames yet: {cause}"
        if now - self._last_receive_time > silence_timeout:
            return ERROR, (
                "a publisher is matched but no frames arrive. If it is sending, its frames are "
                f"too large for the middleware's default buffers: {self._middleware_hint}"
            )
        return None

    def _check_results(
        self, now: float, silence_timeout: float, *, has_recent_results: bool
    ) -> tuple[int, str] | None:
        """Return the level and the message of a problem with the results, if there is one."""
        failure = self._last_failure
        if now - failure.time < _WINDOW_S:
            return (failure.level if has_recent_results else ERROR), failure.message
        if not has_recent_results:
            return None if self._counts["processed"] else (WARN, "no frames yet: just matched")
        if self._view == BLANK:
            return WARN, f"no picture, so no decision: the view is {self._view_text}"
        if self._view != ROAD:
            return WARN, f"no decision: the view is {self._view_text}"
        if self._results[-1].time - self._last_change_time > silence_timeout:
            return WARN, "frozen: the camera repeats one image"
        return None


def _compute_rate(times: Sequence[float]) -> float:
    """Return the frequency of the ascending `times`, in hertz."""
    duration = times[-1] - times[0] if times else 0
    return round((len(times) - 1) / duration, 1) if duration else 0.0
