"""Decision scores against labels: mF1 and F1_all as published for BDD-OIA, and AUC."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.labels import ACTIONS, LABELS
from ruap_ros.core.prediction import Prediction
from ruap_training.evaluation.metrics import compute_auc

_GROUP_COLUMNS = {"action": slice(len(ACTIONS)), "reason": slice(len(ACTIONS), None)}


def summarize_decisions(
    predicted: Array, truth: Array, scores: Array | None = None
) -> dict[str, Any]:
    """Return the F1 and AUC figures from arrays of frames x LABELS.

    Args:
        predicted: The boolean decisions.
        truth: 1, 0, or NaN for unknown. A label that is never known is omitted.
        scores: The model's scores, NaN where it has none.
    """
    is_known = ~np.isnan(truth).all(0)
    label_f1 = _compute_f1(predicted, truth, axis=0)
    labels = {}
    for index in np.flatnonzero(is_known):
        entry = {"f1": float(label_f1[index]), "positives": int((truth[:, index] == 1).sum())}
        if scores is not None:
            has_score = ~np.isnan(scores[:, index])
            if not has_score.any():
                continue
            positives = scores[has_score & (truth[:, index] == 1), index]
            negatives = scores[has_score & (truth[:, index] == 0), index]
            if len(positives) and len(negatives):
                entry["auc"] = compute_auc(positives, negatives)
        labels[LABELS[index]] = entry
    summary: dict[str, Any] = {"labels": labels}
    for group, columns in _GROUP_COLUMNS.items():
        if is_known[columns].any():
            frame_f1 = _compute_f1(predicted[:, columns], truth[:, columns], axis=1)
            summary[f"{group}_mf1"] = float(label_f1[columns][is_known[columns]].mean())
            summary[f"{group}_f1_all"] = float(frame_f1.mean())
            entries = [labels[name] for name in LABELS[columns] if name in labels]
            if aucs := [entry["auc"] for entry in entries if "auc" in entry]:
                summary[f"{group}_auc"] = float(np.mean(aucs))
    return summary


class DecisionScores:
    """Accumulates each model's scores and decisions, with the labels of the same frames."""

    def __init__(self) -> None:
        self._truth = array("f")
        self._scores: dict[str, array[float]] = defaultdict(lambda: array("f"))
        self._decisions: dict[str, bytearray] = defaultdict(bytearray)

    def add_frame(self, predictions: Mapping[str, Prediction], labels: Mapping[str, bool]) -> None:
        """Add the `predictions` by model for a frame with the known `labels`."""
        self._truth.extend(labels.get(name, math.nan) for name in LABELS)
        for model, prediction in predictions.items():
            scores = {**prediction.actions, **prediction.reasons}
            selected = prediction.decision.actions + prediction.decision.reasons
            self._scores[model].extend(scores.get(name, math.nan) for name in LABELS)
            self._decisions[model].extend(name in selected for name in LABELS)

    def summarize_scores(self) -> dict[str, Any]:
        """Return `decisions` of metrics.json: scores cut at 0.5, and the decision under `shown`."""
        truth = np.asarray(self._truth).reshape(-1, len(LABELS))
        models: dict[str, Any] = {}
        for model, values in self._scores.items():
            scores = np.asarray(values).reshape(truth.shape)
            if not np.isnan(scores).all():
                decisions = np.frombuffer(self._decisions[model], bool).reshape(truth.shape)
                models[model] = summarize_decisions(scores > 0.5, truth, scores)
                models[model]["shown"] = summarize_decisions(decisions, truth, scores)
        if not models:
            return {}
        prior = (truth == 1).sum(0) / np.maximum((~np.isnan(truth)).sum(0), 1)
        random_decisions = np.random.default_rng(0).random(truth.shape) < prior
        models["always_yes"] = summarize_decisions(np.ones(truth.shape, bool), truth)
        models["class_prior"] = summarize_decisions(random_decisions, truth)
        return {"frames": len(truth), "models": models}


def _compute_f1(predicted: Array, truth: Array, axis: int) -> Array:
    """Return F1 along `axis`, which is 0 where there are no positives of either kind."""
    predicted = predicted & ~np.isnan(truth)
    is_positive = truth == 1
    totals = np.maximum(predicted.sum(axis) + is_positive.sum(axis), 1)
    return np.asarray(2 * (predicted & is_positive).sum(axis) / totals)
