"""The events that depend on the ego vehicle's speed: `hard_braking` and `not_slowing`."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from statistics import median
from typing import NamedTuple

from ruap_ros.analysis.events.clock import TimeStep
from ruap_ros.analysis.events.event import HAZARD_KINDS, PADDING_S, TIME_EPSILON_S, Event
from ruap_ros.analysis.events.segmenter import MAX_OBJECT_GAP_S, OpenEvent
from ruap_ros.analysis.events.severity import GRAVITY, compute_braking_severity, increase_severity
from ruap_ros.analysis.events.triggers import EventTrigger, Triggers

HARD_BRAKING_DECELERATION = 3.5
"""In m/s², as the mean over _BRAKING_WINDOW_S."""
_BRAKING_WINDOW_S = 1.0
_MAX_SINGLE_STEP_FRACTION = 0.75
"""A loss of speed that lies mostly between two consecutive samples is a sensor fault."""
_SPEED_NOISE = 0.3
"""In m/s. Braking begins once the speed has fallen by more than this."""
_MEDIAN_WINDOW_S = 0.6
_MIN_MEDIAN_SAMPLES = 3
_HISTORY_S = MAX_OBJECT_GAP_S + PADDING_S
_MAX_HISTORY_SAMPLES = 4096
_WALKING_SPEED = 1.5
"""In m/s. A vehicle at or below this signed speed has slowed, which includes reversing."""
_MIN_SPEED_LOSS = 1.0
_MIN_SPEED_LOSS_FRACTION = 0.1
"""A vehicle has also slowed once it loses both _MIN_SPEED_LOSS m/s and this fraction."""
_MAX_UNKNOWN_S = 0.5
_MIN_RESPONSE_TIME_S = 2.0
"""Where the recording ends early, the driver must have had this long from the hazard's start."""
_KMH_PER_MPS = 3.6


class _SpeedSample(NamedTuple):
    step: TimeStep
    raw: float
    filtered: float | None
    """The trailing median, or None until there are _MIN_MEDIAN_SAMPLES."""


@dataclass
class _HazardResponse:
    """The speed from PADDING_S before a hazard to PADDING_S after it."""

    hazard_start: float
    last_time: float
    """The time of the last speed sample."""
    last_frame_time: float = 0.0
    max_speed: float = 0.0
    min_speed: float = math.inf
    known_duration: float = 0.0
    frame_period: float = 0.0
    has_slowed: bool = False

    def add_sample(self, sample: _SpeedSample) -> None:
        step = sample.step
        self.last_time = step.time
        self.frame_period = step.frame_period
        since_start = step.time - self.hazard_start
        self.known_duration += min(step.dt, 2 * step.frame_period, max(since_start, 0.0))
        if sample.filtered is None:
            return
        self.max_speed = max(self.max_speed, sample.filtered)
        if since_start >= 0:
            self.min_speed = min(self.min_speed, sample.filtered)
            min_loss = max(_MIN_SPEED_LOSS, _MIN_SPEED_LOSS_FRACTION * self.max_speed)
            if sample.filtered <= max(_WALKING_SPEED, self.max_speed - min_loss):
                self.has_slowed = True

    def is_complete(self, end: float) -> bool:
        """Return True if the speed is known from the hazard's start until the time `end`."""
        unknown_duration = end - self.hazard_start - self.known_duration
        return (
            self.min_speed < math.inf
            and end - self.last_time <= self.frame_period + TIME_EPSILON_S
            and unknown_duration <= max(_MAX_UNKNOWN_S, self.frame_period) + TIME_EPSILON_S
        )


