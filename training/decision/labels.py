"""Each sample's decision labels: people's where the source has them, and else the rules'."""

from collections.abc import Mapping, Sequence

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import RuapError
from ruap_ros.core.ground import GroundPlane, estimate_ground_plane, get_aspect_ratio
from ruap_ros.core.labels import LABELS
from ruap_ros.core.progress import track_progress
from ruap_ros.model.heads.lanes.head import LanesHead
from ruap_ros.model.network import Network
from ruap_ros.model.outputs import NetworkOutputs
from ruap_ros.postprocessing.observation import decode_lane_mask
from ruap_training.cache import Arrays
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.decision.rules import FrameEvidence, label_by_rule, label_with_lane_mask
from ruap_training.export import compute_weights_digest, run_network
from ruap_training.knowledge.scene_labels import SceneLabels
from ruap_training.labeling import Labeler, label_samples, open_labeler_stage
from ruap_training.objects.labels import build_ground_truth
from ruap_training.recipes.schema import Recipe

_Labels = Mapping[str, float]


class RoadLabeler:
    """A labeler that stores a trained network's road map, vanishing point and lane mask."""

    name = "road"
    terms: tuple[str, ...] = ()

    def __init__(self, network: Network) -> None:
        self._network = network.eval()
        self.key = compute_weights_digest(network)

    def __call__(self, frames: Sequence[Pixels], _samples: Sequence[Sample]) -> list[Arrays]:
        results = []
        for rgb, arrays in zip(frames, run_network(self._network, frames), strict=True):
            outputs = NetworkOutputs(arrays)
            result = {name: outputs.scene_maps[name] for name in ("road", "vanishing_point")}
            result["aspect_ratio"] = np.array(get_aspect_ratio(rgb))
            if outputs.lane_probabilities is not None:
                result["lane_mask"] = decode_lane_mask(outputs.lane_probabilities)
            results.append(result)
        return results


def build_frame_evidence(
    sample: Sample, store: SampleStore, scene_labels: SceneLabels
) -> FrameEvidence:
    """Read the frame of `sample`, and its cached `scene_labels`."""
    return FrameEvidence(
        store.read_image(sample),
        scene_labels.get_layout(sample),
        scene_labels.get_instances(sample),
        scene_labels.get_vanishing_point(sample),
    )


def build_label_table(
    samples: Sequence[Sample], store: SampleStore, recipe: Recipe, network: Network
) -> tuple[Array, Sequence[Labeler]]:
    """Label `samples` from the best source that each has.

    In order, those are people's decision labels, people's lane mask, the lane head of `network`,
    and the road-layout teacher.

    Returns:
        Sample x LABELS values of 1, 0 or NaN for unknown, and the teachers that were used.
    """
    has_lane_head = LanesHead.name in network.heads
    unlabeled = [sample for sample in samples if sample.labels is None]
    with_mask = [sample for sample in unlabeled if has_lane_head or sample.lanes]
    without_mask = [sample for sample in unlabeled if not (has_lane_head or sample.lanes)]
    layout_labels, labelers = _label_from_layout(without_mask, store, recipe)
    rule_labels = layout_labels | _label_from_lane_masks(with_mask, store, recipe, network)
    table = np.empty((len(samples), len(LABELS)), np.float32)
    for index, sample in enumerate(samples):
        labels = rule_labels[sample.id] if sample.labels is None else sample.labels
        table[index] = [labels.get(name, np.nan) for name in LABELS]
    return table, labelers


def _label_from_lane_masks(
    samples: Sequence[Sample], store: SampleStore, recipe: Recipe, network: Network
) -> dict[str, _Labels]:
    if not samples:
        return {}
    labeler = RoadLabeler(network)
    label_samples([labeler], samples, store)
    stage = open_labeler_stage(labeler, store.cache)
    truths = build_ground_truth(samples, store, recipe.detector)
    labels: dict[str, _Labels] = {}
    for sample, truth in zip(samples, truths, strict=True):
        arrays = stage[sample.id]
        level_ground = GroundPlane(0.5, 0.5, float(arrays["aspect_ratio"]))
        ground = estimate_ground_plane(arrays["vanishing_point"], level_ground)
        mask = store.read_lane_mask(sample) if sample.lanes else arrays["lane_mask"]
        labels[sample.id] = label_with_lane_mask(truth, mask, ground, arrays["road"])
    return labels


def _label_from_layout(
    samples: Sequence[Sample], store: SampleStore, recipe: Recipe
) -> tuple[dict[str, _Labels], Sequence[Labeler]]:
    if not samples:
        return {}, ()
    if not recipe.layout:
        raise RuapError(
            f"{len(samples)} frames have no labels and no lane mask, and the recipe has "
            "`layout: null`; label them, or set `layout: layout`"
        )
    scene_labels = SceneLabels(recipe, store.cache, objects=True, geometry=True)
    label_samples(scene_labels.labelers, samples, store)
    labels: dict[str, _Labels] = {
        sample.id: label_by_rule(build_frame_evidence(sample, store, scene_labels))
        for sample in track_progress(samples, "Gathering labels", len(samples))
    }
    return labels, scene_labels.labelers
