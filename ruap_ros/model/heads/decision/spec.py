"""The decision head's configuration, as stored in a bundle."""

from typing import Literal

from pydantic import field_validator

from ruap_ros.core.labels import LABELS
from ruap_ros.core.spec import ChannelCount, Spec


class DecisionSpec(Spec):
    """The labels that the GCN over regions was trained on, and its form."""

    labels: tuple[str, ...] = LABELS
    form: Literal["shared", "paper"] = "shared"
    """`paper`: its own encoder, a star graph, and no knowledge of where a region is."""
    selection: Literal["attention", "random", "none"] = "attention"
    width: ChannelCount = 64
    by_people: bool = False
    """Whether people gave all its labels. The objects then add to its scores, and replace none."""
    reads_lanes: bool = False
    """Whether the shared form also reads a summary of the lane head's maps."""

    @field_validator("labels")
    @classmethod
    def _check_label_order(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if not labels or labels != tuple(label for label in LABELS if label in labels):
            raise ValueError(f"must be BDD-OIA actions and reasons in file order, not {labels}")
        return labels
