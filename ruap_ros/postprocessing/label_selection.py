"""From scores to a decision that does not contradict itself."""

from collections.abc import Mapping, Sequence

from ruap_ros.core.arrays import Array
from ruap_ros.core.labels import ACTIONS, REASON_ROLES, STOP_REASONS
from ruap_ros.core.prediction import Decision, Prediction, Region

_MAX_REGIONS = 3
_EXCLUSIVE_REASONS = ("follow_traffic", "road_clear")


def select_labels(scores: Mapping[str, float], thresholds: Mapping[str, float]) -> list[str]:
    """Select the labels whose `scores` reach `thresholds` and agree. `stop` overrides `forward`."""
    passed = [label for label, score in scores.items() if score >= thresholds[label]]
    if "stop" in passed and "forward" in passed:
        passed.remove("forward")
    if all(reason in passed for reason in _EXCLUSIVE_REASONS):
        passed.remove(min(_EXCLUSIVE_REASONS, key=scores.__getitem__))
    return [
        label
        for label in passed
        if label in ACTIONS or (REASON_ROLES[label].action in passed) == REASON_ROLES[label].chosen
    ]


def build_decision(selected: Sequence[str], labels: Sequence[str], influence: Array) -> Decision:
    """Build the decision of the `selected` labels, with each action's most influential regions.

    `influence` is region x `labels`: the fall of the label's logit without that region.
    """
    actions = tuple(label for label in selected if label in ACTIONS)
    reasons = tuple(label for label in selected if label not in ACTIONS)
    regions = {}
    for action in actions:
        values = influence[:, labels.index(action)].tolist() if action in labels else []
        ranked = sorted(range(len(values)), key=values.__getitem__, reverse=True)[:_MAX_REGIONS]
        min_influence = max([0, *values]) / 2
        regions[action] = tuple(index for index in ranked if values[index] > min_influence)
    return Decision(actions, reasons, regions)


def find_stop_regions(
    supporting_objects: Mapping[str, Sequence[int]], prediction: Prediction
) -> dict[str, tuple[int, ...]]:
    """Find the regions of `prediction` that contain the objects behind its reasons to stop.

    Returns their indices under the key `stop`, or nothing if no object supports a stop.
    """
    objects = [
        prediction.objects[index]
        for reason, indices in supporting_objects.items()
        if reason in STOP_REASONS
        for index in indices
    ]
    region_indices = (
        index
        for box in objects
        for index, region in enumerate(prediction.regions)
        if _contains_point(region, box.x + box.width / 2, box.y + box.height / 2)
    )
    return {"stop": tuple(dict.fromkeys(region_indices))[:_MAX_REGIONS]} if objects else {}


def _contains_point(region: Region, x: float, y: float) -> bool:
    return 0 <= x - region.x < region.width and 0 <= y - region.y < region.height
