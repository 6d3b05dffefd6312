"""Frozen hub networks whose features the readouts use."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import cv2
import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from ruap_ros.core.arrays import Pixels
from ruap_ros.model.input_format import Preprocessing
from ruap_training.hub import load_timm, load_transformers

_TIMM_PREFIX = "timm/"


class BackboneSpec(BaseModel):
    """A hub model, the size to which frames are resized, and the layers to read."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    hub: str
    width: int
    height: int
    layers: tuple[int, ...]


BACKBONES = {
    "dinov2": BackboneSpec(hub="facebook/dinov2-small", width=252, height=168, layers=(6, 9, 12)),
    "resnet50": BackboneSpec(hub="timm/resnet50.a1_in1k", width=224, height=160, layers=(3, 4)),
}


class Backbone:
    """Caches its last batch, so that readouts on the same backbone share one pass."""

    def __init__(self, spec: BackboneSpec, device: torch.device) -> None:
        self.spec = spec
        self._device = device
        self._last_frames: Sequence[Pixels] = ()
        self._last_features: list[Tensor] = []

    @torch.no_grad()
    def __call__(self, frames: Sequence[Pixels]) -> list[Tensor]:
        """Compute batch x channel x height x width features of `frames` for each layer."""
        if frames is not self._last_frames:
            batch = resize_to_batch(frames, self.spec.width, self.spec.height).to(self._device)
            batch = standardize_batch(batch)
            if self.spec.hub.startswith(_TIMM_PREFIX):
                self._last_features = self._model(batch)
            else:
                self._last_features = self._compute_patch_features(batch)
            self._last_frames = frames
        return self._last_features

    @cached_property
    def _model(self) -> Any:
        if self.spec.hub.startswith(_TIMM_PREFIX):
            name = self.spec.hub.removeprefix(_TIMM_PREFIX)
            model = load_timm(name, features_only=True, out_indices=self.spec.layers)
        else:
            model = load_transformers("AutoModel", self.spec.hub)
        return model.eval().to(self._device)

    def _compute_patch_features(self, batch: Tensor) -> list[Tensor]:
        """Arrange a vision transformer's normalized patch tokens as feature maps."""
        hidden_states = self._model(batch, output_hidden_states=True).hidden_states
        patch_size = self._model.config.patch_size
        grid_shape = (self.spec.height // patch_size, self.spec.width // patch_size)
        features = []
        for layer in self.spec.layers:
            tokens = hidden_states[layer][:, -grid_shape[0] * grid_shape[1] :]
            tokens = nn.functional.layer_norm(tokens, tokens.shape[-1:])
            features.append(tokens.transpose(1, 2).unflatten(2, grid_shape))
        return features


@cache
def get_shared_backbone(spec: BackboneSpec, device: torch.device) -> Backbone:
    """Return the one instance of `spec` on `device`, which all its readouts share."""
    return Backbone(spec, device)


def resize_to_batch(frames: Sequence[Pixels], width: int, height: int) -> Tensor:
    """Resize `frames` to one batch x RGB x `height` x `width` tensor in 0..1."""
    images = []
    for rgb in frames:
        interpolation = cv2.INTER_AREA if rgb.shape[1] >= width else cv2.INTER_CUBIC
        images.append(cv2.resize(rgb, (width, height), interpolation=interpolation))
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def standardize_batch(batch: Tensor) -> Tensor:
    """Standardize `batch`, RGB in 0..1, by ImageNet's mean and standard deviation."""
    imagenet = Preprocessing()
    mean = batch.new_tensor(imagenet.mean).view(3, 1, 1)
    return (batch - mean) / batch.new_tensor(imagenet.std).view(3, 1, 1)
