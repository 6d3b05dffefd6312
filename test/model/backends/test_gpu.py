"""Tests that run each installed GPU back end. They are skipped on a machine with no GPU."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from support.commands import run_cli
from support.files import render_drive

from ruap_ros import Predictor
from ruap_ros.model.backends.cpu import CpuBackend
from ruap_ros.model.backends.gpu import get_gpu_name
from ruap_ros.model.backends.gpu_check import list_gpu_backends
from ruap_ros.model.backends.self_check import TOLERANCE, measure_errors
from ruap_ros.sources.synthetic import Scene, render_scene

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not get_gpu_name(), reason="needs a CUDA GPU")]


@pytest.fixture(scope="module", autouse=True)
def engine_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", params=["cuda", "tensorrt"])
def backend_name(request):
    if request.param not in list_gpu_backends():
        pytest.skip(f"the {request.param} back end is not installed")
    return request.param


@pytest.fixture(scope="module", params=["default", "medirl"])
def gpu_predictor(request, backend_name, engine_cache):
    return Predictor(request.param, backend_name)


@pytest.fixture(scope="module")
def frames():
    sizes = [(1920, 1080), (160, 96), (643, 481)]
    return [rgb for seed, size in enumerate(sizes) for rgb in render_drive(2, size, seed)]


def assert_matches_cpu(predictor, frames):
    expected = CpuBackend(predictor.bundle, 0).run(frames)
    errors = measure_errors(predictor.backend, predictor.bundle, frames, expected)
    assert all(error <= TOLERANCE for error in errors.values()), errors


@pytest.mark.parametrize("batch_size", [1, 2, 6, 18])
def test_outputs_match_cpu_for_mixed_frame_sizes(gpu_predictor, frames, batch_size):
    for start in range(2):
        assert_matches_cpu(gpu_predictor, (frames * 4)[start : start + batch_size])


def test_outputs_match_cpu_for_strided_read_only_frame(gpu_predictor, frames):
    view = frames[0][100:900, ::-1]
    view.flags.writeable = False
    assert_matches_cpu(gpu_predictor, [view])


def test_outputs_have_cpu_dtypes_and_survive_later_runs(gpu_predictor, frames):
    (actual,) = gpu_predictor.backend.run(frames[:1])
    copies = {name: array.copy() for name, array in actual.items()}
    gpu_predictor.backend.run(frames[-1:])
    (expected,) = CpuBackend(gpu_predictor.bundle, 0).run(frames[:1])
    for name, array in actual.items():
        assert array.dtype == expected[name].dtype
        np.testing.assert_array_equal(array, copies[name])


def test_concurrent_runs_return_their_own_outputs(gpu_predictor, frames):
    def compute_heatmap(rgb):
        return gpu_predictor.backend.run([rgb])[0]["heatmap"]

    expected = [compute_heatmap(rgb) for rgb in frames]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(compute_heatmap, frames * 10))
    np.testing.assert_allclose(actual, expected * 10, rtol=0.01, atol=1e-7)


def test_stream_predictions_match_cpu(gpu_predictor):
    cpu_predictor = Predictor(gpu_predictor.bundle.directory, "cpu")
    for index in range(15):
        rgb = render_scene(Scene(seed=5, car=11, light="red", travelled=0.1 * index), (640, 360))
        actual = gpu_predictor(rgb, index / 30)
        expected = cpu_predictor(rgb, index / 30)
        assert np.corrcoef(actual.heatmap.ravel(), expected.heatmap.ravel())[0, 1] > 0.99
    assert actual.actions == pytest.approx(expected.actions, abs=0.05)


def test_reload_backend_keeps_results(gpu_predictor, frames):
    gpu_predictor.reload_backend()
    assert_matches_cpu(gpu_predictor, frames[:1])


def test_auto_backend_selects_gpu():
    assert Predictor().backend.name in list_gpu_backends()


def test_check_gpu_passes():
    output = run_cli("check-gpu").stdout
    assert all(f"{name}: passed" in output for name in list_gpu_backends())


@pytest.mark.skipif(not find_spec("cuda"), reason="needs cuda-bindings")
def test_cuda_graph_replays_with_new_inputs():
    from ruap_ros.model.backends.tensorrt.cuda_graph import CudaGraph, call_cuda, cuda

    graph = CudaGraph()
    source = graph.allocate_buffer((4, 5), np.dtype("float32"))
    target = graph.allocate_buffer((4, 5), np.dtype("float32"))

    def enqueue_copy(stream):
        kind = cuda.cudaMemcpyKind.cudaMemcpyDeviceToDevice
        addresses = (target.device_address, source.device_address)
        call_cuda(cuda.cudaMemcpyAsync, *addresses, source.host_array.nbytes, kind, stream)

    graph.capture_work([source], enqueue_copy, [target])
    for value in (1, 2):
        source.host_array.fill(value)
        graph.launch_graph()
        assert (target.host_array == value).all()


def test_tensorrt_rebuilds_damaged_engine(predictor, frames):
    if "tensorrt" not in list_gpu_backends():
        pytest.skip("the tensorrt back end is not installed")
    from ruap_ros.model.backends.tensorrt.engine import get_engine_path

    path = get_engine_path(predictor.bundle)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"not an engine")
    assert_matches_cpu(Predictor(backend="tensorrt"), frames)
    assert path.stat().st_size > 1e6
