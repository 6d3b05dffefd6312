"""BDD-OIA's actions and reasons, in file order, and how they relate."""

from typing import NamedTuple


class ReasonRole(NamedTuple):
    """The action that a reason explains."""

    action: str
    chosen: bool
    """True if the reason supports the action, and False if it rules the action out."""


ACTIONS = ("forward", "stop", "left", "right")

_REASONS_BY_ROLE = {
    ReasonRole("forward", True): ("follow_traffic", "road_clear", "green_light"),
    ReasonRole("stop", True): (
        "car_ahead",
        "person_ahead",
        "rider_ahead",
        "other_obstacle",
        "red_light",
        "traffic_sign",
    ),
    ReasonRole("left", True): ("lead_turning_left", "left_turn_lane", "light_allows_left"),
    ReasonRole("right", True): ("lead_turning_right", "right_turn_lane", "light_allows_right"),
    ReasonRole("left", False): ("obstacle_left", "no_lane_left", "solid_line_left"),
    ReasonRole("right", False): ("obstacle_right", "no_lane_right", "solid_line_right"),
}
REASON_ROLES = {reason: role for role, reasons in _REASONS_BY_ROLE.items() for reason in reasons}
REASONS = tuple(REASON_ROLES)
STOP_REASONS = _REASONS_BY_ROLE[ReasonRole("stop", True)]
LABELS = ACTIONS + REASONS


def mirror_label(label: str) -> str:
    """Return the label that holds for the mirror image of a frame that has `label`."""
    opposite = {"left": "right", "right": "left"}
    return "_".join(opposite.get(word, word) for word in label.split("_"))
