"""The definition of the decision head."""

from ruap_ros.model.head import HeadDefinition
from ruap_ros.model.heads.decision.spec import DecisionSpec


class DecisionHead(HeadDefinition):
    """Scores actions and reasons with the attention-guided GCN over regions."""

    name = "decision"
    spec_type = DecisionSpec
    outputs = ("scores", "influence")
    per_region_outputs = ("influence",)

    @classmethod
    def network_type(cls) -> type:
        from ruap_ros.model.heads.decision.network import DecisionNetwork

        return DecisionNetwork
