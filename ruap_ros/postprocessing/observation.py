"""The stateless results for one frame: the input of the stages that keep state."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.cues import Cues
from ruap_ros.model.architecture import Architecture
from ruap_ros.model.heads.objects.head import ObjectsHead
from ruap_ros.model.heads.objects.spec import ObjectsSpec
from ruap_ros.model.outputs import NetworkOutputs
from ruap_ros.model.preprocessing import PreprocessedFrame
from ruap_ros.postprocessing.detection import (
    Detections,
    detect_objects,
    drop_ignored,
)


@dataclass(frozen=True)
class Observation:
    """A frame with the network's outputs. All coordinates are those of `frame.image`."""

    frame: PreprocessedFrame
    outputs: NetworkOutputs
    cues: Cues
    """Their depth is cropped like the image, and is the depth model's if none was measured."""
    detections: Detections | None = None
    """None without an objects head."""
    lane_mask: Array | None = None
    """uint8 indices in LANE_CLASSES; None without a lane head."""

    @property
    def rgb(self) -> Pixels:
        """The image that the network saw."""
        return self.frame.image


def build_observation(
    frame: PreprocessedFrame, arrays: Mapping[str, Array], cues: Cues, architecture: Architecture
) -> Observation:
    """Decode the `arrays` that a network of `architecture` returned for `frame`."""
    outputs = NetworkOutputs(arrays)
    detections = None
    if isinstance(spec := architecture.heads.get(ObjectsHead.name), ObjectsSpec):
        detections = detect_objects(outputs, spec, frame.ground_plane.aspect_ratio)
        detections = drop_ignored(detections, frame.ignored_boxes)
    probabilities = outputs.lane_probabilities
    lane_mask = None if probabilities is None else decode_lane_mask(probabilities)
    return Observation(frame, outputs, cues, detections, lane_mask)


def decode_lane_mask(probabilities: Array) -> Array:
    """Return the uint8 index of the most probable class in 3 x rows x columns `probabilities`."""
    # This is `argmax(0)` in a tenth of the time.
    not_drivable, ego, adjacent = probabilities
    is_drivable = np.maximum(ego, adjacent) > not_drivable
    return np.asarray(is_drivable.view(np.uint8) << (adjacent > ego).view(np.uint8))
