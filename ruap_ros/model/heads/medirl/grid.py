"""The grid of cells between which the gaze moves, and the seven types of move."""

import cv2
import numpy as np

from ruap_ros.core.arrays import Array

ROWS = 9
COLUMNS = 16
CELL_COUNT = ROWS * COLUMNS
MOVES = ("left", "right", "up", "down", "inward", "outward", "stay")

_ROW, _COLUMN = np.divmod(np.arange(CELL_COUNT), COLUMNS)
_DY = _ROW - _ROW[:, None]
_DX = _COLUMN - _COLUMN[:, None]

CENTRES: Array = np.column_stack([(_COLUMN + 0.5) / COLUMNS, (_ROW + 0.5) / ROWS])
"""Each cell's normalized x and y."""
CELL_DISTANCE: Array = np.hypot(_DY, _DX).astype(np.float32)
"""Start cell x end cell, as are SACCADE_INDEX and MOVE_INDEX."""
SACCADE_INDEX: Array = np.abs(_DY) * COLUMNS + np.abs(_DX)
"""One index for each pair of width and height that a move can have."""


def _classify_moves() -> Array:
    """Return each move's index in MOVES. A diagonal is inward if it ends nearer the centre."""
    radius = np.hypot(_ROW - (ROWS - 1) / 2, _COLUMN - (COLUMNS - 1) / 2)
    is_horizontal = np.abs(_DX) > 2 * np.abs(_DY)
    is_vertical = np.abs(_DY) > 2 * np.abs(_DX)
    conditions = {
        "stay": CELL_DISTANCE == 0,
        "left": is_horizontal & (_DX < 0),
        "right": is_horizontal,
        "up": is_vertical & (_DY < 0),
        "down": is_vertical,
        "inward": radius < radius[:, None],
    }
    indices = [MOVES.index(name) for name in conditions]
    return np.select([*conditions.values()], indices, MOVES.index("outward"))


MOVE_INDEX = _classify_moves()


def find_cells(points: Array) -> Array:
    """Return the index of the cell of each of `points`, whose last axis is normalized x and y."""
    columns, rows = np.minimum((points * (COLUMNS, ROWS)).astype(int), (COLUMNS - 1, ROWS - 1)).T
    cells: Array = rows * COLUMNS + columns
    return cells


def to_grid(planes: Array) -> Array:
    """Average `planes`, an array that spans the frame, over each cell."""
    return cv2.resize(planes, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA)


def compute_cell_fractions(heatmap: Array) -> Array:
    """Compute each cell's fraction of `heatmap`, in row-major order."""
    means: Array = to_grid(heatmap).ravel()
    return means / float(means.sum())
