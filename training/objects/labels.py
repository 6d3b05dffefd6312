"""Each frame's true objects: people's boxes where the source has them, else the teacher's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import get_aspect_ratio
from ruap_ros.core.progress import track_progress
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, LIGHT_CLASSES, PERSON_CLASSES
from ruap_ros.postprocessing.detection import compute_areas, compute_intersections
from ruap_ros.sources.datasets.class_names import CROWD_PREFIX
from ruap_ros.sources.datasets.example import Box
from ruap_training.accelerator import get_accelerator
from ruap_training.cache import Arrays, compute_digest
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.knowledge.instances import Instance, TeacherDetector, make_box_mask
from ruap_training.labeling import label_samples, open_labeler_stage
from ruap_training.objects.light_color import classify_light_color
from ruap_training.recipes.schema import TeacherDetectorSpec

_REVISION = 2
"""Of the cached boxes: raise it when the same input comes to give others."""
_MIN_CERTAIN_SCORE = 0.85
_MIN_CYCLE_SCORE = 0.7
_COCO_CLASSES = {
    "person": "person",
    "car": "vehicle",
    "truck": "vehicle",
    "bus": "vehicle",
    "traffic light": "light",
    "stop sign": "stop_sign",
}
_COCO_CYCLES = ("bicycle", "motorcycle")
_SUBCLASSES = {"light": LIGHT_CLASSES, "sign": ("stop_sign",), "person": PERSON_CLASSES}
"""The classes that a source annotates by annotating a more general one."""
_SIGN_CROP_SIDE = 192
_COCO_NAMES = {
    **dict.fromkeys(PERSON_CLASSES, "person"),
    **dict.fromkeys(LIGHT_CLASSES, "traffic light"),
    "vehicle": "car",
    "stop_sign": "stop sign",
}


class GroundTruthBoxes(NamedTuple):
    """The objects of one frame, one to a row, as the objects head learns them."""

    labels: Array
    """Indices in CLASS_NAMES."""
    boxes: Array
    """N x 4 normalized left, top, right and bottom."""
    is_certain: Array
    """A box that is not certain is neither a positive nor a negative."""
    is_class_annotated: Array
    """For each of CLASS_NAMES, whether every object of that class in the frame has a box."""

    def match_classes(self, *class_names: str) -> Array:
        """Return a mask of the rows that are certainly of one of `class_names`."""
        indices = [CLASS_NAMES.index(name) for name in class_names]
        mask: Array = self.is_certain & np.isin(self.labels, indices)
        return mask


def build_ground_truth(
    samples: Sequence[Sample], store: SampleStore, teacher: TeacherDetectorSpec
) -> list[GroundTruthBoxes]:
    """Return the objects of each of `samples`. `teacher` labels those that have no boxes."""
    device = get_accelerator().device
    detector = TeacherDetector(teacher, device)
    sign_spec = teacher.model_copy(update={"width": _SIGN_CROP_SIDE, "height": _SIGN_CROP_SIDE})
    sign_detector = TeacherDetector(sign_spec, device)
    label_samples([detector], [sample for sample in samples if sample.boxes is None], store)
    detections = open_labeler_stage(detector, store.cache)
    stage = store.cache.open_stage("objects", _MIN_CERTAIN_SCORE, _REVISION)
    truths = []
    for sample in track_progress(samples, "Gathering objects", len(samples)):
        key = compute_digest(sample.id, sample.boxes or detector.key, sign_detector.key)
        if key not in stage:
            rgb = store.read_image(sample)
            if sample.boxes:
                annotation = store.read_annotation(sample)
                boxes = [(box, True) for box in annotation.boxes]
                truth = _convert_boxes(rgb, boxes, annotation.labeled_classes, sign_detector)
            else:
                truth = convert_teacher_detections(rgb, detections[sample.id])
            stage[key] = truth._asdict()
        truths.append(GroundTruthBoxes(**stage[key]))
    return truths


def convert_teacher_detections(rgb: Pixels, detections: Arrays) -> GroundTruthBoxes:
    """Convert the `detections` that `TeacherDetector` returned for the frame `rgb`."""
    return _convert_boxes(rgb, _iter_teacher_boxes(detections), CLASS_NAMES, None)


def to_instances(truth: GroundTruthBoxes) -> list[Instance]:
    """Convert the certain boxes of `truth` to instances, with COCO's class names."""
    rows = truth.is_certain
    return [
        Instance(_COCO_NAMES[CLASS_NAMES[label]], tuple(box), make_box_mask(box))
        for label, box in zip(truth.labels[rows], truth.boxes[rows].tolist(), strict=True)
    ]


