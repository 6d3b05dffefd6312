"""Augmented views of frames, with a target for each head that the frame has labels for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import GroundPlane, estimate_ground_plane, get_aspect_ratio
from ruap_ros.model.architecture import SCENE_CLASSES
from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.heads.lanes.spec import LANE_CLASSES, LANE_STRIDE
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, LIGHT_CLASSES, PERSON_CLASSES
from ruap_ros.model.heads.view.spec import VIEW_CLASSES
from ruap_ros.model.shared_attention import SharedAttentionBranch
from ruap_ros.postprocessing.detection import compute_areas
from ruap_training import corruptions
from ruap_training.augment import convert_to_grey, degrade_lightly, transform_boxes
from ruap_training.cache import Arrays
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.loop import SampleKey, SeededDataset
from ruap_training.multitask import distractors, framing
from ruap_training.multitask.decision_labels import (
    DECISION_LABELS,
    MIRRORED_INDICES,
    build_decision_labels,
)
from ruap_training.multitask.framing import INPUT_SIZE, Framing
from ruap_training.multitask.lanes import encode_lane_mask, estimate_lane_weights
from ruap_training.multitask.rendered import render_labeled_street
from ruap_training.objects import copy_paste
from ruap_training.objects.cutouts import Cutout, compute_brightness
from ruap_training.objects.labels import GroundTruthBoxes
from ruap_training.objects.light_color import is_grey
from ruap_training.objects.targets import PYRAMID_LEVELS, build_detection_targets
from ruap_training.view import cards

FrameRole = Literal["road", "close_up", "other"]
UNKNOWN_VIEW = -1
_PASTE_PROBABILITIES = {
    "outlined": 0.16,
    "outlined_rider": 0.1,
    "person": 0.04,
    "decoy": 0.15,
    "obstacle": 0.05,
    "red_light": 0.15,
    "drawn_light": 0.15,
    "stop_sign": 0.04,
    "drawn_stop_sign": 0.03,
}
_NEAR_PERSON_PROBABILITY = 0.3
_RENDERED_PROBABILITY = 0.03
_GREY_PROBABILITY = 0.16
_MIN_PASTE_GAIN = 0.3
_MAX_SCENE_ZOOM = 1.6
"""Beyond this zoom a view shows too little of the road to tell its lanes or its attention."""
_MAX_DECISION_ZOOM = 1.3
_MIN_CLOSE_UP_HEIGHTS = {"person": 0.09, "rider": 0.07, "vehicle": 0.16}
_LANE_SIZE = (INPUT_SIZE[0] // LANE_STRIDE, INPUT_SIZE[1] // LANE_STRIDE)
UNLABELED_OBJECTS = GroundTruthBoxes(
    np.zeros(0, int), np.zeros((0, 4)), np.zeros(0, bool), np.zeros(len(CLASS_NAMES), bool)
)


class LabelledFrame(NamedTuple):
    """A cached frame with its labels."""

    sample: Sample
    truth: GroundTruthBoxes
    role: FrameRole
    """A road camera's frame, a photo of road users or signs, or a photo of no road."""
    hard_negative: tuple[float, float] | None = None
    """The normalized position of a false hazard, which every view then shows."""


