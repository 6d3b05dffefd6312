"""MEDIRL's driving module: the lead vehicle, and the task from lane changes and traffic lights."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.model.heads.objects.head import MIN_REPORTED_SCORE
from ruap_ros.postprocessing.detection import Detections
from ruap_ros.postprocessing.lane_change import LaneChangeDetector
from ruap_ros.postprocessing.lane_positions import IS_VEHICLE
from ruap_ros.postprocessing.lanes import EgoLane

_SIGNAL_WINDOW_S = 3.0
_MIN_SIGNAL_SCORE = 0.5


def draw_lead_vehicle(detections: Detections, lane: EgoLane, shape: tuple[int, ...]) -> Array:
    """Return each cell's cover, in a `shape` map, by the nearest vehicle that stands in `lane`."""
    labels, scores, boxes = detections
    centres = (boxes[:, 0] + boxes[:, 2]) / 2
    left_edges, right_edges = lane.compute_edges(boxes[:, 3])
    is_lead = IS_VEHICLE[labels] & (scores >= MIN_REPORTED_SCORE)
    is_lead &= (left_edges < centres) & (centres < right_edges)
    if not is_lead.any():
        return np.zeros(shape, np.float32)
    left, top, right, bottom = boxes[(boxes[:, 3] * is_lead).argmax()] * (shape[::-1] * 2)
    y_cover, x_cover = (
        np.clip(np.minimum(end, cells + 1) - np.maximum(start, cells), 0, 1)
        for start, end, cells in (
            (top, bottom, np.arange(shape[0])),
            (left, right, np.arange(shape[1])),
        )
    )
    return np.outer(y_cover, x_cover).astype(np.float32)


def find_lead_vehicle(vehicle_map: Array, corridor: Array) -> Array:
    """Return the part of `vehicle_map` that is the vehicle which covers most of `corridor`."""
    is_vehicle = (vehicle_map > 0.5).astype(np.uint8)
    component_count, components = cv2.connectedComponents(is_vehicle, connectivity=4)
    covered_areas = np.bincount(components.ravel().astype(int), corridor.ravel(), component_count)[
        1:
    ]
    if not covered_areas.any():
        return np.zeros_like(vehicle_map)
    is_lead = components == 1 + covered_areas.argmax()
    # Neighbours merge into one component at this size, so keep only the corridor's columns.
    bottom_row = np.flatnonzero((is_lead * corridor).any(1))[-1]
    mask: Array = vehicle_map * is_lead * corridor[bottom_row]
    return mask


@dataclass
class TaskClassifier:
    """The MEDIRL paper's task function, over the last few seconds instead of a whole clip."""

    since_signal_s: float = math.inf
    lane_change: LaneChangeDetector = field(default_factory=LaneChangeDetector)

    def classify_task(self, lane_offset: float | None, signal_score: float, dt: float) -> str:
        """Return one of TASKS for a frame that comes `dt` seconds after the previous one.

        `lane_offset` is in lane widths to the right of the ego lane's centre, and `signal_score`
        is that of the strongest traffic light.
        """
        self.since_signal_s = 0.0 if signal_score > _MIN_SIGNAL_SCORE else self.since_signal_s + dt
        if self.lane_change.detect_lane_change(lane_offset, dt):
            return "merging_in"
        return "braking" if self.since_signal_s <= _SIGNAL_WINDOW_S else "lane_keeping"