class DecelerationMonitor:
    """Filters the speed of one recording, and relates it to the open hazard events."""

    def __init__(self) -> None:
        self._samples: deque[_SpeedSample] = deque(maxlen=_MAX_HISTORY_SAMPLES)
        self._responses: dict[OpenEvent, _HazardResponse] = {}

    def add_speed(self, speed: float | None, step: TimeStep) -> Triggers:
        """Add a frame's signed `speed` in m/s, and return its `hard_braking` trigger, if any."""
        if step.is_discontinuity:
            self._samples.clear()
        while self._samples and step.time - self._samples[0].step.time > _HISTORY_S:
            self._samples.popleft()
        if speed is None:
            return {}
        self._samples.append(_SpeedSample(step, speed, self._filter_speed(speed, step)))
        return self._detect_hard_braking(step)

    def _iter_samples_after(self, time: float) -> Iterator[_SpeedSample]:
        """Yield the samples that are later than `time`, the newest first."""
        return takewhile(lambda sample: sample.step.time > time, reversed(self._samples))

    def _filter_speed(self, speed: float, step: TimeStep) -> float | None:
        window = max(_MEDIAN_WINDOW_S, (_MIN_MEDIAN_SAMPLES - 0.5) * step.frame_period)
        recent = self._iter_samples_after(step.time - window - TIME_EPSILON_S)
        speeds = [speed, *(sample.raw for sample in recent)]
        return median(speeds) if len(speeds) >= _MIN_MEDIAN_SAMPLES else None

    def _detect_hard_braking(self, step: TimeStep) -> Triggers:
        recent = self._iter_samples_after(step.time - 2 * _BRAKING_WINDOW_S - TIME_EPSILON_S)
        series = [
            (step.time - sample.step.time, abs(sample.filtered))
            for sample in recent
            if sample.filtered is not None
        ]
        earlier = next((pair for pair in series if pair[0] >= _BRAKING_WINDOW_S - 1e-6), None)
        if earlier is None:
            return {}
        age, earlier_speed = earlier
        speeds = [speed for _, speed in series]
        deceleration = (earlier_speed - speeds[0]) / age
        if deceleration < HARD_BRAKING_DECELERATION:
            return {}
        largest_step = max(older - newer for newer, older in pairwise(speeds))
        if largest_step > _MAX_SINGLE_STEP_FRACTION * (max(speeds) - speeds[0]):
            return {}
        severity = compute_braking_severity(deceleration, earlier_speed)
        detail = f"{deceleration:.1f} m/s² from {earlier_speed * _KMH_PER_MPS:.0f} km/h"
        onset_age = next(age for age, speed in series if speed >= earlier_speed - _SPEED_NOISE)
        # The trailing median lags by half of its window.
        latency = onset_age + _MEDIAN_WINDOW_S / 2
        score = min(deceleration / GRAVITY, 1.0)
        return {"hard_braking": EventTrigger(score, severity, detail, latency=latency)}

    def update_responses(self, open_events: Iterable[OpenEvent], step: TimeStep) -> None:
        """Give each hazard among `open_events` the new samples up to PADDING_S after its end."""
        for open_event in open_events:
            if open_event.event.kind not in HAZARD_KINDS:
                continue
            times = open_event.event.times
            if open_event not in self._responses:
                first_time = times.start - PADDING_S - TIME_EPSILON_S
                self._responses[open_event] = _HazardResponse(times.start, first_time)
            response = self._responses[open_event]
            response.last_frame_time = step.time
            for sample in reversed(list(self._iter_samples_after(response.last_time))):
                if sample.step.time <= times.end + PADDING_S + TIME_EPSILON_S:
                    response.add_sample(sample)

    def check_deceleration(self, ended: OpenEvent, *, is_trimmed: bool = False) -> Event | None:
        """Return the `not_slowing` event of the hazard `ended`, if the speed proves one.

        `is_trimmed` means that the recording continues after the last frame that was read.
        """
        response = self._responses.pop(ended, None)
        hazard = ended.event
        if response is None or response.has_slowed:
            return None
        end = hazard.times.end + PADDING_S
        if not is_trimmed:
            end = min(end, response.last_frame_time)
        has_had_time = end - hazard.times.start >= _MIN_RESPONSE_TIME_S - TIME_EPSILON_S
        if not (has_had_time and response.is_complete(end)):
            return None
        min_speed = response.min_speed * _KMH_PER_MPS
        return replace(
            hazard,
            kind="not_slowing",
            severity=increase_severity(hazard.severity),
            detail=f"{hazard.kind.replace('_', ' ')}, never under {min_speed:.0f} km/h",
        )
