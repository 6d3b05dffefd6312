"""Comparison of the installed GPU back ends with the CPU back end, for `ruap check-gpu`."""

import time
from collections.abc import Sequence
from importlib.util import find_spec
from statistics import median
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import BackendError, format_install_hint
from ruap_ros.model.backends.base import Backend
from ruap_ros.model.backends.cpu import CpuBackend
from ruap_ros.model.backends.factory import is_tensorrt_installed
from ruap_ros.model.backends.gpu import get_gpu_name
from ruap_ros.model.backends.self_check import TOLERANCE, measure_errors
from ruap_ros.model.bundle import Bundle

_TIMED_RUN_COUNT = 20


class BackendComparison(NamedTuple):
    """The output that differs most from the CPU's, and the median time for one frame."""

    output_name: str
    error: float
    frame_time_ms: float

    @property
    def is_within_tolerance(self) -> bool:
        return self.error <= TOLERANCE


def list_gpu_backends() -> list[str]:
    """Return the names of the installed GPU back ends. Raise BackendError if none can be tried."""
    if get_gpu_name() is None:
        raise BackendError("NVIDIA's driver reports no GPU; check it with nvidia-smi")
    is_installed = {"cuda": find_spec("torch") is not None, "tensorrt": is_tensorrt_installed()}
    names = [name for name in is_installed if is_installed[name]]
    if not names:
        raise BackendError(f"no GPU back end is installed; {format_install_hint('tensorrt')}")
    return names


def compare_with_cpu(
    backend: Backend, bundle: Bundle, frames: Sequence[Pixels]
) -> BackendComparison:
    """Run `frames` as one batch on `backend` and on the CPU, and time the first of them alone."""
    errors = measure_errors(backend, bundle, frames, CpuBackend(bundle, 0).run(frames))
    # np.argmax ranks NaN highest.
    output_name = list(errors)[int(np.argmax(list(errors.values())))]
    durations_s = []
    for _ in range(_TIMED_RUN_COUNT):
        start = time.perf_counter()
        backend.run(frames[:1])
        durations_s.append(time.perf_counter() - start)
    return BackendComparison(output_name, errors[output_name], 1000 * median(durations_s))
