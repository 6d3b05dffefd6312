"""MEDIRL's input planes from its visual and driving modules, for training and inference."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import GroundPlane, estimate_ground_plane
from ruap_ros.core.prediction import EGO_LANE
from ruap_ros.model.heads.medirl.grid import COLUMNS, ROWS, find_cells, to_grid
from ruap_ros.model.heads.medirl.planes import CHANNEL_COUNT, INSTANCES, PLANES, TASKS
from ruap_ros.postprocessing.knowledge_embedding import draw_objects_into_scene
from ruap_ros.postprocessing.lane_change import estimate_lane_offset, estimate_offset_in_mask
from ruap_ros.postprocessing.lanes import EgoLane, fit_ego_lane
from ruap_ros.postprocessing.medirl.driving import (
    TaskClassifier,
    draw_lead_vehicle,
    find_lead_vehicle,
)
from ruap_ros.postprocessing.medirl.visual import (
    LightAnomaly,
    compute_measured_nearness,
    estimate_flat_road_nearness,
)
from ruap_ros.postprocessing.observation import Observation

_IMAGE_SIZE = (256, 144)
_SPEED_UNIT_MPS = 15.0
_MIN_SCENE_SIMILARITY = 0.6
"""The minimum cosine between the encoder planes of two frames of one scene."""


class FrameFeatures(NamedTuple):
    """MEDIRL's input for one frame."""

    planes: Array
    """ROWS x COLUMNS x CHANNEL_COUNT, laid out as in PLANES."""
    start_cell: int
    """The cell of the vanishing point, where a scanpath starts."""
    task: str | None
    """None for a still."""
    dt: float | None
    """Seconds since the previous frame; None if there is none, or after a scene cut."""


@dataclass
class FeatureExtractor:
    """The MEDIRL paper's visual and driving modules, with their state for one stream."""

    previous_features: Array | None = None
    lights: LightAnomaly = field(default_factory=LightAnomaly)
    task_classifier: TaskClassifier = field(default_factory=TaskClassifier)

    def extract_features(
        self, observation: Observation, dt: float | None, *, is_stream: bool
    ) -> FrameFeatures:
        """Compute the planes of `observation`, which is `dt` seconds after the previous frame.

        With `dt` None, earlier frames are forgotten. Unless `is_stream`, the planes that need
        time are zero.
        """
        encoder_features = observation.outputs.medirl_features
        if dt is None or self._is_scene_cut(encoder_features):
            dt = None
            self.lights = LightAnomaly()
            self.task_classifier = TaskClassifier()
        self.previous_features = encoder_features
        scene = draw_objects_into_scene(observation.outputs.scene_maps, observation.detections)
        plane = estimate_ground_plane(scene["vanishing_point"], observation.frame.ground_plane)
        lane_mask = observation.lane_mask
        lane = None if lane_mask is None else fit_ego_lane(lane_mask, plane)
        scene |= _build_driving_maps(observation, scene, plane, lane)
        planes = _build_static_planes(observation, scene, plane)
        task = None
        if is_stream:
            image = cv2.resize(observation.rgb, _IMAGE_SIZE)
            signal_map = scene["red_light"] + scene["green_light"]
            lamp_map = np.minimum(np.maximum(scene["vehicle"], scene["lead"]) + signal_map, 1)
            anomaly = self.lights.compute_anomaly(image, lamp_map, dt or 0)
            planes[..., PLANES["lights"].start] = anomaly
            if lane_mask is None:
                lane_offset = estimate_lane_offset(image, scene["road"], plane)
            else:
                lane_offset = estimate_offset_in_mask(observation.rgb, lane_mask, plane)
            task = self.task_classifier.classify_task(lane_offset, float(signal_map.max()), dt or 0)
            planes[..., PLANES["task"].start + TASKS.index(task)] = 1
        start_cell = int(find_cells(np.array([plane.vanishing_x, plane.horizon_y])))
        return FrameFeatures(planes, start_cell, task, dt)

    def _is_scene_cut(self, features: Array) -> bool:
        if (previous := self.previous_features) is None:
            return True
        norms = np.sqrt((features**2).sum() * (previous**2).sum())
        return bool((features * previous).sum() <= _MIN_SCENE_SIMILARITY * norms)


def _build_driving_maps(
    observation: Observation, scene: dict[str, Array], plane: GroundPlane, lane: EgoLane | None
) -> dict[str, Array]:
    """Build the maps `ego_lane` and `lead`. Without a `lane`, a straight corridor replaces it."""
    shape = scene["road"].shape
    corridor = plane.compute_corridor_mask(shape)
    if observation.lane_mask is None:
        ego_lane = scene["road"] * corridor
    else:
        is_ego = (observation.lane_mask == EGO_LANE).astype(np.float32)
        ego_lane = cv2.resize(is_ego, shape[::-1], interpolation=cv2.INTER_AREA)
    if lane and observation.detections is not None:
        lead = draw_lead_vehicle(observation.detections, lane, shape)
    else:
        lead = find_lead_vehicle(scene["vehicle"], corridor)
    return {"ego_lane": ego_lane, "lead": lead}


def _build_static_planes(
    observation: Observation, scene: dict[str, Array], plane: GroundPlane
) -> Array:
    """Build the planes that need no earlier frame, from the `scene` maps and the ground `plane`."""
    planes = np.zeros((ROWS, COLUMNS, CHANNEL_COUNT), np.float32)
    planes[..., PLANES["encoder"]] = observation.outputs.medirl_features.transpose(1, 2, 0)
    maps_by_feature = {
        "instances": [scene[name] for name in INSTANCES],
        "lane": [scene["ego_lane"], scene["vanishing_point"]],
        "lead": [scene["lead"]],
    }
    for name, maps in maps_by_feature.items():
        planes[..., PLANES[name]] = np.dstack([to_grid(values) for values in maps])
    if (depth := observation.cues.depth) is None:
        upright_map = scene["vehicle"] + scene["person"] + scene["rider"]
        planes[..., PLANES["depth"].start] = estimate_flat_road_nearness(plane, upright_map)
    else:
        planes[..., PLANES["depth"].start] = compute_measured_nearness(depth)
    planes[..., PLANES["speed"]] = (observation.cues.speed or 0) / _SPEED_UNIT_MPS
    return planes
