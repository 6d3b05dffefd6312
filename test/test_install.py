"""Tests of the interpreter search, the package definition and the lock file."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SUPPORTED_VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14")


@pytest.fixture
def setup_arguments(monkeypatch):
    """Return the keyword arguments that setup.py passes to setuptools."""
    monkeypatch.chdir(ROOT)
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path("setup.py")
    return setup.call_args.kwargs


@pytest.fixture
def bin_directory(tmp_path):
    """Return a directory for PATH that has the shell utilities and no Python."""
    for name in ("cat", "dirname"):
        (tmp_path / name).symlink_to(shutil.which(name))
    return tmp_path


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_interpreter(path, version_info):
    """Write an interpreter that reports `version_info`, and `path` as its executable."""
    prelude = (
        f"import sys; sys.version_info = {version_info}; sys.executable = '{path}';"
        "sys.modules['ensurepip'] = sys"
    )
    write_script(path, f'exec {sys.executable} -S -c "{prelude}; $2"')


def run_find_python(bin_directory, **environment):
    return subprocess.run(
        [ROOT / "scripts/find_python"],
        env={"PATH": str(bin_directory), **environment},
        capture_output=True,
        text=True,
    )


def select_requirements(lines, python_version, machine):
    environment = {
        "python_version": python_version,
        "python_full_version": f"{python_version}.0",
        "platform_machine": machine,
    }
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    return [item for item in requirements if not item.marker or item.marker.evaluate(environment)]


@pytest.mark.parametrize("minor_version", [10, 14])
def test_find_python_skips_an_unsupported_python3(bin_directory, minor_version):
    expected = bin_directory / f"python3.{minor_version}"
    write_interpreter(bin_directory / "python3", (3, 15))
    write_interpreter(expected, (3, minor_version))
    assert run_find_python(bin_directory).stdout == f"{expected}\n"


def test_find_python_installs_the_preferred_version_with_uv(bin_directory):
    installed = bin_directory / "managed"
    write_interpreter(installed, (3, 14))
    write_script(bin_directory / "uv", f'[ "$4" = 3.14 ] && [ "$2" = install ] || echo {installed}')
    assert run_find_python(bin_directory).stdout == f"{installed}\n"


def test_find_python_names_the_supported_versions_in_one_line(bin_directory):
    write_interpreter(bin_directory / "python3", (3, 15))
    completed = run_find_python(bin_directory)
    (line,) = completed.stderr.splitlines()
    assert completed.returncode == 1
    assert "Python 3.10 to 3.14" in line
    assert "uv python install 3.14" in line


@pytest.mark.skipif(not os.path.exists("/usr/bin/python3"), reason="there is no system Python")
def test_find_python_takes_the_system_python_beside_a_sourced_ros(bin_directory):
    write_interpreter(bin_directory / "python3.14", (3, 14))
    (bin_directory / "rclpy").mkdir()
    (bin_directory / "rclpy/node.py").touch()
    completed = run_find_python(bin_directory, ROS_DISTRO="jazzy", PYTHONPATH=str(bin_directory))
    assert completed.stdout == "/usr/bin/python3\n"


def test_python_requires_admits_exactly_the_supported_versions(setup_arguments):
    specifier = SpecifierSet(setup_arguments["python_requires"])
    assert tuple(specifier.filter(["3.9", *SUPPORTED_VERSIONS, "3.15"])) == SUPPORTED_VERSIONS
    assert (ROOT / ".python-version").read_text().strip() == SUPPORTED_VERSIONS[-1]


def test_package_xml_has_the_version_of_setup_py(setup_arguments):
    assert f"<version>{setup_arguments['version']}</version>" in (ROOT / "package.xml").read_text()


def test_ros_extra_is_empty_on_arm(setup_arguments):
    requirements = setup_arguments["extras_require"]["ros"]
    assert select_requirements(requirements, "3.14", "aarch64") == []
    assert len(select_requirements(requirements, "3.14", "x86_64")) == len(requirements)


@pytest.mark.parametrize(
    ("package", "directory"), [("ruap_ros", "ruap_ros"), ("ruap_training", "training")]
)
def test_package_data_covers_every_data_file(setup_arguments, package, directory):
    root = ROOT / directory
    patterns = setup_arguments["package_data"][package]
    packaged = {path for pattern in patterns for path in root.glob(pattern)}
    data_files = {path for path in root.rglob("*.*") if path.suffix not in (".py", ".pyc")}
    assert data_files - packaged == set()


@pytest.mark.parametrize("python_version", SUPPORTED_VERSIONS)
def test_lock_file_pins_every_requirement_of_make_test(setup_arguments, python_version):
    lock_text = (ROOT / "requirements-lock.txt").read_text()
    assert not re.search(r"://|^-", lock_text, re.MULTILINE), "the lock file names an index"
    pinned_versions = {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in select_requirements(lock_text.splitlines(), python_version, "x86_64")
    }
    lines = list(setup_arguments["install_requires"])
    for extra in ("ros", "train", "test"):
        lines += setup_arguments["extras_require"][extra]
    for requirement in select_requirements(lines, python_version, "x86_64"):
        version = pinned_versions.get(canonicalize_name(requirement.name))
        assert version, f"{requirement} is not pinned; run `make lock`"
        assert version in requirement.specifier, f"{requirement} excludes {version}"
