"""The parts of the TensorRT back end that run with no GPU."""

import threading
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from ruap_ros import Predictor, RuapError
from ruap_ros.model.backends import factory
from ruap_ros.model.backends.base import split_batch
from ruap_ros.model.backends.gpu import get_gpu_name
from ruap_ros.model.backends.self_check import run_self_check
from ruap_ros.model.backends.tensorrt import engine
from ruap_ros.model.backends.tensorrt.graph_conversion import build_float16_graph
from ruap_ros.model.backends.upgrading import UpgradingBackend

requires_rtx = pytest.mark.skipif(
    not find_spec("tensorrt_rtx") or bool(find_spec("tensorrt")), reason="needs TensorRT-RTX alone"
)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "ruap_ros"


class GatherElements(OpRun):
    """Replaces the reference operator, which accepts only 32 choices under NumPy 1."""

    def _run(self, data, indices, axis=None):
        return (np.take_along_axis(data, indices, axis),)


@pytest.mark.slow
def test_float16_graph_keeps_interface_and_outputs(predictor):
    manifest = predictor.bundle.manifest
    model = onnx.load_from_string(build_float16_graph(predictor.bundle))
    onnx.checker.check_model(model, full_check=True)
    weight_types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    assert {weight_types[node.input[1]] for node in convolutions} == {onnx.TensorProto.FLOAT16}
    # TensorRT 10 accepts uint8 only as the input of a Cast.
    consumers = {node.op_type for node in model.graph.node if manifest.inputs.keys() & node.input}
    assert consumers == {"Cast"}

    evaluator = ReferenceEvaluator(model, new_ops=[GatherElements])
    frame = manifest.self_check.decode_image()
    inputs = {name: size.resize_image(frame)[None] for name, size in manifest.inputs.items()}
    outputs = split_batch(evaluator.output_names, evaluator.run(None, inputs))
    assert outputs[0]["heatmap"].dtype == np.float32
    run_self_check(SimpleNamespace(name="float16", run=lambda _: outputs), predictor.bundle)


@requires_rtx
def test_rtx_builder_config_targets_current_gpu(monkeypatch):
    tensorrt, logger = engine.import_tensorrt()
    builder = tensorrt.Builder(logger)
    monkeypatch.setattr(engine, "get_gpu_name", lambda: "Any GPU")
    config = engine.create_builder_config(builder)
    assert config.get_flag(tensorrt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    assert config.num_compute_capabilities == 1
    assert config.get_compute_capability(0) == tensorrt.ComputeCapability.CURRENT


@requires_rtx
def test_context_gets_user_managed_memory_before_capture(predictor, monkeypatch):
    from ruap_ros.model.backends.tensorrt import backend

    tensorrt, _ = engine.import_tensorrt()
    # The specs make a call fail if the installed bindings lack its name.
    context = MagicMock(spec=tensorrt.IExecutionContext)
    loaded_engine = MagicMock(spec=tensorrt.ICudaEngine, device_memory_size_v2=4096)
    loaded_engine.create_execution_context.return_value = context
    loaded_engine.get_tensor_dtype.return_value = tensorrt.float32
    graph = MagicMock(spec=backend.CudaGraph)
    graph.allocate_device_memory.return_value = 256
    graph.capture_work.side_effect = lambda *_: context.set_device_memory.assert_called_once()
    monkeypatch.setattr(tensorrt, "Runtime", MagicMock())
    monkeypatch.setattr(backend, "get_gpu_name", lambda: "Any GPU")
    monkeypatch.setattr(backend, "load_engine", lambda *_: loaded_engine)
    monkeypatch.setattr(backend, "CudaGraph", lambda: graph)

    backend.TensorRtBackend(predictor.bundle)
    strategy = tensorrt.ExecutionContextAllocationStrategy.USER_MANAGED
    loaded_engine.create_execution_context.assert_called_once_with(strategy)
    context.set_device_memory.assert_called_once_with(256, 4096)
    graph.capture_work.assert_called_once()


@requires_rtx
def test_engine_path_depends_on_gpu(predictor, monkeypatch):
    path = engine.get_engine_path(predictor.bundle)
    monkeypatch.setattr(engine, "get_gpu_name", lambda: "Another GPU")
    assert engine.get_engine_path(predictor.bundle) != path


@pytest.mark.slow
@requires_rtx
@pytest.mark.skipif(get_gpu_name() is not None, reason="needs a machine with no GPU")
def test_auto_backend_builds_engine_and_stays_on_cpu_if_it_cannot_run(
    monkeypatch, street, cache_directory, caplog
):
    with pytest.raises(RuapError, match="finds no GPU"):
        Predictor(backend="tensorrt")
    monkeypatch.setattr(factory, "get_gpu_name", lambda: "Any GPU")
    predictor = Predictor()
    assert predictor(street).actions
    predictor.backend.upgrade_thread.join()
    (path,) = cache_directory.iterdir()
    assert path == engine.get_engine_path(predictor.bundle)
    assert path.stat().st_size > 1e6
    assert predictor.backend.name == "cpu"
    assert "staying on the cpu back end" in caplog.text


def test_upgrading_backend_switches_when_upgrade_is_loaded(predictor, street):
    is_ready = threading.Event()
    upgrade = SimpleNamespace(name="upgrade", precision="float16", batches=True, run=lambda _: [{}])
    backend = UpgradingBackend(predictor.backend, lambda: is_ready.wait() and upgrade)
    assert "heatmap" in backend.run([street])[0]
    assert backend.name == "cpu"
    is_ready.set()
    backend.upgrade_thread.join()
    assert backend.run([street]) == [{}]
    assert (backend.name, backend.precision, backend.batches) == ("upgrade", "float16", True)
