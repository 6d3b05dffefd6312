"""What attention.launch.py starts, computed without importing `launch`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruap_ros.core.errors import RuapError
from ruap_ros.core.frame import Recording
from ruap_ros.core.yaml_file import read_yaml
from ruap_ros.node.auxiliary_topics import get_playable_topics, list_speed_topics
from ruap_ros.node.declaration import read_parameter_overrides
from ruap_ros.node.parameters import NODE_NAME, Parameters, check_parameter_name, split_names
from ruap_ros.sources.datasets.catalog import open_recordings
from ruap_ros.sources.discovery import choose_cameras
from ruap_ros.sources.selection import Selection
from ruap_ros.sources.topics import DEFAULT_CAMERA, resolve_topic_name, sanitize_topic_name

PARAMETER_ARGUMENTS = (
    "image_topics",
    "model",
    "backend",
    "camera_files",
    "detection_topics",
    "detection_sizes",
    "gaze_topics",
    "odometry_topic",
)
"""The launch arguments that are also parameters."""
_RVIZ_PREFIX = "camera/attention"
"""The prefix of the topics in the RViz config, which is also its fixed frame."""
_TRUE_VALUES = ("true", "1", "yes", "on")
_FALSE_VALUES = ("false", "0", "no", "off")
_PLAYER_TIMEOUT_S = 120


@dataclass(frozen=True)
class LaunchPlan:
    """The node's absolute namespace and its parameters, and the other processes to start."""

    namespace: str
    parameters: dict[str, Any]
    player_command: list[str] | None
    rviz_config: str | None
    """The text of the file."""
    warnings: list[str]


def build_launch_plan(
    arguments: Mapping[str, str],
    rviz_template: Path,
    parent_namespace: str = "",
    parent_ros_arguments: Sequence[str] = (),
) -> LaunchPlan:
    """Validate the launch `arguments`, and return what to start. Raises RuapError.

    Args:
        arguments: The launch arguments; an empty one was not given.
        rviz_template: The shipped RViz config.
        parent_namespace: The namespace that an including launch file has pushed.
        parent_ros_arguments: The parameters that it has set, as `-p` and `--params-file` options.
    """
    namespace = _join_namespaces(parent_namespace, arguments.get("namespace", ""))
    values = (
        read_parameter_overrides(parent_ros_arguments, namespace) if parent_ros_arguments else {}
    )
    warnings: list[str] = []
    if arguments.get("params_file"):
        file_values, warnings = _read_params_file(arguments["params_file"], namespace)
        values |= file_values
    values |= {name: arguments[name] for name in PARAMETER_ARGUMENTS if arguments.get(name)}

    has_bag = bool(arguments.get("bag"))
    use_rviz = _parse_boolean(arguments, "rviz", default=False)
    use_sim_time = _parse_boolean(
        arguments, "use_sim_time", default=bool(values.get("use_sim_time", has_bag))
    )
    recordings = _open_bag(arguments)
    if has_bag:
        has_explicit_topics = bool(arguments.get("image_topics"))
        values |= _select_bag_topics(recordings, values, namespace, has_explicit_topics)
    parameters = Parameters.from_values(values)
    parameters.load_camera_settings(namespace)

    player_command = None
    if has_bag:
        options = ["--clock"] if use_sim_time else []
        if _parse_boolean(arguments, "loop", default=use_rviz):
            options.append("--loop")
        options += _list_topic_options(recordings, parameters, namespace)
        player_command = _build_player_command(arguments, options)
    rviz_config = None
    if use_rviz:
        prefix = parameters.get_camera_configs(namespace)[0].output_prefix
        rviz_config = rviz_template.read_text().replace(_RVIZ_PREFIX, prefix.strip("/"))
    launch_values = {name: _to_launch_value(value) for name, value in parameters if name in values}
    launch_values["use_sim_time"] = use_sim_time
    return LaunchPlan(namespace, launch_values, player_command, rviz_config, warnings)


def _join_namespaces(parent_namespace: str, namespace: str) -> str:
    """Return the absolute form of `namespace` within `parent_namespace`.

    An included file inherits its parent's `namespace` argument, which the parent has usually pushed
    already. It is then not added again.
    """
    parent_namespace = "/" + parent_namespace.strip("/")
    if not namespace.strip("/") or parent_namespace.endswith("/" + namespace.strip("/")):
        return parent_namespace
    return resolve_topic_name(namespace, parent_namespace)


