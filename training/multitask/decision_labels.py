"""The region GCN's labels in `train network`, from people's lane masks and boxes."""

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import GroundPlane
from ruap_ros.core.labels import ACTIONS, LABELS, mirror_label
from ruap_training.decision.rules import label_with_lane_mask
from ruap_training.objects.labels import GroundTruthBoxes

DECISION_LABELS = tuple(
    label for label in LABELS if label in ACTIONS or label.startswith(("obstacle_", "no_lane_"))
)
MIRRORED_INDICES = [DECISION_LABELS.index(mirror_label(label)) for label in DECISION_LABELS]


def build_decision_labels(
    truth: GroundTruthBoxes, mask: Array, ground: GroundPlane, road: Array
) -> Array:
    """Return the values of `label_with_lane_mask` for DECISION_LABELS, in float32."""
    labels = label_with_lane_mask(truth, mask, ground, road)
    return np.array([labels[label] for label in DECISION_LABELS], np.float32)
