"""What the region GCN reads of the lane maps."""

import torch
from torch import Tensor
from torch.nn import functional as F

LANE_SUMMARY_WIDTH = 5
_POOL_SIZE = 4
_SIDE_SHARPNESS = 30.0
_MIN_AREA = 0.001


def summarize_lanes(lanes: Tensor) -> Tensor:
    """Compute batch x LANE_SUMMARY_WIDTH features from batch x LANE_CLASSES x height x width.

    They are the logarithmic areas of the adjacent lane left and right of the ego lane's centroid
    and of the ego lane, and the highest probability of an adjacent lane on each side.
    """
    pooled = F.avg_pool2d(lanes[:, 1:], _POOL_SIZE)
    columns = pooled.square().mean(2)
    x = torch.linspace(-1, 1, columns.shape[2], device=lanes.device).to(lanes.dtype)
    ego_area = columns[:, :1].mean(2, keepdim=True)
    centroid = (columns[:, :1] * x).mean(2, keepdim=True) / (ego_area + _MIN_AREA)
    is_right = torch.sigmoid(_SIDE_SHARPNESS * (x - centroid))
    sides = torch.cat([1 - is_right, is_right], 1)
    areas = torch.cat([(columns[:, 1:] * sides).mean(2), ego_area[:, 0]], 1)
    peaks = (pooled[:, 1:].amax(2) * sides).amax(2)
    return torch.cat([(areas + _MIN_AREA).log() + 5, 4 * peaks - 2], 1)
