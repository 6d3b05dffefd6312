"""The CUDA back end: the upload, the network and the download, replayed as one CUDA graph."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import BackendError
from ruap_ros.model.backends.base import split_batch
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.head import NamedArrays
from ruap_ros.model.network import Network

MAX_BATCH_SIZE = 16
"""Larger batches are split, which bounds the number of graphs and their pinned memory."""


def load_float16_network(bundle: Bundle, device: torch.device) -> Network:
    """Load the network of `bundle` onto `device`, in float16 with channels last."""
    network = Network.load(bundle).requires_grad_(False).half().to(device)
    return network.to(memory_format=torch.channels_last)


def run_float16_network(network: Network, images: Sequence[Tensor]) -> list[Tensor]:
    """Run `network` on one uint8 batch for each input, and convert its real outputs to float32."""
    return [output.float() if output.is_floating_point() else output for output in network(*images)]


class _BatchRunner:
    """Holds the pinned buffers and the CUDA graph for batches of `batch_size` frames.

    The first run is eager, and is the warm-up that capturing needs. The second captures the graph.
    """

    def __init__(self, network: Network, batch_size: int, stream: torch.cuda.Stream) -> None:
        self._network = network
        self._stream = stream
        self._input_formats = list(network.inputs.values())
        self._inputs = [
            torch.empty(
                (batch_size, size.height, size.width, 3), dtype=torch.uint8, pin_memory=True
            )
            for size in self._input_formats
        ]
        self._outputs: list[Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None

    def run(self, frames: Sequence[Pixels]) -> list[NamedArrays]:
        for pinned, input_format in zip(self._inputs, self._input_formats, strict=True):
            for image, rgb in zip(pinned.numpy(), frames, strict=True):
                input_format.resize_image(rgb, out=image)
        if self._outputs and self._graph is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._enqueue_work()
            self._graph = graph
        with torch.cuda.stream(self._stream):
            if self._graph is None:
                self._enqueue_work()
            else:
                self._graph.replay()
        self._stream.synchronize()
        arrays = [pinned.numpy().copy() for pinned in self._outputs]
        return split_batch(self._network.architecture.outputs, arrays)

    def _enqueue_work(self) -> None:
        images = [pinned.to(self._stream.device, non_blocking=True) for pinned in self._inputs]
        outputs = run_float16_network(self._network, images)
        if not self._outputs:
            self._outputs = [
                torch.empty(output.shape, dtype=output.dtype, pin_memory=True) for output in outputs
            ]
        for pinned, output in zip(self._outputs, outputs, strict=True):
            pinned.copy_(output, non_blocking=True)


class CudaBackend:
    """Runs the network with torch in float16.

    Frames are resized on the host into pinned memory, so one graph for each batch size serves
    every frame size, and only the network's input is uploaded.
    """

    name = "cuda"
    precision = "float16"
    batches = True

    def __init__(self, bundle: Bundle) -> None:
        if not torch.cuda.is_available():
            raise BackendError(
                f"torch {torch.__version__} sees no CUDA GPU; check the driver with nvidia-smi, "
                "install a CUDA build of torch, or use the cpu back end"
            )
        self._stream = torch.cuda.Stream()
        self._network = load_float16_network(bundle, self._stream.device)
        self._runners: dict[int, _BatchRunner] = {}
        self._lock = threading.Lock()
        torch.cuda.synchronize()

    @torch.no_grad()
    def run(self, frames: Sequence[Pixels]) -> list[NamedArrays]:
        outputs = []
        for start in range(0, len(frames), MAX_BATCH_SIZE):
            batch = frames[start : start + MAX_BATCH_SIZE]
            batch_size = len(batch)
            with self._lock:
                if batch_size not in self._runners:
                    self._runners[batch_size] = _BatchRunner(
                        self._network, batch_size, self._stream
                    )
                outputs += self._runners[batch_size].run(batch)
        return outputs
