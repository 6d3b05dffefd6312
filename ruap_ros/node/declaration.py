"""Reading parameter overrides through rcl, and declaring `Parameters` to ROS."""

from collections.abc import Sequence
from typing import Any

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.context import Context
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from ruap_ros.core.errors import RuapError
from ruap_ros.node.parameters import (
    DYNAMIC_PARAMETERS,
    NODE_NAME,
    Parameters,
    check_parameter_name,
)
from ruap_ros.node.rclpy_adapter import get_parameter_overrides
from ruap_ros.node.session import initialize_ros


def read_parameter_overrides(ros_arguments: Sequence[str], namespace: str) -> dict[str, Any]:
    """Return the values that rcl gives the node in `namespace` for `ros_arguments`.

    `ros_arguments` are `--params-file` and `-p` options. rcl matches sections to a node's name only
    as it creates the node, so a temporary one is created.
    """
    context = Context()
    with initialize_ros(["--ros-args", *ros_arguments], context):
        try:
            node = Node(
                NODE_NAME,
                context=context,
                namespace=namespace,
                enable_rosout=False,
                start_parameter_services=False,
            )
        except ParameterException as error:
            raise RuapError(f"bad parameter: {error}; correct the parameter file") from error
        overrides = get_parameter_overrides(node)
        node.destroy_node()
    return overrides


def declare_parameters(node: Any) -> Parameters:
    """Validate the overrides of `node`, and declare each parameter with its validated value."""
    fields = Parameters.model_fields
    overrides = get_parameter_overrides(node)
    for name in sorted(overrides.keys() - fields.keys()):
        check_parameter_name(name)
        if not node.has_parameter(name) and not name.startswith("qos_overrides"):
            node.get_logger().warning(f"ignoring {name!r}, which is not a parameter of this node")
    parameters = Parameters.from_values(overrides)
    for name, value in parameters:
        # ROS would type an empty list as a byte array.
        typed_value = [""] if value == [] else value
        descriptor = _build_descriptor(name, fields[name])
        node.declare_parameter(name, typed_value, descriptor, ignore_override=True)
    return parameters


def _build_descriptor(name: str, field: FieldInfo) -> Any:
    when = "at once" if name in DYNAMIC_PARAMETERS else "while the node is unconfigured"
    # Dynamic typing accepts `smoothing 0` for 0.0; `Parameters` checks the type.
    descriptor = ParameterDescriptor(
        description=field.description, additional_constraints=f"Changes {when}", dynamic_typing=True
    )
    bounds = [
        getattr(constraint, operator)
        for operator in ("ge", "le")
        for constraint in field.metadata
        if hasattr(constraint, operator)
    ]
    if bounds and field.annotation is int:
        descriptor.integer_range = [IntegerRange(from_value=bounds[0], to_value=bounds[1])]
    elif bounds:
        low, high = map(float, bounds)
        descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return descriptor
