"""Middleware settings: the Fast DDS profile for large frames, and discovery isolation."""

import os
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path

# Fast DDS 2 reads the first variable, and Fast DDS 3 the second.
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_WORKING_DIRECTORY_PROFILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
_PROFILE_DIRECTORY = Path(__file__).parent / "profiles"
_REMOTE_DISCOVERY_VARIABLES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "FASTDDS_BUILTIN_TRANSPORTS",
    "CYCLONEDDS_URI",
)
_ISOLATED_DOMAIN_IDS = range(50, 100)
_LARGE_MESSAGE_HINTS = {
    "fastrtps": 'run `eval "$(ruap dds-profile)"` in the shell that starts the camera',
    "cyclonedds": "raise net.core.rmem_max, and SocketReceiveBufferSize in CYCLONEDDS_URI",
    "zenoh": "turn on shared memory in Zenoh's configuration, or publish reliably",
}


def get_large_message_hint(middleware: str) -> str:
    """Return the fix for lost large frames on `middleware`, such as `rmw_fastrtps_cpp`."""
    hints = (hint for name, hint in _LARGE_MESSAGE_HINTS.items() if name in middleware)
    return next(hints, "raise the middleware's buffers, or give the node a compressed topic")


def supports_acknowledgements(middleware: str) -> bool:
    """Return False if `middleware` reports every message as acknowledged, as Zenoh does."""
    return "zenoh" not in middleware


def get_profile_path(environ: Mapping[str, str]) -> Path:
    """Return the shipped profile that respects the discovery range in `environ`."""
    discovery_range = environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "").upper()
    # Humble ignores the range, and would then add no UDP transport of its own.
    is_local = discovery_range in ("LOCALHOST", "OFF") and environ.get("ROS_DISTRO") != "humble"
    if is_local or environ.get("ROS_LOCALHOST_ONLY") == "1":
        return _PROFILE_DIRECTORY / "fastdds_local.xml"
    return _PROFILE_DIRECTORY / "fastdds.xml"


def get_profile_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to `environ`: none, if the user has configured the transport."""
    paths = [Path(environ[name]) for name in PROFILE_VARIABLES if environ.get(name)]
    has_user_transport = (
        any(path.parent != _PROFILE_DIRECTORY for path in paths)
        or any(Path(name).exists() for name in _WORKING_DIRECTORY_PROFILES)
        or environ.get("FASTDDS_BUILTIN_TRANSPORTS")
    )
    if has_user_transport:
        return {}
    return dict.fromkeys(PROFILE_VARIABLES, str(get_profile_path(environ)))


def isolate_discovery() -> None:
    """Confine this process and its children to this machine, in a ROS domain of their own.

    Call it before importing rclpy, which loads the middleware.
    """
    environ = os.environ
    for name in _REMOTE_DISCOVERY_VARIABLES:
        environ.pop(name, None)
    # Zenoh discovers through a router, which may be absent or reach other machines. Every
    # distribution also installs Fast DDS.
    if "zenoh" in environ.get("RMW_IMPLEMENTATION", "") and "rclpy" not in sys.modules:
        environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    domain_ids = set(map(str, _ISOLATED_DOMAIN_IDS)) - {environ.get("ROS_DOMAIN_ID", "")}
    environ["ROS_DOMAIN_ID"] = secrets.choice(list(domain_ids))
    environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if environ.get("ROS_DISTRO") == "humble":
        environ["ROS_LOCALHOST_ONLY"] = "1"
    environ.update(dict.fromkeys(PROFILE_VARIABLES, str(get_profile_path(environ))))
