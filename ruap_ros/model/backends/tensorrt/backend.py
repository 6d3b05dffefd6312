"""Engine execution. Frames are resized on the host, so one engine serves every frame size."""

import threading
from collections.abc import Sequence

import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import BackendError
from ruap_ros.model.backends.base import split_batch
from ruap_ros.model.backends.gpu import get_gpu_name
from ruap_ros.model.backends.tensorrt.cuda_graph import Buffer, CudaGraph
from ruap_ros.model.backends.tensorrt.engine import import_tensorrt, load_engine
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.head import NamedArrays


class TensorRtBackend:
    """Runs the bundle's cached engine in a CUDA graph. A missing engine is built first."""

    name = "tensorrt"
    precision = "float16"
    batches = False

    def __init__(self, bundle: Bundle) -> None:
        tensorrt, logger = import_tensorrt()
        if get_gpu_name() is None:
            raise BackendError("TensorRT finds no GPU; check nvidia-smi, or use the cpu back end")
        self._graph = CudaGraph()
        self._runtime = tensorrt.Runtime(logger)
        self._engine = load_engine(self._runtime, bundle)
        # TensorRT-RTX accepts no other strategy for an engine that a CUDA graph can capture.
        strategy = tensorrt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._context = self._engine.create_execution_context(strategy)
        if self._context is None:
            raise BackendError(
                f"TensorRT cannot create an execution context on the {get_gpu_name()} (its log "
                "gives the cause); use another back end"
            )
        workspace_size = max(self._engine.device_memory_size_v2, 1)
        workspace = self._graph.allocate_device_memory(workspace_size)
        self._context.set_device_memory(workspace, workspace_size)

        self._input_formats = bundle.manifest.inputs
        self._output_names = bundle.manifest.architecture.outputs
        self._inputs = [self._bind_tensor(name) for name in self._input_formats]
        self._outputs = [self._bind_tensor(name) for name in self._output_names]
        self._graph.capture_work(self._inputs, self._enqueue_engine, self._outputs)
        self._lock = threading.Lock()

    def run(self, frames: Sequence[Pixels]) -> list[NamedArrays]:
        return [self._run_frame(rgb) for rgb in frames]

    def _run_frame(self, rgb: Pixels) -> NamedArrays:
        with self._lock:
            for buffer, input_format in zip(
                self._inputs, self._input_formats.values(), strict=True
            ):
                input_format.resize_image(rgb, out=buffer.host_array[0])
            self._graph.launch_graph()
            arrays = [buffer.host_array.copy() for buffer in self._outputs]
        return split_batch(self._output_names, arrays)[0]

    def _bind_tensor(self, name: str) -> Buffer:
        """Allocate a buffer for the engine's input or output `name`, and bind it to the context."""
        tensorrt, _ = import_tensorrt()
        dtype = np.dtype(tensorrt.nptype(self._engine.get_tensor_dtype(name)))
        buffer = self._graph.allocate_buffer(tuple(self._engine.get_tensor_shape(name)), dtype)
        if not self._context.set_tensor_address(name, buffer.device_address):
            raise BackendError(f"TensorRT refuses the buffer for {name!r}; use another back end")
        return buffer

    def _enqueue_engine(self, stream_handle: int) -> None:
        if not self._context.execute_async_v3(stream_handle):
            raise BackendError("TensorRT cannot run the engine; use another back end")
