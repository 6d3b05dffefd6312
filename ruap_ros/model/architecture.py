"""The structure of a network, as stored in a bundle."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import Field, SerializeAsAny, field_validator

from ruap_ros.core.arrays import Array
from ruap_ros.core.prediction import GRID_SIZE
from ruap_ros.core.spec import ChannelCount, Spec
from ruap_ros.model.head import HEADS, HeadDefinition, get_head_class
from ruap_ros.model.input_format import Preprocessing

SCENE_CLASSES = (
    "road",
    "vehicle",
    "person",
    "rider",
    "red_light",
    "green_light",
    "vanishing_point",
)
SHARED_INPUT = Preprocessing(width=640, height=384, supersample=1)
"""The input of a network with a shared backbone."""
COARSE_OUTPUTS = ("coarse_object_scores", "coarse_object_boxes")
_EMPTY_SCENE = np.zeros((len(SCENE_CLASSES), 16, 28), np.float32)


def get_scene_maps(outputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return the map of each of SCENE_CLASSES; all zero if `outputs` has no `scene`."""
    return dict(zip(SCENE_CLASSES, outputs.get("scene", _EMPTY_SCENE), strict=True))


class AttentionSpec(Spec):
    """The Attention Prediction Branch's encoder and decoder."""

    encoder: str = Field("mobilenetv3_large_100.ra_in1k", pattern=r"^[\w.-]+$")
    """A timm model name."""
    cut: str | None = "blocks.5.0"
    """The last layer to keep; None keeps the whole trunk."""
    decoder: tuple[ChannelCount, ...] = Field((64, 48, 32), min_length=1, max_length=5)
    """Channels of the U-Net's steps, from the deepest stage up. Each doubles the resolution."""
    readout: ChannelCount = 16
    batch_norm: bool = True
    scene: bool = True
    """Whether it also predicts the maps of SCENE_CLASSES, which the heads then read."""


class BackboneConfig(Spec):
    """The backbone that all heads share. Its trunk sees the input at half its size."""

    encoder: str = Field("mobilenetv4_conv_small.e2400_r224_in1k", pattern=r"^[\w.-]+$")
    """A timm model name."""
    last_layer: str | None = "blocks.3.1"
    """The last layer of the trunk to keep. It must have stride 32."""
    context_blocks: int = Field(2, ge=0, le=16)
    pyramid_channels: tuple[ChannelCount, ChannelCount] = (64, 96)
    """At strides 16 and 32."""


class Architecture(Spec):
    """The attention branch, and each head's spec by name, in the order of registration."""

    attention: AttentionSpec = AttentionSpec()
    backbone: BackboneConfig | None = None
    """If set, every head reads it, and the encoders in `attention` and `heads` are not built."""
    regions: int = Field(12, gt=0, le=GRID_SIZE**2)
    heads: dict[str, SerializeAsAny[Spec]] = Field(default_factory=dict)

    @field_validator("heads", mode="before")
    @classmethod
    def _parse_head_specs(cls, heads: Any) -> Any:
        """Validate each entry of `heads` with its head's own `spec_type`."""
        if not isinstance(heads, dict):
            return heads
        specs = {
            name: get_head_class(name).spec_type.model_validate(spec)
            for name, spec in heads.items()
        }
        return {name: specs[name] for name in HEADS if name in specs}

    def replace_head(self, name: str, spec: Spec | None) -> "Architecture":
        """Return a copy in which the head `name` has `spec`, or is removed if that is None."""
        heads = {key: value for key, value in self.heads.items() if key != name}
        if spec is not None:
            heads[name] = spec
        return Architecture.model_validate(dict(self) | {"heads": heads})

    def iter_heads(self) -> Iterator[tuple[type[HeadDefinition], Spec]]:
        """Yield each head's class with its spec."""
        return ((HEADS[name], spec) for name, spec in self.heads.items())

    @property
    def independent_heads(self) -> list[str]:
        """The heads whose weights stay valid when the attention branch is trained further."""
        if self.backbone:
            return []
        return [head.name for head, _ in self.iter_heads() if head.has_own_encoder]

    def get_inputs(self, preprocessing: Preprocessing) -> dict[str, Preprocessing]:
        """Return the format of each input, in order. `preprocessing` is that of `pixels`."""
        inputs = {"pixels": preprocessing}
        for head, spec in self.iter_heads():
            inputs |= head.get_inputs(spec, has_shared_backbone=self.backbone is not None)
        return inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the network's outputs, in order. `NetworkOutputs` describes them."""
        names = ["heatmap", "shares", "cells"]
        for head, _ in self.iter_heads():
            names += head.outputs
            if self.backbone:
                names += head.shared_backbone_outputs
        if self.attention.scene and any(head.uses_scene_maps for head, _ in self.iter_heads()):
            names.append("scene")
        return tuple(names)
