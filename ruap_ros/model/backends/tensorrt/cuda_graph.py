"""Pinned buffers, a stream and a CUDA graph, through NVIDIA's bindings."""

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import runtime as cuda

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import BackendError


def call_cuda(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Call the binding `function`, raise BackendError on an error status, and return its result."""
    status, *results = function(*arguments)
    if status != cuda.cudaError_t.cudaSuccess:
        raise BackendError(f"{function.__name__} failed with {status.name}; check nvidia-smi")
    return results[0] if results else None


class Buffer(NamedTuple):
    """An array in pinned host memory, and device memory of the same size."""

    host_array: Array
    device_address: int


class CudaGraph:
    """Captures an upload, work on a stream and a download, and replays them with one launch.

    All memory that it allocates is freed when the object is collected.
    """

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)
        self._stream = call_cuda(cuda.cudaStreamCreateWithFlags, cuda.cudaStreamNonBlocking)
        self._cleanup.callback(cuda.cudaStreamDestroy, self._stream)
        self._executable: Any = None

    def allocate_device_memory(self, byte_count: int) -> int:
        """Return the address of `byte_count` bytes of device memory, aligned to 256 bytes."""
        address = call_cuda(cuda.cudaMalloc, byte_count)
        self._cleanup.callback(cuda.cudaFree, address)
        return int(address)

    def allocate_buffer(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Buffer:
        """Allocate pinned host memory, zeroed, and device memory for `shape` and `dtype`."""
        byte_count = math.prod(shape) * dtype.itemsize
        host_address = call_cuda(cuda.cudaMallocHost, byte_count)
        self._cleanup.callback(cuda.cudaFreeHost, host_address)
        memory = (ctypes.c_char * byte_count).from_address(host_address)
        host_array = np.frombuffer(memoryview(memory), dtype).reshape(shape)
        host_array.fill(0)
        return Buffer(host_array, self.allocate_device_memory(byte_count))

    def capture_work(
        self, inputs: Sequence[Buffer], enqueue: Callable[[int], None], outputs: Sequence[Buffer]
    ) -> None:
        """Capture the upload of `inputs`, `enqueue(stream_handle)` and the download of `outputs`.

        The work runs once before the capture, because it cannot allocate during one.
        """
        self._enqueue_work(inputs, enqueue, outputs)
        call_cuda(cuda.cudaStreamSynchronize, self._stream)
        mode = cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        call_cuda(cuda.cudaStreamBeginCapture, self._stream, mode)
        try:
            self._enqueue_work(inputs, enqueue, outputs)
        finally:
            graph = call_cuda(cuda.cudaStreamEndCapture, self._stream)
        self._cleanup.callback(cuda.cudaGraphDestroy, graph)
        self._executable = call_cuda(cuda.cudaGraphInstantiate, graph, 0)
        self._cleanup.callback(cuda.cudaGraphExecDestroy, self._executable)

    def launch_graph(self) -> None:
        """Replay the captured work, and wait until the outputs are in host memory."""
        call_cuda(cuda.cudaGraphLaunch, self._executable, self._stream)
        call_cuda(cuda.cudaStreamSynchronize, self._stream)

    def _enqueue_work(
        self, inputs: Sequence[Buffer], enqueue: Callable[[int], None], outputs: Sequence[Buffer]
    ) -> None:
        upload = cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        download = cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        for array, address in inputs:
            call_cuda(
                cuda.cudaMemcpyAsync, address, array.ctypes.data, array.nbytes, upload, self._stream
            )
        enqueue(int(self._stream))
        for array, address in outputs:
            call_cuda(
                cuda.cudaMemcpyAsync,
                array.ctypes.data,
                address,
                array.nbytes,
                download,
                self._stream,
            )
