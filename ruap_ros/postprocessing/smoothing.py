"""Smoothing one stream's decisions, on the time of its stamps."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ruap_ros.core.labels import REASON_ROLES, STOP_REASONS
from ruap_ros.core.timing import compute_decay
from ruap_ros.postprocessing.label_selection import select_labels

STOP_HOLD_S = 0.4
"""The time for which a `stop` outlasts its objects, since a missed person has not gone."""
SETTLE_S = 0.8
"""A permission needs this long above its threshold, and a restriction outlasts its own by this."""
_PERMISSIONS = ("left", "right", "road_clear")
_RESTRICTIONS = (
    "follow_traffic",
    *(name for name, role in REASON_ROLES.items() if not role.chosen),
)
_HYSTERESIS = 0.8
"""A selected label stays until its score falls to this fraction of its threshold."""
_STOP_TIMEOUT_S = 0.075
"""Three quarters of the documented 100 ms, which leaves room for one late frame."""
_LONGITUDINAL_ACTIONS = ("forward", "stop")


class SmoothingConfig(NamedTuple):
    """The parameters of a DecisionSmoother."""

    thresholds: Mapping[str, float]
    time_constant: float
    """In seconds; 0 turns the smoothing off."""
    held_reasons: Collection[str] = ()
    """Each stays selected, with `stop`, for STOP_HOLD_S after it last reached its threshold."""


@dataclass
class DecisionSmoother:
    """An exponential moving average with hysteresis, which a persistent `stop` bypasses."""

    scores: dict[str, float] = field(default_factory=dict)
    selected: list[str] = field(default_factory=list)
    last_passed: dict[str, float] = field(default_factory=dict)
    """For each held reason, the timestamp at which it last reached its threshold."""
    last_cautious: dict[str, float] = field(default_factory=dict)
    """The timestamp at which each permission last failed, or each restriction last passed."""
    stop_pending_since: float | None = None

    def smooth_scores(
        self, raw: Mapping[str, float], config: SmoothingConfig, timestamp: float, dt: float | None
    ) -> tuple[dict[str, float], list[str]]:
        """Return the smoothed scores and the selected labels for a frame with the scores `raw`.

        `timestamp` and `dt` are in seconds. With `dt` None, earlier frames are forgotten.
        """
        if dt is None or config.time_constant <= 0:
            self.scores = dict(raw)
            self.selected = []
            self.last_passed = {}
            self.last_cautious = {}
            self.stop_pending_since = None
        else:
            self._update_scores(self._hold_reasons(raw, config, timestamp), config, timestamp, dt)
        thresholds = {
            label: threshold * (_HYSTERESIS if label in self.selected else 1)
            for label, threshold in config.thresholds.items()
        }
        thresholds |= self._settle_labels(thresholds, timestamp)
        self.selected = select_labels(self.scores, thresholds)
        has_stop_reason = any(reason in self.selected for reason in STOP_REASONS)
        if config.held_reasons and "stop" in self.selected and not has_stop_reason:
            self.selected = select_labels(self.scores | {"stop": 0.0, "forward": 1.0}, thresholds)
        for reason in config.held_reasons:
            if reason in self.selected and raw[reason] >= thresholds[reason]:
                self.last_passed[reason] = timestamp
        return self.scores, self.selected

    def _settle_labels(self, thresholds: Mapping[str, float], timestamp: float) -> dict[str, float]:
        """Return thresholds that keep each label on its cautious side for SETTLE_S."""
        overrides = {}
        for label in (*_PERMISSIONS, *_RESTRICTIONS):
            if label not in thresholds:
                continue
            is_permission = label in _PERMISSIONS
            if (self.scores[label] >= thresholds[label]) != is_permission:
                self.last_cautious[label] = timestamp
            elif timestamp - self.last_cautious.get(label, -math.inf) < SETTLE_S:
                overrides[label] = math.inf if is_permission else 0.0
        return overrides

    def _update_scores(
        self, raw: Mapping[str, float], config: SmoothingConfig, timestamp: float, dt: float
    ) -> None:
        gain = 1 - compute_decay(dt, config.time_constant)
        self.scores = {label: old + gain * (raw[label] - old) for label, old in self.scores.items()}
        if raw.get("road_clear") == 0:
            # Something is in the path, which no average may hide.
            self.scores["road_clear"] = 0.0
        if "stop" in self.selected:
            # One hazard takes over from another at once.
            for reason in config.held_reasons:
                if raw[reason] >= config.thresholds[reason]:
                    self.scores[reason] = max(raw[reason], self.scores[reason])
        if "stop" in self.selected or raw.get("stop", 0) < config.thresholds.get("stop", 1):
            self.stop_pending_since = None
            return
        if self.stop_pending_since is None:
            self.stop_pending_since = timestamp
        if timestamp + dt - self.stop_pending_since > _STOP_TIMEOUT_S:
            self.scores |= {label: raw[label] for label in raw if _is_longitudinal(label)}

    def _hold_reasons(
        self, raw: Mapping[str, float], config: SmoothingConfig, timestamp: float
    ) -> Mapping[str, float]:
        """Raise the held reasons in `raw` to their thresholds. A green light ends a red one."""
        if raw.get("green_light", 0) >= config.thresholds.get("green_light", 1):
            self.last_passed.pop("red_light", None)
        recent = [name for name, at in self.last_passed.items() if timestamp - at <= STOP_HOLD_S]
        if not recent:
            return raw
        held = {name: max(raw[name], config.thresholds[name]) for name in (*recent, "stop")}
        return {**raw, **held, "forward": min(raw["forward"], 1 - held["stop"])}


def _is_longitudinal(label: str) -> bool:
    action = REASON_ROLES[label].action if label in REASON_ROLES else label
    return action in _LONGITUDINAL_ACTIONS
