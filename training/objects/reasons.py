"""Training the object GCN: from the detections to the reasons that the true objects give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.cues import NO_CUES
from ruap_ros.core.ground import GroundPlane
from ruap_ros.model.heads.lanes.head import LanesHead
from ruap_ros.model.heads.objects.graph import MASKED_LOGIT, ObjectGraph
from ruap_ros.model.heads.objects.head import ObjectsHead
from ruap_ros.model.heads.objects.network import ObjectsNetwork
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, MAX_NODES, REASON_TO_CLASS, ObjectsSpec
from ruap_ros.model.network import Network
from ruap_ros.model.preprocessing import PreprocessedFrame
from ruap_ros.postprocessing.detection import CLASS_GROUPS, Detections, compute_iou
from ruap_ros.postprocessing.geometry import estimate_ego_path
from ruap_ros.postprocessing.lanes import LaneGeometry, analyze_lanes
from ruap_ros.postprocessing.node_features import build_node_features
from ruap_ros.postprocessing.observation import Observation, build_observation
from ruap_ros.postprocessing.tracking import Tracks
from ruap_training.cache import Arrays, CacheStage, compute_digest
from ruap_training.datasets.samples import Sample
from ruap_training.decision.calibration import calibrate_logits
from ruap_training.export import compute_weights_digest, run_network
from ruap_training.loop import Batch, SampleKey, SeededDataset, Task
from ruap_training.objects.graph_scenes import GraphScene, augment_scene
from ruap_training.objects.labels import GroundTruthBoxes
from ruap_training.objects.rules import compute_reason_matrix

_REASON_CLASS_INDICES = np.array([CLASS_NAMES.index(name) for name in REASON_TO_CLASS.values()])
_IS_PERSON_REASON = CLASS_GROUPS[_REASON_CLASS_INDICES] == CLASS_NAMES.index("person")
_BOX_PADDING = np.array([-0.003, -0.005, 0.003, 0.005])
_MIN_MATCH_IOU = 0.25
_MAX_CACHED_FRAMES = 16_000
_HIGH_RECALL_REASONS = ("person_ahead", "rider_ahead", "red_light")
_HIGH_RECALL_BETA = 1.5
_CALIBRATION_VIEW_COUNT = 4


def enable_lane_features(network: Network) -> None:
    """Give the object GCN of `network` the lane features if it has a lane head, and else not.

    The GCN keeps its weights, so its results change only once it is trained.
    """
    spec = network.architecture.heads[ObjectsHead.name]
    assert isinstance(spec, ObjectsSpec)
    spec = spec.model_copy(update={"lane_features": LanesHead.name in network.heads})
    network.get_head(ObjectsNetwork).graph.set_node_width(spec.node_width)
    network.architecture = network.architecture.replace_head(ObjectsHead.name, spec)


class DetectionLabeler:
    """A labeler that stores the object GCN's inputs: detections, lanes, heatmap and scene maps."""

    name = "detections"
    terms: tuple[str, ...] = ()

    def __init__(self, network: Network) -> None:
        self._network = network.eval()
        # A class that the spec does not list yet may have been trained just now.
        self._architecture = network.architecture.replace_head(ObjectsHead.name, ObjectsSpec())
        modules: list[torch.nn.Module] = [
            network.attention,
            network.get_head(ObjectsNetwork).detector,
        ]
        if LanesHead.name in network.heads:
            modules.append(network.heads[LanesHead.name])
        self.key = compute_digest(*map(compute_weights_digest, modules))

    def __call__(self, frames: Sequence[Pixels], _samples: Sequence[Sample]) -> list[Arrays]:
        results = []
        for rgb, outputs in zip(frames, run_network(self._network, frames), strict=True):
            frame = PreprocessedFrame.from_image(rgb)
            observation = build_observation(frame, outputs, NO_CUES, self._architecture)
            results.append(extract_graph_inputs(observation))
        return results


def extract_graph_inputs(observation: Observation) -> Arrays:
    """Return the arrays of `observation` that GraphDataset reads."""
    assert observation.detections is not None
    scene_maps = observation.outputs.scene_maps
    arrays = observation.detections.to_arrays() | {
        "heatmap": observation.outputs.heatmap,
        "road": scene_maps["road"],
        "vanishing_point": scene_maps["vanishing_point"],
        "aspect": np.array(observation.frame.ground_plane.aspect_ratio),
    }
    if observation.lane_mask is not None:
        arrays["lane_mask"] = observation.lane_mask
    return arrays


@dataclass(eq=False)
class GraphDataset(SeededDataset):
    """Yields the inputs `nodes` and `scene`, and the reasons `node_labels` and `frame_labels`.

    A label is 1, 0 or NaN for unknown. The nodes have lane features if `stage` has lane masks.
    """

    samples: Sequence[Sample]
    truths: Sequence[GroundTruthBoxes]
    stage: CacheStage
    """Holds the output of DetectionLabeler."""
    read_lane_mask: Callable[[Sample], Array | None] | None = None
    """Reads people's mask of a sample. A sample without one is labelled by the predicted mask."""

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, key: SampleKey) -> Arrays:
        index, seed = key
        scene = _load_scene(self, index)
        if seed is not None:
            scene = augment_scene(scene, np.random.default_rng(seed))
        lanes = true_lanes = None
        if scene.lane_mask is not None:
            lanes = true_lanes = analyze_lanes(scene.lane_mask, scene.path)
        if scene.true_lane_mask is not None:
            true_lanes = analyze_lanes(scene.true_lane_mask, scene.path)
        tracks = Tracks.from_still(scene.detections)
        nodes = build_node_features(tracks, scene.heatmap, scene.road_map, scene.path, lanes=lanes)
        labels = _build_labels(scene.detections.boxes[nodes.rows], scene, true_lanes)
        return {"nodes": nodes.features, "scene": nodes.scene} | labels