def compute_boxes_digest(truths: Iterable[GroundTruthBoxes]) -> str:
    """Compute a key that changes with any value in `truths`."""
    return compute_digest(*(array.tobytes() for truth in truths for array in truth))


def _iter_teacher_boxes(detections: Arrays) -> Iterator[tuple[Box, bool]]:
    """Yield each box and whether it is certain. A person on a cycle is a rider, with the cycle."""
    names = detections["kinds"]
    scores = detections["scores"]
    cycles = detections["boxes"][np.isin(names, _COCO_CYCLES) & (scores > _MIN_CYCLE_SCORE)]
    for name, box, score in zip(names, detections["boxes"], scores, strict=True):
        if (class_name := _COCO_CLASSES.get(name)) is None:
            continue
        overlaps_cycle = compute_intersections(box[None], cycles)[0] > 0.3 * compute_areas(box)
        ridden = cycles[overlaps_cycle & (cycles[:, 3] > box[3])]
        if class_name == "person" and len(ridden):
            class_name = "rider"
            box = np.hstack([np.minimum(box, ridden[0])[:2], np.maximum(box, ridden[0])[2:]])
        is_ego_bonnet = class_name == "vehicle" and box[1] >= 0.6 and box[2] - box[0] >= 0.6
        if not is_ego_bonnet:
            yield Box(class_name, box.tolist()), bool(score >= _MIN_CERTAIN_SCORE)


def _convert_boxes(
    rgb: Pixels,
    boxes: Iterable[tuple[Box, bool]],
    annotated_classes: Iterable[str],
    sign_detector: TeacherDetector | None,
) -> GroundTruthBoxes:
    """Resolve each box's class to CLASS_NAMES: a light by its colour, a sign by `sign_detector`."""
    rows: list[tuple[str, Sequence[float], bool]] = []
    for box, is_certain in boxes:
        corners = box.corners
        names: Sequence[str] = [box.class_name] if box.class_name in CLASS_NAMES else []
        if box.class_name == "light":
            color = classify_light_color(rgb, corners, get_aspect_ratio(rgb))
            names = color.labels
            is_certain = is_certain and color.is_certain
        elif box.class_name == "sign" and sign_detector and _is_red_and_round(rgb, corners):
            names = ["stop_sign"]
            is_certain = _is_stop_sign(rgb, corners, sign_detector)
        elif box.class_name.startswith(CROWD_PREFIX):
            names = _list_subclasses(box.class_name.removeprefix(CROWD_PREFIX))
            is_certain = False
        rows += [(name, corners, is_certain) for name in names]
    annotated = [name for general in annotated_classes for name in _list_subclasses(general)]
    return GroundTruthBoxes(
        np.array([CLASS_NAMES.index(name) for name, _, _ in rows], int),
        np.array([corners for _, corners, _ in rows], np.float32).reshape(-1, 4),
        np.array([is_certain for _, _, is_certain in rows], bool),
        np.isin(CLASS_NAMES, annotated),
    )


def _list_subclasses(class_name: str) -> Sequence[str]:
    return _SUBCLASSES.get(class_name, [class_name] if class_name in CLASS_NAMES else [])


def _crop_square(rgb: Pixels, corners: Sequence[float], scale: float, side: int) -> Pixels:
    """Crop `scale` times the normalized box `corners`, and resize it to `side` pixels square."""
    left, top, right, bottom = np.multiply(corners, rgb.shape[1::-1] * 2)
    size = (max(1, round(scale * (right - left))), max(1, round(scale * (bottom - top))))
    patch = cv2.getRectSubPix(rgb, size, ((left + right - 1) / 2, (top + bottom - 1) / 2))
    return cv2.resize(patch, (side, side), interpolation=cv2.INTER_CUBIC)


def _is_red_and_round(rgb: Pixels, corners: Sequence[float]) -> bool:
    width = (corners[2] - corners[0]) * get_aspect_ratio(rgb)
    height = corners[3] - corners[1]
    red, green, blue = cv2.split(_crop_square(rgb, corners, 0.8, 12).astype(np.float32))
    is_red = (red > 1.2 * green + 4) & (red > 1.1 * blue) & (green - blue < 0.6 * (red - green))
    return bool(0.7 * height < width < 1.35 * height and is_red.mean() > 0.4)


def _is_stop_sign(rgb: Pixels, corners: Sequence[float], sign_detector: TeacherDetector) -> bool:
    """Run `sign_detector` on one enlarged sign. A small one resembles any red sign."""
    if corners[3] - corners[1] < 0.03:
        return False
    (detections,) = sign_detector([_crop_square(rgb, corners, 3, _SIGN_CROP_SIDE)], ())
    return bool(((detections["kinds"] == "stop sign") & (detections["scores"] > 0.98)).any())
