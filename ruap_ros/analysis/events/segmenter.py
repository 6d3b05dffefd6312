"""Temporal segmentation: from per-frame triggers to debounced events."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from ruap_ros.analysis.events.clock import TimeStep
from ruap_ros.analysis.events.event import PADDING_S, TIME_EPSILON_S, Event, TimeSpan
from ruap_ros.analysis.events.triggers import MAX_LATENCY_S, EventTrigger, Triggers
from ruap_ros.core.frame import SECOND
from ruap_ros.core.frame_result import FrameResult

DEFAULT_MIN_DURATION_S = 0.5
"""Longer than the decision holds a `stop` after one false detection."""
MIN_DURATIONS_S = {"collision_risk": 0.2, "cut_in": 1.0, "hard_braking": 0.0}
"""The kinds with another minimum. Those with none are debounced where they are detected."""
_MAX_RECENT_FRAMES = 256
MAX_UNCONFIRMED_GAP_S = 0.25
MAX_OBJECT_GAP_S = 8.0
"""An event resumes after a gap of up to this duration while one of its objects is in view."""


class _FrameTimes(NamedTuple):
    """A frame's time on each clock of an `Event`, in seconds, and the speed at that time."""

    time: float
    stamp: float | None
    elapsed: float | None
    received: float | None
    speed: float | None

    @classmethod
    def from_result(cls, result: FrameResult, step: TimeStep) -> "_FrameTimes":
        received_ns = result.frame.received if result.frame else None
        received = None if received_ns is None else received_ns / SECOND
        return cls(step.time, result.stamp, result.elapsed, received, result.speed)


@dataclass(eq=False)
class OpenEvent:
    """An event that has not ended, with the frame of its highest severity."""

    event: Event
    key_frame: FrameResult
    observed_duration: float
    """The time that frames have covered since the start, without drop-outs."""
    is_confirmed: bool = False
    object_ids: set[int] = field(default_factory=set)
    objects_last_seen: float = 0.0
    _key_frame_rank: tuple[float, float] = (-1.0, -1.0)

    @classmethod
    def from_frame(
        cls, kind: str, result: FrameResult, step: TimeStep, start: _FrameTimes
    ) -> "OpenEvent":
        """Return an event of `kind` that `result` triggers, and that began at `start`."""
        event = Event(
            kind=kind,
            source=result.source,
            times=TimeSpan(start.time, start.time),
            stamps=TimeSpan.from_time(start.stamp),
            elapsed=TimeSpan.from_time(start.elapsed),
            received=TimeSpan.from_time(start.received),
            speed=start.speed,
        )
        return cls(event, result, min(step.dt, step.frame_period))

    def add_trigger(self, trigger: EventTrigger, result: FrameResult, step: TimeStep) -> None:
        """Extend the event to the frame of `result`, in which `trigger` fired."""
        event = self.event
        frame = _FrameTimes.from_result(result, step)
        for span, time in (
            (event.times, frame.time),
            (event.stamps, frame.stamp),
            (event.elapsed, frame.elapsed),
            (event.received, frame.received),
        ):
            if span and time is not None:
                span.include_time(time)
        self._update_measurements(trigger, result)
        if (trigger.severity, trigger.score) > self._key_frame_rank:
            self._set_key_frame(trigger, result)
        min_duration = MIN_DURATIONS_S.get(event.kind, DEFAULT_MIN_DURATION_S)
        if self.observed_duration >= min_duration - TIME_EPSILON_S or result.stamp is None:
            self.is_confirmed = True

    def _update_measurements(self, trigger: EventTrigger, result: FrameResult) -> None:
        event = self.event
        event.score = max(event.score, trigger.score)
        event.speed = result.speed if event.speed is None else event.speed
        event.position = event.position or result.position
        for item in trigger.objects:
            event.min_distance = _get_min_value(event.min_distance, item.distance)
            event.min_time_to_collision = _get_min_value(
                event.min_time_to_collision, item.time_to_collision
            )
            if item.id is not None:
                self.object_ids.add(item.id)

    def _set_key_frame(self, trigger: EventTrigger, result: FrameResult) -> None:
        self.key_frame = result
        self._key_frame_rank = (trigger.severity, trigger.score)
        self.event.severity = trigger.severity
        self.event.detail = trigger.detail
        if trigger.objects:
            self.event.object_id = trigger.objects[0].id

    def has_expired(self, time: float) -> bool:
        """Return True if, at `time`, the trigger has been absent too long to resume."""
        gap = time - self.event.times.end - TIME_EPSILON_S
        if not self.is_confirmed:
            return gap > MAX_UNCONFIRMED_GAP_S
        is_object_in_view = bool(self.object_ids) and time - self.objects_last_seen <= PADDING_S
        return gap > (MAX_OBJECT_GAP_S if is_object_in_view else PADDING_S)


def _get_min_value(first: float | None, second: float | None) -> float | None:
    return min((value for value in (first, second) if value is not None), default=None)


class EventSegmenter:
    """Keeps at most one open event of each kind while it goes through one recording."""

    def __init__(self) -> None:
        self._events_by_kind: dict[str, OpenEvent] = {}
        self._recent_frames: deque[_FrameTimes] = deque(maxlen=_MAX_RECENT_FRAMES)

    @property
    def open_events(self) -> list[OpenEvent]:
        """The events that have not ended, confirmed or not."""
        return list(self._events_by_kind.values())

    def add_frame(self, triggers: Triggers, result: FrameResult, step: TimeStep) -> list[OpenEvent]:
        """Add the `triggers` of one frame, and return the confirmed events that ended before it."""
        ended = self.close_events() if step.is_discontinuity else []
        self._recent_frames.append(_FrameTimes.from_result(result, step))
        for kind, open_event in list(self._events_by_kind.items()):
            open_event.observed_duration += min(step.dt, 2 * step.frame_period)
            if kind not in triggers and open_event.has_expired(step.time):
                ended.append(self._events_by_kind.pop(kind))
        for kind, trigger in triggers.items():
            if kind not in self._events_by_kind:
                start = self._find_start_frame(trigger.latency)
                self._events_by_kind[kind] = OpenEvent.from_frame(kind, result, step, start)
            self._events_by_kind[kind].add_trigger(trigger, result, step)
        visible_ids = {item.id for item in result.prediction.objects}
        for open_event in self._events_by_kind.values():
            if not open_event.object_ids.isdisjoint(visible_ids):
                open_event.objects_last_seen = step.time
        return [open_event for open_event in ended if open_event.is_confirmed]

    def _find_start_frame(self, latency: float) -> _FrameTimes:
        """Return the earliest frame that is at most `latency` seconds before the newest."""
        newest = self._recent_frames[-1]
        if not latency:
            return newest
        time = newest.time - min(latency, MAX_LATENCY_S) - TIME_EPSILON_S
        return next(frame for frame in self._recent_frames if frame.time >= time)

    def close_events(self) -> list[OpenEvent]:
        """End all open events, and return those that were confirmed."""
        ended = [open_event for open_event in self.open_events if open_event.is_confirmed]
        self._events_by_kind.clear()
        self._recent_frames.clear()
        return ended
