"""The definition of the view head."""

from ruap_ros.model.head import HeadDefinition
from ruap_ros.model.heads.view.spec import ViewSpec


class ViewHead(HeadDefinition):
    """Classifies a frame as a road ahead, or as the cause of its having no decision."""

    name = "view"
    spec_type = ViewSpec
    outputs = ("view",)
    has_own_encoder = True

    @classmethod
    def network_type(cls) -> type:
        from ruap_ros.model.heads.view.network import ViewNetwork

        return ViewNetwork
