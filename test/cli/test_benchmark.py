"""The benchmark's timing, ratios and sections. No test asserts a speed."""

import json
import time

import pytest
from support.commands import run_cli
from support.files import render_drive, write_video

from ruap_ros import RuapError
from ruap_ros.cli.benchmark import run_benchmark
from ruap_training.bench import frame_latency
from ruap_training.bench.baselines import create_twinlitenet_pipeline
from ruap_training.bench.suite import format_table
from ruap_training.bench.timing import BenchmarkConfig, benchmark_interleaved


def run_sections(*names, options=()):
    arguments = [word for name in names for word in ("--only", name)]
    process = run_cli("bench", "--seconds", 0.1, "--backend", "cpu", "--json", *arguments, *options)
    return json.loads(process.stdout)


def test_benchmark_interleaved_reports_median_milliseconds(monkeypatch):
    clock = [0.0]
    durations = iter([0.5, 0.002, 0.002, 0.3, *[0.002] * 500])

    def advance_clock(seconds):
        clock[0] += seconds

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", advance_clock)
    candidates = {"fast": lambda: advance_clock(next(durations)), "slow": lambda: advance_clock(2)}
    assert benchmark_interleaved(candidates, 1) == pytest.approx({"fast": 2, "slow": 2000})


def test_frame_ratios_use_plain_and_fastest_tuned_baseline(monkeypatch):
    times = {"paper, plain": 60, "paper, tuned: A": 40, "paper, tuned: B": 30, "default": 5}
    monkeypatch.setattr(frame_latency, "_FRAME_COUNT", 1)
    monkeypatch.setattr(frame_latency, "_create_baselines", lambda _: {})
    monkeypatch.setattr(frame_latency, "benchmark_interleaved", lambda *_: times)
    rows = frame_latency.measure_frame_latency(BenchmarkConfig("default", "cpu", 0.1))
    assert rows["default"] == {"ms": 5, "x plain": 12, "x tuned": 6}


def test_format_table_aligns_columns_and_rounds():
    table = format_table("frame", {"a": {"ms": 123.4}, "b": {"ms": 1.234, "sent": 3}})
    assert table.splitlines()[1:] == [
        "| frame | ms   | sent |",
        "| ----- | ---- | ---- |",
        "| a     | 123  |      |",
        "| b     | 1.23 | 3    |",
    ]


@pytest.mark.slow
def test_offline_sections_report_every_row(tmp_path):
    video = tmp_path / "drive.mp4"
    write_video(video, render_drive(3))
    sections = ("frame", "stages", "start", "predict", "inputs", "settings")
    results = run_sections(*sections, options=("--source", video))
    expected_rows = {"paper, plain", "paper, tuned: ONNX Runtime", "default, 30 Hz stream"}
    assert expected_rows < set(results["frame"])
    assert "of which tracking and motion" in results["stages"]
    assert list(results["inputs"]) == ["VGA", "720p", "1080p", "4K"]
    assert "rotate" in results["settings"]["VGA"]
    assert len(results["predict"]) == 3
    assert 50 < results["start"]["Predictor"]["peak MB"] < 2000


@pytest.mark.slow
def test_ros_sections_receive_results():
    pytest.importorskip("rclpy")
    results = run_sections("topics", "cameras")
    rows = results["topics"] | results["cameras"]
    assert [row["sent"] for row in rows.values()] == [3, 3, 3, 12]
    assert all(0 < row["answered"] <= row["sent"] for row in rows.values())


def test_unknown_section_is_refused():
    with pytest.raises(RuapError, match="no section 'fastest'; choose from frame"):
        run_benchmark(only=["fastest"])


def test_invalid_twinlitenet_file_is_refused(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("not a model")
    with pytest.raises(RuapError, match=r"--twinlitenet .*model\.onnx cannot be run"):
        create_twinlitenet_pipeline(path)
