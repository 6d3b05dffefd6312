"""Building and caching of TensorRT engines."""

import importlib
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ruap_ros.core.errors import BackendError, to_single_line
from ruap_ros.core.files import write_atomically
from ruap_ros.model.backends.gpu import get_gpu_name
from ruap_ros.model.backends.tensorrt.graph_conversion import build_float16_graph
from ruap_ros.model.bundle import Bundle, compute_checksum

_BUILD_SETTINGS = "float16, batch 1, for stream capture, current GPU"
"""Part of the cache key. Change it whenever the engine is built differently."""


@cache
def import_tensorrt() -> tuple[Any, Any]:
    """Return TensorRT, or else TensorRT-RTX, and the logger that must outlive all its objects."""
    has_only_rtx = find_spec("tensorrt_rtx") and not find_spec("tensorrt")
    tensorrt = importlib.import_module("tensorrt_rtx" if has_only_rtx else "tensorrt")
    return tensorrt, tensorrt.Logger(tensorrt.Logger.ERROR)


def get_engine_path(bundle: Bundle) -> Path:
    """Return the cache file for `bundle` on this GPU model and this TensorRT version."""
    tensorrt, _ = import_tensorrt()
    key = (
        sorted(bundle.manifest.sha256.items()),
        tensorrt.__name__,
        tensorrt.__version__,
        get_gpu_name(),
        _BUILD_SETTINGS,
    )
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ruap_ros")
    return directory / f"{compute_checksum(repr(key).encode())[:24]}.engine"


def parse_network(builder: Any, bundle: Bundle) -> tuple[Any, Any]:
    """Return the TensorRT network for `bundle`, and the parser that owns its weights."""
    tensorrt, logger = import_tensorrt()
    # The flag's value differs between versions, and TensorRT 11 implies it.
    strongly_typed = getattr(tensorrt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(build_float16_graph(bundle)):
        cause = to_single_line(parser.get_error(0).desc())
        raise BackendError(
            f"TensorRT cannot read {bundle.directory} ({cause}); use another back end"
        )
    return network, parser


def create_builder_config(builder: Any) -> Any:
    """Create the configuration for an engine that a CUDA graph can capture on this GPU."""
    tensorrt, _ = import_tensorrt()
    config = builder.create_builder_config()
    if tensorrt.__name__ == "tensorrt_rtx":
        config.set_flag(tensorrt.BuilderFlag.REQUIRE_USER_ALLOCATION)
        if get_gpu_name() is not None:
            # The default targets are Ampere and later, which excludes Turing.
            config.num_compute_capabilities = 1
            if not config.set_compute_capability(tensorrt.ComputeCapability.CURRENT, 0):
                raise BackendError(
                    f"TensorRT-RTX does not support the {get_gpu_name()}; install the tensorrt "
                    "extra, or use the cuda back end"
                )
    return config


def build_engine(bundle: Bundle) -> Path:
    """Build the engine for `bundle` on this GPU, and return its path in the cache."""
    tensorrt, logger = import_tensorrt()
    builder = tensorrt.Builder(logger)
    network, _parser = parse_network(builder, bundle)
    engine = builder.build_serialized_network(network, create_builder_config(builder))
    if engine is None:
        raise BackendError(
            f"{tensorrt.__name__} cannot build {bundle.directory} for the GPU {get_gpu_name()}; "
            "use another back end"
        )
    path = get_engine_path(bundle)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(bytes(engine))
    return path


def load_engine(runtime: Any, bundle: Bundle) -> Any:
    """Load the cached engine for `bundle`. Build it first if it is missing or does not load."""
    path = get_engine_path(bundle)
    engine = runtime.deserialize_cuda_engine(path.read_bytes()) if path.exists() else None
    if engine is None:
        engine = runtime.deserialize_cuda_engine(build_engine(bundle).read_bytes())
    if engine is None:
        raise BackendError(f"{path} does not load on the {get_gpu_name()}; use another back end")
    return engine
