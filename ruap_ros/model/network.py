"""The deployed network in torch: one pass from pixels to the heatmap and every head's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from safetensors.torch import load
from torch import Tensor, nn

from ruap_ros.core.errors import BundleError
from ruap_ros.core.spec import Spec
from ruap_ros.model.architecture import Architecture
from ruap_ros.model.attention import AttentionBranch, AttentionOutputs
from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.encoder import Encoder
from ruap_ros.model.head import HEADS
from ruap_ros.model.input_format import Preprocessing
from ruap_ros.model.regions import compute_cell_fractions
from ruap_ros.model.shared_attention import SharedAttentionBranch


class SharedOutputs(NamedTuple):
    """The inputs and the attention branch's outputs for a batch, which the heads read."""

    inputs: Mapping[str, Tensor]
    """Each input by name, as batch x height x width x RGB in 0..255."""
    image: Tensor
    """The input `pixels`, standardised."""
    attention: AttentionOutputs
    cell_fractions: Tensor
    """Batch x cell: each grid cell's fraction of the attention."""
    head_outputs: Mapping[str, Tensor]
    """The outputs of the heads that have run so far, by name."""


class ExportGraph(NamedTuple):
    """A module to export, with an example of each input for a batch of two."""

    module: nn.Module
    inputs: Mapping[str, Tensor]
    outputs: Sequence[str]


class HeadNetwork(nn.Module):
    """A head's torch module. With `pretrained`, an encoder of its own starts from ImageNet."""

    def __init__(
        self,
        spec: Any,
        architecture: Architecture,
        encoder: Encoder | SharedBackbone,
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__()

    def deploy(self, shared: SharedOutputs) -> Sequence[Tensor]:
        """Compute a batch of each of the head's `outputs` from `shared`."""
        raise NotImplementedError

    def get_export_graphs(self) -> Sequence[ExportGraph]:
        """Return the module to export for each of the head's `graph_files`."""
        return ()


HeadT = TypeVar("HeadT", bound=HeadNetwork)


class Network(nn.Module):
    """The attention branch, and each head's network as a child under the head's name."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, architecture: Architecture, preprocessing: Preprocessing, *, pretrained: bool = False
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.preprocessing = preprocessing
        self.attention: AttentionBranch | SharedAttentionBranch
        if architecture.backbone:
            self.attention = SharedAttentionBranch(architecture.backbone, pretrained=pretrained)
        else:
            self.attention = AttentionBranch(architecture.attention, pretrained=pretrained)
        for name, spec in architecture.heads.items():
            self.set_head(name, spec)
        for name in ("mean", "std"):
            levels = 255 * torch.tensor(getattr(preprocessing, name)).view(3, 1, 1)
            self.register_buffer(name, levels, persistent=False)

    @classmethod
    def load(cls, bundle: Bundle) -> "Network":
        """Load the network of `bundle`, in evaluation mode."""
        network = cls(bundle.manifest.architecture, bundle.manifest.preprocessing)
        tensors: dict[str, Tensor] = {}
        for filename in bundle.weight_files:
            tensors |= load(bundle.read(filename))
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise BundleError(
                f"the weights in {bundle.directory} do not fit its model.json; restore that file"
            ) from error
        return network.eval()

    @property
    def heads(self) -> dict[str, HeadNetwork]:
        """The heads' modules by name, in the order of their outputs."""
        return {name: getattr(self, name) for name in self.architecture.heads}

    def get_head(self, head_class: type[HeadT]) -> HeadT:
        """Return the head of `head_class`, which the network must have."""
        (head,) = (head for head in self.heads.values() if isinstance(head, head_class))
        return head

    def set_head(self, name: str, spec: Spec, *, pretrained: bool = False) -> None:
        """Add an untrained head `name` with `spec`, replacing any head of that name."""
        self.architecture = self.architecture.replace_head(name, spec)
        module_class = HEADS[name].network_type()
        head = module_class(spec, self.architecture, self.attention.encoder, pretrained=pretrained)
        self.add_module(name, head)

    def copy_head(self, name: str, source: "Network") -> None:
        """Copy the head `name`, with its weights, from the network `source`."""
        self.set_head(name, source.architecture.heads[name])
        self.heads[name].load_state_dict(source.heads[name].state_dict())

    def drop_heads(self, *names: str) -> None:
        """Remove those of the heads `names` that the network has."""
        for name in self.architecture.heads.keys() & names:
            self.architecture = self.architecture.replace_head(name, None)
            delattr(self, name)

    @property
    def inputs(self) -> dict[str, Preprocessing]:
        """The format of each input of `forward`, in order."""
        return self.architecture.get_inputs(self.preprocessing)

    def standardize_pixels(self, pixels: Tensor) -> Tensor:
        """Standardise `pixels`, batch x height x width x RGB in 0..255, to channels first."""
        return (pixels.to(self.mean.dtype).permute(0, 3, 1, 2) - self.mean) / self.std

    def compute_attention(self, pixels: Tensor) -> AttentionOutputs:
        """Run the attention branch on `pixels`, batch x height x width x RGB in 0..255."""
        # The shared backbone folds the standardisation into its first layer.
        image = pixels if self.architecture.backbone else self.standardize_pixels(pixels)
        attention: AttentionOutputs = self.attention(image)
        return attention

    def compute_lanes(self, attention: AttentionOutputs) -> Tensor | None:
        """Compute the lane probabilities from `attention`; None without a lane head."""
        head = self.heads.get("lanes")
        return head(attention.features).softmax(1) if head else None

    def forward(self, *images: Tensor) -> tuple[Tensor, ...]:
        """Compute a batch of each of the architecture's `outputs`, from one of each of `inputs`."""
        image = self.standardize_pixels(images[0])
        attention = self.compute_attention(images[0])
        heatmap = attention.log_map.exp()
        fractions = compute_cell_fractions(heatmap)
        inputs = dict(zip(self.inputs, images, strict=True))
        outputs = [heatmap, fractions, fractions.topk(self.architecture.regions).indices]
        for head in self.heads.values():
            named = dict(zip(self.architecture.outputs, outputs, strict=False))
            outputs += head.deploy(SharedOutputs(inputs, image, attention, fractions, named))
        if "scene" in self.architecture.outputs:
            assert attention.scene is not None
            outputs.append(attention.scene.float().sigmoid())
        return tuple(outputs)
