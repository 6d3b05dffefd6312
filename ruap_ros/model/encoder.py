"""A timm trunk, possibly cut short, that gives one feature map for each stride."""

import logging
from collections.abc import Iterator

import timm
import torch
from torch import Tensor, nn

from ruap_ros.core.errors import RuapError

_PROBE_SIZE = 64
_MAX_WEIGHT_COUNT = 100_000_000


def _iter_layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        if type(child) is nn.Sequential:
            yield from _iter_layers(child, f"{prefix}{name}.")
        else:
            yield prefix + name, child


class Encoder(nn.Module):
    """The timm model `name`, up to its layer `cut`.

    `strides` and `channels` describe the outputs, finest first.
    """

    scene_stride = 8
    """The stride of the scene maps that are read from this encoder."""

    def __init__(self, name: str, cut: str | None, *, pretrained: bool = False) -> None:
        super().__init__()
        if not timm.is_model(name):
            raise RuapError(f"timm has no model {name!r}; name one from timm.list_models()")
        logging.getLogger("timm").setLevel(logging.ERROR)
        with torch.device("meta"):
            weight_count = sum(weight.numel() for weight in timm.create_model(name).parameters())
        if weight_count > _MAX_WEIGHT_COUNT:
            raise RuapError(
                f"{name} has {weight_count:,} weights, over the limit of {_MAX_WEIGHT_COUNT:,}; "
                "choose a smaller encoder"
            )
        model = timm.create_model(name, pretrained=pretrained).eval()
        if cut is None:
            cut = getattr(model, "feature_info", [{"module": ""}])[-1]["module"]
        layers = list(_iter_layers(model))
        kept = [i for i, (layer, _) in enumerate(layers) if f"{layer}.".startswith(f"{cut}.")]
        if not kept:
            names = ", ".join(layer for layer, _ in layers)
            raise RuapError(f"{name} has no layer {cut!r}; set `cut` to one of {names}")
        self.layers = nn.ModuleList(layer for _, layer in layers[: kept[-1] + 1])
        stages = self._probe_stages(name)
        self.strides = list(stages)
        self._output_indices = [index for index, _ in stages.values()]
        self.channels = [channels for _, channels in stages.values()]
        self.train()

    @torch.no_grad()
    def _probe_stages(self, name: str) -> dict[int, tuple[int, int]]:
        """Return, for each stride, the index of its last layer and that layer's channel count."""
        stages = {}
        x = torch.zeros(1, 3, _PROBE_SIZE, _PROBE_SIZE)
        for index, layer in enumerate(self.layers):
            x = layer(x)
            if x.ndim != 4 or x.shape[2] != x.shape[3]:
                raise RuapError(f"{name} is not a convolutional pyramid; choose another encoder")
            stages[_PROBE_SIZE // x.shape[3]] = (index, x.shape[1])
        return stages

    def forward(self, x: Tensor) -> list[Tensor]:
        """Compute a batch x channel x height x width map at each stride, for standardised `x`."""
        features = []
        for index, layer in enumerate(self.layers):
            x = layer(x)
            if index in self._output_indices:
                features.append(x)
        return features