class GraphTask(Task):
    """Binary cross-entropy on each node, and on each frame's maximum over its nodes."""

    def __init__(self, graph: ObjectGraph) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, batch: Batch) -> Tensor:
        logits = self.graph(batch["nodes"], batch["scene"])
        node_loss = _sum_known_losses(logits, batch["node_labels"])
        frame_loss = _sum_known_losses(logits.amax(1), batch["frame_labels"])
        return (node_loss + 2 * frame_loss) / len(logits)


def count_reasons(dataset: GraphDataset) -> dict[str, int]:
    """Count the frames of `dataset` in which each reason holds, with augmentation."""
    counts = sum(dataset[index, index]["frame_labels"] == 1 for index in range(len(dataset)))
    return dict(zip(REASON_TO_CLASS, np.asarray(counts).tolist(), strict=True))


@torch.no_grad()
def calibrate_graph(graph: ObjectGraph, validation: GraphDataset) -> dict[str, float]:
    """Calibrate `graph` on `validation`, in place, and return each reason's threshold."""
    device = graph.calibration.device
    frame_logits = []
    frame_labels = []
    for index, view_index in np.ndindex(len(validation), _CALIBRATION_VIEW_COUNT):
        seed = index * _CALIBRATION_VIEW_COUNT + view_index if view_index else None
        example = validation[index, seed]
        inputs = (torch.from_numpy(example[name])[None].to(device) for name in ("nodes", "scene"))
        frame_logits.append(graph(*inputs)[0].amax(0).cpu().numpy())
        frame_labels.append(example["frame_labels"])
    logits = np.array(frame_logits)
    # A frame with no detection of a reason's class says nothing about the graph.
    labels = np.where(logits > MASKED_LOGIT, frame_labels, np.nan)
    betas = [_HIGH_RECALL_BETA if name in _HIGH_RECALL_REASONS else 1.0 for name in REASON_TO_CLASS]
    calibration, thresholds = calibrate_logits(logits, labels, betas)
    scale, bias = torch.from_numpy(calibration).to(device)
    graph.calibration.mul_(scale)[1].add_(bias)
    return dict(zip(REASON_TO_CLASS, thresholds, strict=True))


@lru_cache(_MAX_CACHED_FRAMES)
def _load_scene(dataset: GraphDataset, index: int) -> GraphScene:
    """Read a frame once in each process, since that would be most of an example's cost."""
    sample = dataset.samples[index]
    arrays = dataset.stage[sample.id]
    path = estimate_ego_path(
        arrays["vanishing_point"], GroundPlane(0.5, 0.5, arrays["aspect"].item())
    )
    lane_mask = arrays.get("lane_mask")
    true_mask = None
    if lane_mask is not None and dataset.read_lane_mask:
        true_mask = dataset.read_lane_mask(sample)
        if true_mask is not None:
            size = lane_mask.shape[::-1]
            true_mask = cv2.resize(true_mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
    detections = Detections.from_arrays(arrays)
    truth = dataset.truths[index]
    return GraphScene(
        detections, arrays["heatmap"], arrays["road"], path, lane_mask, truth, true_mask
    )


def _build_labels(node_boxes: Array, scene: GraphScene, lanes: LaneGeometry | None) -> Arrays:
    """Label each node, and the frame, with the reasons of the true objects that they match."""
    truth = scene.truth
    rows = truth.is_certain
    context = (scene.path, scene.road_map, lanes)
    is_certain = np.zeros((len(truth.labels), len(REASON_TO_CLASS)), bool)
    is_certain[rows] = compute_reason_matrix(truth.labels[rows], truth.boxes[rows], *context)
    is_possible = is_certain.copy()
    if not rows.all():
        is_possible |= compute_reason_matrix(truth.labels, truth.boxes, *context)
    # Confusing a rider with a person is no false positive.
    is_possible[:, _IS_PERSON_REASON] = is_possible[:, _IS_PERSON_REASON].any(1, keepdims=True)
    matches = compute_iou(node_boxes + _BOX_PADDING, truth.boxes + _BOX_PADDING) > _MIN_MATCH_IOU
    node_labels = np.full((MAX_NODES, len(REASON_TO_CLASS)), np.nan, np.float32)
    node_labels[: len(matches)] = _encode_labels(matches @ is_certain, matches @ is_possible, truth)
    frame_labels = _encode_labels(is_certain.sum(0) > 0, is_possible.sum(0) > 0, truth)
    return {"node_labels": node_labels, "frame_labels": frame_labels}


def _encode_labels(is_certain: Array, is_possible: Array, truth: GroundTruthBoxes) -> Array:
    is_unknown = (is_possible & ~is_certain) | ~truth.is_class_annotated[_REASON_CLASS_INDICES]
    return np.where(is_unknown, np.nan, is_certain).astype(np.float32)


def _sum_known_losses(logits: Tensor, labels: Tensor) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), reduction="none")
    return (losses * ~labels.isnan() * (logits > MASKED_LOGIT)).sum()
