"""What a bundle records of the code and the recipe that trained it."""

import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

from ruap_ros.model.bundle import TrainingStep
from ruap_training.recipes.schema import Recipe

_CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[1]
_PATH_KEYS = {"layout", "readout", "onnx", "maps"}


def _read_commit() -> str | None:
    if not (_CHECKOUT_DIRECTORY / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    result = subprocess.run(command, cwd=_CHECKOUT_DIRECTORY, capture_output=True, text=True)
    return result.stdout.strip() or None


_COMMIT = _read_commit()
"""Read on import, since the checkout may change during a long run."""


def build_training_step(command: str, sources: tuple[str, ...], recipe: Recipe) -> TrainingStep:
    """Describe one run of `command` on `sources`. Paths in `recipe` are cut to their filenames."""
    settings = recipe.model_dump(mode="json")
    for section in (settings, *settings["teachers"]):
        for key in section.keys() & _PATH_KEYS:
            section[key] = section[key] and Path(section[key]).name
    return TrainingStep(
        command=command,
        sources=sources,
        version=None if _COMMIT else version("ruap_ros"),
        commit=_COMMIT,
        recipe=settings,
    )
