"""Connect to a Ray cluster, or start one on the loopback interface.

This is the only module that uses Ray's private API.
"""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from ruap_ros.core.errors import RuapError, to_single_line

LOCAL_ADDRESS = "local"
_CONNECT_TIMEOUT_S = 5.0
_OBJECT_STORE_BYTES = 100 << 20
"""Tasks exchange paths and keys, never frames."""
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on every platform this stops Ray from finding its own IP address by way of
    # a public DNS server's, and makes a new node bind to 127.0.0.1.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def _disable_outside_requests() -> Iterator[None]:
    """Apply `_ENVIRONMENT` to child processes and to this one, even if it has imported Ray."""
    with (
        mock.patch.dict(os.environ, _ENVIRONMENT),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield


@contextmanager
def isolate_new_nodes() -> Iterator[dict[str, Any]]:
    """Keep the Ray nodes that start in this block on this machine, and closed to other users.

    Yield the arguments to start a node with.
    """
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with (
        mock.patch.dict(os.environ, token),
        _disable_outside_requests(),
        # Ray starts its API server even with no dashboard. That queries cloud metadata services
        # even with usage reports off, and has no setting against it.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield {
            "include_dashboard": False,
            "object_store_memory": _OBJECT_STORE_BYTES,
            # Detecting a TPU would query its metadata service.
            "resources": {"TPU": 0},
        }


@contextmanager
def connect_to_cluster(address: str) -> Iterator[None]:
    """Connect to the cluster at `address`, which is `HOST:PORT`, `auto` or `local`.

    Raises:
        RuapError: The cluster cannot be reached, or refuses the connection.
    """
    with ExitStack() as stack:
        options: dict[str, Any] = {}
        if address == LOCAL_ADDRESS:
            options = stack.enter_context(isolate_new_nodes()) | {
                "num_cpus": len(os.sched_getaffinity(0)),
                "_node_ip_address": "127.0.0.1",
                "_temp_dir": stack.enter_context(
                    tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
                ),
            }
        else:
            if address != "auto":
                _check_reachable(address)
            stack.enter_context(_disable_outside_requests())
        import ray

        stack.callback(ray.shutdown)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise RuapError(
                f"cannot use --ray {address}: {to_single_line(error)}; run this command on a node "
                "of the cluster, with the same versions of Python and Ray"
            ) from error
        yield


def _check_reachable(address: str) -> None:
    """Raise RuapError unless `address` accepts a connection. Ray would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port or parts.path:
            raise ValueError(address)
    except ValueError as error:
        raise RuapError(f"--ray is {address!r}; give HOST:PORT, auto or local") from error
    try:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise RuapError(
            f"cannot reach a Ray cluster at {address} ({error.strerror or error}); start one with "
            "`ray start --head`, or pass --ray local"
        ) from error
