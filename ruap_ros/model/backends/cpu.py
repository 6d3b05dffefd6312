"""The CPU back end, which uses ONNX Runtime and needs no torch."""

from collections.abc import Sequence

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.concurrency import get_thread_count
from ruap_ros.model.backends.base import split_batch
from ruap_ros.model.backends.onnx_session import open_graph
from ruap_ros.model.bundle import ONNX_FILE, Bundle
from ruap_ros.model.head import NamedArrays

MAX_DEFAULT_THREAD_COUNT = 4
"""Leaves the other cores of a large computer to the processes that share it."""


def choose_thread_count(camera_count: int = 1) -> int:
    """Return the threads for one frame when `camera_count` cameras share the available cores."""
    return max(1, min(get_thread_count() // camera_count, MAX_DEFAULT_THREAD_COUNT))


class CpuBackend:
    """Runs the bundle's graph in float32 on `threads` threads; 0 uses `choose_thread_count`."""

    name = "cpu"
    precision = "float32"
    batches = False

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._session = open_graph(bundle, ONNX_FILE, threads or choose_thread_count())
        self._input_formats = bundle.manifest.inputs
        self._output_names = [output.name for output in self._session.get_outputs()]

    def run(self, frames: Sequence[Pixels]) -> list[NamedArrays]:
        # One frame at a time keeps the activations in the cache, so a batch is no faster.
        return [self._run_frame(rgb) for rgb in frames]

    def _run_frame(self, rgb: Pixels) -> NamedArrays:
        inputs = {
            name: input_format.resize_image(rgb)[None]
            for name, input_format in self._input_formats.items()
        }
        arrays = self._session.run(self._output_names, inputs)
        return split_batch(self._output_names, arrays)[0]
