import numpy as np
import pytest
import torch

from ruap_ros import Predictor, RuapError
from ruap_ros.model.backends.base import split_batch
from ruap_ros.model.backends.cuda import load_float16_network, run_float16_network
from ruap_ros.model.backends.self_check import run_self_check
from ruap_ros.model.bundle import Bundle


class Float16CpuBackend:
    """Computes what the CUDA back end does, without its transfers and its graph."""

    name = "float16"

    def __init__(self, bundle):
        self._network = load_float16_network(bundle, torch.device("cpu"))

    def run(self, frames):
        images = [
            torch.from_numpy(np.stack([input_format.resize_image(rgb) for rgb in frames]))
            for input_format in self._network.inputs.values()
        ]
        arrays = [output.numpy() for output in run_float16_network(self._network, images)]
        return split_batch(self._network.architecture.outputs, arrays)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["default", "medirl"])
def test_float16_network_passes_self_check_with_the_cpu_dtypes(model, street):
    bundle = Bundle.open(model)
    backend = Float16CpuBackend(bundle)
    run_self_check(backend, bundle)
    (actual,) = backend.run([street])
    expected = bundle.load_reference_outputs()
    assert {name: actual[name].dtype for name in expected} == {
        name: array.dtype for name, array in expected.items()
    }


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_backend_does_not_fall_back_without_gpu():
    with pytest.raises(RuapError, match="sees no CUDA GPU"):
        Predictor(backend="cuda")
