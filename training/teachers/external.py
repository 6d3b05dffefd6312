"""Teachers that users supply: an ONNX model, or a directory of precomputed maps."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import RuapError, to_single_line
from ruap_ros.model.backends.onnx_session import open_session
from ruap_ros.sources.datasets.example import GRID_SIZE
from ruap_ros.sources.decode import decode_file
from ruap_ros.sources.images import IMAGE_SUFFIXES, is_image
from ruap_training.cache import Arrays, compute_digest, compute_files_digest
from ruap_training.datasets.samples import Sample
from ruap_training.recipes.schema import TeacherSpec


class OnnxTeacher:
    """A labeler around any model with one image input whose first output is one map."""

    def __init__(self, spec: TeacherSpec) -> None:
        assert spec.onnx is not None
        assert spec.input is not None
        self._path = Path(spec.onnx)
        self._input = spec.input
        self._is_logarithmic = spec.output == "log"
        self.name = self._path.stem
        self.terms = spec.terms
        files_digest = compute_files_digest(sorted(self._path.parent.glob(f"{self._path.name}*")))
        self.key = compute_digest(files_digest, self._input.model_dump(), spec.output)
        try:
            self._session = open_session(str(self._path), 0)
            self._predict_map(np.zeros((8, 8, 3), np.uint8))
        except Exception as error:
            raise RuapError(
                f"{self._path} does not run ({to_single_line(error)}); check it, and its `input`"
            ) from error

    def __call__(self, frames: Sequence[Pixels], _samples: Sequence[Sample]) -> list[Arrays]:
        return [_normalize_map(self._predict_map(rgb)) for rgb in frames]

    def _predict_map(self, rgb: Pixels) -> Array:
        spec = self._input
        (model_input,) = self._session.get_inputs()
        pixels = cv2.resize(rgb, (spec.width, spec.height), interpolation=cv2.INTER_AREA)
        if spec.channels == "bgr":
            pixels = pixels[..., ::-1]
        tensor: Array = ((pixels * spec.scale - spec.mean) / spec.std).transpose(2, 0, 1)
        # Video models such as UNISAL have an axis for time as well as one for the batch.
        shape = (1,) * (len(model_input.shape) - 3) + tensor.shape
        feed = {model_input.name: tensor.astype(np.float32).reshape(shape)}
        output: Array = np.squeeze(self._session.run(None, feed)[0])
        if output.ndim != 2 or not np.isfinite(output).all():
            raise RuapError(f"{self._path} returns shape {output.shape}, not one finite map")
        return np.exp(output - output.max()) if self._is_logarithmic else output


class MapsTeacher:
    """A labeler that reads maps named like their frames.

    They are in one directory, or in a directory beside each frame's own. Each of `samples` must
    have one.
    """

    def __init__(self, spec: TeacherSpec, samples: Sequence[Sample]) -> None:
        assert spec.maps
        self._directory = Path(spec.maps)
        self._paths_by_stem = {
            strip_image_suffix(path.relative_to(self._directory).as_posix()): path
            for path in filter(is_image, self._directory.rglob("*"))
        }
        self.name = self._directory.name
        self.terms = spec.terms
        self.key = compute_files_digest(map(self._find_map, samples))

    def __call__(self, _frames: Sequence[Pixels], samples: Sequence[Sample]) -> list[Arrays]:
        flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH
        paths = map(self._find_map, samples)
        return [_normalize_map(decode_file(path.read_bytes(), flags)) for path in paths]

    def _find_map(self, sample: Sample) -> Path:
        stem = strip_image_suffix(sample.name)
        basename = PurePosixPath(stem).name
        if sample.path and not self._directory.is_absolute():
            sibling_directory = Path(sample.path).parent.parent / self._directory
            for suffix in (".png", ".jpg", ".jpeg"):
                if (path := sibling_directory / f"{basename}{suffix}").exists():
                    return path
        if stem in self._paths_by_stem:
            return self._paths_by_stem[stem]
        if sample.path and basename in self._paths_by_stem:
            return self._paths_by_stem[basename]
        raise RuapError(
            f"{self._directory} has no map for {sample.name}; `ruap extract` writes the frames "
            "that need one, under the right names"
        )


def strip_image_suffix(frame_name: str) -> str:
    """Return `frame_name` without an image suffix: the name of its map or its extracted file."""
    path = PurePosixPath(frame_name)
    return str(path.with_suffix("")) if path.suffix.lower() in IMAGE_SUFFIXES else frame_name


def _normalize_map(values: Array) -> Arrays:
    if max(values.shape) > GRID_SIZE:
        values = cv2.resize(values, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)
    values = np.maximum(values.astype(np.float32), 0) + 1e-12
    return {"map": values / values.sum()}
