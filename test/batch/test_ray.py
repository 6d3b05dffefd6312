"""Real Ray clusters, on 127.0.0.1 alone."""

import os
import socket
import subprocess
import tempfile
import time
from importlib.util import find_spec
from unittest import mock

import pytest
from support.commands import CLI_COMMAND, run_cli, run_cli_expecting_error
from support.files import write_video
from support.killing import read_directory_tree

from ruap_ros.batch.job import RunSettings
from ruap_ros.batch.predict_job import PredictJob
from ruap_ros.batch.ray_cluster import isolate_new_nodes
from ruap_ros.batch.worker import Worker, WorkerConfig, get_release
from ruap_ros.core.errors import RuapError
from ruap_ros.sources.synthetic import Scene, render_scene

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")
FAST_FAILURE_DETECTION = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}


def write_archive(directory, video_count, frame_count):
    for seed in range(video_count):
        frame = render_scene(Scene(seed, person=9), (480, 270))
        write_video(directory / f"{'abcd'[seed]}.mp4", [frame] * frame_count, rate=10)


@pytest.fixture
def cluster():
    """Two nodes with one CPU each."""
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as directory,
        mock.patch.dict(os.environ, RAY_TMPDIR=directory),
        isolate_new_nodes() as options,
    ):
        from ray.cluster_utils import Cluster

        cluster = Cluster(shutdown_at_exit=False)
        try:
            options["node_ip_address"] = "127.0.0.1"
            cluster.add_node(**options, _system_config=FAST_FAILURE_DETECTION, no_monitor=True)
            cluster.add_node(**options)
            yield cluster
        finally:
            cluster.shutdown()


@pytest.mark.slow
def test_a_cluster_that_loses_a_node_gives_the_local_executors_events(cluster, tmp_path):
    write_archive(tmp_path / "archive", video_count=4, frame_count=40)
    arguments = ["events", "archive", "--out"]
    run_cli(*arguments, "local", cwd=tmp_path)
    assert cluster.address.startswith("127.0.0.1:")

    command = [*CLI_COMMAND, *arguments, "ray", "--ray", cluster.address]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        # Two temporary shards mean that the actor of each node is inside a task.
        while len(list(tmp_path.glob("ray/.ruap-shards/events/.partial-*/"))) < 2:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        (node,) = cluster.worker_nodes
        cluster.remove_node(node, allow_graceful=False)
        _, log = process.communicate(timeout=180)
    assert process.returncode == 0, log
    assert log.count("a Ray worker was lost") == 1
    files = read_directory_tree(tmp_path / "ray")
    assert all(f'"archive/{name}.mp4"'.encode() in files["events.csv"] for name in "abcd")
    assert files == read_directory_tree(tmp_path / "local")


@pytest.mark.slow
def test_ray_local_gives_the_local_executors_predictions(tmp_path):
    write_archive(tmp_path / "archive", video_count=1, frame_count=3)
    run_cli("predict", "archive", "--out", "local", cwd=tmp_path)
    run_cli("predict", "archive", "--out", "ray", "--ray", "local", cwd=tmp_path, in_process=False)
    assert read_directory_tree(tmp_path / "ray") == read_directory_tree(tmp_path / "local")


def test_an_unreachable_cluster_gives_one_line_and_leaves_nothing(tmp_path):
    write_archive(tmp_path / "archive", video_count=1, frame_count=1)
    arguments = ["predict", tmp_path / "archive", "--out", tmp_path / "out", "--ray"]
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        assert f"cannot reach a Ray cluster at {address}" in run_cli_expecting_error(
            *arguments, address
        )
    assert "give HOST:PORT, auto or local" in run_cli_expecting_error(*arguments, "127.0.0.1")
    assert not list((tmp_path / "out").iterdir())


def test_a_remote_worker_names_the_path_that_it_cannot_see(tmp_path):
    config = WorkerConfig(
        job=PredictJob(),
        settings=RunSettings(),
        output_directory=tmp_path,
        token_file=tmp_path / "token",
        release=get_release(),
    )
    worker = Worker(config, is_remote=True)
    with pytest.raises(RuapError, match=f"cannot see {tmp_path}; mount it"):
        worker.check_environment()
    with pytest.raises(RuapError, match=r"cannot see .*a\.mcap; mount it"):
        worker.compute_content_key([tmp_path / "a.mcap"])


@pytest.mark.parametrize(
    ("backend", "expected"),
    [("cpu", [0] * 10), ("auto", [0.25] * 4 + [0] * 2), ("tensorrt", [0.25] * 4)],
)
def test_plan_actors_shares_each_gpu_and_uses_other_nodes_cpus(backend, expected):
    from ruap_ros.batch.ray_executor import plan_actors

    assert plan_actors([{"CPU": 2}, {"CPU": 8, "GPU": 1}], backend) == expected
