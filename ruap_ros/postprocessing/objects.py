"""The objects stage: each tracked object's evidence for each reason, and its attention."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.attention import compute_attention_fractions
from ruap_ros.core.ground import GroundPlane
from ruap_ros.core.labels import STOP_REASONS
from ruap_ros.core.prediction import Prediction, RoadObject
from ruap_ros.model.heads.objects.head import MIN_REPORTED_SCORE
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, REASON_TO_CLASS, ObjectsSpec
from ruap_ros.postprocessing.anticipation import Dynamics, anticipate_hazards
from ruap_ros.postprocessing.detection import Detections
from ruap_ros.postprocessing.geometry import CORRIDOR_HALF_WIDTH_M, GroundPositions
from ruap_ros.postprocessing.hazard_range import compute_distance_scale, compute_stopping_distance
from ruap_ros.postprocessing.knowledge_embedding import (
    AttentionTargets,
    compute_attention_targets,
    embed_knowledge,
)
from ruap_ros.postprocessing.lane_evidence import (
    BLOCKED_LANE_SCORE,
    LaneEvidence,
    compute_lane_evidence,
)
from ruap_ros.postprocessing.lane_positions import IS_PERSON, IS_VEHICLE, LanePositions
from ruap_ros.postprocessing.lanes import LaneGeometry
from ruap_ros.postprocessing.node_features import NodeFeatures, build_node_features
from ruap_ros.postprocessing.observation import Observation
from ruap_ros.postprocessing.regions import rescore_regions
from ruap_ros.postprocessing.tracking import Tracks

# An object within these limits rules out `road_clear`.
_MIN_PERSON_SCORE = 0.3
_MAX_PERSON_OFFSET_M = 2.0
_MAX_PERSON_DISTANCE_M = 50.0
_MIN_VEHICLE_OVERLAP_M = 0.5
_MAX_VEHICLE_DISTANCE_M = 45.0
_CLASS_NAMES = np.array(CLASS_NAMES, object)
_MIN_CONFLICT = 0.15
_IS_LEAD_REASON = np.isin([*REASON_TO_CLASS], ("car_ahead", "follow_traffic"))
_IS_STOP_REASON = np.isin([*REASON_TO_CLASS], STOP_REASONS)


class ObjectAssessment(NamedTuple):
    """The result of the objects stage for one frame."""

    heatmap: Array
    """The network's heatmap, boosted on `attention_targets`."""
    attention_targets: AttentionTargets
    objects: tuple[RoadObject, ...]
    """The reported objects, by descending attention."""
    evidence: Array
    """For each of `objects`, its score in 0..1 for each reason in REASON_TO_CLASS."""
    is_path_occupied: bool
    """Whether a road user or an unknown obstacle is in the path, even with a low score."""
    collision_risk: float | None
    """The highest of any object; None for a still."""
    lane_evidence: LaneEvidence | None
    """None without a lane head."""

    def add_to_prediction(self, prediction: Prediction) -> Prediction:
        """Return `prediction` with these objects and this heatmap."""
        return replace(
            prediction,
            heatmap=self.heatmap,
            regions=rescore_regions(prediction.regions, self.heatmap),
            objects=self.objects,
            has_detector=True,
            collision_risk=self.collision_risk,
        )


