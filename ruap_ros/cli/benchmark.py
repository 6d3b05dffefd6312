"""`ruap bench`, `ruap build-engine` and `ruap check-gpu`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ruap_ros.cli.options import Backend, Model, require_extra
from ruap_ros.core.errors import BackendError, RuapError
from ruap_ros.model.bundle import Bundle


def run_benchmark(
    only: Annotated[
        list[str] | None,
        typer.Option(
            help="frame, stages, topics, cameras, start, predict, inputs, settings or training. "
            "Repeatable."
        ),
    ] = None,
    model: Model = "default",
    backend: Backend = "auto",
    source: Annotated[
        Path | None,
        typer.Option(
            help="A video or bag whose first frames are timed. Default: a rendered street."
        ),
    ] = None,
    twinlitenet: Annotated[
        Path | None, typer.Option(metavar="ONNX", help="Also time this TwinLiteNet file.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.1, help="How long each measurement runs.")] = 10.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Time the model and the paper's network in one run. Keep the machine idle meanwhile."""
    with require_extra("bench"):
        from ruap_training.bench.suite import SECTIONS, describe_hardware, format_table
        from ruap_training.bench.timing import BenchmarkConfig

    if unknown := set(only or ()) - set(SECTIONS):
        raise RuapError(f"no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    config = BenchmarkConfig(model, backend, seconds, source, twinlitenet)
    results = {}
    if not as_json:
        typer.echo(describe_hardware())
    for name in only or SECTIONS:
        results[name] = SECTIONS[name](config)
        if not as_json:
            typer.echo(format_table(name, results[name]))
    if as_json:
        typer.echo(json.dumps({"hardware": describe_hardware(), **results}, indent=1))


def build_engine(model: Model = "default") -> None:
    """Build the model's TensorRT engine for this GPU now, so that the node need not."""
    from ruap_ros.model.backends.factory import translate_backend_errors

    bundle = Bundle.open(model)
    with translate_backend_errors("tensorrt", bundle):
        from ruap_ros.model.backends.tensorrt import engine

        typer.echo(f"Engine: {engine.build_engine(bundle)}")


def check_gpu(model: Model = "default") -> None:
    """Compare every output of each installed GPU back end with the CPU's, and time it."""
    from ruap_ros.model.backends.factory import load_backend
    from ruap_ros.model.backends.gpu import get_gpu_name
    from ruap_ros.model.backends.gpu_check import compare_with_cpu, list_gpu_backends
    from ruap_ros.sources.synthetic import Scene, render_scene

    bundle = Bundle.open(model)
    backend_names = list_gpu_backends()
    frames = [
        render_scene(Scene(seed=1, car=14), (1920, 1080)),
        render_scene(Scene(seed=2, person=10, light="red"), (1280, 720)),
        render_scene(Scene(seed=3, car=8, light="green"), (640, 480)),
    ]
    typer.echo(f"GPU: {get_gpu_name()}")
    failed_names = []
    for name in backend_names:
        try:
            comparison = compare_with_cpu(load_backend(name, bundle, 0), bundle, frames)
        except BackendError as error:
            typer.echo(f"{name}: FAILED, {error}")
            failed_names.append(name)
            continue
        typer.echo(
            f"{name}: {'passed' if comparison.is_within_tolerance else 'FAILED'}, largest error "
            f"{comparison.error:.4f} in {comparison.output_name}, "
            f"{comparison.frame_time_ms:.2f} ms for a 1080p frame"
        )
        if not comparison.is_within_tolerance:
            failed_names.append(name)
    if failed_names:
        raise BackendError(
            f"the check failed for {' and '.join(failed_names)}; use another back end"
        )
