"""ONNX Runtime sessions with no telemetry, whose threads sleep between frames."""

import os
from collections.abc import Mapping
from typing import Any

from ruap_ros.core.arrays import Array
from ruap_ros.model.bundle import Bundle


def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry disabled."""
    # ONNX Runtime reads this as it initialises. Without it, it uploads usage events.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(
    model: bytes | str, threads: int, weights: Mapping[str, Array] | None = None
) -> Any:
    """Open a CPU session with a batch size of 1.

    Args:
        model: The serialized graph, or its path.
        threads: The number of intra-op threads; 0 uses one for each core.
        weights: The initializers that `model` declares as external, by name.
    """
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_free_dimension_override_by_name("batch", 1)
    values = [*map(onnxruntime.OrtValue.ortvalue_from_numpy, (weights or {}).values())]
    if weights:
        options.add_external_initializers([*weights], values)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    # Some versions read the external initializers in place, so they must outlive the session.
    session.weights = (weights, values)
    return session


def open_graph(bundle: Bundle, name: str, threads: int) -> Any:
    """Open a session with `threads` threads for the ONNX file `name` of `bundle`."""
    return open_session(bundle.read(name), threads, bundle.load_initializers(name))
