"""Event detection in a single pass over one recording."""

import logging
import math
from collections.abc import Iterable, Sequence
from typing import Protocol

from ruap_ros.analysis.events.clock import EventClock, TimeStep
from ruap_ros.analysis.events.cut_in import CutInDetector
from ruap_ros.analysis.events.deceleration import DecelerationMonitor
from ruap_ros.analysis.events.event import (
    EVENT_KINDS,
    MAX_SPEED_SAMPLES,
    PADDING_S,
    Event,
    RecordingEvents,
    TimeSpan,
    find_part,
)
from ruap_ros.analysis.events.recording_results import (
    GazeReader,
    RecordingResults,
    get_gaze_timestamp,
)
from ruap_ros.analysis.events.segmenter import EventSegmenter, OpenEvent
from ruap_ros.analysis.events.triggers import MAX_LATENCY_S, detect_event_triggers
from ruap_ros.analysis.missed_objects import MissedObject, MissedObjectDetector
from ruap_ros.core.frame_result import FrameResult

WHOLE_RECORDING = (-math.inf, math.inf)
_log = logging.getLogger(__name__)


class EventListener(Protocol):
    """Receives the frames and events of a recording while they are detected."""

    def add_frame(self, result: FrameResult, step: TimeStep, events: Sequence[OpenEvent]) -> None:
        """Process one frame, at which the confirmed `events` are open."""

    def finish_event(self, ended: OpenEvent) -> None:
        """Process an event that has ended."""


def find_events(
    results: RecordingResults,
    listener: EventListener,
    gaze: GazeReader | None = None,
    time_range: tuple[float, float] = WHOLE_RECORDING,
) -> RecordingEvents:
    """Return the events of `results` that start in `time_range`.

    Args:
        results: Its frames are read until the range is over and those events have ended.
        listener: Receives every frame that is read, and only the events that are returned.
        gaze: The driver's gaze, which adds the kind `missed`.
        time_range: The start and the exclusive end, in seconds from the recording's start.
    """
    finder = _EventFinder(results, listener, gaze, time_range)
    for result in results.frames:
        finder.add_frame(result)
        is_past_range = (result.elapsed or 0.0) >= time_range[1] + MAX_LATENCY_S
        if is_past_range and not finder.has_open_events():
            break
    return finder.finish_recording(results.get_end_time())


class _EventFinder:
    """The state of `find_events`."""

    def __init__(
        self,
        results: RecordingResults,
        listener: EventListener,
        gaze: GazeReader | None,
        time_range: tuple[float, float],
    ) -> None:
        self._found = RecordingEvents(results.name, results.topic, results.list_bag_parts())
        self._parts = results.list_parts()
        self._listener = listener
        self._time_range = time_range
        self._clock = EventClock()
        self._segmenter = EventSegmenter()
        self._deceleration = DecelerationMonitor()
        self._cut_ins = CutInDetector()
        self._gaze = gaze
        self._missed_objects = MissedObjectDetector()
        self._no_gaze_count = 0
        self._normalized_gaze_count = 0
        self._speed_interval = 0.1
        self._last_elapsed = 0.0

    def add_frame(self, result: FrameResult) -> None:
        step = self._clock.update_time(result)
        self._last_elapsed = result.elapsed or 0.0
        if self._is_in_range(result.elapsed):
            self._extend_timeline(result, step)
        triggers = detect_event_triggers(result, self._find_missed_objects(result))
        triggers |= self._cut_ins.detect_triggers(result, step)
        triggers |= self._deceleration.add_speed(result.speed, step)
        self._finish_events(self._segmenter.add_frame(triggers, result, step))
        open_events = self._select_in_range(self._segmenter.open_events)
        confirmed = [open_event for open_event in open_events if open_event.is_confirmed]
        self._deceleration.update_responses(confirmed, step)
        self._listener.add_frame(result, step, confirmed)

    def has_open_events(self) -> bool:
        return bool(self._select_in_range(self._segmenter.open_events))

    def finish_recording(self, end_time: float) -> RecordingEvents:
        """End the open events. `end_time` is the elapsed time at which the frames were trimmed."""
        is_trimmed = end_time - self._last_elapsed <= PADDING_S
        self._finish_events(self._segmenter.close_events(), is_trimmed=is_trimmed)
        self._found.events.sort(key=lambda item: (item.times.start, EVENT_KINDS.index(item.kind)))
        if self._no_gaze_count:
            self._warn_missing_gaze()
        return self._found

    def _is_in_range(self, elapsed: float | None) -> bool:
        return self._time_range[0] <= (elapsed or 0.0) < self._time_range[1]

    def _select_in_range(self, open_events: Iterable[OpenEvent]) -> list[OpenEvent]:
        return [
            item
            for item in open_events
            if self._is_in_range(item.event.elapsed.start if item.event.elapsed else None)
        ]

    def _finish_events(self, ended: Iterable[OpenEvent], *, is_trimmed: bool = False) -> None:
        for open_event in self._select_in_range(ended):
            self._set_part(open_event.event)
            self._listener.finish_event(open_event)
            self._found.events.append(open_event.event)
            not_slowing = self._deceleration.check_deceleration(open_event, is_trimmed=is_trimmed)
            if not_slowing:
                self._found.events.append(not_slowing)

    def _set_part(self, event: Event) -> None:
        if self._parts and event.elapsed:
            event.part, offset = find_part(self._parts, event.elapsed.start)
            event.part_elapsed = max(0.0, event.elapsed.start - offset)

    def _extend_timeline(self, result: FrameResult, step: TimeStep) -> None:
        found = self._found
        found.frame_count += 1
        found.is_stills = result.stamp is None
        found.times = TimeSpan(found.times.start if found.times else step.time, step.time)
        is_due = not found.speeds or step.time - found.speeds[-1][0] >= self._speed_interval
        if result.speed is not None and is_due:
            found.speeds.append((step.time, result.speed))
        if len(found.speeds) > MAX_SPEED_SAMPLES:
            found.speeds = found.speeds[::2]
            self._speed_interval *= 2

    def _find_missed_objects(self, result: FrameResult) -> list[MissedObject]:
        if self._gaze is None or result.frame is None:
            return []
        if result.stamp is None:
            self._missed_objects = MissedObjectDetector()
        detector = self._missed_objects
        for sample in self._gaze(result.frame, result.prediction.size):
            detector.add_gaze(sample)
        missed = detector.find_missed_objects(result.prediction, get_gaze_timestamp(result.frame))
        if missed is None and self._is_in_range(result.elapsed):
            self._no_gaze_count += 1
            self._normalized_gaze_count += detector.has_normalized_gaze
        return missed or []

    def _warn_missing_gaze(self) -> None:
        problem = "was silent"
        hint = "; check that it is stamped on the camera's clock" if self._found.bag_parts else ""
        if self._normalized_gaze_count:
            problem = "stays in 0..1"
            hint = "; record it in the pixels of the camera's frames"
        _log.warning(
            "%s: gaze %s in %d of %d frames, so nothing counts as missed in them%s",
            self._found.name,
            problem,
            self._no_gaze_count,
            self._found.frame_count,
            hint,
        )
