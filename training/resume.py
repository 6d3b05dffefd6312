"""Recognizing a run that was started before, by the meaning of its stored settings."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ruap_ros.core.spec import Spec
from ruap_training.recipes.load import fill_recipe_defaults
from ruap_training.recipes.schema import Recipe


class RunRecord(Spec):
    """The configuration of a run. Its checkpoints' filenames depend on `key`."""

    command: str
    key: str
    recipe: dict[str, Any]
    footage: str | None = None
    """A digest of the recordings, the initial bundle and the other inputs."""

    @classmethod
    def from_file(cls, path: Path) -> "RunRecord | None":
        """Read `path`. Return None if it is absent or holds no record."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def matches_config(self, command: str, input_digest: str, recipe: Recipe) -> bool:
        """Return True if the arguments are this run's. A missing recipe key has its default."""
        if self.command != command or self.footage != input_digest:
            return False
        try:
            return fill_recipe_defaults(self.recipe) == recipe
        except ValidationError:
            return False
