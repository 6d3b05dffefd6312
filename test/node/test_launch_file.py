"""Tests of attention.launch.py under the real `ros2 launch`, in a sourced workspace."""

import shutil
import subprocess

import pytest

pytest.importorskip("rclpy")

from rcl_interfaces.srv import GetParameters
from support.files import make_camera_messages, render_drive, write_bag
from support.ros import HEATMAP_TOPIC

PARENT_LAUNCH_FILE = """
from launch import LaunchDescription
from launch.actions import ExecuteProcess, GroupAction, IncludeLaunchDescription
from launch.substitutions import PathJoinSubstitution
from launch_ros.actions import PushRosNamespace, SetParameter
from launch_ros.substitutions import FindPackageShare

def generate_launch_description():
    path = PathJoinSubstitution([FindPackageShare("ruap_ros"), "launch", "attention.launch.py"])
    include = IncludeLaunchDescription(path)
    return LaunchDescription([
        ExecuteProcess(cmd=["sleep", "120"]),
        GroupAction([PushRosNamespace({namespace!r}), SetParameter("use_sim_time", True), include]),
    ])
"""
LAUNCH_COMMAND = ["ros2", "launch", "--noninteractive"]


def is_package_installed():
    command = ["ros2", "pkg", "prefix", "ruap_ros"]
    return shutil.which("ros2") and subprocess.run(command, capture_output=True).returncode == 0


pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not is_package_installed(), reason="needs ros2, and ruap_ros in a workspace"
    ),
]


def spawn_parent_launch(harness, tmp_path, *arguments):
    path = tmp_path / "vehicle.launch.py"
    path.write_text(PARENT_LAUNCH_FILE.format(namespace=harness.namespace[1:]))
    return harness.spawn_process([*LAUNCH_COMMAND, path, *arguments])


def test_launch_plays_a_bag_through_the_node(harness, tmp_path):
    topics = {f"{harness.namespace}/front/image": make_camera_messages(render_drive(10))}
    heatmaps = harness.subscribe("front/attention/heatmap")
    arguments = [f"bag:={write_bag(tmp_path / 'bag', topics)}", "loop:=true"]
    arguments.append(f"namespace:={harness.namespace}")
    harness.spawn_process([*LAUNCH_COMMAND, "ruap_ros", "attention.launch.py", *arguments])
    harness.wait_until(lambda: len(heatmaps) > 15)
    assert heatmaps[0].header.frame_id == "lens"


def test_included_launch_takes_the_parent_namespace_and_clock(harness, tmp_path, street):
    params_file = tmp_path / "nav2.yaml"
    params_file.write_text("amcl: {ros__parameters: {max_particles: 2000}}")
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    spawn_parent_launch(harness, tmp_path, f"params_file:={params_file}")
    harness.publish_until(harness.create_publisher(), street, lambda: heatmaps)
    response = harness.call_service(GetParameters, "get_parameters", names=["use_sim_time"])
    assert response.values[0].bool_value
    assert "sets no parameter" in harness.log


@pytest.mark.parametrize(
    ("argument", "expected_log"), [("model:=missing", "process has died"), ("rviz:=7", "rviz:=7")]
)
def test_a_failure_does_not_stop_the_including_launch(harness, tmp_path, argument, expected_log):
    process = spawn_parent_launch(harness, tmp_path, argument)
    harness.wait_until(lambda: expected_log in harness.log)
    harness.spin_for(1.5)
    assert process.poll() is None, harness.log


def test_launch_alone_exits_with_an_error_for_a_bad_argument():
    command = [*LAUNCH_COMMAND, "ruap_ros", "attention.launch.py", "rviz:=7"]
    completed = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert completed.returncode == 1
    assert "rviz:=7 is not a boolean" in completed.stdout + completed.stderr
