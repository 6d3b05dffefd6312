"""Start the attention node, and on request a player and RViz.

`ros2 launch` runs on the system's Python, which may lack this package's dependencies. So the
installed `ruap` computes what to start (see ruap_ros.node.launch_plan), and this file starts it.
"""

import atexit
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_prefix, get_package_share_directory
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    GroupAction,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnShutdown
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import Action, LaunchContext, LaunchDescription

# Each is empty by default, so that only what the user gives outranks the parameter file.
ARGUMENTS = {
    "image_topics": "Camera topics, comma-separated. Default: the bag's, or camera/image_raw",
    "model": "A shipped model's name, or a bundle's directory. Default: default",
    "backend": "auto, cpu, cuda or tensorrt. Default: auto",
    "camera_files": "Each camera's YAML file of settings, comma-separated, or one for all",
    "detection_topics": "Each camera's Detection2DArray, to be ranked by attention",
    "detection_sizes": "The image size of those boxes, like 640x640. Default: the frame's",
    "gaze_topics": "Each camera's topic of the driver's gaze, to find what they missed",
    "odometry_topic": "The vehicle's odometry or twist, or none. Default: the bag's",
    "rviz": "Open RViz on the first camera's results. Default: false",
    "bag": "A bag, video or directory of images to play through the node",
    "start": "Seconds into the bag at which to begin",
    "end": "Seconds into the bag at which to stop",
    "loop": "Play the bag in a loop. Default: as rviz",
    "params_file": "A parameter file like config/attention.yaml; the arguments here outrank it",
    "namespace": "The node's namespace, within that of an including launch file",
    "use_sim_time": "Follow /clock. Default: an including launch file's, or true with a bag",
}


def _get_parent_ros_arguments(context: LaunchContext) -> list[str]:
    """Return the including file's SetParameter and SetParametersFromFile as ROS options."""
    options = []
    for entry in context.launch_configurations.get("global_params", []):
        if isinstance(entry, tuple):
            options += ["-p", f"{entry[0]}:={entry[1]}"]
        else:
            options += ["--params-file", str(entry)]
    return options


def _request_plan(context: LaunchContext) -> Any:
    """Return the output of `ruap launch-plan`. Raises RuntimeError with its error line."""
    ruap = Path(get_package_prefix("ruap_ros"), "bin", "ruap")
    rviz_template = Path(get_package_share_directory("ruap_ros"), "config", "attention.rviz")
    request = {
        "arguments": {name: context.launch_configurations[name] for name in ARGUMENTS},
        "parent_namespace": context.launch_configurations.get("ros_namespace", ""),
        "parent_ros_arguments": _get_parent_ros_arguments(context),
    }
    command = [str(ruap), "launch-plan", json.dumps(request), str(rviz_template)]
    completed = subprocess.run(command, capture_output=True, text=True)
    if completed.returncode:
        raise RuntimeError(completed.stderr.strip().rpartition("\n")[2])
    # The middleware may log to stdout first.
    return json.loads(completed.stdout.splitlines()[-1])


def _raise_if_idle(error: RuntimeError, event: Any, _context: LaunchContext) -> None:
    """Give the launch a non-zero exit status if it ends because nothing else is running."""
    if event.reason == "idle":
        raise error


def _create_rviz(plan: Any) -> Node:
    with tempfile.NamedTemporaryFile(
        "w", prefix="attention-", suffix=".rviz", delete=False
    ) as file:
        file.write(plan["rviz_config"])
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", file.name],
        parameters=[{"use_sim_time": plan["parameters"]["use_sim_time"]}],
        additional_env=plan["rviz_environment"],
    )


def _create_node(plan: Any) -> Node:
    parameters = {
        name: ParameterValue(value, value_type=str) if isinstance(value, str) else value
        for name, value in plan["parameters"].items()
    }
    return Node(
        package="ruap_ros",
        executable="attention_node",
        name="attention",
        namespace=plan["namespace"],
        parameters=[parameters],
        output="screen",
        # Shutdown also stops the processes of an including file, so it is only for replays.
        on_exit=Shutdown() if plan["player_command"] else None,
    )


def _create_actions(context: LaunchContext) -> list[Action]:
    logger = get_logger("ruap_ros")
    try:
        plan = _request_plan(context)
    except RuntimeError as error:
        if context.launch_configurations["bag"]:
            raise
        logger.error(str(error))
        return [RegisterEventHandler(OnShutdown(on_shutdown=partial(_raise_if_idle, error)))]
    for warning in plan["warnings"]:
        logger.warning(warning)
    # RViz is first: if it is not installed, launch fails before any process has started.
    actions = [_create_rviz(plan)] if plan["rviz_config"] else []
    actions.append(_create_node(plan))
    if plan["player_command"]:
        actions.append(ExecuteProcess(cmd=plan["player_command"], name="player", output="screen"))
    return actions


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in ARGUMENTS.items()
    ]
    # The group keeps these empty defaults out of an including file's scope.
    return LaunchDescription([GroupAction([*arguments, OpaqueFunction(function=_create_actions)])])
