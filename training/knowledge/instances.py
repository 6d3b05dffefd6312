"""The teacher that detects objects: torchvision's Mask R-CNN, or a hub model's boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ruap_ros.core.arrays import Array, Pixels
from ruap_training.cache import Arrays, compute_digest
from ruap_training.datasets.samples import Sample
from ruap_training.hub import load_transformers, translate_hub_errors
from ruap_training.recipes.schema import TeacherDetectorSpec
from ruap_training.teachers.backbones import resize_to_batch, standardize_batch

MASK_SIZE = (112, 64)
_MASK_RCNN = "mask_rcnn"


@dataclass(frozen=True)
class Instance:
    """One object. `box` is normalized left, top, right and bottom; `mask` spans the frame."""

    class_name: str
    box: tuple[float, float, float, float]
    mask: Array


class TeacherDetector:
    """A labeler that stores `kinds` (class names), normalized `boxes`, `scores` and any `masks`.

    It loads its model on first use, so that a cached stage costs nothing.
    """

    name = "instances"
    terms: tuple[str, ...] = ()

    def __init__(self, spec: TeacherDetectorSpec, device: torch.device) -> None:
        self.key = compute_digest(spec.model_dump())
        self._spec = spec
        self._device = device

    @torch.no_grad()
    def __call__(self, frames: Sequence[Pixels], _samples: Sequence[Sample]) -> list[Arrays]:
        batch = resize_to_batch(frames, self._spec.width, self._spec.height).to(self._device)
        if self._spec.model == _MASK_RCNN:
            return [from_mask_rcnn(output, self._spec) for output in self._model(list(batch))]
        output = self._model(standardize_batch(batch))
        all_scores, all_classes = output.logits.float().softmax(-1)[..., :-1].max(-1)
        centers, sizes = output.pred_boxes.float().split(2, -1)
        all_boxes = torch.cat([centers - sizes / 2, centers + sizes / 2], -1).clamp(0, 1)
        results = []
        for classes, boxes, scores in zip(all_classes, all_boxes, all_scores, strict=True):
            rows = scores >= self._spec.min_score
            class_names = [self._model.config.id2label[index] for index in classes[rows].tolist()]
            results.append(_to_arrays(class_names, boxes[rows], scores[rows]))
        return results

    @cached_property
    def _model(self) -> Any:
        if self._spec.model == _MASK_RCNN:
            from torchvision.models.detection import maskrcnn_resnet50_fpn

            with translate_hub_errors(_MASK_RCNN):
                model = maskrcnn_resnet50_fpn(weights="DEFAULT", min_size=self._spec.height)
        else:
            model = load_transformers("AutoModelForObjectDetection", self._spec.model)
        return model.eval().to(self._device)


def make_box_mask(box: Sequence[float], size: tuple[int, ...] = MASK_SIZE) -> Array:
    """Make a mask, of the width and height `size`, of the cells that a normalized `box` touches."""
    mask = np.zeros(size[::-1], bool)
    left, top = (np.maximum(box[:2], 0) * size).astype(int)
    right, bottom = np.ceil(np.multiply(box[2:], size)).astype(int)
    mask[top:bottom, left:right] = True
    return mask


def parse_instances(arrays: Arrays, min_score: float = 0.0) -> list[Instance]:
    """Convert the `arrays` of `TeacherDetector` to the instances that have `min_score`."""
    boxes = [tuple(box) for box in arrays["boxes"].tolist()]
    if "masks" in arrays:
        masks = list(np.unpackbits(arrays["masks"], axis=-1) > 0)
    else:
        masks = [make_box_mask(box) for box in boxes]
    instances = map(Instance, arrays["kinds"].tolist(), boxes, masks)
    return list(compress(instances, arrays.get("scores", np.ones(len(boxes))) >= min_score))


def from_mask_rcnn(output: dict[str, Tensor], spec: TeacherDetectorSpec) -> Arrays:
    """Convert torchvision's `output` for one frame to the arrays of `TeacherDetector`."""
    from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights

    categories = MaskRCNN_ResNet50_FPN_Weights.DEFAULT.meta["categories"]
    rows = output["scores"] >= spec.min_score
    boxes = output["boxes"][rows].cpu() / torch.tensor([spec.width, spec.height] * 2)
    masks = [
        cv2.resize(mask, MASK_SIZE, interpolation=cv2.INTER_AREA) > 0.3
        for mask in output["masks"][rows, 0].float().cpu().numpy()
    ]
    packed_masks = np.packbits(np.array(masks, bool).reshape(-1, *MASK_SIZE[::-1]), axis=-1)
    class_names = [categories[index] for index in output["labels"][rows].tolist()]
    return _to_arrays(class_names, boxes, output["scores"][rows]) | {"masks": packed_masks}


def _to_arrays(class_names: list[str], boxes: Tensor, scores: Tensor) -> Arrays:
    return {
        "kinds": np.array(class_names, dtype=str),
        "boxes": boxes.float().cpu().numpy(),
        "scores": scores.float().cpu().numpy(),
    }
