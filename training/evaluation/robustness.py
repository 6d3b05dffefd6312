"""Scores under corruption (DriverAttention-C, Eq. 18 and 19), and with the scene off center."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import RuapError, to_single_line
from ruap_ros.core.frame import Frame
from ruap_ros.model.backends.onnx_session import open_session
from ruap_ros.sources.datasets.example import GRID_SIZE, Gaze, rasterize_fixations
from ruap_ros.sources.datasets.gaze_frames import find_stored_corruption
from ruap_ros.sources.images import read_image
from ruap_training.corruptions import CORRUPTIONS, corrupt_image
from ruap_training.evaluation.metrics import compute_cc, compute_kld, normalize_map, resize_to_grid
from ruap_training.evaluation.models import Model

CLEAN = "clean"
OFF_CENTER_CROPS = {"left_third_cut": (1 / 3, 1.0), "right_third_cut": (0.0, 2 / 3)}
ScoresByVariant = Mapping[str, Mapping[str, float]]


def resize_to_benchmark(rgb: Pixels) -> Pixels:
    """Resize `rgb` to 224x224, the size for which the severities were set."""
    return cv2.resize(rgb, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)


class ImageToImageModel:
    """A user's ONNX model, such as a CycleGAN: 1 x 3 x height x width RGB in -1..1, both ways."""

    def __init__(self, path: Path) -> None:
        try:
            self._session = open_session(str(path), 0)
            self(np.zeros((GRID_SIZE, GRID_SIZE, 3), np.uint8))
        except Exception as error:
            raise RuapError(
                f"{path} does not run ({to_single_line(error)}); give an RGB image-to-image model"
            ) from error

    def __call__(self, rgb: Pixels) -> Pixels:
        """Return the translated `rgb`, at its own size."""
        (model_input,) = self._session.get_inputs()
        height, width = (n if isinstance(n, int) else GRID_SIZE for n in model_input.shape[2:])
        batch = cv2.resize(rgb, (width, height)).transpose(2, 0, 1)[None] / np.float32(127.5) - 1
        output = self._session.run(None, {model_input.name: batch})[0][0].transpose(1, 2, 0)
        image: Pixels = np.rint((output.clip(-1, 1) + 1) * 127.5).astype(np.uint8)
        return cv2.resize(image, rgb.shape[1::-1])


@dataclass(frozen=True)
class Corrupter:
    """Corrupts frames, seeded by their names, so that every model and run gets the same pixels."""

    severity: int = 2
    seed: int = 0
    custom_models: Mapping[str, ImageToImageModel] = field(default_factory=dict)

    @classmethod
    def from_options(cls, severity: int, seed: int, stand_ins: Iterable[str]) -> "Corrupter":
        """Build one from the command's options. Each of `stand_ins` is KIND=MODEL.onnx."""
        custom_models = {}
        for text in stand_ins:
            corruption, _, path = text.partition("=")
            if corruption not in CORRUPTIONS or not path:
                raise RuapError(
                    f"--stand-in {text!r} is not KIND=MODEL.onnx, "
                    f"with one of {', '.join(CORRUPTIONS)}"
                )
            custom_models[corruption] = ImageToImageModel(Path(path))
        return cls(severity, seed, custom_models)

    def __call__(self, rgb: Pixels, corruption: str, frame_name: str) -> Pixels:
        """Return `rgb` under `corruption`."""
        if corruption in self.custom_models:
            return self.custom_models[corruption](rgb)
        name_hash = zlib.crc32(f"{corruption} {frame_name}".encode(errors="replace"))
        rng = np.random.default_rng([self.seed, name_hash])
        return corrupt_image(rgb, corruption, self.severity, rng)


def crop_horizontally(rgb: Pixels, gaze: Gaze, span: tuple[float, float]) -> tuple[Pixels, Gaze]:
    """Crop `rgb` and its `gaze` to the normalized `span` of the width."""
    height, width = rgb.shape[:2]
    start, stop = (round(edge * width) for edge in span)
    cropped = rgb[:, start:stop]
    if gaze.points is not None:
        return cropped, rasterize_fixations(gaze.points * (width, height) - (start, 0), cropped)
    columns = slice(*(round(edge * GRID_SIZE) for edge in span))
    return cropped, Gaze(cv2.resize(gaze.map[:, columns], (GRID_SIZE, GRID_SIZE)))


