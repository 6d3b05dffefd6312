"""The only module that uses rclpy's private or distribution-dependent API."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.subscription import Subscription

MessageCallback = Callable[[bytes, int | None], None]
"""Takes a serialized message and its publisher's sequence number, if the middleware has one."""


def get_parameter_overrides(node: Any) -> dict[str, Any]:
    """Return the values that the command line and parameter files set for `node`, by name."""
    overrides = node._parameter_overrides
    return {name: item.value for name, item in overrides.items() if item.value is not None}


def wrap_message_callback(callback: MessageCallback) -> Callable[..., None]:
    """Adapt `callback` to the signature that this distribution's raw subscriptions call."""
    if hasattr(Subscription, "CallbackType"):
        return lambda data, info: callback(data, info.get("publication_sequence_number"))
    # Humble passes no message info.
    return lambda data: callback(data, None)


def take_serialized_message(subscription: Any) -> bytes | None:
    """Remove and return the oldest message in the queue of `subscription`, without an executor."""
    taken = subscription.handle.take_message(subscription.msg_type, True)
    return taken[0] if taken else None


def reject_invalid_transitions(node: Any) -> None:
    """Make the lifecycle `node` answer an invalid transition id with a failure.

    rclpy raises from the service callback instead, which ends the process.
    """
    for service in node.services:
        if service.srv_name.endswith("change_state"):
            service.callback = partial(_try_transition, service.callback)


def _try_transition(change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    try:
        return change_state(request, response)
    except RuntimeError:
        response.success = False
        return response
