"""The result types of event detection. They hold only data that JSON can represent."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ruap_ros.core.labels import STOP_REASONS

HAZARD_KINDS = (*STOP_REASONS, "stop")
"""The kinds of a `stop` decision. `stop` itself is a decision without a reason."""
EVENT_KINDS = (
    "collision_risk",
    "not_slowing",
    "missed",
    "hard_braking",
    "cut_in",
    *HAZARD_KINDS,
    "attention_shift",
    "lane_change",
    "no_view",
)
PADDING_S = 2.0
"""The duration that a clip, a bag and a play command add before and after their event."""
TIME_EPSILON_S = 1e-3
"""The tolerance of time comparisons: stamps are floats near 1e9, and 29.97 Hz is inexact."""
MAX_SPEED_SAMPLES = 600


@dataclass
class TimeSpan:
    """A closed time interval, in seconds."""

    start: float
    end: float

    @classmethod
    def from_time(cls, time: float | None) -> "TimeSpan | None":
        """Return the zero-length interval at `time`, or None if `time` is None."""
        return None if time is None else cls(time, time)

    @property
    def duration(self) -> float:
        """The length of the interval, in seconds."""
        return self.end - self.start

    def include_time(self, time: float) -> None:
        """Extend the interval so that it contains `time`."""
        self.start = min(self.start, time)
        self.end = max(self.end, time)


@dataclass(kw_only=True)
class Event:
    """One event. `docs/events.md` defines the fields that are columns of events.csv."""

    kind: str
    source: str
    times: TimeSpan
    """On the recording's `EventClock`."""
    stamps: TimeSpan | None = None
    elapsed: TimeSpan | None = None
    """Seconds from the recording's start. Like `stamps`, None for a still."""
    received: TimeSpan | None = None
    """On the clock of the bag's recorder; None for other sources."""
    part: str = ""
    """In a recording that is joined from several files, the one in which the event starts."""
    part_elapsed: float | None = None
    """The event's start, in seconds from the start of `part`."""
    score: float = 0.0
    severity: float = 0.0
    detail: str = ""
    object_id: int | None = None
    min_distance: float | None = None
    min_time_to_collision: float | None = None
    speed: float | None = None
    position: tuple[float, float] | None = None
    """Latitude and longitude, in degrees."""
    thumbnail: str = ""
    """Like `clip` and `bag`, a path relative to the output directory, or empty."""
    clip: str = ""
    clip_start: float = 0.0
    """The time of the clip's first frame, on the clock of `times`."""
    bag: str = ""


@dataclass
class RecordingEvents:
    """The events of one camera of a recording, and the data of its timeline."""

    name: str
    topic: str | None = None
    bag_parts: list[tuple[str, float]] = field(default_factory=list)
    """For a bag: each path that `ruap play` takes, and its start in elapsed seconds."""
    events: list[Event] = field(default_factory=list)
    """Sorted by start time."""
    frame_count: int = 0
    is_stills: bool = False
    times: TimeSpan | None = None
    speeds: list[tuple[float, float]] = field(default_factory=list)
    """At most MAX_SPEED_SAMPLES pairs of a time and a speed in m/s."""


def find_part(parts: Sequence[tuple[str, float]], elapsed: float) -> tuple[str, float]:
    """Return the one of `parts`, each a path and its start, that holds the time `elapsed`."""
    started = [part for part in parts if part[1] <= elapsed + TIME_EPSILON_S]
    return started[-1] if started else parts[0]


def merge_segments(segments: Sequence[RecordingEvents]) -> RecordingEvents:
    """Join the results of one recording's consecutive `segments`, given in time order."""
    spans = [segment.times for segment in segments if segment.times]
    speeds = [sample for segment in segments for sample in segment.speeds]
    return replace(
        segments[0],
        events=[event for segment in segments for event in segment.events],
        frame_count=sum(segment.frame_count for segment in segments),
        times=TimeSpan(spans[0].start, spans[-1].end) if spans else None,
        speeds=speeds[:: 1 + len(speeds) // (MAX_SPEED_SAMPLES + 1)],
    )
