"""Whether each model is better than the reference, and what that result rests on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.prediction import Prediction
from ruap_training.evaluation.comparison import BETTER, SAME, UNCLEAR, WORSE, Comparison
from ruap_training.evaluation.gallery import Gallery, draw_side_by_side
from ruap_training.evaluation.metrics import resize_to_grid
from ruap_training.evaluation.statistics import MIN_BLOCK_COUNT

LABELS = "labels"
GAZE = "gaze"
TEACHERS = "teachers"
_BASIS_TEXTS = {
    LABELS: "people's labels",
    GAZE: "people's gaze",
    TEACHERS: "the teachers alone, which is agreement with other models and not accuracy",
}
_NO_GROUND_TRUTH = (
    "this source has no labels or gaze to tell which is right; add --teachers 100, or give "
    "frames with boxes, lane masks, labels.csv or fixations.csv"
)
_OUTPUT_MEASURES = {
    "heatmaps": ("cc", "kld"),
    "stops for red lights": ("red_light", "stop", "reasons"),
    "stops for people": ("person", "stop", "reasons"),
    "left and right": ("left", "right", "actions"),
    "lane masks": ("ego_iou", "drivable_miou"),
}
"""For each output of a model, the measures that score it."""
_HEATMAP_TOLERANCE = 1e-3
_GALLERY_SIZE = 6


class Disagreements:
    """Counts the frames on which each model differs from `reference`, and keeps the top few.

    `lane_models` are the models that have a lane head.
    """

    def __init__(self, reference: str, lane_models: Collection[str] = ()) -> None:
        self.reference = reference
        self.frame_counts: Counter[str] = Counter()
        self.galleries: dict[str, Gallery] = defaultdict(lambda: Gallery(_GALLERY_SIZE))
        self.lane_models = set(lane_models)

    def add_frame(
        self, name: str, rgb: Pixels, predictions: Mapping[str, Prediction], group: int
    ) -> None:
        """Compare the `predictions` for the frame `name`. `group` is as for `Gallery`."""
        reference = predictions[self.reference]
        for model, prediction in predictions.items():
            if model != self.reference and (distance := _measure_distance(prediction, reference)):
                self.frame_counts[model] += 1
                if self.galleries[model].has_room(group, distance):
                    image = draw_side_by_side(rgb, reference, prediction)
                    self.galleries[model].add_image(group, distance, name, image)


def build_comparison_result(
    model: str, comparisons: Mapping[str, Comparison], disagreements: Disagreements
) -> dict[str, Any]:
    """Return `verdict.<model>` of metrics.json. Teachers count only with no other ground truth."""
    reference = disagreements.reference
    results = {key: item.compare_models(model, reference) for key, item in comparisons.items()}
    basis = [key for key in (LABELS, GAZE) if results[key]]
    if not basis and results[TEACHERS]:
        basis = [TEACHERS]
    measures = {name: row for key in basis for name, row in results[key].items()}
    outcome, reason = _combine_outcomes(measures)
    if not disagreements.frame_counts[model]:
        outcome = SAME
        reason = "it gave the same heatmap and decision on every frame"
    has_lanes = not disagreements.lane_models.isdisjoint((model, reference))
    return {
        "outcome": outcome,
        "why": reason,
        "basis": basis,
        "rests_on": " and ".join(map(_BASIS_TEXTS.__getitem__, basis))
        or "the two models' results alone",
        "measures": measures,
        "not_measured": [
            output
            for output, names in _OUTPUT_MEASURES.items()
            if measures.keys().isdisjoint(names) and (has_lanes or output != "lane masks")
        ],
        "most_different": [image.caption for image in disagreements.galleries[model].list_images()],
    }


def _measure_distance(first: Prediction, second: Prediction) -> float:
    """Return 0 for equal results. A stop counts most, then the maps, then each other label."""
    first_labels = {*first.decision.actions, *first.decision.reasons}
    changed_labels = first_labels ^ {*second.decision.actions, *second.decision.reasons}
    distance = ("stop" in changed_labels) + 0.1 * len(changed_labels)
    variation = np.abs(resize_to_grid(first.heatmap) - resize_to_grid(second.heatmap)).sum() / 2
    if variation > _HEATMAP_TOLERANCE:
        distance += float(variation)
    if np.shape(first.lane_mask) != np.shape(second.lane_mask):  # type: ignore[arg-type]
        return distance + _HEATMAP_TOLERANCE
    return distance + float(np.mean(first.lane_mask != second.lane_mask))


def _combine_outcomes(measures: Mapping[str, Mapping[str, Any]]) -> tuple[str, str]:
    """Return the overall outcome of `measures`, and the reason for it."""
    if not measures:
        return UNCLEAR, _NO_GROUND_TRUTH
    subjects: dict[str, dict[str, None]] = defaultdict(dict)
    for row in measures.values():
        subjects[row["outcome"]][row["title"].partition(",")[0]] = None
    if outcomes := [outcome for outcome in (BETTER, WORSE) if outcome in subjects]:
        clauses = [f"{outcome} on {' and '.join(subjects[outcome])}" for outcome in outcomes]
        return outcomes[0] if len(outcomes) == 1 else UNCLEAR, "it does " + ", but ".join(clauses)
    if UNCLEAR not in subjects:
        return SAME, f"it does not differ by enough to matter on {' or '.join(subjects[SAME])}"
    if all(row["interval"] is None for row in measures.values()):
        return UNCLEAR, f"there are too few frames; give at least {MIN_BLOCK_COUNT} stills or 10 s"
    return UNCLEAR, "the differences may be chance; score on more recordings"
