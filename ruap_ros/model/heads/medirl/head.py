"""The definition of the MEDIRL head."""

from ruap_ros.model.head import HeadDefinition
from ruap_ros.model.heads.medirl.spec import MedirlSpec

PLANNER_FILE = "planner.onnx"


class MedirlHead(HeadDefinition):
    """Projects the encoder's features for the planner, which predicts a scanpath and a heatmap."""

    name = "medirl"
    spec_type = MedirlSpec
    outputs = ("features",)
    uses_scene_maps = True
    uses_depth = True
    graph_files = (PLANNER_FILE,)
    topics = ("scanpath",)

    @classmethod
    def network_type(cls) -> type:
        from ruap_ros.model.heads.medirl.network import MedirlNetwork

        return MedirlNetwork