def _read_params_file(path_text: str, namespace: str) -> tuple[dict[str, Any], list[str]]:
    """Return the values that the file sets for the node in `namespace`, and warnings."""
    path = Path(path_text).expanduser()
    if not path.is_file():
        raise RuapError(f"params_file:={path} is not a file; give a copy of config/attention.yaml")
    # rcl has no limits on size and depth, so they are checked first.
    read_yaml(path, allow_duplicate_keys=True)
    values = read_parameter_overrides(["--params-file", str(path)], namespace)
    for name in values:
        check_parameter_name(name)
    if values.keys() & Parameters.model_fields.keys():
        return values, []
    node_name = resolve_topic_name(NODE_NAME, namespace)
    return values, [
        f"params_file:={path} sets no parameter of {node_name}; see config/attention.yaml"
    ]


def _parse_boolean(arguments: Mapping[str, str], name: str, *, default: bool) -> bool:
    text = arguments.get(name, "").lower()
    if text and text not in _TRUE_VALUES + _FALSE_VALUES:
        raise RuapError(f"{name}:={text} is not a boolean; write true or false")
    return text in _TRUE_VALUES if text else default


def _parse_seconds(arguments: Mapping[str, str], name: str) -> float | None:
    try:
        return float(arguments[name]) if arguments.get(name) else None
    except ValueError as error:
        raise RuapError(f"{name}:={arguments[name]} is not a number; give seconds") from error


def _to_launch_value(value: Any) -> Any:
    """Replace empty lists and entries with `none`, because launch cannot infer their type."""
    if isinstance(value, list):
        return [entry or "none" for entry in value] or ["none"]
    return value


def _open_bag(arguments: Mapping[str, str]) -> list[Recording]:
    """Return the recordings of the `bag` argument, between `start` and `end`."""
    start = _parse_seconds(arguments, "start")
    end = _parse_seconds(arguments, "end")
    if not arguments.get("bag"):
        if start is not None or end is not None:
            raise RuapError("start and end trim a recording; give one with bag:=, or omit them")
        return []
    selection = Selection.from_options(None, start, end)
    return open_recordings([Path(arguments["bag"]).expanduser()], selection=selection)


def _select_bag_topics(
    recordings: list[Recording],
    values: Mapping[str, Any],
    namespace: str,
    has_explicit_topics: bool,
) -> dict[str, Any]:
    """Return `image_topics` for `recordings`, and their speed topics unless `values` sets any.

    All cameras are selected if `values` names none. A parameter file with the default topic names
    none, unless `has_explicit_topics`.
    """

    def resolve_topics(name: str) -> list[str]:
        return [resolve_topic_name(topic, namespace) for topic in split_names(values.get(name, ""))]

    requested_topics = resolve_topics("image_topics")
    default_topic = resolve_topic_name(DEFAULT_CAMERA, namespace)
    if not any(recording.topic for recording in recordings):
        return {"image_topics": requested_topics[:1] or [default_topic]}
    if requested_topics == [default_topic] and not has_explicit_topics:
        requested_topics = []
    auxiliary_topics = resolve_topics("gaze_topics") + resolve_topics("depth_topics")
    candidates = [
        recording
        for recording in recordings
        if sanitize_topic_name(recording.stream) not in auxiliary_topics
    ]
    cameras = choose_cameras(candidates, requested_topics, allow_multiple=True)
    bag_topics = [sanitize_topic_name(camera.topic) for camera in cameras if camera.topic]
    selected: dict[str, Any] = {"image_topics": requested_topics or list(dict.fromkeys(bag_topics))}
    if not values.get("odometry_topic"):
        selected["odometry_topic"] = ",".join(list_speed_topics(cameras))
    return selected


def _list_topic_options(
    recordings: list[Recording], parameters: Parameters, namespace: str
) -> list[str]:
    """Return the player's options for the node's inputs. One that the bag lacks may be live."""
    bag_topics = get_playable_topics(recordings)
    auxiliary_topics = (resolve_topic_name(name, namespace) for name in parameters.auxiliary_topics)
    options = [f"--topic={topic}" for topic in parameters.image_topics]
    return options + [f"--also={topic}" for topic in auxiliary_topics if topic in bag_topics]


def _build_player_command(arguments: Mapping[str, str], options: list[str]) -> list[str]:
    command = [sys.executable, "-m", "ruap_ros", "play", f"--wait={_PLAYER_TIMEOUT_S}", *options]
    command += [f"--{name}={arguments[name]}" for name in ("start", "end") if arguments.get(name)]
    return [*command, "--", str(Path(arguments["bag"]).expanduser())]
