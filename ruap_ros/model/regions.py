"""Grid cells as regions: their attention, and pooling features over them."""

from torch import Tensor
from torch.nn import functional as F

from ruap_ros.core.prediction import GRID_SIZE


def compute_cell_fractions(heatmap: Tensor) -> Tensor:
    """Sum a batch x height x width `heatmap` to batch x cell, with the cells in row-major order."""
    height, width = heatmap.shape[1:]
    cells = heatmap.reshape(-1, GRID_SIZE, height // GRID_SIZE, GRID_SIZE, width // GRID_SIZE)
    return cells.sum((2, 4)).flatten(1)


def pool_cells(features: Tensor, bins: int) -> Tensor:
    """Pool batch x channel x height x width `features` to batch x cell x channel.

    This is RoIAlign with `bins` x `bins` outputs, followed by a maximum. The cells are fixed, so
    sampling all of them is one bilinear resize.
    """
    sampled = F.interpolate(features, size=(GRID_SIZE * bins, GRID_SIZE * bins), mode="bilinear")
    return F.max_pool2d(sampled, bins).flatten(2).transpose(1, 2)
