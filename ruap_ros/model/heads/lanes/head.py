"""The definition of the lane head."""

from ruap_ros.model.head import HeadDefinition
from ruap_ros.model.heads.lanes.spec import LanesConfig


class LanesHead(HeadDefinition):
    """Segments the ego lane and the adjacent lanes in the same direction."""

    name = "lanes"
    spec_type = LanesConfig
    outputs = ("lanes",)
    topics = ("lane_mask",)

    @classmethod
    def network_type(cls) -> type:
        from ruap_ros.model.heads.lanes.network import LanesNetwork

        return LanesNetwork
