"""Decisions and events against clips that end in a collision, as listed in a collisions.csv."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ruap_ros.analysis.events.clock import EventClock
from ruap_ros.analysis.events.event import Event
from ruap_ros.analysis.events.segmenter import EventSegmenter
from ruap_ros.analysis.events.triggers import detect_event_triggers
from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import Frame, Recording
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import Decision, Prediction
from ruap_ros.sources.datasets.clips import read_collision_rows
from ruap_ros.sources.datasets.csv_table import parse_number

_OBSTACLE_REASONS = {"person_ahead", "rider_ahead", "car_ahead", "other_obstacle"}
_WARNING_WINDOW_S = (0.8, 0.5)
"""Before the collision. At least half of the frames in it must have a stop for an obstacle."""
_EARLY_MARGIN_S = 1.0
_RISK_WINDOW_S = 1.0
_TIME_EPSILON_S = 1e-3


class CollisionLabel(NamedTuple):
    """Frame indices in one video, counted from 0."""

    hazard_start_frame: int
    collision_frame: int


def read_collision_labels(recordings: Sequence[Recording]) -> dict[Path, CollisionLabel]:
    """Read each collisions.csv beside a file of `recordings`; return the labels by video path."""
    directories = {recording.files[0].parent for recording in recordings if recording.files}
    labels = {}
    for directory in sorted(directories):
        for location, video, cells in read_collision_rows(directory):
            start, collision = (parse_number(cell, location) for cell in cells)
            if not (0 <= start <= collision and start.is_integer() and collision.is_integer()):
                raise SourceError(
                    f"{location}: hazard_start_frame {start:g} and collision_frame {collision:g} "
                    "must be frame indices from 0, in that order"
                )
            path = directory / video
            if path in labels:
                raise SourceError(f"{location}: the video {video!r} is listed twice")
            labels[path] = CollisionLabel(int(start), int(collision))
    return labels


@dataclass
class ClipScorer:
    """Collects one model's decisions and events on one video."""

    frame_indices: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    clock: EventClock = field(default_factory=EventClock)
    segmenter: EventSegmenter = field(default_factory=EventSegmenter)

    def add_frame(self, frame_index: int, time: float, prediction: Prediction) -> None:
        """Add the `prediction` for frame `frame_index`, which is at `time` seconds."""
        self.frame_indices.append(frame_index)
        self.times.append(time)
        self.decisions.append(prediction.decision)
        result = FrameResult(prediction=prediction, stamp=time, elapsed=time)
        triggers = detect_event_triggers(result, ())
        ended = self.segmenter.add_frame(triggers, result, self.clock.update_time(result))
        self.events += [open_event.event for open_event in ended]

    def finish_events(self) -> list[Event]:
        """End the open events, and return all of the clip's."""
        self.events += [open_event.event for open_event in self.segmenter.close_events()]
        return self.events

    def score_clip(self, label: CollisionLabel) -> dict[str, Any] | None:
        """Score the clip against `label`; None if no frame lies in the warning window."""
        if len(set(self.frame_indices)) < 2:
            return None
        time_by_index = np.polynomial.Polynomial.fit(self.frame_indices, self.times, 1)
        hazard_time, collision_time = time_by_index(np.array(label)).tolist()
        times = np.array(self.times)
        lead_times = collision_time - times
        in_window = lead_times <= _WARNING_WINDOW_S[0] + _TIME_EPSILON_S
        in_window &= lead_times >= _WARNING_WINDOW_S[1] - _TIME_EPSILON_S
        if not in_window.any():
            return None
        stops = self._find_frames(_OBSTACLE_REASONS)
        is_early = times < hazard_time - _EARLY_MARGIN_S - _TIME_EPSILON_S
        texts = [str(decision) for decision in self.decisions]
        events = self.finish_events()
        return {
            "warned": bool(stops[in_window].mean() >= 0.5),
            "road_clear": bool(self._find_frames({"road_clear"})[in_window][-1]),
            "found": any(
                event.kind == "collision_risk"
                and event.times.start <= collision_time
                and event.times.end >= collision_time - _RISK_WINDOW_S
                for event in events
            ),
            "max_severity": max((event.severity for event in events), default=0.0),
            "frames": len(times),
            "seconds": float(np.ptp(times)),
            "early_frames": int(is_early.sum()),
            "early_stop_frames": int(stops[is_early].sum()),
            "traffic_sign_frames": int(self._find_frames({"traffic_sign"}).sum()),
            "text_changes": sum(map(str.__ne__, texts, texts[1:])),
        }

    def _find_frames(self, reasons: set[str]) -> Array:
        """Return whether each frame's decision has any of `reasons`."""
        return np.array([not reasons.isdisjoint(one.reasons) for one in self.decisions])


class CollisionScores:
    """Scores each model on those of `recordings` that a collisions.csv lists."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._labels = read_collision_labels(recordings)
        self._scorers: dict[str, dict[Path, ClipScorer]] = {}

    def add_frame(
        self, recording: Recording, frame: Frame, predictions: Mapping[str, Prediction]
    ) -> None:
        """Add each model's prediction for `frame`. Give the frames of `recording` in order."""
        if not recording.files or recording.files[0] not in self._labels or frame.seconds is None:
            return
        # The name of a video's frame ends in its index, which trimming and sampling keep.
        frame_index = int(frame.name.rpartition("/")[2])
        for model, prediction in predictions.items():
            if prediction.actions or model in self._scorers:
                clips = self._scorers.setdefault(model, {})
                scorer = clips.setdefault(recording.files[0], ClipScorer())
                scorer.add_frame(frame_index, frame.seconds, prediction)

    def summarize_scores(self) -> dict[str, Any]:
        """Return the `collisions` section of metrics.json; empty if no clip was scored."""
        models = {}
        for model, scorers in self._scorers.items():
            clips = {
                str(path): scores
                for path, scorer in scorers.items()
                if (scores := scorer.score_clip(self._labels[path]))
            }
            if clips:
                models[model] = summarize_clips([*clips.values()]) | {"by_clip": clips}
        return {"models": models} if models else {}


def summarize_clips(clips: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Combine the results of `ClipScorer.score_clip` in `clips` into fractions in 0..1."""
    totals = {key: sum(clip[key] for clip in clips) for key in clips[0]}
    early_count = totals["early_frames"]
    return {
        "clips": len(clips),
        **{key: fmean(clip[key] for clip in clips) for key in ("warned", "road_clear", "found")},
        "early_stops": totals["early_stop_frames"] / early_count if early_count else None,
        "traffic_sign": totals["traffic_sign_frames"] / totals["frames"],
        "text_changes_per_minute": 60 * totals["text_changes"] / totals["seconds"],
    }
