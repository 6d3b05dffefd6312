"""Targets and loss for the lane head."""

import numpy as np
import torch
from torch import Tensor

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import GroundPlane
from ruap_ros.model.heads.lanes.spec import LANE_CLASSES

_ROAD_PROBABILITIES = (0.05, 0.9)
"""Below the first, a teacher's pixel is surely no road. Above the second, it surely is."""
_SURE_EGO_HALF_WIDTH_M = 0.7
_SURE_EGO_DISTANCE_M = 10.0
_MODEL_LABEL_WEIGHT = 0.3
_JACCARD_WEIGHT = 0.6


def encode_lane_mask(mask: Array) -> Array:
    """Convert a mask of class indices to height x width x LANE_CLASSES weights, in uint8."""
    return np.asarray((255 * np.eye(len(LANE_CLASSES), dtype=np.uint8)).take(mask, axis=0))


def estimate_lane_weights(road: Array, ground: GroundPlane) -> Array:
    """Label the pixels whose class follows from a road map, in the form of `encode_lane_mask`.

    What is no road is not drivable, and the road just ahead is the ego lane. The rest of the road
    could be any class, and gets no weight.

    Args:
        road: Height x width probabilities from the layout teacher.
        ground: The ground plane, with the frame's vanishing point.
    """
    row_count, column_count = road.shape
    inverse_distance = ground.compute_inverse_distances(row_count)[:, None]
    offsets = np.abs(
        (np.arange(column_count) + 0.5) / column_count - (ground.vanishing_x + 0.5) / 2
    )
    is_ahead = offsets < ground.focal_length * _SURE_EGO_HALF_WIDTH_M * inverse_distance
    is_ahead &= inverse_distance > 1 / _SURE_EGO_DISTANCE_M
    is_ego = is_ahead & (road > _ROAD_PROBABILITIES[1])
    weights = np.dstack([road < _ROAD_PROBABILITIES[0], is_ego, np.zeros_like(is_ego)])
    return np.asarray(255 * _MODEL_LABEL_WEIGHT * weights, np.uint8)


def compute_lane_loss(logits: Tensor, weights: Tensor, is_labelled: Tensor) -> Tensor:
    """Compute the cross-entropy, plus a soft Jaccard loss over the fully labelled images.

    Args:
        logits: Batch x LANE_CLASSES x height x width.
        weights: Batch x height x width x LANE_CLASSES, as from `encode_lane_mask`.
        is_labelled: For each image, whether people labelled all of it.
    """
    target = weights.permute(0, 3, 1, 2) / 255
    log_probabilities = logits.log_softmax(1)
    cross_entropy = -(target * log_probabilities).sum(1).mean()
    target = target * is_labelled[:, None, None, None]
    predicted = (log_probabilities.exp() * target.sum(1, keepdim=True))[:, 1:]
    intersection = (predicted * target[:, 1:]).sum((0, 2, 3))
    union = (predicted + target[:, 1:]).sum((0, 2, 3)) - intersection
    return cross_entropy + _JACCARD_WEIGHT * torch.mean(1 - (intersection + 1) / (union + 1))
