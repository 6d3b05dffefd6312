"""The last stage: the heads that other packages register."""

from collections.abc import Sequence
from typing import Any

from ruap_ros.core.prediction import BLANK, ROAD, Prediction
from ruap_ros.model.head import Head, PluginStep
from ruap_ros.postprocessing.observation import Observation


class PluginRunner:
    """Runs the plug-in `heads` on one stream. Their state is their own, outside StreamState."""

    def __init__(self, heads: Sequence[Head[Any]]) -> None:
        self._heads = heads
        self._steps: dict[str, PluginStep] = {}

    def run_plugins(
        self, observation: Observation, timestamp: float | None, prediction: Prediction
    ) -> Prediction:
        """Pass `prediction` through each head. A head that is skipped starts anew afterwards."""
        for head in self._heads:
            if prediction.view == BLANK or (head.needs_road and prediction.view != ROAD):
                self._steps.pop(head.name, None)
                continue
            if head.name not in self._steps:
                self._steps[head.name] = head.start()
            prediction = self._steps[head.name](observation, timestamp, prediction)
        return prediction
