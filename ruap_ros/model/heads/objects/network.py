"""The objects head's torch modules: the detector in the main pass, and the GCN after tracking."""

import torch
from torch import Tensor

from ruap_ros.model.architecture import Architecture
from ruap_ros.model.backbone import SharedBackbone
from ruap_ros.model.encoder import Encoder
from ruap_ros.model.heads.objects.detector import Detector
from ruap_ros.model.heads.objects.graph import ObjectGraph
from ruap_ros.model.heads.objects.spec import (
    CLASS_NAMES,
    MAX_NODES,
    SCENE_WIDTH,
    ObjectsSpec,
)
from ruap_ros.model.network import ExportGraph, HeadNetwork, SharedOutputs
from ruap_ros.model.pyramid_detector import PyramidDetector


class ObjectsNetwork(HeadNetwork):
    """The detector reads the shared backbone, or has a trunk of its own if there is none."""

    def __init__(
        self,
        spec: ObjectsSpec,
        architecture: Architecture,
        encoder: Encoder | SharedBackbone,
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__(spec, architecture, encoder)
        self.detector: Detector | PyramidDetector
        if isinstance(encoder, SharedBackbone):
            self.detector = PyramidDetector(encoder, len(CLASS_NAMES))
        else:
            self.detector = Detector(spec.detector, pretrained=pretrained)
        self.graph = ObjectGraph(spec.node_width)

    def deploy(self, shared: SharedOutputs) -> list[Tensor]:
        if isinstance(self.detector, PyramidDetector):
            levels = self.detector(shared.inputs["pixels"], shared.attention.features)
        else:
            levels = [self.detector(shared.inputs["detail"])]
        return [maps for logits, boxes in levels for maps in (logits.sigmoid(), boxes)]

    def get_export_graphs(self) -> list[ExportGraph]:
        inputs = {
            "nodes": torch.zeros(2, MAX_NODES, self.graph.node_width),
            "scene": torch.zeros(2, SCENE_WIDTH),
        }
        return [ExportGraph(self.graph, inputs, ["logits"])]
