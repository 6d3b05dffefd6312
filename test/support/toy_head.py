"""The plug-in head of docs/architecture.md, unchanged: the maximum red level of a stream."""

from dataclasses import replace

from ruap_ros.core.spec import Spec
from ruap_ros.model.head import Head
from ruap_ros.model.network import HeadNetwork


class LightSpec(Spec):
    pass


class LightNetwork(HeadNetwork):
    def deploy(self, shared):
        return [shared.inputs["pixels"].float().mean((1, 2))]


class LightHead(Head[LightSpec]):
    name, spec_type, outputs = "light", LightSpec, ("levels",)

    @classmethod
    def network_type(cls):
        return LightNetwork

    def start(self):
        seen = []

        def step(observation, stamp, prediction):
            seen.append(float(observation.outputs["levels"][0]))
            return replace(prediction, extras={**prediction.extras, "reddest": max(seen)})

        return step
