"""The report of what an adaptation changed on the validation frames."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ruap_ros.model.heads.objects.head import MIN_REPORTED_SCORE
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, PERSON_CLASSES
from ruap_ros.postprocessing.detection import CLASS_GROUPS, Detections, compute_iou
from ruap_training.objects.labels import GroundTruthBoxes

_GROUPS = {
    "people": (PERSON_CLASSES, 0.05),
    "red lights": (("red_light",), 0.015),
    "vehicles": (("vehicle",), 0.05),
}
"""Each group's classes, and the normalized height from which an object counts."""
_BOX_PADDING = np.array([-0.003, -0.005, 0.003, 0.005])
_MIN_MATCH_IOU = 0.3
_MIN_RELIABLE_FRAME_COUNT = 30
_MIN_RELATIVE_IMPROVEMENT = 0.01


class LossChange(NamedTuple):
    """One head's validation loss before and after training."""

    before: float
    after: float

    @property
    def is_improvement(self) -> bool:
        """Whether the loss fell by more than noise. If not, the head keeps its weights."""
        return self.after < (1 - _MIN_RELATIVE_IMPROVEMENT) * self.before

    def __str__(self) -> str:
        if not self.is_improvement:
            return "left as it was, since training brought it no closer to the teachers"
        percentage = 100 * (1 - self.after / self.before)
        return f"closer to the teachers, as its error fell by {percentage:.0f} %"


def format_report(
    color_change: LossChange,
    changes: Mapping[str, LossChange],
    before: Sequence[Detections],
    after: Sequence[Detections],
    truths: Sequence[GroundTruthBoxes],
) -> str:
    """Format the summary that `train adapt` prints.

    Args:
        color_change: The detector's loss without and with the new colour correction.
        changes: Each trained head's loss, by its title.
        before: The initial model's detections in each validation frame.
        after: The adapted model's.
        truths: The teacher's objects in those frames.
    """
    lines = [f"On {len(truths)} held-out frames, judged by the teachers and not by people:"]
    if color_change.is_improvement:
        lines.append(f"  Colours: now corrected, which brings the detector {color_change}.")
    for title, change in changes.items():
        lines.append(f"  {title}: {change}.")
        if title == "Objects" and (change.is_improvement or color_change.is_improvement):
            lines += _format_detection_counts(before, after, truths)
    if not any(change.is_improvement for change in (color_change, *changes.values())):
        lines.append(
            "Nothing improved, so the model is the one that you started from. It already does as "
            "well here as the teachers can teach it, or the recordings show too little."
        )
    if len(truths) < _MIN_RELIABLE_FRAME_COUNT:
        lines.append("That is few frames to judge by. A few minutes of town driving give more.")
    return "\n".join(lines)


def _format_detection_counts(
    before: Sequence[Detections], after: Sequence[Detections], truths: Sequence[GroundTruthBoxes]
) -> Iterator[str]:
    for group in _GROUPS:
        total, old_true, old_false = _count_detections(before, truths, group)
        _, new_true, new_false = _count_detections(after, truths, group)
        recall = f"finds {new_true} of {total} (was {old_true})" if total else "none to find"
        yield f"    {group}: {recall}, with {new_false} false (was {old_false})."


def _count_detections(
    frames: Sequence[Detections], truths: Sequence[GroundTruthBoxes], group: str
) -> list[int]:
    """Count the true objects of `group`, the true positives and the false positives."""
    class_names, min_height = _GROUPS[group]
    labels = [CLASS_NAMES.index(name) for name in class_names]
    counts = np.zeros(3, int)
    for detections, truth in zip(frames, truths, strict=True):
        is_reported = np.isin(detections.labels, labels) & (detections.scores >= MIN_REPORTED_SCORE)
        boxes = detections.boxes[is_reported]
        matches = compute_iou(truth.boxes + _BOX_PADDING, boxes + _BOX_PADDING) > _MIN_MATCH_IOU
        is_in_group = truth.match_classes(*class_names)
        is_expected = is_in_group & (truth.boxes[:, 3] - truth.boxes[:, 1] >= min_height)
        is_possible = np.isin(CLASS_GROUPS[truth.labels], CLASS_GROUPS[labels])
        is_possible &= ~truth.is_certain | is_in_group
        is_false = ~matches[is_possible].any(0) & (boxes[:, 3] - boxes[:, 1] >= min_height)
        counts += (is_expected.sum(), matches[is_expected].any(1).sum(), is_false.sum())
    return list(counts.tolist())
