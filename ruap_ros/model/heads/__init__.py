"""The built-in heads: each one's definition, configuration and torch modules."""

from ruap_ros.model.head import register
from ruap_ros.model.heads.decision.head import DecisionHead
from ruap_ros.model.heads.lanes.head import LanesHead
from ruap_ros.model.heads.medirl.head import MedirlHead
from ruap_ros.model.heads.objects.head import ObjectsHead
from ruap_ros.model.heads.view.head import ViewHead

# The order of registration is the order of the network's outputs.
register(ViewHead)
register(LanesHead)
register(ObjectsHead)
register(DecisionHead)
register(MedirlHead)