@dataclass
class MultitaskDataset(SeededDataset):
    """Yields `pixels` and every head's targets. A missing label has zero weight, or is NaN."""

    frames: Sequence[LabelledFrame]
    store: SampleStore
    read_attention_targets: Callable[[Sample], Arrays]
    teacher_count: int
    cutouts: Mapping[str, Sequence[Cutout]]
    strength: float = 1.0
    """Scales the probabilities of zooming, pasting and image corruption."""

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, key: SampleKey) -> Arrays:
        index, seed = key
        frame = self.frames[index]
        rng = np.random.default_rng(index if seed is None else seed)
        if seed is not None and rng.random() < 0.025:
            return self._build_card(rng)
        if seed is not None and rng.random() < _RENDERED_PROBABILITY:
            return self._build_rendered(rng)
        rgb = self.store.read_image(frame.sample)
        view = framing.WHOLE_FRAME if seed is None else self._sample_view(frame, rgb, rng)
        image = view.warp_image(rgb, fill=float(rng.choice([0, rng.uniform(0, 160)])))
        truth = frame.truth._replace(boxes=transform_boxes(frame.truth.boxes, view.matrix))
        example = self._build_scene_targets(frame, view, rgb)
        if seed is not None:
            if frame.role == "road":
                truth = self._paste_objects(image, truth, example, frame, view, rgb, rng)
            distractors.paste_distractors(image, compute_brightness(rgb), rng)
            image = self._degrade_image(image, is_grey(rgb), rng)
            if example["view"] == VIEW_CLASSES.index("road") and rng.random() < 0.065:
                return self._build_rotated(image, rng)
        return (
            example | {"pixels": image} | build_detection_targets(truth, INPUT_SIZE, PYRAMID_LEVELS)
        )

    def _sample_view(self, frame: LabelledFrame, rgb: Pixels, rng: Generator) -> Framing:
        truth = frame.truth
        centres = (truth.boxes[:, :2] + truth.boxes[:, 2:]) / 2
        heights = truth.boxes[:, 3] - truth.boxes[:, 1]
        aspect_ratio = get_aspect_ratio(rgb) if frame.role == "road" else rgb.shape[1] / len(rgb)
        if frame.hard_negative:
            point = np.array(frame.hard_negative)
            return framing.sample_view_around(point, rng.uniform(1, 1.5), aspect_ratio, rng)
        if frame.role == "close_up":
            point = rng.choice(centres) if len(centres) else rng.random(2)
            zoom = np.exp(rng.uniform(-1.1, 0.4))
            return framing.sample_view_around(point, zoom, aspect_ratio, rng)
        weights = sum(
            truth.match_classes(name)
            * (heights > min_height)
            * heights
            * (1 if name == "vehicle" else 6)
            for name, min_height in _MIN_CLOSE_UP_HEIGHTS.items()
        )
        draw = rng.random() / self.strength
        if draw < 0.17 and np.sum(weights):
            row = rng.choice(len(heights), p=weights / np.sum(weights))
            # Enlarging a small image further would only teach that near objects are blurred.
            zoom = np.clip(rng.uniform(0.35, 1.4) / heights[row], 1, max(1.5, len(rgb) / 130))
            return framing.sample_view_around(centres[row], zoom, aspect_ratio, rng, margin=0.05)
        hazards = centres[truth.match_classes(*PERSON_CLASSES, *LIGHT_CLASSES, "stop_sign")]
        if draw < 0.25 and len(hazards):
            zoom = rng.uniform(1.2, 2.2)
            return framing.sample_view_around(rng.choice(hazards), zoom, aspect_ratio, rng)
        return framing.sample_mounting(rng)

    def _build_empty_targets(self, view_name: str | None) -> Arrays:
        width, height = INPUT_SIZE
        map_shape = (height // SharedAttentionBranch.stride, width // SharedAttentionBranch.stride)
        scene_shape = (height // SharedBackbone.scene_stride, width // SharedBackbone.scene_stride)
        return {
            "labels": np.full((self.teacher_count, *map_shape), 1 / np.prod(map_shape), np.float32),
            "scene": np.zeros((len(SCENE_CLASSES), *scene_shape), np.float32),
            "has_attention": np.array(False),
            "lanes": np.zeros((*_LANE_SIZE[::-1], len(LANE_CLASSES)), np.uint8),
            "has_lanes": np.array(False),
            "decision": np.full(len(DECISION_LABELS), np.nan, np.float32),
            "view": np.array(VIEW_CLASSES.index(view_name) if view_name else UNKNOWN_VIEW),
        }

    def _build_scene_targets(self, frame: LabelledFrame, view: Framing, rgb: Pixels) -> Arrays:
        """Build all targets but the detector's."""
        if frame.role != "road":
            # To tell a street photo from a road, the network would learn the camera's style.
            is_street = (
                frame.role == "close_up"
                or frame.truth.match_classes("vehicle", *LIGHT_CLASSES).any()
            )
            return self._build_empty_targets(None if is_street else "not_a_road")
        targets = self._build_empty_targets("road" if view.zoom < 3 else None)
        if view.zoom > _MAX_SCENE_ZOOM:
            return targets
        maps = self.read_attention_targets(frame.sample)
        scene = maps["scene"].astype(np.float32)
        labels = _warp_planes(maps["labels"], view, SharedAttentionBranch.stride) + 1e-9
        targets["labels"] = labels / labels.sum((1, 2), keepdims=True)
        targets["scene"] = _warp_planes(scene, view, SharedBackbone.scene_stride)
        targets["has_attention"] = np.array(True)
        vanishing_point = scene[SCENE_CLASSES.index("vanishing_point")]
        ground = estimate_ground_plane(vanishing_point, GroundPlane.from_default_camera(rgb))
        road = scene[SCENE_CLASSES.index("road")]
        if frame.sample.lanes:
            mask = self.store.read_lane_mask(frame.sample)
            mask = cv2.resize(mask, (320, 180), interpolation=cv2.INTER_NEAREST_EXACT)
            targets["lanes"] = view.warp_image(encode_lane_mask(mask), LANE_STRIDE)
            targets["has_lanes"] = np.array(True)
            if view.zoom < _MAX_DECISION_ZOOM:
                labels = build_decision_labels(frame.truth, mask, ground, road)
                targets["decision"] = labels[MIRRORED_INDICES] if view.is_mirrored else labels
        else:
            weights = estimate_lane_weights(cv2.resize(road, _LANE_SIZE), ground)
            targets["lanes"] = view.warp_image(weights, LANE_STRIDE)
        return targets

    def _paste_objects(
        self,
        image: Pixels,
        truth: GroundTruthBoxes,
        targets: Arrays,
        frame: LabelledFrame,
        view: Framing,
        rgb: Pixels,
        rng: Generator,
    ) -> GroundTruthBoxes:
        """Paste into `image`, update `targets` in place, and return `truth` with the new boxes."""
        brightness = compute_brightness(rgb)
        horizon = (
            view.matrix[1] @ (0.5, copy_paste.estimate_horizon(frame.truth), 1)
        ) / INPUT_SIZE[1]
        for source, probability in _PASTE_PROBABILITIES.items():
            if rng.random() >= probability * self.strength:
                continue
            if (cutout := self._sample_cutout(source, rgb, rng)) is None:
                continue
            class_name = copy_paste.get_placement_class(source, cutout)
            height, row = copy_paste.sample_placement(class_name, horizon, rng)
            if source.startswith("outlined") and rng.random() < _NEAR_PERSON_PROBABILITY:
                height = rng.uniform(0.5, 1.5)
                row = horizon + height * rng.uniform(0.05, 0.4)
            size = copy_paste.compute_pasted_size(cutout, height * INPUT_SIZE[1], rgb, view.matrix)
            gain = copy_paste.sample_gain(cutout, class_name, brightness, _MIN_PASTE_GAIN, rng)
            if cutout.label in PERSON_CLASSES and rng.random() < 0.25:
                cutout = _blur_horizontally(cutout, rng)
            centre = (rng.uniform(0, INPUT_SIZE[0]), row * INPUT_SIZE[1])
            box = copy_paste.paste_cutout(image, cutout, centre, size, gain)
            truth = copy_paste.add_pasted_box(truth, cutout.label, box)
            if class_name in PERSON_CLASSES:
                _occlude_targets(targets, box, is_solid=source != "decoy")
            if cutout.label in (*PERSON_CLASSES, "red_light", "stop_sign"):
                targets["decision"][:2] = np.nan
        return truth

    def _sample_cutout(self, source: str, rgb: Pixels, rng: Generator) -> Cutout | None:
        if source == "drawn_stop_sign":
            return distractors.draw_stop_sign(rng)
        return copy_paste.sample_cutout(source, self.cutouts, rgb, rng)

    def _degrade_image(self, image: Pixels, is_grey_frame: bool, rng: Generator) -> Pixels:
        """Apply what other cameras do: a date, grey pixels, blur, darkness, noise."""
        if rng.random() < 0.08:
            image = cards.draw_timestamp(image, rng)
        if rng.random() < 0.1 * self.strength:
            image = corruptions.apply_motion_blur(image, rng, 4, rng.uniform(0.5, 2.5))
        if rng.random() < 0.06 * self.strength:
            scale = rng.uniform(0.35, 0.75)
            image = cv2.resize(cv2.resize(image, None, fx=scale, fy=scale), INPUT_SIZE)
        if rng.random() < 0.07:
            image = cv2.convertScaleAbs(image, alpha=rng.uniform(0.25, 0.6))
        if rng.random() < 0.05 * self.strength:
            haze = rng.uniform(0.2, 0.6)
            image = cv2.convertScaleAbs(image, alpha=1 - haze, beta=haze * rng.uniform(120, 240))
        if rng.random() < 0.025 * self.strength:
            image = corruptions.add_gaussian_noise(image, rng, rng.uniform(0.05, 0.14))
        if rng.random() < 0.025 * self.strength:
            image = corruptions.add_impulse_noise(image, rng, rng.uniform(0.005, 0.07))
        image = degrade_lightly(image, rng)
        if is_grey_frame or rng.random() < _GREY_PROBABILITY:
            image = convert_to_grey(image, rng)
        return image

    def _build_view_example(self, image: Pixels, view_name: str, truth: GroundTruthBoxes) -> Arrays:
        pixels = {"pixels": cv2.resize(image, INPUT_SIZE)}
        targets = self._build_empty_targets(view_name)
        return targets | pixels | build_detection_targets(truth, INPUT_SIZE, PYRAMID_LEVELS)

    def _build_card(self, rng: Generator) -> Arrays:
        """Draw a covered lens or a test pattern."""
        is_covered = rng.random() < 0.4
        card = cards.draw_covered_lens(rng) if is_covered else cards.draw_test_pattern(rng)
        interpolation = int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_LINEAR]))
        image = cv2.resize(card, INPUT_SIZE, interpolation=interpolation)
        truth = UNLABELED_OBJECTS._replace(is_class_annotated=np.ones(len(CLASS_NAMES), bool))
        return self._build_view_example(image, "blank" if is_covered else "not_a_road", truth)

    def _build_rendered(self, rng: Generator) -> Arrays:
        """Render a street, with targets for the detector and the view head alone."""
        rgb, truth = render_labeled_street(rng)
        view = framing.sample_mounting(rng)
        image = view.warp_image(rgb)
        if rng.random() < 0.3:
            image = self._degrade_image(image, False, rng)
        truth = truth._replace(boxes=transform_boxes(truth.boxes, view.matrix))
        return self._build_view_example(image, "road", truth)

    def _build_rotated(self, image: Pixels, rng: Generator) -> Arrays:
        degrees = int(rng.choice([90, 180, 180, 270]))
        if degrees != 180 and rng.random() < 0.4:
            # A camera on its side sees a narrow part of the road.
            margin = int(rng.uniform(0.2, 0.34) * INPUT_SIZE[0])
            image = image[:, margin:-margin]
        rotated = np.ascontiguousarray(np.rot90(image, degrees // 90))
        return self._build_view_example(rotated, str(degrees), UNLABELED_OBJECTS)


def _warp_planes(planes: Array, view: Framing, stride: int) -> Array:
    return np.stack([view.warp_image(plane.astype(np.float32), stride, None) for plane in planes])


def _blur_horizontally(cutout: Cutout, rng: Generator) -> Cutout:
    """Blur `cutout` as if it crossed the view during the exposure."""
    kernel_width = 1 + int(len(cutout.rgba) * rng.uniform(0.01, 0.06))
    return cutout._replace(rgba=cv2.blur(cutout.rgba, (kernel_width, 1)))


def _occlude_targets(targets: Arrays, box: Array, *, is_solid: bool) -> None:
    """Remove the lane labels under `box`, in input pixels; a solid object's core is undrivable."""
    left, top, right, bottom = np.maximum(box / LANE_STRIDE, 0).astype(int)
    targets["lanes"][:bottom, left : right + 1, 1:] = 0
    if is_solid:
        inset = (right - left) // 4
        targets["lanes"][top:bottom, left + inset : right + 1 - inset, 0] = 255
    if compute_areas(box) > 0.03 * np.prod(INPUT_SIZE):
        targets["has_attention"] = np.array(False)
        targets["decision"][:] = np.nan
