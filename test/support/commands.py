"""Run `ruap` commands, in this process or in a child process."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

from ruap_ros.cli.main import run_command

CLI_COMMAND = [sys.executable, "-m", "ruap_ros"]
# These install signal handlers, initialize rclpy or set the CPU affinity of their process.
_SUBPROCESS_COMMANDS = {"bench", "demo", "launch-plan", "node", "play"}


def _run_in_process(arguments, cwd):
    stdout = io.StringIO()
    stderr = io.StringIO()
    previous_directory = os.getcwd()
    os.chdir(cwd or previous_directory)
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr):
            exit_status = run_command(arguments)
    finally:
        os.chdir(previous_directory)
    return subprocess.CompletedProcess(arguments, exit_status, stdout.getvalue(), stderr.getvalue())


def run_cli_unchecked(*arguments, cwd=None, in_process=True, **subprocess_options):
    """Run a command and return its `CompletedProcess`, whatever its exit status.

    The command runs in a child process if `in_process` is False, if it is one of
    `_SUBPROCESS_COMMANDS`, or if `subprocess_options` such as `env` are given.
    """
    arguments = [str(argument) for argument in arguments]
    if in_process and not subprocess_options and _SUBPROCESS_COMMANDS.isdisjoint(arguments[:1]):
        return _run_in_process(arguments, cwd)
    return subprocess.run(
        [*CLI_COMMAND, *arguments],
        capture_output=True,
        text=True,
        timeout=600,
        cwd=cwd,
        **subprocess_options,
    )


def run_cli(*arguments, **options):
    """Run a command, assert that it succeeds, and return its `CompletedProcess`."""
    process = run_cli_unchecked(*arguments, **options)
    assert process.returncode == 0, process.stderr
    return process


def run_cli_expecting_error(*arguments, **options):
    """Run a command, assert that it fails with a one-line error, and return that line."""
    process = run_cli_unchecked(*arguments, **options)
    assert process.returncode != 0
    assert "Traceback" not in process.stderr, process.stderr
    error_lines = [line for line in process.stderr.splitlines() if line.startswith("error: ")]
    assert len(error_lines) == 1, process.stderr
    assert process.stderr.endswith(f"{error_lines[0]}\n")
    return error_lines[0]


def run_evaluation(source, out, *options):
    """Run `ruap evaluate` on `source` into `out`, and return its metrics.json."""
    run_cli("evaluate", source, "--out", out, *options)
    return json.loads((out / "metrics.json").read_text())


def read_results(directory):
    """Return the lines of `directory`/results.jsonl as dicts."""
    return [json.loads(line) for line in (directory / "results.jsonl").read_text().splitlines()]
