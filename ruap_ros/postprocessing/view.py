"""The view stage: whether a frame shows a road ahead and, if not, what would fix that."""

from dataclasses import dataclass, replace

import numpy as np

from ruap_ros.core.prediction import BLANK, ROAD, Prediction
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.model.heads.view.spec import VIEW_CLASSES
from ruap_ros.postprocessing.observation import Observation
from ruap_ros.postprocessing.tracking import HIGH_CONFIDENCE

_DEBOUNCE_S = 0.18
"""The time for which a stream has to show no road, before it loses its decision."""
_NOT_A_ROAD = "not_a_road"
_MIN_CONTINUED_ROAD_SCORE = 0.02
_CONFIDENT_ROAD_SCORE = 0.5
_MIN_ROAD_FRACTION = 0.12
"""The fraction of the image that is road in all but 2 % of the training frames."""
_REMEDIES = {
    BLANK: "uncover the lens, or check the exposure",
    _NOT_A_ROAD: "use a camera that faces the road ahead, or crop to it",
}


def classify_view(observation: Observation, threshold: float, *, follows_road: bool) -> str:
    """Return one of VIEW_CLASSES. Without a view head, every frame is `road` or `blank`.

    Args:
        observation: The frame.
        threshold: The score from which a frame is a road.
        follows_road: Whether the stream's previous frame was a road.
    """
    if observation.frame.is_blank:
        return BLANK
    scores = observation.outputs.view_scores
    if scores is None:
        return ROAD
    road_score = scores[0]
    alternative = VIEW_CLASSES[1 + int(scores[1:].argmax())]
    if alternative == _NOT_A_ROAD and road_score < _CONFIDENT_ROAD_SCORE:
        # A person or a lorry may fill the image, but a camera does not leave the road.
        if follows_road and road_score >= _MIN_CONTINUED_ROAD_SCORE:
            return ROAD
        if (is_road := _check_road_evidence(observation)) is not None:
            return ROAD if is_road else alternative
    return ROAD if road_score >= threshold else alternative


def _check_road_evidence(observation: Observation) -> bool | None:
    """Return whether the detector and the scene maps both show a road; None if they disagree."""
    if observation.detections is None or not observation.outputs.has_scene_maps:
        return None
    labels, scores, _ = observation.detections
    has_vehicle = bool((scores[labels == CLASS_NAMES.index("vehicle")] >= HIGH_CONFIDENCE).any())
    has_road = (observation.outputs.scene_maps["road"] > 0.5).mean() >= _MIN_ROAD_FRACTION
    return has_vehicle if has_vehicle == has_road else None


def apply_view(prediction: Prediction, view_class: str, rotation: int) -> Prediction:
    """Set the view and the remedy of `prediction`, whose image was rotated `rotation` degrees."""
    if view_class == ROAD:
        return prediction
    if view_class not in _REMEDIES:
        degrees = (rotation + int(view_class)) % 360
        return replace(prediction, view="turned", remedy=f"set rotate: {degrees}")
    if view_class == BLANK:
        uniform = np.full_like(prediction.heatmap, 1 / prediction.heatmap.size)
        prediction = replace(prediction, heatmap=uniform, regions=())
    return replace(prediction, view=view_class, remedy=_REMEDIES[view_class])


@dataclass
class ViewDebouncer:
    """Changes a stream's view class only after two consecutive frames have differed from it."""

    view_class: str | None = None
    """None before the first frame."""
    differs_since: float | None = None

    def debounce_view(self, view_class: str, timestamp: float) -> str:
        """Return the stream's class, after a frame of `view_class` at `timestamp` seconds."""
        if self.view_class is not None and view_class != self.view_class:
            if self.differs_since is None:
                self.differs_since = timestamp
                return self.view_class
            is_losing_road = self.view_class == ROAD and view_class != BLANK
            if is_losing_road and timestamp - self.differs_since < _DEBOUNCE_S:
                return self.view_class
        self.view_class = view_class
        self.differs_since = None
        return view_class
