"""The node's parameters: the one definition of their defaults, ranges and descriptions."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from ruap_ros.analysis.detection_ranking import BoxSpace
from ruap_ros.core.camera import CameraRegistry
from ruap_ros.core.errors import RuapError, format_validation_error
from ruap_ros.core.spec import Spec
from ruap_ros.model.backends.factory import BackendName
from ruap_ros.model.head import DEFAULT_SMOOTHING_S
from ruap_ros.render import DEFAULT_MAX_WIDTH, DEFAULT_OPACITY
from ruap_ros.sources.topics import DEFAULT_CAMERA, get_output_prefixes, resolve_topic_name

NODE_NAME = "attention"
MAX_CAMERAS = 32
DYNAMIC_PARAMETERS = (
    "smoothing",
    "max_rate",
    "overlay_width",
    "overlay_opacity",
    "silence_timeout",
)
"""These change at any time; the others only while the node is unconfigured."""
_PER_CAMERA_TOPICS = ("detection_topics", "gaze_topics", "depth_topics")
_BROADCAST_PARAMETERS = ("camera_files", "detection_sizes")
"""A single entry of these applies to all cameras."""
_MIN_TYPO_SIMILARITY = 0.8


def _split_entries(value: Any) -> Any:
    """Parse `value`, a list or a comma-separated string. `none` becomes an empty entry."""
    entries = value.strip("[] ").split(",") if isinstance(value, str) else value
    if not isinstance(entries, list | tuple):
        return entries
    names = [str(entry).strip("'\" ") for entry in entries]
    names = ["" if name.lower() == "none" else name for name in names]
    return names if any(names) else []


def split_names(value: Any) -> Any:
    """Parse `value`, a list or a comma-separated string, and drop empty entries and `none`."""
    names = _split_entries(value)
    return [name for name in names if name] if isinstance(names, list) else names


NameList = Annotated[list[str], BeforeValidator(split_names)]
PerCameraList = Annotated[list[str], BeforeValidator(_split_entries)]


class CameraConfig(NamedTuple):
    """One camera's entries of the parameters. An input that the camera lacks is empty."""

    image_topic: str
    """Absolute."""
    output_prefix: str
    """Absolute, such as /camera/attention."""
    camera_file: str = ""
    detection_topic: str = ""
    detection_size: str = ""
    gaze_topic: str = ""
    depth_topic: str = ""


class Parameters(Spec):
    """Each field is a ROS parameter of the same name."""

    image_topics: NameList = Field(
        [DEFAULT_CAMERA],
        min_length=1,
        max_length=MAX_CAMERAS,
        description="Image or CompressedImage topics, relative to the namespace",
    )
    output_namespaces: NameList = Field(
        [], description="For each camera, the namespace of its attention/ topics; empty: its own"
    )
    model: str = Field("default", description="A shipped model's name, or a bundle's directory")
    backend: BackendName = Field(
        "auto", description="auto, cpu, cuda or tensorrt; only auto ever falls back"
    )
    camera_files: PerCameraList = Field(
        [], description="Each camera's YAML file of settings, or one for all"
    )
    detection_topics: PerCameraList = Field(
        [], description="Each camera's Detection2DArray, for `ranked`"
    )
    detection_sizes: PerCameraList = Field(
        [], description="The image size that the boxes refer to, like 640x640; empty: the frame's"
    )
    gaze_topics: PerCameraList = Field([], description="Each camera's gaze, for `missed`")
    odometry_topic: str = Field(
        "", description="The speed: odometry or a twist; several, comma-separated, by preference"
    )
    depth_topics: PerCameraList = Field([], description="For MEDIRL: each camera's depth images")
    depth_model: str = Field("", description="For MEDIRL: an ONNX model of depth")
    threads: int = Field(
        0, ge=0, le=256, description="Threads for each frame on the CPU; 0: from cameras and cores"
    )
    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager")
    smoothing: float = Field(
        DEFAULT_SMOOTHING_S,
        ge=0,
        le=5,
        description="Time constant of the scores, in seconds; 0: none",
    )
    max_rate: float = Field(
        0.0, ge=0, le=1000, description="Maximum frames a second for each camera; 0: no limit"
    )
    overlay_width: int = Field(
        DEFAULT_MAX_WIDTH, ge=64, le=8192, description="Maximum width of the overlay, in pixels"
    )
    overlay_opacity: float = Field(
        DEFAULT_OPACITY, ge=0, le=1, description="Opacity of the overlay's colours"
    )
    silence_timeout: float = Field(
        1.0, ge=0.1, le=3600, description="Seconds after which a camera counts as silent or frozen"
    )

    @model_validator(mode="after")
    def _validate_topics(self) -> "Parameters":
        for name in (*_PER_CAMERA_TOPICS, *_BROADCAST_PARAMETERS):
            entry_count = len(self._expand_entries(name))
            if entry_count != len(self.image_topics):
                raise RuapError(
                    f"{name} needs one entry for each of the {len(self.image_topics)} "
                    f"image_topics, and has {entry_count}; write none for a camera that has none"
                )
        self.get_camera_configs("/")
        for topic in self.auxiliary_topics:
            resolve_topic_name(topic)
        for size in self.detection_sizes:
            BoxSpace.from_text(size)
        return self

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> "Parameters":
        """Validate `values`, ignoring names that are no fields. Raises RuapError."""
        known_values = {name: value for name, value in values.items() if name in cls.model_fields}
        try:
            return cls.model_validate(known_values)
        except ValidationError as error:
            cause = format_validation_error(error)
            raise RuapError(f"bad parameter {cause}; see docs/node.md") from error

    @property
    def speed_topics(self) -> list[str]:
        return list(dict.fromkeys(split_names(self.odometry_topic)))

    @property
    def auxiliary_topics(self) -> list[str]:
        """All input topics other than the cameras'."""
        topics = self.speed_topics
        for name in _PER_CAMERA_TOPICS:
            topics += split_names(getattr(self, name))
        return list(dict.fromkeys(topics))

    def get_camera_configs(self, namespace: str) -> list[CameraConfig]:
        """Return each camera's entries, with its image topic resolved in `namespace`."""
        topics = [resolve_topic_name(topic, namespace) for topic in self.image_topics]
        overrides = [resolve_topic_name(name, namespace) for name in self.output_namespaces]
        columns = [self._expand_entries(f"{field}s") for field in CameraConfig._fields[2:]]
        rows = zip(topics, get_output_prefixes(topics, overrides), *columns, strict=True)
        return [CameraConfig(*row) for row in rows]

    def load_camera_settings(self, namespace: str) -> CameraRegistry:
        """Read `camera_files`, for the image topics as resolved in `namespace`."""
        configs = self.get_camera_configs(namespace)
        files = {config.image_topic: config.camera_file for config in configs if config.camera_file}
        return CameraRegistry.from_settings(files)

    def _expand_entries(self, name: str) -> list[str]:
        """Return the list parameter `name`, repeated for each camera if it applies to all."""
        entries: list[str] = getattr(self, name)
        if not entries or (len(entries) == 1 and name in _BROADCAST_PARAMETERS):
            return (entries or [""]) * len(self.image_topics)
        return entries


def check_parameter_name(name: str) -> None:
    """Raise RuapError if `name` is a misspelling of a parameter.

    Other unknown names pass, because a file's `/**` section also holds other nodes' parameters.
    """
    matches = difflib.get_close_matches(name, Parameters.model_fields, 1, _MIN_TYPO_SIMILARITY)
    if matches and matches[0] != name:
        raise RuapError(f"no parameter {name!r}; did you mean {matches[0]!r}?")
