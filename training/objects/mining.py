"""Hard-negative mining: finding where the detector reports a hazard that is not there."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.ground import DEFAULT_ASPECT_RATIO
from ruap_ros.core.progress import track_progress
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, PERSON_CLASSES, ObjectsSpec
from ruap_ros.model.network import Network
from ruap_ros.model.outputs import NetworkOutputs
from ruap_ros.postprocessing.detection import (
    CLASS_GROUPS,
    Detections,
    compute_areas,
    compute_intersections,
    detect_objects,
)
from ruap_training.export import run_network
from ruap_training.objects.dataset import CropCenter
from ruap_training.objects.labels import GroundTruthBoxes

_HAZARD_INDICES = [CLASS_NAMES.index(name) for name in (*PERSON_CLASSES, "red_light", "stop_sign")]
_PERSON_GROUP = CLASS_NAMES.index("person")
_MIN_SCORE = 0.25
_MIN_PERSON_HEIGHT = 0.06
_MIN_OVERLAP_FRACTION = 0.1
_BATCH_SIZE = 4


def run_detector(
    network: Network, frames: Iterable[Pixels], frame_count: int, description: str
) -> Iterator[Detections]:
    """Yield the detections of `network` in each of `frames`, under a progress bar."""
    network.eval()
    frames = track_progress(frames, description, frame_count)
    while batch := list(islice(frames, _BATCH_SIZE)):
        for outputs in run_network(network, batch):
            yield detect_objects(NetworkOutputs(outputs), ObjectsSpec(), DEFAULT_ASPECT_RATIO)


def find_false_hazards(detections: Detections, truth: GroundTruthBoxes) -> Detections:
    """Return the hazards among `detections` that overlap no box of their class in `truth`."""
    labels, scores, boxes = detections
    is_person = CLASS_GROUPS[labels] == _PERSON_GROUP
    is_same_class = np.where(
        is_person[:, None],
        CLASS_GROUPS[truth.labels] == _PERSON_GROUP,
        truth.labels == labels[:, None],
    )
    min_overlaps = _MIN_OVERLAP_FRACTION * compute_areas(boxes)[:, None]
    is_matched = (is_same_class & (compute_intersections(boxes, truth.boxes) > min_overlaps)).any(1)
    is_too_small = is_person & (boxes[:, 3] - boxes[:, 1] < _MIN_PERSON_HEIGHT)
    is_hazard = np.isin(labels, _HAZARD_INDICES) & truth.is_class_annotated[labels] & ~is_too_small
    return detections.select_rows(is_hazard & (scores > _MIN_SCORE) & ~is_matched)


def mine_hard_negatives(
    detections: Iterable[Detections], truths: Sequence[GroundTruthBoxes], max_count: int
) -> Iterator[CropCenter]:
    """Yield the centres of the `max_count` false hazards with the highest scores.

    `detections` and `truths` have one item for each frame.
    """
    candidates = []
    for index, (frame_detections, truth) in enumerate(zip(detections, truths, strict=True)):
        _, scores, boxes = find_false_hazards(frame_detections, truth)
        centers = ((boxes[:, :2] + boxes[:, 2:]) / 2).tolist()
        for score, (x, y) in zip(scores.tolist(), centers, strict=True):
            candidates.append((score, CropCenter(index, (x, y))))
    yield from (center for _, center in heapq.nlargest(max_count, candidates))