class ObjectsStage:
    """Runs the object GCN, whose ONNX Runtime session is `graph`. It keeps no state."""

    def __init__(self, spec: ObjectsSpec, graph: Any) -> None:
        self._spec = spec
        self._graph = graph
        self._thresholds = np.array([spec.thresholds.get(n, np.inf) for n in REASON_TO_CLASS])

    def assess_objects(
        self,
        observation: Observation,
        tracks: Tracks,
        path: GroundPlane,
        lanes: LaneGeometry | None,
        dynamics: Dynamics | None,
    ) -> ObjectAssessment:
        """Assess the `tracks` in `observation` as hazards.

        Args:
            observation: The frame.
            tracks: Its objects.
            path: The ground plane, with its vanishing point on the straight path.
            lanes: Its lanes, which the path then follows; None without a lane head.
            dynamics: The motion of `tracks`; None for a still.
        """
        detections = tracks.detections
        evidence, nodes = self._compute_evidence(observation, tracks, path, lanes)
        positions = nodes.positions
        conflicts = np.zeros(len(evidence))
        if dynamics:
            conflicts = dynamics.collisions.conflict
            speed = observation.cues.speed
            evidence = anticipate_hazards(
                evidence, self._thresholds, detections.labels, dynamics, speed
            )
        targets = compute_attention_targets(detections, positions, self._spec.attention, conflicts)
        heatmap = embed_knowledge(observation.outputs.heatmap, targets)
        supports_reason = (evidence >= self._thresholds).any(1)
        rows = np.flatnonzero((detections.scores >= MIN_REPORTED_SCORE) | supports_reason)
        fractions = compute_attention_fractions(heatmap, detections.boxes)
        rows = rows[np.argsort(-fractions[rows], kind="stable")]
        fields = _collect_object_fields(tracks, nodes, dynamics) | {"share": fractions}
        objects = _build_road_objects(detections, fields, rows, observation.frame.size)
        collision_risk = float(dynamics.collisions.risk[rows].max(initial=0)) if dynamics else None
        is_path_occupied = _is_path_occupied(detections, positions, nodes.lane_positions)
        is_path_occupied |= bool((conflicts >= _MIN_CONFLICT).any())
        lane_evidence = None
        if lanes:
            road_map = observation.outputs.scene_maps["road"]
            lane_evidence = compute_lane_evidence(
                lanes, detections, road_map, path, observation.rgb
            )
            is_path_occupied |= lane_evidence.obstacle >= BLOCKED_LANE_SCORE
        return ObjectAssessment(
            heatmap,
            targets,
            objects,
            evidence[rows],
            is_path_occupied,
            collision_risk,
            lane_evidence,
        )

    def _compute_evidence(
        self,
        observation: Observation,
        tracks: Tracks,
        path: GroundPlane,
        lanes: LaneGeometry | None,
    ) -> tuple[Array, NodeFeatures]:
        """Return track x reason scores, limited to the stopping distance if the speed is known."""
        outputs = observation.outputs
        road_map = outputs.scene_maps["road"]
        build_nodes = partial(
            build_node_features, tracks, outputs.heatmap, road_map, path, lanes=lanes
        )
        nodes = build_nodes()
        evidence = self._run_graph(nodes)
        if (speed := observation.cues.speed) is not None:
            labels = tracks.detections.labels
            distances = nodes.positions.distance
            scale = compute_distance_scale(labels, distances)
            near_evidence = self._run_graph(build_nodes(distance_scale=scale))
            is_in_range = distances <= compute_stopping_distance(speed, labels)
            limited = np.maximum(evidence, near_evidence) * is_in_range[:, None]
            evidence[:, _IS_STOP_REASON] = limited[:, _IS_STOP_REASON]
        if nodes.lane_positions:
            evidence[np.ix_(nodes.lane_positions.is_in_adjacent_lane, _IS_LEAD_REASON)] = 0
        return evidence, nodes

    def _run_graph(self, nodes: NodeFeatures) -> Array:
        features = nodes.features[None, :, : self._spec.node_width]
        feed = {"nodes": np.ascontiguousarray(features), "scene": nodes.scene[None]}
        logits = self._graph.run(None, feed)[0][0, : len(nodes.rows)]
        evidence = np.zeros((len(nodes.positions.distance), len(REASON_TO_CLASS)))
        # This form of the sigmoid cannot overflow.
        evidence[nodes.rows] = (1 + np.tanh(logits / 2)) / 2
        return evidence


def _is_path_occupied(
    detections: Detections, positions: GroundPositions, lane_positions: LanePositions | None
) -> bool:
    labels, scores, _ = detections
    people = IS_PERSON[labels] & (scores >= _MIN_PERSON_SCORE)
    people &= np.abs(positions.lateral_offset) < _MAX_PERSON_OFFSET_M
    people &= positions.distance < _MAX_PERSON_DISTANCE_M
    vehicles = IS_VEHICLE[labels] & (scores >= MIN_REPORTED_SCORE)
    overlaps = positions.compute_overlap(-CORRIDOR_HALF_WIDTH_M, CORRIDOR_HALF_WIDTH_M)
    vehicles &= overlaps > _MIN_VEHICLE_OVERLAP_M
    vehicles &= positions.distance < _MAX_VEHICLE_DISTANCE_M
    if lane_positions:
        vehicles &= ~lane_positions.is_in_adjacent_lane
    return bool((people | vehicles).any())


def _collect_object_fields(
    tracks: Tracks, nodes: NodeFeatures, dynamics: Dynamics | None
) -> dict[str, Array]:
    """Return the optional fields of RoadObject that are known, with a value for each track."""
    fields = {"distance": nodes.positions.distance, "lateral_offset": nodes.lateral_offsets}
    if tracks.ids is not None:
        fields["id"] = tracks.ids
    if nodes.lane_positions:
        fields["lane"] = nodes.lane_positions.lane_names
    return fields | dynamics.get_object_fields() if dynamics else fields


def _build_road_objects(
    detections: Detections, fields: dict[str, Array], rows: Array, size: tuple[int, int]
) -> tuple[RoadObject, ...]:
    """Build the objects in `rows` of `detections`, for an image of `size` pixels.

    `fields` has further fields of RoadObject by name, each with a value for every detection.
    """
    left, top, right, bottom = (detections.boxes * (size * 2)).T
    columns = fields | {
        "x": left,
        "y": top,
        "width": right - left,
        "height": bottom - top,
        "label": _CLASS_NAMES[detections.labels],
        "score": detections.scores,
    }
    records = zip(*(values[rows].tolist() for values in columns.values()), strict=True)
    return tuple(RoadObject(**dict(zip(columns, record, strict=True))) for record in records)
