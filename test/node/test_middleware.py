import os
import sys
from pathlib import Path

import pytest

from ruap_ros.node.middleware import (
    PROFILE_VARIABLES,
    get_large_message_hint,
    get_profile_path,
    get_profile_variables,
    isolate_discovery,
)


def test_default_profile_keeps_udp_for_other_machines():
    variables = get_profile_variables({"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"})
    assert set(variables) == set(PROFILE_VARIABLES)
    assert "<type>UDPv4</type>" in Path(variables[PROFILE_VARIABLES[0]]).read_text()


@pytest.mark.parametrize(
    "environ",
    [
        {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"},
        {"ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF"},
        {"ROS_LOCALHOST_ONLY": "1"},
    ],
)
def test_local_range_replaces_an_exported_default_profile(environ):
    variables = get_profile_variables(get_profile_variables({}) | environ)
    assert set(variables.values()) == {str(get_profile_path(environ))}
    assert "UDPv4" not in get_profile_path(environ).read_text()


def test_humble_keeps_udp_unless_localhost_only_is_set():
    humble = {"ROS_DISTRO": "humble", "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    assert "UDPv4" in get_profile_path(humble).read_text()
    assert "UDPv4" not in get_profile_path(humble | {"ROS_LOCALHOST_ONLY": "1"}).read_text()


def test_large_message_hint_depends_on_the_middleware():
    names = ("rmw_fastrtps_cpp", "rmw_cyclonedds_cpp", "rmw_zenoh_cpp", "rmw_connextdds")
    hints = [get_large_message_hint(name) for name in names]
    assert ["dds-profile" in hint for hint in hints] == [True, False, False, False]
    assert len(set(hints)) == len(names)


@pytest.mark.parametrize("name", [*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"])
def test_a_user_transport_is_not_overridden(name):
    assert get_profile_variables({name: "/etc/user_profile.xml"}) == {}


@pytest.mark.parametrize(
    ("middleware", "expected"),
    [("rmw_zenoh_cpp", "rmw_fastrtps_cpp"), ("rmw_cyclonedds_cpp", "rmw_cyclonedds_cpp")],
)
def test_isolate_discovery_confines_ros_to_this_machine(monkeypatch, middleware, expected):
    environ = {"RMW_IMPLEMENTATION": middleware, "ROS_DOMAIN_ID": "60", "ROS_SUPER_CLIENT": "1"}
    monkeypatch.setattr(os, "environ", environ)
    monkeypatch.delitem(sys.modules, "rclpy", raising=False)
    isolate_discovery()
    assert environ["RMW_IMPLEMENTATION"] == expected
    assert environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
    assert environ["ROS_DOMAIN_ID"] != "60"
    assert "ROS_SUPER_CLIENT" not in environ
