"""Selection and loading of a back end."""

import logging
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Literal, get_args

from ruap_ros.core.errors import BackendError, RuapError, format_install_hint, to_single_line
from ruap_ros.model.backends.base import Backend
from ruap_ros.model.backends.cpu import CpuBackend
from ruap_ros.model.backends.gpu import get_gpu_name
from ruap_ros.model.backends.self_check import run_self_check
from ruap_ros.model.backends.upgrading import UpgradingBackend
from ruap_ros.model.bundle import Bundle

BackendName = Literal["auto", "cpu", "cuda", "tensorrt"]
_logger = logging.getLogger(__name__)


def load_backend(name: str, bundle: Bundle, threads: int) -> Backend:
    """Load the back end `name` for `bundle`, and run its self-check.

    Only `auto` falls back to another back end, with a warning. `threads` applies to the CPU.
    """
    if name not in get_args(BackendName):
        raise BackendError(
            f"no back end {name!r}; choose one of {', '.join(get_args(BackendName))}"
        )
    if name != "auto":
        return _load_and_check(name, bundle, threads)
    if get_gpu_name() is None:
        return _load_and_check("cpu", bundle, threads)
    if is_tensorrt_installed():
        try:
            if _is_engine_cached(bundle):
                return _load_and_check("tensorrt", bundle, threads)
            return UpgradingBackend(
                _load_cuda_or_cpu(bundle, threads), partial(_build_and_load_engine, bundle)
            )
        except BackendError as error:
            _logger.warning("TensorRT is not in use: %s", error)
    return _load_cuda_or_cpu(bundle, threads)


def is_tensorrt_installed() -> bool:
    """Return True if TensorRT or TensorRT-RTX is installed, without importing either."""
    return bool(find_spec("tensorrt") or find_spec("tensorrt_rtx"))


def _load_cuda_or_cpu(bundle: Bundle, threads: int) -> Backend:
    try:
        return _load_and_check("cuda", bundle, threads)
    except BackendError as error:
        _logger.warning("there is a GPU, but the CPU is in use: %s", error)
    return _load_and_check("cpu", bundle, threads)


def _is_engine_cached(bundle: Bundle) -> bool:
    with translate_backend_errors("tensorrt", bundle):
        from ruap_ros.model.backends.tensorrt.engine import get_engine_path

        return get_engine_path(bundle).exists()


def _build_and_load_engine(bundle: Bundle) -> Backend:
    """Build the engine in a child process, which finishes even if this one exits, and load it."""
    _logger.info("building a TensorRT engine in the background")
    command = [
        sys.executable,
        "-m",
        "ruap_ros",
        "build-engine",
        f"--model={bundle.directory.resolve()}",
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise BackendError(process.stderr.strip().rpartition("\n")[2])
    return _load_and_check("tensorrt", bundle, 1)


@contextmanager
def translate_backend_errors(name: str, bundle: Bundle) -> Iterator[None]:
    """Convert any exception from starting back end `name` into a one-line BackendError."""
    try:
        yield
    except RuapError:
        raise
    except ImportError as error:
        raise BackendError(
            f"the {name} back end needs {error.name}, which {sys.executable} lacks; "
            + format_install_hint(None if name == "cpu" else name)
        ) from error
    except Exception as error:
        raise BackendError(
            f"the {name} back end cannot run {bundle.directory} ({to_single_line(error)}); "
            "try another back end, or copy the bundle again"
        ) from error


def _load_and_check(name: str, bundle: Bundle, threads: int) -> Backend:
    backend: Backend
    with translate_backend_errors(name, bundle):
        if name == "cuda":
            from ruap_ros.model.backends.cuda import CudaBackend

            backend = CudaBackend(bundle)
        elif name == "tensorrt":
            from ruap_ros.model.backends.tensorrt.backend import TensorRtBackend

            backend = TensorRtBackend(bundle)
        else:
            backend = CpuBackend(bundle, threads)
        run_self_check(backend, bundle)
    return backend
