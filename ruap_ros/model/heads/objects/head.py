"""The definition of the objects head."""

from ruap_ros.model.architecture import COARSE_OUTPUTS
from ruap_ros.model.head import HeadDefinition
from ruap_ros.model.heads.objects.spec import ObjectsSpec
from ruap_ros.model.input_format import Preprocessing

OBJECT_GRAPH_FILE = "reasons.onnx"
MIN_REPORTED_SCORE = 0.4
"""From this score an object is in `Prediction.objects`. So is any that supports a reason."""


class ObjectsHead(HeadDefinition):
    """Detects road users, lights and stop signs, and scores their reasons with a GCN."""

    name = "objects"
    spec_type = ObjectsSpec
    outputs = ("object_scores", "object_boxes")
    shared_backbone_outputs = COARSE_OUTPUTS
    uses_scene_maps = True
    has_own_encoder = True
    graph_files = (OBJECT_GRAPH_FILE,)
    topics = ("objects",)

    @classmethod
    def get_inputs(
        cls, spec: ObjectsSpec, *, has_shared_backbone: bool
    ) -> dict[str, Preprocessing]:
        return {} if has_shared_backbone else {"detail": spec.detector.input}

    @classmethod
    def network_type(cls) -> type:
        from ruap_ros.model.heads.objects.network import ObjectsNetwork

        return ObjectsNetwork
