"""The kinds of model that can be scored: a bundle, teachers, or a directory of heatmaps."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.camera import CameraRegistry
from ruap_ros.core.crop_transform import IDENTITY_TRANSFORM
from ruap_ros.core.errors import RuapError
from ruap_ros.core.frame import Frame, get_frame_cues
from ruap_ros.core.prediction import Prediction
from ruap_ros.model.bundle import Bundle
from ruap_ros.predictor import Predictor
from ruap_ros.sources.datasets.camera_settings import get_camera_transform
from ruap_training.datasets.samples import Sample
from ruap_training.evaluation.metrics import resize_to_grid
from ruap_training.recipes.load import load_recipe
from ruap_training.recipes.schema import TeacherSpec
from ruap_training.teachers.factory import load_teacher


class Model(Protocol):
    """Gives a prediction for a frame."""

    metadata: dict[str, object]
    """Its entries in `models.<name>` of metrics.json."""

    def __call__(self, rgb: Pixels, frame: Frame, stream: str | None = None, /) -> Prediction:
        """Predict as the node would for `stream`, or else for a still that is already cropped."""

    def reset(self) -> None:
        """Forget the earlier frames."""


class BundleModel:
    """A bundle, run through `Predictor`."""

    def __init__(
        self, name: str, backend: str, depth_model: Path | None, cameras: CameraRegistry
    ) -> None:
        heads = Bundle.open(name).manifest.architecture.iter_heads()
        self._name = name
        self._backend = backend
        self._depth_model = depth_model if any(head.uses_depth for head, _ in heads) else None
        self.predictor = Predictor(name, backend, depth_model=self._depth_model, camera=cameras)
        self.metadata: dict[str, object] = {
            "backend": f"{self.predictor.backend.name}, {self.predictor.backend.precision}",
            "terms": self.predictor.bundle.manifest.provenance.terms,
        }

    @cached_property
    def _still_predictor(self) -> Predictor:
        if self.predictor.cameras == CameraRegistry():
            return self.predictor
        return Predictor(self._name, self._backend, depth_model=self._depth_model)

    def __call__(self, rgb: Pixels, frame: Frame, stream: str | None = None) -> Prediction:
        if stream is None:
            return self._still_predictor(rgb)
        return self.predictor(rgb, frame.seconds, stream, get_frame_cues(frame))

    def reset(self) -> None:
        self.predictor.reset()


class TeacherModel:
    """The weighted mean of some teachers' heatmaps."""

    def __init__(self, specs: Sequence[TeacherSpec], cameras: CameraRegistry) -> None:
        self._cameras = cameras
        self._teachers = [load_teacher(spec) for spec in specs]
        self._weights = [spec.weight for spec in specs]
        self.metadata: dict[str, object] = {"teachers": [item.name for item in self._teachers]}

    def __call__(self, rgb: Pixels, frame: Frame, stream: str | None = None) -> Prediction:
        transform = IDENTITY_TRANSFORM
        if stream is not None:
            transform = get_camera_transform(self._cameras[stream], rgb)
        images = [transform.crop_image(rgb)]
        samples = [Sample("", frame.name, str(frame.path) if frame.path else None)]
        maps = [resize_to_grid(teacher(images, samples)[0]["map"]) for teacher in self._teachers]
        heatmap = np.average(maps, 0, self._weights).astype(np.float32)
        if transform != IDENTITY_TRANSFORM:
            heatmap = transform.paste_heatmap(heatmap)
        return Prediction(heatmap)

    def reset(self) -> None:
        pass


def load_model(name: str, backend: str, depth_model: Path | None, cameras: CameraRegistry) -> Model:
    """Load `name`: a bundle, `teacher:READOUT`, `teachers:RECIPE` or `maps:DIRECTORY`."""
    prefix, _, source = name.partition(":")
    if prefix == "teacher":
        return TeacherModel([TeacherSpec(readout=source)], cameras)
    if prefix == "teachers":
        return TeacherModel(load_recipe(source).teachers, cameras)
    if prefix == "maps":
        if Path(source).is_absolute() and not Path(source).is_dir():
            raise RuapError(f"{source} is not a directory; give the directory of the heatmaps")
        return TeacherModel([TeacherSpec(maps=source)], cameras)
    return BundleModel(name, backend, depth_model, cameras)


def get_predictors(models: Mapping[str, Model]) -> dict[str, Predictor]:
    """Return the predictor of each of `models` that is a bundle."""
    return {name: item.predictor for name, item in models.items() if isinstance(item, BundleModel)}


def list_models_with_head(models: Mapping[str, Model], head: str) -> list[str]:
    """Return the names of those of `models` that have the head `head`."""
    return [name for name, predictor in get_predictors(models).items() if head in predictor.heads]
