"""Images of each class of view, made from road frames, other photos and drawings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Pixels
from ruap_ros.model.heads.view.spec import VIEW_CLASSES
from ruap_ros.model.input_format import Preprocessing
from ruap_ros.model.preprocessing import preprocess_frame
from ruap_ros.sources.synthetic import Scene, render_scene
from ruap_training.augment import ViewTransform, degrade_image, remove_color, scale_saturation
from ruap_training.cache import Arrays
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.loop import SampleKey, SeededDataset
from ruap_training.recipes.schema import AugmentationSpec
from ruap_training.view import cards

_CLASS_PROBABILITIES = {
    "road": 0.5,
    "blank": 0.05,
    "not_a_road": 0.21,
    "90": 0.06,
    "180": 0.12,
    "270": 0.06,
}
_MAX_CACHED_BYTES = 1 << 30
_RENDERED_SCENE_COUNT = 60


@dataclass
class ViewDataset(SeededDataset):
    """Yields `pixels`, and `view`, an index in VIEW_CLASSES.

    Validation examples are augmented too, in the same way each time.
    """

    roads: Sequence[Sample]
    others: Sequence[Sample]
    store: SampleStore
    preprocessing: Preprocessing
    """The format of the images that the head's encoder reads."""
    augmentation: AugmentationSpec
    repeat_count: int = 1
    _images: dict[str, Pixels] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.roads) * self.repeat_count

    def __getitem__(self, key: SampleKey) -> Arrays:
        index, seed = key
        rng = np.random.default_rng([index] if seed is None else seed)
        road = self.roads[index % len(self.roads)]
        view = str(rng.choice(list(_CLASS_PROBABILITIES), p=list(_CLASS_PROBABILITIES.values())))
        if view == "blank":
            rgb = cards.draw_covered_lens(rng)
        elif view == "not_a_road" and rng.random() < 0.25:
            rgb = cards.draw_test_pattern(rng)
        elif view == "not_a_road":
            rgb = np.rot90(self._sample_other(rng), rng.choice([0, 0, 0, 0, 1, 2])).copy()
            if rng.random() < 0.3:
                rgb = _match_tone(rgb, self._read_image(road), rng)
            rgb = _simulate_camera(rgb, self._working_size, rng)
        else:
            rgb = _simulate_camera(self._augment_road(road, view, rng), self._working_size, rng)
            rgb = np.ascontiguousarray(np.rot90(rgb, 0 if view == "road" else int(view) // 90))
        size = self.preprocessing
        rgb = cv2.resize(rgb, (size.supersample * size.width, size.supersample * size.height))
        if rng.random() < 0.12:
            rgb = cards.draw_timestamp(rgb, rng)
        if rng.random() < 0.6:
            rgb = degrade_image(rgb, self.augmentation, rng)
        pixels = size.resize_image(preprocess_frame(rgb).image)
        return {"pixels": pixels, "view": np.array(VIEW_CLASSES.index(view))}

    @property
    def _working_size(self) -> tuple[int, int]:
        """The width and height at which images are composed: enough for the encoder's input."""
        return max(cards.CARD_SIZE, (self.preprocessing.width, self.preprocessing.height))

    def _read_image(self, sample: Sample) -> Pixels:
        if (rgb := self._images.get(sample.id)) is None:
            rgb = self.store.read_image(sample)
            rgb = cv2.resize(rgb, self._working_size, interpolation=cv2.INTER_AREA)
            if len(self._images) * rgb.nbytes < _MAX_CACHED_BYTES:
                self._images[sample.id] = rgb
        return rgb

    def _sample_other(self, rng: Generator) -> Pixels:
        return self._read_image(self.others[int(rng.integers(len(self.others)))])

    def _augment_road(self, sample: Sample, view: str, rng: Generator) -> Pixels:
        """Return an upright road image for an example of the class `view`."""
        if rng.random() < 0.03:
            rgb = _render_road(int(rng.integers(_RENDERED_SCENE_COUNT)), self._working_size)
        else:
            rgb = self._read_image(sample)
        if rng.random() < 0.15:
            rgb = _replace_scenery(rgb, self._sample_other(rng), rng)
        if rng.random() < 0.2:
            rgb = _add_occluder(rgb, self._sample_other(rng), rng)
        # A camera on its side sees a narrow part of the road; so does a phone that is held upright.
        if rng.random() < (0.4 if view in ("90", "270") else 0.05):
            transform = ViewTransform((rng.uniform(0.4, 0.6), 0.5), (rng.uniform(0.32, 0.6), 1))
            rgb = transform.warp_image(rgb, *self._working_size)
        if rng.random() < 0.4:
            rgb = _apply_photo_style(_match_tone(rgb, self._sample_other(rng), rng), rng)
        return cards.draw_dashboard(rgb, rng) if rng.random() < 0.15 else rgb


@cache
def _render_road(seed: int, size: tuple[int, int]) -> Pixels:
    """Render a street, so that a simulator's frames count as roads."""
    rng = np.random.default_rng(seed)
    car, person = (rng.uniform(4, 30) if rng.random() < 0.5 else None for _ in range(2))
    scene = Scene(seed=seed, car=car, person=person, light="red" if seed % 3 else None)
    return render_scene(scene, size)


def _add_occluder(road: Pixels, other: Pixels, rng: Generator) -> Pixels:
    """Cover part of `road` with a tall ellipse of `other`, like a near person or lorry."""
    height, width = road.shape[:2]
    mask = np.zeros((height, width), np.uint8)
    center = (int(rng.uniform(0.2, 0.8) * width), int(rng.uniform(0.45, 0.7) * height))
    axes = (int(rng.uniform(0.05, 0.2) * width), int(rng.uniform(0.3, 0.6) * height))
    cv2.ellipse(mask, center, axes, 0, 0, 360, (1,), cv2.FILLED)
    dimmed = cv2.convertScaleAbs(other, alpha=min(1.0, float(road.mean() / (other.mean() + 1))))
    return np.where(mask[..., None], dimmed, road)


def _replace_scenery(road: Pixels, other: Pixels, rng: Generator) -> Pixels:
    """Blend `other` over the top of `road`, so that no town's scenery is needed for a road."""
    y = np.linspace(0, 1, len(road), dtype=np.float32)[:, None, None]
    weight = np.clip((rng.uniform(0.25, 0.5) - y) * 12 + 0.5, 0, 1)
    return np.asarray(weight * other + (1 - weight) * road, np.uint8)


def _match_tone(rgb: Pixels, reference: Pixels, rng: Generator) -> Pixels:
    """Move the colour and contrast of `rgb` toward `reference`, so that they predict nothing."""
    mean, std = cv2.meanStdDev(rgb)
    reference_mean, reference_std = cv2.meanStdDev(reference)
    strength = rng.uniform(0.4, 1)
    gain = np.clip(reference_std / (std + 1), 0.4, 2.5) ** strength
    offset = mean + strength * (reference_mean - mean) - gain * mean
    return cv2.transform(rgb, np.hstack([np.diagflat(gain), offset]))


def _apply_photo_style(rgb: Pixels, rng: Generator) -> Pixels:
    """Sharpen and saturate `rgb`, as a photographer's camera does."""
    sharpness = rng.uniform(1, 2.5)
    saturation = rng.uniform(1, 1.8)
    blurred = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.8, 2.5))
    return scale_saturation(cv2.addWeighted(rgb, sharpness, blurred, 1 - sharpness, 0), saturation)


def _simulate_camera(rgb: Pixels, size: tuple[int, int], rng: Generator) -> Pixels:
    """Resample `rgb` to `size`, with a random mounting, sensor, exposure, resolution and lens."""
    transform = ViewTransform()
    if rng.random() < 0.7:
        transform = ViewTransform.sample_mounting(rng, float(rng.choice([0.3, 0.55, 0.8])))
    rgb = replace(transform, mirror=rng.random() < 0.5).warp_image(rgb, *size)
    if rng.random() < 0.15:
        rgb = remove_color(rgb) if rng.random() < 0.8 else cv2.bitwise_not(remove_color(rgb))
    if rng.random() < 0.12:
        rgb = cv2.convertScaleAbs(rgb, alpha=rng.uniform(0.12, 0.7))
    if rng.random() < 0.15:
        scale = rng.uniform(0.25, 0.6)
        rgb = cv2.resize(cv2.resize(rgb, None, None, scale, scale, cv2.INTER_AREA), size)
    return cards.draw_fisheye_border(rgb, rng) if rng.random() < 0.08 else rgb
