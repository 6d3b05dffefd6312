"""Starting a shared backbone from a trained detector, so that it detects as well from step 0."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.heads.objects.detector import Detector
from ruap_ros.model.heads.objects.network import ObjectsNetwork
from ruap_ros.model.network import Network

_BATCH_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


@torch.no_grad()
def embed_detector(network: Network, source: Detector, pixels: Tensor) -> None:
    """Set the weights of `network` so that its fine detector level computes what `source` does.

    The pyramid of `source` becomes the first channels of the backbone's. The other channels keep
    their random weights, but do not reach the detector yet.

    Args:
        network: A network with a shared backbone, which has the trunk of `source`.
        source: A detector with an encoder of its own.
        pixels: Typical batch x height x width x RGB inputs, for batch-norm statistics.
    """
    backbone = network.attention.encoder
    assert isinstance(backbone, SharedBackbone)
    detector = network.get_head(ObjectsNetwork).detector
    backbone.trunk.load_state_dict(source.encoder.state_dict())
    # The layers at stride 8 have the same names in both detectors.
    detector.load_state_dict(source.state_dict(), strict=False)
    for block in backbone.context:
        block.get_parameter("project.1.weight").zero_()
    fine, coarse, coarsest = (dict(lateral.named_parameters()) for lateral in source.laterals)
    channel_count = len(fine["bias"])
    pyramid_weights = {
        "coarse_level.lateral.weight": coarse["weight"],
        "coarse_level.lateral.bias": coarse["bias"] + coarsest["bias"],
        "coarse_level.top_down.weight": coarsest["weight"],
        "fine_level.lateral.weight": fine["weight"],
        "fine_level.lateral.bias": fine["bias"],
        "fine_level.top_down.weight": torch.eye(channel_count)[..., None, None],
    }
    for name, weights in pyramid_weights.items():
        _embed_tensor(backbone.get_parameter(name), weights)
    _embed_separable_block(backbone.fine_level.mix, source.merges[0])
    _embed_separable_block(backbone.coarse_level.mix, source.merges[1])
    _set_identity(detector.get_submodule("top_down"), backbone.eval()(pixels)[1])


def freeze_first_layers(network: Network, layer_count: int) -> None:
    """Freeze `layer_count` layers of the trunk and, if any, the detector's own first layer.

    They run at the highest resolution, so that saves much of the backward pass.
    """
    if layer_count:
        layers = list(network.get_submodule("attention.encoder.trunk.layers").children())
        for layer in layers[:layer_count]:
            layer.requires_grad_(False)
        network.get_submodule("objects.detector.patches").requires_grad_(False)
        network.get_submodule("objects.detector.detail.0").requires_grad_(False)


def _embed_tensor(target: Tensor, source: Tensor) -> None:
    """Make `source` the first outputs of `target`, with zeros for further inputs and taps."""
    rows = target[: len(source)].zero_()
    if source.ndim == 4:
        source = F.pad(source, [(target.shape[-1] - source.shape[-1]) // 2] * 4)
        rows = rows[:, : source.shape[1]]
    rows.copy_(source)


def _embed_separable_block(target: nn.Module, source: nn.Module) -> None:
    target_state = target.state_dict()
    for name, tensor in source.state_dict().items():
        if name.endswith(_BATCH_NORM_TENSORS):
            _embed_tensor(target_state[name], tensor)


def _set_identity(block: nn.Module, features: Tensor) -> None:
    """Make the separable `block` pass on the first channels of the non-negative `features`.

    Its batch norm gets their statistics, so that this holds in training mode too.
    """
    state = block.state_dict()
    channel_count = len(state["1.0.weight"])
    _embed_tensor(state["0.0.weight"], torch.ones(channel_count, 1, 1, 1))
    _embed_tensor(state["1.0.weight"], torch.eye(channel_count)[..., None, None])
    variance, mean = torch.var_mean(features[:, :channel_count], (0, 2, 3))
    values = ((variance + 1e-5).sqrt(), mean, mean, variance)
    for layer in ("0.1", "1.1"):
        for name, value in zip(_BATCH_NORM_TENSORS, values, strict=True):
            _embed_tensor(state[f"{layer}.{name}"], value)
