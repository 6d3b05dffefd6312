"""The objects head's classes, and its configuration as stored in a bundle."""

from pydantic import Field, NonNegativeFloat, model_validator

from ruap_ros.core.spec import Spec
from ruap_ros.model.input_format import Preprocessing

PERSON_CLASSES = ("person", "rider")
LIGHT_CLASSES = ("red_light", "yellow_light", "green_light")
CLASS_NAMES = (*PERSON_CLASSES, "vehicle", *LIGHT_CLASSES, "stop_sign")
REASON_TO_CLASS = {
    "follow_traffic": "vehicle",
    "green_light": "green_light",
    "car_ahead": "vehicle",
    "person_ahead": "person",
    "rider_ahead": "rider",
    "red_light": "red_light",
    "traffic_sign": "stop_sign",
    "obstacle_left": "vehicle",
    "obstacle_right": "vehicle",
}
"""The reasons that rest on objects, each with the class that can give it."""
STRIDE = 8
"""Pixels of the detector's input for each cell of its finest maps."""

# The object GCN's input. A node starts with a one-hot class, followed by its score, x and y.
MAX_NODES = 24
SCORE_COLUMN = len(CLASS_NAMES)
POSITION_COLUMN = SCORE_COLUMN + 1
NODE_WIDTH = len(CLASS_NAMES) + 16
LANE_FEATURE_COUNT = 11
"""The further columns of a node with `ObjectsSpec.lane_features`."""
SCENE_WIDTH = 3


class DetectorSpec(Spec):
    """A detector with its own trunk, which sees the input at half its size.

    A thin branch sees the full size, for the traffic lights.
    """

    encoder: str = Field("mobilenetv4_conv_small.e2400_r224_in1k", pattern=r"^[\w.-]+$")
    cut: str | None = "blocks.3.1"
    width: int = Field(640, gt=0, le=2048, multiple_of=64)
    height: int = Field(384, gt=0, le=2048, multiple_of=64)

    @property
    def input(self) -> Preprocessing:
        """The format of the detector's input."""
        return Preprocessing(width=self.width, height=self.height, supersample=1)


class ObjectsSpec(Spec):
    """The detector, the GCN over its objects, and the Knowledge Embedding Block."""

    detector: DetectorSpec = DetectorSpec()
    labels: tuple[str, ...] = CLASS_NAMES
    """The classes that it was trained on. The others are never reported."""
    thresholds: dict[str, float] = Field(default_factory=dict)
    """For each reason that the GCN was trained on, the score from which it holds."""
    attention: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """For each class, the fraction of the heatmap's peak to which its objects are raised."""
    lane_features: bool = False
    """Whether the GCN's nodes include their relation to the lanes, from the lane head."""

    @property
    def node_width(self) -> int:
        """The number of features of each of the GCN's nodes."""
        return NODE_WIDTH + (LANE_FEATURE_COUNT if self.lane_features else 0)

    @model_validator(mode="after")
    def _check_names(self) -> "ObjectsSpec":
        unknown = {*self.labels, *self.attention} - set(CLASS_NAMES)
        unknown |= self.thresholds.keys() - REASON_TO_CLASS.keys()
        if unknown:
            raise ValueError(f"{min(unknown)!r} is no label of the objects head")
        for reason, threshold in self.thresholds.items():
            if not 0 < threshold < 1:
                raise ValueError(f"thresholds.{reason} must lie between 0 and 1, not {threshold}")
        return self
