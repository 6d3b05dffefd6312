import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from ruap_ros import Predictor
from ruap_ros.node.middleware import isolate_discovery
from ruap_ros.sources.synthetic import Scene, render_scene

TEST_DIRECTORY = Path(__file__).parent
# Humble's pytest has no `pythonpath` option, and the tests import `support`.
sys.path.insert(0, str(TEST_DIRECTORY))

# Before anything can start ROS: this machine only, in a domain of the suite's own.
isolate_discovery()
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# `colcon test` on a vehicle has only the base install, so the tests that need [train] are ignored.
_TRAINING_TESTS = ("cli/test_train", "cli/test_evaluate", "cli/test_benchmark", "test_shipped")
_TRAINING_IMPORT = re.compile(
    r"^(from|import) (torch|onnx|ruap_training|ruap_ros\.model\.network)\b", re.MULTILINE
)
collect_ignore = []
if not find_spec("torch"):
    for path in sorted(TEST_DIRECTORY.rglob("test_*.py")):
        name = path.relative_to(TEST_DIRECTORY).as_posix()
        if name.startswith(_TRAINING_TESTS) or _TRAINING_IMPORT.search(path.read_text()):
            collect_ignore.append(name)


def pytest_report_header():
    return [f"ignored without [train]: {', '.join(collect_ignore)}"] if collect_ignore else []


@pytest.fixture(scope="session")
def data():
    directory = Path(os.environ.get("RUAP_DATA", ""))
    if not (directory / "driver_gaze").is_dir():
        pytest.skip("RUAP_DATA does not name the directory of real data")
    return directory.resolve()


@pytest.fixture(scope="session")
def predictor():
    return Predictor(backend="cpu", threads=1)


@pytest.fixture(scope="session")
def medirl():
    return Predictor("medirl", "cpu", threads=1)


@pytest.fixture(autouse=True)
def reset_shared_predictors(request):
    """Keep one test's streams from reaching the next."""
    for name in {"predictor", "medirl"}.intersection(request.fixturenames):
        request.getfixturevalue(name).reset()


@pytest.fixture(scope="session")
def street():
    rgb = render_scene(Scene(seed=5, car=11, light="red"), (640, 360))
    rgb.flags.writeable = False
    return rgb
