"""Tests of the launch plan. The tests of the launch file itself are in test_launch_file.py."""

import json
import os
import runpy
import sys
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

import pytest

pytest.importorskip("rclpy")

from ruamel.yaml import YAML
from support.commands import run_cli
from support.files import (
    EPOCH,
    make_camera_messages,
    make_twist_message,
    render_drive,
    write_bag,
    write_video,
)

from ruap_ros import RuapError
from ruap_ros.node.declaration import read_parameter_overrides
from ruap_ros.node.launch_plan import build_launch_plan
from ruap_ros.node.parameters import Parameters

ROOT = Path(__file__).parents[2]
RVIZ_TEMPLATE = ROOT / "config/attention.rviz"
DEFAULT_PARAMS_FILE = ROOT / "config/attention.yaml"
LAUNCH_MODULES = (
    "launch",
    "launch.actions",
    "launch.event_handlers",
    "launch.logging",
    "launch_ros.actions",
    "launch_ros.parameter_descriptions",
)


@pytest.fixture
def bag(tmp_path):
    messages = make_camera_messages(render_drive(2))
    return str(write_bag(tmp_path / "bag", {"/rear/image": messages, "/front/image": messages}))


def build_plan(parent_namespace="", parent_ros_arguments=(), **arguments):
    return build_launch_plan(arguments, RVIZ_TEMPLATE, parent_namespace, parent_ros_arguments)


def get_rviz_prefix(plan):
    """Return the prefix that the RViz config's topics and its fixed frame share."""
    manager = YAML(typ="safe").load(plan.rviz_config)["Visualization Manager"]
    topics = [display["Topic"]["Value"] for display in manager["Displays"] if "Topic" in display]
    prefix = "/" + manager["Global Options"]["Fixed Frame"]
    assert topics == [f"{prefix}/overlay", f"{prefix}/markers"]
    return prefix


def test_default_params_file_and_manual_match_the_parameters():
    values = read_parameter_overrides(["--params-file", str(DEFAULT_PARAMS_FILE)], "/")
    assert values.keys() == Parameters.model_fields.keys()
    assert Parameters.from_values(values) == Parameters()
    manual = (ROOT / "docs/node.md").read_text()
    assert all(f"| `{name}` |" in manual for name in values)


def test_plan_without_arguments_starts_only_the_node():
    plan = build_plan()
    assert (plan.namespace, plan.parameters) == ("/", {"use_sim_time": False})
    assert (plan.player_command, plan.rviz_config) == (None, None)


