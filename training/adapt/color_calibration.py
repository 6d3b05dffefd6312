"""Estimating how a camera's colours differ from those of the training frames."""

from collections.abc import Callable, Iterable

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.model.color_correction import (
    OPPONENT_AXES,
    ColorCorrection,
    compute_tint,
    find_unclipped_pixels,
)

_REFERENCE_COVARIANCE = np.array([[12.6, 14.6], [14.6, 26.0]]) / 1000
"""The chroma's covariance over the brightness's variance, in the detector's training frames."""
_MIN_CHROMA_VARIANCE = 1e-4
_MAX_GAIN = 6.0
_PATCH_GRID_SIZE = (48, 27)


def estimate_color_correction(frames: Iterable[Pixels]) -> ColorCorrection | None:
    """Estimate the matrix that gives `frames` a grey mean and the reference chroma.

    Returns:
        None if the frames have no colour.
    """
    pixels = np.vstack([_compute_patch_colors(rgb) for rgb in frames])
    brightness, chroma = np.split(pixels @ OPPONENT_AXES.T, [1], axis=1)
    tint = compute_tint(pixels)
    covariance = np.cov((chroma - brightness * tint).T) / brightness.var()
    if covariance.trace() < _MIN_CHROMA_VARIANCE:
        return None
    # Of the linear maps from one covariance to another, this one moves colours least.
    root = _map_eigenvalues(covariance + _MIN_CHROMA_VARIANCE / 10 * np.eye(2), np.sqrt)
    inverse = np.linalg.inv(root)
    transport = inverse @ _map_eigenvalues(root @ _REFERENCE_COVARIANCE @ root, np.sqrt) @ inverse
    transport = _map_eigenvalues(transport, lambda gains: gains.clip(1, _MAX_GAIN))
    matrix = np.vstack([[1, 0, 0], transport @ np.column_stack([-tint, np.eye(2)])])
    return ColorCorrection(matrix=(OPPONENT_AXES.T @ matrix @ OPPONENT_AXES).round(5).tolist())


def _map_eigenvalues(symmetric: Array, function: Callable[[Array], Array]) -> Array:
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric)
    return np.asarray(eigenvectors * function(eigenvalues) @ eigenvectors.T)


def _compute_patch_colors(rgb: Pixels) -> Array:
    """Compute the mean colours of small patches of `rgb`, without those that are clipped."""
    colors, clipped_fractions = (
        cv2.resize(image.astype(np.float32), _PATCH_GRID_SIZE, interpolation=cv2.INTER_AREA)
        for image in (rgb, find_unclipped_pixels(rgb) == 0)
    )
    return np.asarray(colors[clipped_fractions <= clipped_fractions.min() + 0.02])
