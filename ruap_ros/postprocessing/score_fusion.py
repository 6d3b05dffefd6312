"""Fusing the evidence of objects and lanes with the region GCN's scores for the whole scene."""

from collections.abc import Iterable, Mapping, Sequence

from ruap_ros.core.arrays import Array
from ruap_ros.core.labels import LABELS, STOP_REASONS
from ruap_ros.model.heads.objects.spec import REASON_TO_CLASS
from ruap_ros.postprocessing.lane_evidence import LaneEvidence

_BLOCKED_ACTIONS = {"obstacle_left": "left", "obstacle_right": "right"}
_REASON_COLUMNS = {reason: column for column, reason in enumerate(REASON_TO_CLASS)}
_MAX_SUPPORTING_OBJECTS = 3
_MIN_EVIDENCE = 1e-6


class ScoreFusion:
    """Combines the scores of the two GCNs.

    Args:
        scene_thresholds: The threshold of each label that the region GCN has learnt.
        object_thresholds: The threshold of each reason that the object GCN has learnt.
        by_people: Whether people labelled the region GCN's data. If so, either GCN can give a
            reason. If not, the objects replace it on the hazards, which it resolves poorly, and
            those scores are rescaled to a threshold of 0.5.
        has_lanes: Whether the bundle has a lane head, whose evidence gives `other_obstacle`
            and `solid_line_*`.
    """

    def __init__(
        self,
        scene_thresholds: Mapping[str, float],
        object_thresholds: Mapping[str, float],
        *,
        by_people: bool,
        has_lanes: bool = False,
    ) -> None:
        self._object_thresholds = {
            name: threshold
            for name, threshold in object_thresholds.items()
            if name in scene_thresholds or not by_people
        }
        self._replaced = set() if by_people else object_thresholds.keys() - _BLOCKED_ACTIONS.keys()
        if has_lanes and self._replaced.intersection(STOP_REASONS):
            self._replaced.add("other_obstacle")
        self.hazards = [name for name in STOP_REASONS if name in self._replaced]
        """The reasons to stop that only objects or lanes give. If any, they determine `stop`."""
        thresholds = {**self._object_thresholds, **scene_thresholds}
        thresholds |= dict.fromkeys(self._replaced, 0.5)
        if has_lanes and not by_people:
            sides = (side for side in ("left", "right") if side in thresholds)
            thresholds |= {f"solid_line_{side}": 0.5 for side in sides}
        if self.hazards:
            thresholds |= dict.fromkeys(("forward", "stop", "road_clear"), 0.5)
        self.thresholds = {name: thresholds[name] for name in LABELS if name in thresholds}

    def fuse_scores(
        self, scene_scores: Mapping[str, float], evidence: Array, lanes: LaneEvidence | None = None
    ) -> dict[str, float]:
        """Return a score for each label in `thresholds`.

        Args:
            scene_scores: The region GCN's scores.
            evidence: Object x REASON_TO_CLASS scores from the object GCN.
            lanes: The lane head's evidence; required with `has_lanes`.
        """
        thresholds = self.thresholds
        scores = dict(scene_scores)
        for name, score in self._score_object_reasons(evidence).items():
            scores[name] = score if name in self._replaced else max(score, scores.get(name, 0.0))
            if (action := _BLOCKED_ACTIONS.get(name)) in scores:
                blocked = rescale_score(score, thresholds[name], 1 - thresholds[action])
                scores[action] = min(scores[action], 1 - blocked)
        if lanes:
            self._apply_lane_evidence(scores, lanes)
        if self.hazards:
            scores["stop"] = self._get_max_score(scores, STOP_REASONS, 0.5)
            scores["forward"] = 1 - scores["stop"]
            following = self._get_max_score(scores, ["follow_traffic"], 0.5)
            scores["road_clear"] = min(scores["forward"], 1 - following)
        elif "stop" in scores:
            hazards = [name for name in self._object_thresholds if name in STOP_REASONS]
            hazard_score = self._get_max_score(scores, hazards, thresholds["stop"])
            scores["stop"] = max(scores["stop"], hazard_score)
        return {name: scores[name] for name in thresholds}

    def find_supporting_objects(
        self, reasons: Sequence[str], evidence: Array
    ) -> dict[str, tuple[int, ...]]:
        """Find, for each of `reasons`, the rows of `evidence` with at least half its maximum.

        While a reason is held, that maximum may be low: a person who has just left the path.
        """
        supporting = {}
        for name in reasons:
            if name in self._object_thresholds:
                scores = evidence[:, _REASON_COLUMNS[name]].tolist()
                rows = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
                min_score = max(_MIN_EVIDENCE, max(scores, default=0) / 2)
                strongest = rows[:_MAX_SUPPORTING_OBJECTS]
                supporting[name] = tuple(row for row in strongest if scores[row] >= min_score)
        return supporting

    def _apply_lane_evidence(self, scores: dict[str, float], lanes: LaneEvidence) -> None:
        """Limit `left` and `right` in `scores` to the `lanes` that exist, and add any obstacle."""
        if "other_obstacle" in self._replaced:
            scores["other_obstacle"] = lanes.obstacle
        for side, lane_score, solid_score in (
            ("left", lanes.left, lanes.solid_line_left),
            ("right", lanes.right, lanes.solid_line_right),
        ):
            if (reason := f"solid_line_{side}") in self.thresholds:
                solid = rescale_score(solid_score, 0.5, self.thresholds[reason])
                scores[reason] = max(scores.get(reason, 0.0), solid)
            if side in scores:
                limit = rescale_score(min(lane_score, 1 - solid_score), 0.5, self.thresholds[side])
                scores[side] = min(scores[side], limit)
            if (reason := f"no_lane_{side}") in scores:
                # A vehicle alongside hides its lane, and is then the better explanation.
                obstacle = self._get_max_score(scores, [f"obstacle_{side}"], 0.5)
                absence = rescale_score(1 - max(lane_score, obstacle), 0.5, self.thresholds[reason])
                scores[reason] = max(scores[reason], absence)

    def _score_object_reasons(self, evidence: Array) -> dict[str, float]:
        """Return each reason's strongest `evidence`, rescaled to its entry in `thresholds`."""
        strongest = dict(zip(REASON_TO_CLASS, evidence.max(0, initial=0).tolist(), strict=True))
        green = strongest["green_light"]
        # A red arrow beside green lights is no reason to stop, however low red's threshold is.
        if "green_light" in self._object_thresholds and green > strongest["red_light"]:
            strongest["red_light"] *= 1 - green
        return {
            name: rescale_score(strongest[name], threshold, self.thresholds[name])
            for name, threshold in self._object_thresholds.items()
        }

    def _get_max_score(
        self, scores: Mapping[str, float], labels: Iterable[str], target_threshold: float
    ) -> float:
        """Return the highest score of `labels`, each rescaled to `target_threshold`."""
        rescaled = (
            rescale_score(scores[name], self.thresholds[name], target_threshold)
            for name in labels
            if name in self.thresholds
        )
        return max(rescaled, default=0)


def rescale_score(score: float, threshold: float, target_threshold: float) -> float:
    """Map `score` piecewise linearly on 0..1, so that `threshold` becomes `target_threshold`."""
    if score < threshold:
        return score * target_threshold / threshold
    return target_threshold + (score - threshold) * (1 - target_threshold) / (1 - threshold)
