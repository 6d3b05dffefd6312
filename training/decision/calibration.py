"""Calibrating scores as probabilities, and selecting each label's threshold."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ruap_ros.core.arrays import Array

_PRIOR_WEIGHT = 1.0
"""Keeps a label with few examples near its uncalibrated scores."""
_MIN_SCALE = 0.05


def fit_platt_scaling(logits: Array, labels: Array) -> tuple[float, float]:
    """Return the scale and bias of `logits` under which the binary `labels` are most likely."""

    def compute_loss(parameters: Array) -> float:
        scaled = parameters[0] * logits + parameters[1]
        prior = _PRIOR_WEIGHT * ((parameters - (1, 0)) ** 2).sum()
        return float((np.logaddexp(0, scaled) - labels * scaled).sum() + prior)

    bounds = [(_MIN_SCALE, None), (None, None)]
    scale, bias = minimize(compute_loss, np.array([1.0, 0.0]), bounds=bounds).x
    return float(scale), float(bias)


def select_threshold(scores: Array, beta: float = 1.0) -> float:
    """Return the threshold with the best expected F-beta, taking `scores` as probabilities.

    That needs no labels, so it is stable where a label has few positives. With `beta` above 1, a
    false negative costs more than a false positive.
    """
    ranked = np.sort(scores)[::-1]
    ratios = ranked.cumsum() / (np.arange(1, len(ranked) + 1) + beta**2 * ranked.sum())
    return round(float(np.clip(ratios.max(initial=0), 0.15 / beta, 0.5)), 3)


def calibrate_logits(
    logits: Array, labels: Array, betas: Sequence[float] | None = None
) -> tuple[Array, list[float]]:
    """Calibrate each label.

    Args:
        logits: Example x label.
        labels: Likewise: 1, 0, or NaN where unknown.
        betas: Each label's beta for `select_threshold`; by default 1.

    Returns:
        The 2 x label scales and biases, and each label's threshold.
    """
    parameters = []
    thresholds = []
    for index, column in enumerate(logits.T.astype(np.float64)):
        is_known = ~np.isnan(labels[:, index])
        scale, bias = fit_platt_scaling(column[is_known], labels[is_known, index])
        parameters.append((scale, bias))
        beta = betas[index] if betas else 1.0
        thresholds.append(select_threshold(expit(scale * column + bias), beta))
    return np.array(parameters, np.float32).T, thresholds
