"""Attention inside boxes, and the Knowledge Embedding Block's Eq. 5."""

import numpy as np

from ruap_ros.core.arrays import Array

_ROUND_OUTWARD = (1e-6, 1e-6, 1 - 1e-6, 1 - 1e-6)
"""Added to a box in cells before truncation, so that it spans every cell that it touches."""


def compute_attention_fractions(heatmap: Array, corners: Array) -> Array:
    """Compute the fraction of the attention in each box. A cell counts by its covered area.

    Args:
        heatmap: Rows x columns, with a sum of 1.
        corners: N x 4 normalized left, top, right and bottom.
    """
    rows, columns = heatmap.shape
    edges = (corners * (columns, rows, columns, rows)).T[..., None] - np.arange(max(rows, columns))
    cover_before_edge = np.minimum(np.maximum(edges, 0), 1)
    cover_x, cover_y = np.maximum(cover_before_edge[2:] - cover_before_edge[:2], 0)
    return np.asarray(((cover_y[:, :rows] @ heatmap) * cover_x[:, :columns]).sum(1))


def compute_attention_peaks(heatmap: Array, corners: Array) -> Array:
    """Compute each box's highest value of `heatmap`, divided by the maximum of `heatmap`.

    `corners` is N x 4 normalized left, top, right and bottom.
    """
    cells = np.maximum(corners, 0) * (heatmap.shape[::-1] * 2) + _ROUND_OUTWARD
    spans = np.minimum(cells, heatmap.size).astype(int).tolist()
    peaks = [heatmap[top:bottom, left:right].max(initial=0) for left, top, right, bottom in spans]
    return np.asarray(np.divide(peaks, heatmap.max()))


def apply_knowledge_mask(attention: Array, mask: Array, alpha: float) -> Array:
    """Compute the RUAP paper's Eq. 5, `attention` x (`mask` + `alpha`), normalized to sum to 1."""
    boosted: Array = attention * (mask + alpha)
    return boosted / float(boosted.sum())
