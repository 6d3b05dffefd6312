"""Initializing and shutting down rclpy, with a clean exit on SIGINT and SIGTERM."""

import importlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from ruap_ros.core.errors import RuapError, to_single_line
from ruap_ros.node.middleware import get_profile_variables

_SPIN_TIMEOUT_S = 0.2


@contextmanager
def initialize_ros(arguments: Sequence[str], context: Any = None) -> Iterator[None]:
    """Initialize `context`, or the global one, with the ROS command line `arguments`."""
    try:
        rclpy.init(
            args=["ruap", *arguments],
            context=context,
            signal_handler_options=SignalHandlerOptions.NO,
        )
    except RuntimeError as error:
        cause = to_single_line(error).partition(", at ")[0]
        raise RuapError(f"ROS refuses to start: {cause}; check --ros-args and its files") from error
    try:
        yield
    finally:
        rclpy.try_shutdown(context=context)


@contextmanager
def open_ros_session(arguments: Sequence[str] = ()) -> Iterator[threading.Event]:
    """Start ROS with `arguments`, and yield an event that SIGINT and SIGTERM set.

    Repeated signals only set the event again, so the caller's cleanup always runs.
    """
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    os.environ.update(get_profile_variables(os.environ))
    with initialize_ros(arguments):
        yield stop_event


def spin_until_stopped(node: Any, stop_event: threading.Event) -> None:
    """Run the callbacks of `node` on this thread until `stop_event` is set."""
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop_event.is_set():
        executor.spin_once(timeout_sec=_SPIN_TIMEOUT_S)
    executor.remove_node(node)


def get_message_class(message_type: str) -> Any:
    """Return the class of a type such as `sensor_msgs/msg/Image`; None if it is not installed."""
    module_name, _, class_name = message_type.replace("/", ".").rpartition(".")
    try:
        return getattr(importlib.import_module(module_name), class_name)
    except ImportError:
        return None


def describe_missing_package(message_type: str) -> str:
    """Return the cause and the fix for a `message_type` whose package is not installed."""
    package = message_type.partition("/")[0]
    return f"{package} is not installed; apt install ros-$ROS_DISTRO-{package.replace('_', '-')}"


def build_qos_profile(depth: int, *, reliable: bool = True, latched: bool = False) -> Any:
    """Build a profile that keeps the last `depth` messages; if `latched`, for late joiners too."""
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )
