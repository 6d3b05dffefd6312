"""Kill a command at a chosen point of its work, and compare output directories."""

import subprocess
import time

from support.commands import CLI_COMMAND


def read_directory_tree(directory):
    """Return the bytes of every file below `directory`, by its relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def kill_command_when(arguments, condition, delay_s):
    """Run `ruap` and send it SIGKILL `delay_s` after `condition()` holds.

    Return True if the command finished first.
    """
    command = [*CLI_COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not condition():
            time.sleep(0.005)
        time.sleep(delay_s)
        process.kill()
        assert process.wait() <= 0, process.stderr.read()
    return process.returncode == 0
