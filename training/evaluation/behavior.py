"""Figures that need no labels: steadiness, latency, the timeline, and the vehicle's motion."""

from array import array
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.labels import ACTIONS
from ruap_ros.core.prediction import ROAD, Prediction
from ruap_ros.sources.datasets.bag_topics import STANDSTILL_SPEED, find_stop_times
from ruap_training.evaluation.metrics import compute_cc

_MIN_TURN_YAW_RATE = 0.15
"""In radians a second."""
_STOP_WINDOW_S = 4.0
_TURN_WINDOW_S = 1.0


class Timeline:
    """The actions of one recording's decisions, as one bit each, at `times` in seconds."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.times = array("d")
        self._action_bits = bytearray()

    def add_frame(self, time: float, prediction: Prediction) -> None:
        """Append the decision of `prediction`."""
        self.times.append(time)
        indices = map(ACTIONS.index, prediction.decision.actions)
        self._action_bits.append(sum(1 << index for index in indices))

    def get_action_flags(self, action: str) -> Array:
        """Return, for each frame, whether its decision has `action`."""
        return np.frombuffer(self._action_bits, np.uint8) & (1 << ACTIONS.index(action)) > 0

    def measure_lead_time(self, action: str, time: float, window_s: float) -> float | None:
        """Return how long before `time` the `action` first occurs within `window_s`, if it does."""
        times = np.asarray(self.times)
        matches = times[
            self.get_action_flags(action) & (times >= time - window_s) & (times <= time)
        ]
        return float(time - matches[0]) if len(matches) else None


class BehaviorScores:
    """Accumulates one model's figures over all recordings."""

    def __init__(self) -> None:
        self.timelines: list[Timeline] = []
        self._latencies_ms = array("f")
        self._neighbor_ccs = array("f")
        self._change_count = 0
        self._duration_s = 0.0
        self._label_counts: Counter[str] = Counter()
        self._no_road_counts: Counter[tuple[str, str]] = Counter()
        self._maneuvers: list[dict[str, Any]] = []
        self._previous: Prediction | None = None

    def begin_recording(self, name: str) -> None:
        """Start the timeline of the recording `name`."""
        self.timelines.append(Timeline(name))
        self._previous = None

    def add_frame(self, prediction: Prediction, time: float | None, latency_s: float) -> None:
        """Add the next frame. `time` is in seconds, and None for a still."""
        self._latencies_ms.append(1000 * latency_s)
        self._label_counts.update(prediction.decision.actions + prediction.decision.reasons)
        if prediction.view != ROAD:
            self._no_road_counts[prediction.view, prediction.view_text] += 1
        if time is None:
            return
        timeline = self.timelines[-1]
        if self._previous:
            self._neighbor_ccs.append(compute_cc(prediction.heatmap, self._previous.heatmap))
            self._change_count += prediction.decision.actions != self._previous.decision.actions
            self._duration_s += max(0, time - timeline.times[-1])
        timeline.add_frame(time, prediction)
        self._previous = prediction

    def add_motion(self, motion: Array) -> None:
        """Compare the last recording's decisions with its rows of time, speed and yaw rate."""
        timeline = self.timelines[-1]
        if not timeline.times or not self._label_counts:
            return
        start = timeline.times[0]
        for time, action in sorted(_detect_maneuvers(motion)):
            if start <= time <= timeline.times[-1] + _TURN_WINDOW_S:
                window_s = _STOP_WINDOW_S if action == "stop" else _TURN_WINDOW_S
                self._maneuvers.append(
                    {
                        "recording": timeline.name,
                        "at_s": float(time - start),
                        "action": action,
                        "lead_s": timeline.measure_lead_time(action, time, window_s),
                    }
                )

    def summarize_scores(self) -> dict[str, Any]:
        """Return this part of `models.<name>` in metrics.json."""
        median, p99 = np.percentile(self._latencies_ms, (50, 99)).tolist()
        frame_count = len(self._latencies_ms)
        summary: dict[str, Any] = {
            "latency_ms": median,
            "latency_p99_ms": p99,
            "shown": {
                label: count / frame_count for label, count in self._label_counts.most_common()
            },
            "no_road": [
                {"view": view, "text": text, "frames": count}
                for (view, text), count in self._no_road_counts.most_common()
            ],
        }
        if self._neighbor_ccs:
            summary["steadiness"] = sum(self._neighbor_ccs) / len(self._neighbor_ccs)
        if self._duration_s and self._label_counts:
            summary["decision_changes_per_minute"] = 60 * self._change_count / self._duration_s
        if self._maneuvers:
            summary["motion"] = self._summarize_maneuvers()
        return summary

    def _summarize_maneuvers(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"events": self._maneuvers}
        for key, actions in (("stops", ["stop"]), ("turns", ["left", "right"])):
            lead_times = [item["lead_s"] for item in self._maneuvers if item["action"] in actions]
            summary[key] = len(lead_times)
            summary[f"{key}_called"] = len(lead_times) - lead_times.count(None)
        return summary


def _detect_maneuvers(motion: Array) -> Iterator[tuple[float, str]]:
    """Yield the time of each stop and of each turn's start. A positive yaw rate is to the left."""
    yield from ((time, "stop") for time in find_stop_times(motion))
    is_turning = False
    for time, speed, yaw_rate in motion:
        if not is_turning and abs(yaw_rate) > _MIN_TURN_YAW_RATE and speed > STANDSTILL_SPEED:
            is_turning = True
            yield time, "left" if yaw_rate > 0 else "right"
        is_turning = is_turning and abs(yaw_rate) > _MIN_TURN_YAW_RATE / 2
