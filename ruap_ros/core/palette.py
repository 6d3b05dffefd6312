"""The BGR colours that have the same meaning wherever a prediction is shown."""

from ruap_ros.core.labels import REASON_ROLES
from ruap_ros.core.prediction import Prediction

Colour = tuple[int, int, int]
ACTION_COLOURS: dict[str, Colour] = {
    "forward": (90, 220, 90),
    "stop": (70, 70, 255),
    "left": (255, 200, 90),
    "right": (255, 150, 220),
}
GREY: Colour = (215, 215, 215)
WARNING_COLOUR: Colour = (60, 200, 255)
EGO_LANE_COLOUR: Colour = (90, 220, 90)
ADJACENT_LANE_COLOUR: Colour = (255, 200, 90)


def get_cited_object_colours(prediction: Prediction) -> dict[int, Colour]:
    """Map the index of each object that a reason cites to the colour of that reason's action."""
    return {
        index: ACTION_COLOURS[REASON_ROLES[reason].action]
        for reason, indices in reversed(list(prediction.decision.objects.items()))
        for index in indices
    }
