from types import SimpleNamespace

import numpy as np
import pytest
from support.commands import run_cli_unchecked

from ruap_ros import Predictor, RuapError
from ruap_ros.model.backends import cpu, factory, gpu_check
from ruap_ros.model.backends.gpu import get_gpu_name
from ruap_ros.model.backends.self_check import run_self_check
from ruap_ros.model.bundle import Bundle

requires_no_gpu = pytest.mark.skipif(get_gpu_name() is not None, reason="needs no GPU")


def corrupt_output(outputs, name, corrupt=lambda array: array[::-1]):
    """Return a back end that gives `outputs` with `corrupt` applied to the output `name`."""
    corrupted = [frame | {name: corrupt(frame[name])} for frame in outputs]
    return SimpleNamespace(name="corrupted", run=lambda _: corrupted)


@pytest.mark.parametrize(
    ("core_count", "camera_count", "expected"),
    [(1, 1, 1), (2, 1, 2), (2, 4, 1), (8, 1, 4), (8, 3, 2)],
)
def test_choose_thread_count_divides_cores(monkeypatch, core_count, camera_count, expected):
    monkeypatch.setattr(cpu, "get_thread_count", lambda: core_count)
    assert cpu.choose_thread_count(camera_count) == expected


def test_self_check_covers_every_output(medirl):
    bundle = medirl.bundle
    outputs = medirl.backend.run([bundle.manifest.self_check.decode_image()])
    assert {"scene", "features", "influence"} < set(outputs[0])
    for name in bundle.manifest.architecture.outputs:
        with pytest.raises(RuapError, match=f"fails the self-check .*{name} is off"):
            run_self_check(corrupt_output(outputs, name, lambda array: -1 - array), bundle)
    with pytest.raises(RuapError, match="heatmap is off by nan"):
        run_self_check(corrupt_output(outputs, "heatmap", lambda array: array * np.nan), bundle)


def test_self_check_uses_cpu_for_outputs_that_are_not_stored(predictor, monkeypatch):
    bundle = predictor.bundle
    outputs = predictor.backend.run([bundle.manifest.self_check.decode_image()])
    monkeypatch.setattr(Bundle, "load_reference_outputs", lambda _: {})
    with pytest.raises(RuapError, match="heatmap is off"):
        run_self_check(corrupt_output(outputs, "heatmap"), bundle)


def test_load_backend_refuses_unknown_name():
    with pytest.raises(RuapError, match="choose one of auto, cpu"):
        Predictor(backend="gpu")


@pytest.mark.slow
@requires_no_gpu
def test_auto_backend_warns_of_unusable_gpu(monkeypatch, caplog):
    monkeypatch.setattr(factory, "get_gpu_name", lambda: "Any GPU")
    monkeypatch.setattr(factory, "is_tensorrt_installed", lambda: False)
    assert Predictor().backend.name == "cpu"
    assert "there is a GPU, but the CPU is in use" in caplog.text


@requires_no_gpu
def test_check_gpu_refuses_without_gpu():
    process = run_cli_unchecked("check-gpu")
    assert process.returncode == 1
    assert "reports no GPU" in process.stderr


def test_check_gpu_names_the_backend_that_differs(predictor, monkeypatch):
    def load_backend(name, *_):
        if name == "cuda":
            return predictor.backend
        return SimpleNamespace(
            run=lambda frames: corrupt_output(predictor.backend.run(frames), "heatmap").run(frames)
        )

    monkeypatch.setattr(gpu_check, "_TIMED_RUN_COUNT", 1)
    monkeypatch.setattr(gpu_check, "list_gpu_backends", lambda: ["cuda", "tensorrt"])
    monkeypatch.setattr(factory, "load_backend", load_backend)
    process = run_cli_unchecked("check-gpu")
    assert process.returncode == 1
    assert "cuda: passed" in process.stdout
    assert "tensorrt: FAILED" in process.stdout
    assert "in heatmap" in process.stdout
