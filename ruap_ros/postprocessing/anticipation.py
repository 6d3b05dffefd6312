"""The motion stage, and its effect on the object GCN's evidence, which describes one frame."""

import math
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import GroundPlane
from ruap_ros.model.heads.objects.head import MIN_REPORTED_SCORE
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, REASON_TO_CLASS
from ruap_ros.postprocessing.camera_fixed import MIN_MOVING_SPEED_MPS
from ruap_ros.postprocessing.collision import CollisionEstimate, estimate_collisions
from ruap_ros.postprocessing.motion import MAX_IN_LINE_OFFSET_M, TrackMotion
from ruap_ros.postprocessing.observation import Observation
from ruap_ros.postprocessing.score_fusion import rescale_score
from ruap_ros.postprocessing.stream_state import RoadState
from ruap_ros.postprocessing.tracking import Tracks

_MAX_FLOW_CONFLICTS = 3
_STOP_CONFLICT = 0.4
"""An object whose `conflict` reaches this is a reason to stop."""
_MIN_CONFLICT = 0.01
_COLUMN_BY_CLASS = {
    REASON_TO_CLASS[reason]: [*REASON_TO_CLASS].index(reason)
    for reason in ("person_ahead", "rider_ahead", "car_ahead")
}
_CAR_AHEAD = [*REASON_TO_CLASS].index("car_ahead")
_TRAFFIC_SIGN = [*REASON_TO_CLASS].index("traffic_sign")
_MAX_CLOSING_TIME_S = 6.0
"""A lead vehicle with a longer time to collision is being followed at a steady distance."""
_MIN_FOLLOWING_DISTANCE_M = 3.0
_MIN_FOLLOWING_DISTANCE_WITHOUT_SPEED_M = 8.0
_MIN_SIGN_AGE_S = 0.6
"""The time in which a logo that looks like a stop sign is found to be fixed to the camera."""


class Dynamics(NamedTuple):
    """The motion in one stamped frame. Each array has an entry for each track."""

    motion: TrackMotion
    collisions: CollisionEstimate
    is_scene_moving: bool

    def get_object_fields(self) -> dict[str, Array]:
        """Return the fields of RoadObject that come from the motion, by name."""
        times = self.motion.time_to_collision
        return {
            "distance": self.motion.distance,
            "lateral_offset": self.motion.lateral_offset,
            "closing_speed": self.motion.closing_speed,
            "time_to_collision": np.where(np.isfinite(times), times, np.array(None)),
            "collision_risk": self.collisions.risk,
        }


def estimate_dynamics(
    observation: Observation, state: RoadState, path: GroundPlane, dt: float | None
) -> tuple[Tracks, Dynamics]:
    """Track the objects of `observation`, `dt` seconds after the last frame in `state`."""
    assert observation.detections is not None
    tracks = state.tracker.update_tracks(observation.detections, dt)
    speed = observation.cues.speed
    tracks = state.camera_fixed.remove_fixed_tracks(tracks, observation.rgb, path, speed, dt or 0.0)
    flows = state.box_flow.measure_flows(observation.rgb, tracks, dt or 0.0)
    motion = state.motion.estimate_motion(tracks, path, dt, flows)
    collisions = estimate_collisions(tracks.detections, motion)
    state.box_flow.target_ids = _select_flow_targets(tracks, motion, collisions.conflict)
    return tracks, Dynamics(motion, collisions, state.camera_fixed.is_moving)


def _select_flow_targets(tracks: Tracks, motion: TrackMotion, conflicts: Array) -> list[int]:
    """Return the ids of the lead vehicle and of the tracks with the highest `conflicts`."""
    assert tracks.ids is not None
    labels, scores, _ = tracks.detections
    is_lead = (labels == CLASS_NAMES.index("vehicle")) & (scores >= MIN_REPORTED_SCORE)
    is_lead &= np.abs(motion.lateral_offset) < MAX_IN_LINE_OFFSET_M
    lead_rows = sorted(is_lead.nonzero()[0], key=motion.distance.item)[:1]
    conflict_rows = sorted((conflicts > _MIN_CONFLICT).nonzero()[0], key=conflicts.item)
    return [tracks.ids.item(row) for row in (*lead_rows, *conflict_rows[-_MAX_FLOW_CONFLICTS:])]


def anticipate_hazards(
    evidence: Array, thresholds: Array, labels: Array, dynamics: Dynamics, speed: float | None
) -> Array:
    """Return `evidence` raised for objects on a collision course, and lowered for steady leads.

    Args:
        evidence: Track x REASON_TO_CLASS scores.
        thresholds: Each reason's threshold; infinite for one that the model has not learnt.
        labels: Each track's index in CLASS_NAMES.
        dynamics: The tracks' motion.
        speed: The vehicle's own, in metres a second, if it is known.
    """
    evidence = evidence.copy()
    motion = dynamics.motion
    if speed is None:
        is_driving = dynamics.is_scene_moving
        min_distance = _MIN_FOLLOWING_DISTANCE_WITHOUT_SPEED_M
    else:
        is_driving = abs(speed) >= MIN_MOVING_SPEED_MPS
        min_distance = _MIN_FOLLOWING_DISTANCE_M
    if is_driving:
        is_closing = motion.time_to_collision < _MAX_CLOSING_TIME_S
        evidence[:, _CAR_AHEAD] *= is_closing | (motion.distance < min_distance)
    evidence[:, _TRAFFIC_SIGN] *= motion.age >= _MIN_SIGN_AGE_S

    conflicts = dynamics.collisions.conflict
    for row in (conflicts > _MIN_CONFLICT).nonzero()[0].tolist():
        column = _COLUMN_BY_CLASS[CLASS_NAMES[labels[row]]]
        if math.isfinite(thresholds[column]):
            score = rescale_score(conflicts[row], _STOP_CONFLICT, thresholds[column])
            evidence[row, column] = max(evidence[row, column], score)
    return evidence
