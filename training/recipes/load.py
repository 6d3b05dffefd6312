"""Reading a recipe, on top of the one that it extends."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ruap_ros.core.errors import RuapError, format_validation_error
from ruap_ros.core.yaml_file import read_yaml
from ruap_training.recipes.schema import Recipe

_RECIPE_DIRECTORY = Path(__file__).parent
_TEACHER_PATH_KEYS = ("readout", "onnx", "maps")
_Fields = dict[str, Any]


def load_recipe(name: str, **overrides: Any) -> Recipe:
    """Load the shipped recipe or the YAML file `name`, with the top-level keys `overrides`."""
    try:
        return Recipe.model_validate(_merge_fields(_read_fields(name, Path(), ()), overrides))
    except ValidationError as error:
        cause = format_validation_error(error)
        raise RuapError(f"recipe {name}: {cause}; see docs/training.md") from error


def fill_recipe_defaults(fields: _Fields) -> Recipe:
    """Validate the stored recipe `fields`, with each key that it lacks at its default."""
    return Recipe.model_validate(_merge_fields(_read_fields("default", Path(), ()), fields))


def _read_fields(name: str, directory: Path, extending_paths: tuple[Path, ...]) -> _Fields:
    """Read the recipe `name`, shipped or relative to `directory`, over the one that it extends."""
    path = _RECIPE_DIRECTORY / f"{name}.yaml"
    if not path.is_file():
        path = directory / Path(name).expanduser()
    if not path.is_file():
        names = ", ".join(sorted(one.stem for one in _RECIPE_DIRECTORY.glob("*.yaml")))
        raise RuapError(f"no recipe {name!r}; give a YAML file, or one of {names}")
    if path.resolve() in extending_paths:
        raise RuapError(f"recipe {path} extends itself; change its `extends`")
    fields = read_yaml(path)
    if path == _RECIPE_DIRECTORY / "default.yaml":
        return fields
    _resolve_paths(fields, path.parent)
    base_name = str(fields.pop("extends", "default"))
    base = _read_fields(base_name, path.parent, (*extending_paths, path.resolve()))
    return _merge_fields(base, fields)


def _resolve_paths(fields: _Fields, directory: Path) -> None:
    """Make each path in `fields` absolute, in place, if it exists relative to `directory`."""
    entries = [(fields, "layout")]
    if isinstance(teachers := fields.get("teachers"), list):
        sections = (teacher for teacher in teachers if isinstance(teacher, dict))
        entries += [(section, key) for section in sections for key in _TEACHER_PATH_KEYS]
    for section, key in entries:
        if isinstance(value := section.get(key), str):
            path = directory / Path(value).expanduser()
            if path.is_dir() if key == "maps" else path.is_file():
                section[key] = str(path.resolve())


def _merge_fields(base: _Fields, overrides: _Fields) -> _Fields:
    merged = dict(base)
    for key, value in overrides.items():
        is_section = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge_fields(base[key], value) if is_section else value
    return merged
