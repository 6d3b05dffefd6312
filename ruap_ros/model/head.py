"""The description of a head, the interface of a plug-in head, and the registry of both."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any, ClassVar, Generic, TypeVar

from ruap_ros.core.arrays import Array
from ruap_ros.core.prediction import Prediction
from ruap_ros.core.spec import Spec
from ruap_ros.model.input_format import Preprocessing

ENTRY_POINT_GROUP = "ruap_ros.heads"
DEFAULT_SMOOTHING_S = 0.2
SpecT = TypeVar("SpecT", bound=Spec)
NamedArrays = dict[str, Array]
"""A network's arrays for one frame, by name."""
PluginStep = Callable[[Any, float | None, Prediction], Prediction]
"""Takes a frame's `Observation`, its stamp in seconds and the prediction so far, and returns the
prediction with the plug-in's results. It gets one stream's frames in order."""


class HeadDefinition(ABC):
    """Describes a head to bundles, export and the back ends."""

    name: ClassVar[str]
    """Its key in model.json, and the prefix of its tensor names."""
    spec_type: ClassVar[type[Spec]]
    outputs: ClassVar[tuple[str, ...]]
    """The names of the arrays that its part of the network returns."""
    shared_backbone_outputs: ClassVar[tuple[str, ...]] = ()
    """The arrays that it returns after `outputs` in a network with a shared backbone."""
    per_region_outputs: ClassVar[tuple[str, ...]] = ()
    """Those of `outputs` that have a row for each of `cells`."""
    uses_scene_maps: ClassVar[bool] = False
    uses_depth: ClassVar[bool] = False
    has_own_encoder: ClassVar[bool] = False
    """Whether it has an encoder of its own in a network without a shared backbone."""
    graph_files: ClassVar[tuple[str, ...]] = ()
    """Small ONNX graphs that run after the main one, always on the CPU."""
    topics: ClassVar[tuple[str, ...]] = ()
    """Result topics that exist only with this head."""

    @classmethod
    def get_inputs(cls, spec: Any, *, has_shared_backbone: bool) -> dict[str, Preprocessing]:
        """Return the formats of the further inputs that a head with `spec` needs, by name."""
        return {}

    @classmethod
    @abstractmethod
    def network_type(cls) -> type:
        """Return its `HeadNetwork` subclass. Import it here, so that the CPU needs no torch."""


class Head(HeadDefinition, Generic[SpecT]):
    """A plug-in head, which runs as the last stage of the pipeline.

    Args:
        spec: Its configuration from model.json.
        graphs: An ONNX Runtime session for each of `graph_files`.
    """

    needs_road: ClassVar[bool] = False
    """Whether it is skipped, and its state dropped, when the view is no road."""

    def __init__(self, spec: SpecT, graphs: Mapping[str, Any]) -> None:
        self.spec = spec
        self.graphs = graphs

    @abstractmethod
    def start(self) -> PluginStep:
        """Create the step function for a new stream, or for one still."""


HEADS: dict[str, type[HeadDefinition]] = {}


def register(head: type[HeadDefinition]) -> None:
    """Allow `head` in bundles. It runs after the heads that were registered before it."""
    HEADS[head.name] = head


def get_head_class(name: str) -> type[HeadDefinition]:
    """Return the head `name`, from the registry or from an installed package's entry point."""
    if name not in HEADS:
        for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
            register(entry.load())
    if name not in HEADS:
        raise ValueError(f"no head {name!r} is installed")
    return HEADS[name]
