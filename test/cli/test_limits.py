"""Input past a limit, a full disk and signals, through the commands."""

import json
import resource
import shutil
import signal
import struct
import subprocess
import time
import zlib
from functools import partial

import numpy as np
import pytest
from support.commands import CLI_COMMAND, read_results, run_cli, run_cli_expecting_error
from support.files import (
    make_camera_messages,
    make_image_message,
    render_drive,
    write_bag,
    write_image,
    write_video,
)

from ruap_ros.model.bundle import SHIPPED_DIRECTORY

(RGB,) = render_drive(1)


def limit_memory_and_cpu():
    """Allow far less memory than any of these inputs states, and 20 seconds."""
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def write_sparse_file(path, prefix=b""):
    with path.open("wb") as file:
        file.write(prefix)
        file.truncate(2**33)
    return path


def write_oversized_png(directory):
    path = write_image(directory / "a.png", RGB)
    data = bytearray(path.read_bytes())
    struct.pack_into(">II", data, 16, 40000, 40000)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    path.write_bytes(data)
    return [path]


def write_oversized_message(directory):
    message = make_image_message(RGB)
    message.width = message.height = 50000
    return [write_bag(directory / "bag", {"/image": [message]})]


def write_oversized_video(directory):
    path = directory / "a.avi"
    path.write_bytes(b"YUV4MPEG2 W16000 H16000 F30:1 C444\nFRAME\n" + bytes(100))
    return [path]


def write_oversized_bundle(directory):
    bundle = shutil.copytree(SHIPPED_DIRECTORY / "default", directory / "model")
    write_sparse_file(bundle / "model.onnx")
    return [write_image(directory / "a.png", RGB), "--model", bundle]


OVERSIZED_INPUTS = {
    "a PNG's header": write_oversized_png,
    "a message's header": write_oversized_message,
    "a video's header": write_oversized_video,
    "an image file": lambda directory: [write_sparse_file(directory / "a.jpg")],
    "a table": lambda directory: [write_sparse_file(directory / "fixations.csv")],
    "an MCAP record": lambda directory: [
        write_sparse_file(directory / "a.mcap", b"\x89MCAP0\r\n\x01" + b"\x7f" * 8)
    ],
    "a ROS 1 record": lambda directory: [
        write_sparse_file(directory / "a.bag", b"#ROSBAG V2.0\n" + b"\xff" * 4)
    ],
    "a bundle": write_oversized_bundle,
    "an endless camera file": lambda directory: [directory, "--camera", "/dev/zero"],
}


@pytest.mark.slow
@pytest.mark.parametrize("case", OVERSIZED_INPUTS)
def test_predict_rejects_oversized_input_with_little_memory(tmp_path, case):
    source = OVERSIZED_INPUTS[case](tmp_path)
    arguments = ("predict", *source, "--out", tmp_path / "out", "--backend=cpu")
    assert "over the limit" in run_cli_expecting_error(*arguments, preexec_fn=limit_memory_and_cpu)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--video", "--bag"]])
def test_full_disk_keeps_earlier_results_and_same_command_finishes(tmp_path, options):
    noise = np.random.default_rng(0).integers(60, size=RGB.shape, dtype=np.uint8)
    frames = [rgb // 2 + noise for rgb in render_drive(12)]
    bag = write_bag(tmp_path / "bag", {"/image": make_camera_messages(frames)})
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    (output_directory / "results.jsonl").write_text("earlier")
    arguments = ("predict", bag, "--out", output_directory, "--overwrite", *options)
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "free space" in run_cli_expecting_error(*arguments, preexec_fn=limit_file_size)
    visible = [(path.name, path.read_text()) for path in output_directory.glob("[!.]*")]
    assert visible == [("results.jsonl", "earlier")]
    run_cli(*arguments)
    assert len(read_results(output_directory)) == 12


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interrupted_predict_leaves_no_partial_results(tmp_path, signal_number):
    video = write_video(tmp_path / "a.mp4", render_drive(2, (64, 48)) * 500)
    output_directory = tmp_path / "out"
    command = [*CLI_COMMAND, "predict", video, "--out", output_directory, "--video", "--bag"]
    # A test run in the background would pass on that SIGINT is ignored.
    reset_handler = partial(signal.signal, signal_number, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=reset_handler
    ) as process:
        while not any(output_directory.glob(".ruap-shards/predict/.partial-*/heatmaps/*")):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode != 0
    assert not any(output_directory.iterdir())


ALIAS_BOMB = "a0: &a0 [" + "x, " * 9 + "]\n"
ALIAS_BOMB += "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
INVALID_YAML = {
    "nested over the limit": "seed: " + "[" * 2000 + "]" * 2000,
    "expand over the limit": ALIAS_BOMB + "extends: *a11",
    "aliases expand": "seed: &a [*a]",
    "month": "seed: 2024-13-45",
    "cannot read": "seed: !!int many",
    "over the limit of 1 MiB": "#" * (2**20 + 1),
}


@pytest.mark.parametrize("expected_message", INVALID_YAML)
def test_invalid_yaml_is_rejected_as_recipe_and_as_camera_file(tmp_path, expected_message):
    path = tmp_path / "a.yaml"
    path.write_text(INVALID_YAML[expected_message])
    for arguments in (
        ("train", "attention", tmp_path, "--out", tmp_path, "--recipe", path),
        ("predict", tmp_path, "--out", tmp_path, "--camera", path),
    ):
        assert expected_message in run_cli_expecting_error(*arguments)


@pytest.mark.slow
def test_manifest_with_oversized_network_is_rejected(tmp_path):
    bundle = shutil.copytree(SHIPPED_DIRECTORY / "default", tmp_path / "model")
    fields = json.loads((bundle / "model.json").read_text())
    fields["architecture"]["attention"]["decoder"] = [9000, 9000, 9000]
    (bundle / "model.json").write_text(json.dumps(fields))
    arguments = ("train", "attention", tmp_path, "--out", tmp_path / "out", "--init", tmp_path)
    assert "decoder.0" in run_cli_expecting_error(*arguments, preexec_fn=limit_memory_and_cpu)