def compute_degradation(
    model: ScoresByVariant, reference: ScoresByVariant
) -> dict[str, float | None]:
    """Return mCD and Relative mCD of `model` over `reference`, for the errors KLD and 1 - CC."""
    ratios: dict[str, float | None] = {}
    for metric in ("kld", "cc"):
        for name, is_relative in (("mcd", False), ("relative_mcd", True)):
            numerator = _compute_total_error(model, metric, is_relative)
            denominator = _compute_total_error(reference, metric, is_relative)
            is_defined = abs(denominator) > 1e-9
            ratios[f"{name}_{metric}"] = numerator / denominator if is_defined else None
    return ratios


def _compute_total_error(scores: ScoresByVariant, metric: str, is_relative: bool) -> float:
    errors = {name: 1 - row["cc"] if metric == "cc" else row["kld"] for name, row in scores.items()}
    baseline = errors[CLEAN] if is_relative else 0
    return sum(errors[corruption] - baseline for corruption in CORRUPTIONS)


class RobustnessScores:
    """Accumulates each model's KLD and CC on each variant of the frames."""

    def __init__(self, models: Mapping[str, Model], corrupter: Corrupter) -> None:
        self._models = models
        self._corrupter = corrupter
        self._sums: dict[tuple[str, str], Array] = defaultdict(lambda: np.zeros(3))
        """By model and variant: the sums of KLD and CC, and the frame count."""
        self._stored_corruptions: set[str] = set()

    def add_frame(self, frame: Frame, rgb: Pixels, gaze: Gaze) -> None:
        """Run every model on every variant of `frame`, whose decoded image is `rgb`."""
        for variant, image, variant_gaze in self._generate_variants(frame, rgb, gaze):
            truth = normalize_map(variant_gaze.map)
            for name, model in self._models.items():
                heatmap = resize_to_grid(model(image, frame).heatmap)
                scores = (compute_kld(heatmap, truth), compute_cc(heatmap, truth), 1)
                self._sums[name, variant] += scores

    def summarize_scores(self, reference: str) -> dict[str, Any]:
        """Return `robustness` of metrics.json, which is empty if no frame had gaze."""
        models: dict[str, dict[str, Any]] = defaultdict(dict)
        for (name, variant), (kld, cc, count) in self._sums.items():
            models[name][variant] = {"kld": kld / count, "cc": cc / count}
        if not models:
            return {}
        origins = dict.fromkeys(CORRUPTIONS, f"generated at severity {self._corrupter.severity}")
        origins |= dict.fromkeys(self._stored_corruptions, "read from the dataset")
        origins |= dict.fromkeys(self._corrupter.custom_models, "made by your model")
        return {
            "origins": origins,
            "reference": reference,
            "models": dict(models),
            "degradation": {
                name: compute_degradation(scores, models[reference])
                for name, scores in models.items()
            },
        }

    def _generate_variants(
        self, frame: Frame, rgb: Pixels, gaze: Gaze
    ) -> Iterator[tuple[str, Pixels, Gaze]]:
        yield CLEAN, rgb, gaze
        resized = resize_to_benchmark(rgb)
        for corruption in CORRUPTIONS:
            stored_path = frame.path and find_stored_corruption(frame.path, corruption)
            if stored_path and corruption not in self._corrupter.custom_models:
                self._stored_corruptions.add(corruption)
                yield corruption, read_image(stored_path), gaze
            else:
                yield corruption, self._corrupter(resized, corruption, frame.name), gaze
        for name, span in OFF_CENTER_CROPS.items():
            cropped, cropped_gaze = crop_horizontally(rgb, gaze, span)
            if cropped_gaze.map.any():
                yield name, cropped, cropped_gaze
