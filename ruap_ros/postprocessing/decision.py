"""The decision stage: from the region GCN's scores and the objects' evidence to a decision."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ruap_ros.core.errors import BundleError
from ruap_ros.core.labels import ACTIONS
from ruap_ros.core.prediction import Prediction
from ruap_ros.model.heads.decision.spec import DecisionSpec
from ruap_ros.model.heads.objects.spec import REASON_TO_CLASS
from ruap_ros.model.outputs import NetworkOutputs
from ruap_ros.postprocessing.label_selection import build_decision, find_stop_regions
from ruap_ros.postprocessing.objects import ObjectAssessment
from ruap_ros.postprocessing.regions import get_region_influence
from ruap_ros.postprocessing.score_fusion import ScoreFusion
from ruap_ros.postprocessing.smoothing import SmoothingConfig

_NO_EVIDENCE = np.zeros((0, len(REASON_TO_CLASS)))


class DecisionStage:
    """Scores the labels before the stream's smoother, and builds the decision after it.

    Args:
        spec: The region GCN's configuration.
        thresholds: The threshold of each of `spec.labels`.
        object_thresholds: The threshold of each reason that the object GCN has learnt.
        has_lanes: Whether the assessments include the lane head's evidence.
    """

    def __init__(
        self,
        spec: DecisionSpec,
        thresholds: Mapping[str, float],
        object_thresholds: Mapping[str, float],
        *,
        has_lanes: bool,
    ) -> None:
        for label in sorted({*spec.labels, *thresholds}):
            if label not in spec.labels or not 0 < thresholds.get(label, 0) < 1:
                raise BundleError(
                    f"each of the decision's labels needs a threshold in 0..1, but {label!r} has "
                    f"{thresholds.get(label)}; restore the bundle's model.json"
                )
        self._labels = spec.labels
        self._fusion = ScoreFusion(
            thresholds, object_thresholds, by_people=spec.by_people, has_lanes=has_lanes
        )

    def get_smoothing_config(self, time_constant: float) -> SmoothingConfig:
        """Return the smoother's parameters for this bundle, with `time_constant` in seconds."""
        return SmoothingConfig(self._fusion.thresholds, time_constant, self._fusion.hazards)

    def score_labels(
        self, outputs: NetworkOutputs, assessment: ObjectAssessment | None
    ) -> dict[str, float]:
        """Compute each label's score for one frame. `assessment` is None without a detector."""
        scene_scores = dict(zip(self._labels, outputs.label_scores.tolist(), strict=True))
        evidence = assessment.evidence if assessment else _NO_EVIDENCE
        lane_evidence = assessment.lane_evidence if assessment else None
        scores = self._fusion.fuse_scores(scene_scores, evidence, lane_evidence)
        if assessment and assessment.is_path_occupied and "road_clear" in scores:
            scores["road_clear"] = 0.0
        return scores

    def add_decision(
        self,
        prediction: Prediction,
        outputs: NetworkOutputs,
        assessment: ObjectAssessment | None,
        scores: Mapping[str, float],
        selected: Sequence[str],
    ) -> Prediction:
        """Return `prediction` with the smoothed `scores`, and the decision of `selected` labels."""
        if assessment and assessment.is_path_occupied:
            # The smoothed score falls gradually, but the label is dropped at once.
            selected = [label for label in selected if label != "road_clear"]
        influence = get_region_influence(outputs, prediction.regions)
        decision = build_decision(selected, self._labels, influence)
        evidence = assessment.evidence if assessment else _NO_EVIDENCE
        objects = self._fusion.find_supporting_objects(decision.reasons, evidence)
        regions = {**decision.regions, **find_stop_regions(objects, prediction)}
        return replace(
            prediction,
            actions={label: score for label, score in scores.items() if label in ACTIONS},
            reasons={label: score for label, score in scores.items() if label not in ACTIONS},
            decision=replace(decision, objects=objects, regions=regions),
        )
