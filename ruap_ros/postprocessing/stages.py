"""Loading the stateless stages that a bundle's heads need."""

from typing import Any, NamedTuple

from ruap_ros.core.errors import BundleError
from ruap_ros.model.backends.factory import translate_backend_errors
from ruap_ros.model.backends.onnx_session import open_graph
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.head import Head
from ruap_ros.model.heads.decision.head import DecisionHead
from ruap_ros.model.heads.decision.spec import DecisionSpec
from ruap_ros.model.heads.lanes.head import LanesHead
from ruap_ros.model.heads.medirl.head import PLANNER_FILE, MedirlHead
from ruap_ros.model.heads.medirl.spec import MedirlSpec
from ruap_ros.model.heads.objects.head import OBJECT_GRAPH_FILE, ObjectsHead
from ruap_ros.model.heads.objects.spec import ObjectsSpec
from ruap_ros.model.heads.view.head import ViewHead
from ruap_ros.model.heads.view.spec import ViewSpec
from ruap_ros.postprocessing.decision import DecisionStage
from ruap_ros.postprocessing.medirl.planner import Planner
from ruap_ros.postprocessing.medirl.scanpath import MedirlStage
from ruap_ros.postprocessing.objects import ObjectsStage


class Stages(NamedTuple):
    """A bundle's stages, which all streams share. A stage is None if its head is absent."""

    view_threshold: float
    objects: ObjectsStage | None
    decision: DecisionStage | None
    medirl: MedirlStage | None
    plugins: list[Head[Any]]


def load_stages(bundle: Bundle) -> Stages:
    """Create the stages of `bundle`, with a CPU session for each of their graphs."""
    architecture = bundle.manifest.architecture
    specs = architecture.heads
    with translate_backend_errors("cpu", bundle):
        graphs = {
            name: open_graph(bundle, name, 1)
            for head, _ in architecture.iter_heads()
            for name in head.graph_files
        }
    view_threshold = 0.0
    if isinstance(view_spec := specs.get(ViewHead.name), ViewSpec):
        view_threshold = view_spec.threshold
    objects = decision = medirl = None
    object_thresholds = {}
    if isinstance(objects_spec := specs.get(ObjectsHead.name), ObjectsSpec):
        if objects_spec.lane_features and LanesHead.name not in specs:
            raise BundleError(
                f"{bundle.directory} has objects.lane_features but no lanes head; keep that head, "
                "or run `ruap train objects`"
            )
        objects = ObjectsStage(objects_spec, graphs[OBJECT_GRAPH_FILE])
        object_thresholds = objects_spec.thresholds
    if isinstance(decision_spec := specs.get(DecisionHead.name), DecisionSpec):
        thresholds = bundle.manifest.thresholds
        # The objects stage computes the lanes' evidence.
        has_lanes = LanesHead.name in specs and objects is not None
        decision = DecisionStage(decision_spec, thresholds, object_thresholds, has_lanes=has_lanes)
    if isinstance(medirl_spec := specs.get(MedirlHead.name), MedirlSpec):
        medirl = MedirlStage(Planner(medirl_spec, graphs[PLANNER_FILE]))
    plugins = [
        head(spec, {name: graphs[name] for name in head.graph_files})
        for head, spec in architecture.iter_heads()
        if issubclass(head, Head)
    ]
    return Stages(view_threshold, objects, decision, medirl, plugins)