def test_arguments_override_the_params_file_and_rviz_shows_the_first_camera(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("/car/attention: {ros__parameters: {model: own, backend: cuda, smoothing: 1}}")
    plan = build_plan(
        params_file=str(path),
        backend="cpu",
        namespace="car",
        rviz="True",
        image_topics="a/image, /b/image",
    )
    assert plan.parameters == {
        "model": "own",
        "backend": "cpu",
        "smoothing": 1.0,
        "image_topics": ["a/image", "/b/image"],
        "use_sim_time": False,
    }
    assert get_rviz_prefix(plan) == "/car/a/attention"


@pytest.mark.parametrize(
    ("section", "is_applied"),
    [
        ("car1: {attention: %s}", True),
        ("/*/attention: %s", True),
        ("/car1/**: %s", True),
        ("/**: %s", True),
        ("attention: %s", False),
    ],
)
def test_params_file_sections_are_matched_as_rcl_matches_them(tmp_path, section, is_applied):
    path = tmp_path / "params.yaml"
    wildcard_section = "/**: {ros__parameters: {max_rate: 5.0}}\n"
    path.write_text(wildcard_section + section % "{ros__parameters: {model: own}}")
    parameters = build_plan("/car1", params_file=str(path)).parameters
    assert parameters["max_rate"] == 5
    assert ("model" in parameters) == is_applied


@pytest.mark.parametrize(
    "value",
    ["1 #" + "x" * 2**20, "[" * 200_000, "{a: " * 100_000, "&a [1]\n    other: *a"],
    ids=["large", "deep list", "deep mapping", "alias"],
)
def test_params_file_past_a_limit_is_refused(tmp_path, value):
    path = tmp_path / "params.yaml"
    path.write_text(f"/**:\n  ros__parameters:\n    max_rate: {value}\n")
    with pytest.raises(RuapError, match=r"params\.yaml"):
        build_plan(params_file=str(path))


def test_params_file_of_another_node_gives_a_warning(tmp_path):
    path = tmp_path / "nav2.yaml"
    path.write_text("amcl: {ros__parameters: {max_particles: 2000}}")
    plan = build_plan(params_file=str(path))
    assert plan.parameters == {"use_sim_time": False}
    assert "sets no parameter of /attention" in plan.warnings[0]


@pytest.mark.parametrize(
    ("namespace", "expected"),
    [("", "/car1"), ("front", "/car1/front"), ("/other", "/other"), ("car1", "/car1")],
)
def test_plan_joins_the_parent_namespace(namespace, expected):
    assert build_plan("/car1", namespace=namespace).namespace == expected


def test_plan_inherits_the_parent_parameters_unless_an_argument_overrides_them():
    parent_ros_arguments = ["-p", "use_sim_time:=True", "-p", "image_topics:=wide/image"]
    plan = build_plan("/car1", parent_ros_arguments, rviz="true")
    assert plan.parameters["use_sim_time"]
    assert get_rviz_prefix(plan) == "/car1/wide/attention"
    assert not build_plan("", parent_ros_arguments, use_sim_time="false").parameters["use_sim_time"]


@pytest.mark.slow
def test_launch_plan_command_prints_json_under_zenoh():
    request = json.dumps({"arguments": {"model": "7", "rviz": "on"}})
    environment = os.environ | {"RMW_IMPLEMENTATION": "rmw_zenoh_cpp"}
    plan = json.loads(run_cli("launch-plan", request, RVIZ_TEMPLATE, env=environment).stdout)
    assert plan["parameters"] == {"model": "7", "use_sim_time": False}
    assert plan["rviz_config"] == RVIZ_TEMPLATE.read_text()


def test_plan_plays_all_cameras_of_a_bag_with_its_clock(bag):
    plan = build_plan(bag=bag, rviz="true", params_file=str(DEFAULT_PARAMS_FILE))
    assert plan.parameters["image_topics"] == ["/front/image", "/rear/image"]
    assert plan.parameters["use_sim_time"]
    expected_options = {"--topic=/front/image", "--topic=/rear/image", "--clock", "--loop"}
    assert expected_options <= set(plan.player_command)
    assert get_rviz_prefix(plan) == "/front/attention"


def test_plan_plays_the_measured_speed_of_the_own_vehicle_and_the_named_inputs(tmp_path):
    camera_file = tmp_path / "front.yaml"
    camera_file.write_text("rotate: 180")
    twists = [make_twist_message(3.0, EPOCH)]
    topics = {
        "/car2/front/image": make_camera_messages(render_drive(9)),
        "/gaze": make_camera_messages(render_drive(2)),
        "/car1/twist": twists,
        "/car2/target_twist": twists,
        "/car2/twist": twists,
    }
    arguments = {
        "bag": str(write_bag(tmp_path / "bag", topics)),
        "start": "0.2",
        "end": "0.5",
        "gaze_topics": "gaze",
        "detection_topics": "/live",
        "camera_files": str(camera_file),
    }
    plan = build_plan(**arguments)
    assert plan.parameters["image_topics"] == ["/car2/front/image"]
    assert plan.parameters["odometry_topic"] == "/car2/twist"
    assert plan.parameters["camera_files"] == [str(camera_file)]
    expected_options = ["--also=/car2/twist", "--also=/gaze", "--start=0.2", "--end=0.5"]
    assert plan.player_command[-6:-2] == expected_options
    assert "--also=/car2/twist" not in build_plan(**arguments, odometry_topic="none").player_command


def test_plan_gives_no_speed_to_cameras_of_different_vehicles(tmp_path):
    topics = {}
    for vehicle in ("car1", "car2"):
        topics[f"/{vehicle}/image"] = make_camera_messages(render_drive(2))
        topics[f"/{vehicle}/twist"] = [make_twist_message(0.0, EPOCH)]
    plan = build_plan(bag=str(write_bag(tmp_path / "bag", topics)))
    assert plan.parameters["odometry_topic"] == ""


def test_per_camera_lists_accept_empty_entries():
    values = {"image_topics": "a/image,b/image", "gaze_topics": ",eyes", "detection_sizes": "8x8"}
    parameters = Parameters.from_values(values)
    assert Parameters.from_values(build_plan(**values).parameters) == parameters
    configs = parameters.get_camera_configs("/")
    assert [config.gaze_topic for config in configs] == ["", "eyes"]
    assert [config.detection_size for config in configs] == ["8x8", "8x8"]


def test_plan_plays_a_video_on_the_default_topic_in_the_namespace(tmp_path):
    plan = build_plan("/car", bag=str(write_video(tmp_path / "a.mp4", render_drive(2))))
    assert "--topic=/car/camera/image_raw" in plan.player_command


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ({"image_topics": "/side/image"}, "/front/image, /rear/image"),
        ({"start": "9"}, "no frame from 9 s"),
        ({"gaze_topics": "eyes"}, "gaze_topics needs one entry for each"),
        ({"camera_files": "/no/none.yaml"}, "/no/none"),
        ({"rviz": "maybe"}, "true or false"),
        ({"params_file": "/no/none.yaml"}, "is not a file"),
        ({"params_file": str(RVIZ_TEMPLATE)}, "attention.rviz"),
    ],
)
def test_plan_refuses_bad_arguments(bag, arguments, expected_error):
    with pytest.raises(RuapError, match=expected_error):
        build_plan(bag=bag, **arguments)


@pytest.mark.parametrize("player_command", [None, ["play"]])
def test_launch_file_ends_the_launch_with_the_node_only_for_a_bag(monkeypatch, player_command):
    """The ROS wheels have no launcher, so its modules are mocked here."""
    for name in LAUNCH_MODULES:
        monkeypatch.setitem(sys.modules, name, mock.MagicMock(Action=object))
    launch_file = runpy.run_path(str(ROOT / "launch/attention.launch.py"))
    launch_file["_create_node"](asdict(replace(build_plan(), player_command=player_command)))
    on_exit = launch_file["Node"].call_args.kwargs["on_exit"]
    assert on_exit is (launch_file["Shutdown"]() if player_command else None)
