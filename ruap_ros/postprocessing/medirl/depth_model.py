"""A user's monocular depth model, as ONNX."""

from pathlib import Path

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.cues import Cues
from ruap_ros.core.errors import RuapError, to_single_line
from ruap_ros.model.backends.onnx_session import open_session
from ruap_ros.model.input_format import Preprocessing
from ruap_ros.postprocessing.medirl.visual import NEAR_DISTANCE_M

_DEFAULT_SHAPE = (126, 224)
"""For a model that takes any size. Vision transformers need multiples of 14."""


class DepthModel:
    """Takes RGB with ImageNet's standardisation and gives relative inverse depth, as MiDaS does."""

    def __init__(self, path: str | Path, threads: int = 1) -> None:
        try:
            self._session = open_session(str(Path(path).expanduser()), threads)
            (self._input,) = self._session.get_inputs()
            self(np.zeros((8, 8, 3), np.uint8))
        except Exception as error:
            raise RuapError(
                f"the depth model {path} does not run ({to_single_line(error)}); give an ONNX file "
                "with one image in and one map out"
            ) from error

    def __call__(self, rgb: Pixels) -> Array:
        """Estimate a map of metres for `rgb`, with the nearest point at NEAR_DISTANCE_M."""
        height, width = (
            side if isinstance(side, int) else default
            for side, default in zip(self._input.shape[-2:], _DEFAULT_SHAPE, strict=True)
        )
        imagenet = Preprocessing()
        image = (cv2.resize(rgb, (width, height)) / 255 - imagenet.mean) / imagenet.std
        batch = image.transpose(2, 0, 1)[None].astype(np.float32)
        inverse_depth = np.squeeze(self._session.run(None, {self._input.name: batch})[0])
        if inverse_depth.ndim != 2:
            raise ValueError(f"its output has shape {inverse_depth.shape}, not height x width")
        inverse_depth = inverse_depth - inverse_depth.min() + 1e-6
        depth_m: Array = NEAR_DISTANCE_M * inverse_depth.max() / inverse_depth
        return depth_m

    def fill_depth(self, cues: Cues, rgb: Pixels) -> Cues:
        """Return `cues` with the estimated depth of `rgb`, unless they have a measured one."""
        return cues._replace(depth=self(rgb)) if cues.depth is None else cues
