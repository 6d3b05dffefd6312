"""Reading users' YAML files, with size and depth limits that are checked before loading."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from ruap_ros.core.errors import RuapError, to_single_line
from ruap_ros.core.files import read_limited_bytes
from ruap_ros.core.ruamel_adapter import NestingError, parse_yaml_events

MAX_YAML_BYTES = 2**20
MAX_YAML_DEPTH = 32


@dataclass
class _OpenCollection:
    anchor: str | None
    start_size: int
    max_depth: int


def read_yaml(path: Path, *, allow_duplicate_keys: bool = False) -> dict[str, Any]:
    """Load the mapping in the YAML file at `path`.

    Raises:
        RuapError: The file is unreadable, over a limit, or not a mapping; or it has a duplicate
            key, unless `allow_duplicate_keys`.
    """
    loader = YAML(typ="safe", pure=True)
    loader.allow_duplicate_keys = allow_duplicate_keys
    try:
        data = read_limited_bytes(path, MAX_YAML_BYTES)
        _check_expanded_size(parse_yaml_events(data, MAX_YAML_DEPTH))
        fields = loader.load(data) or {}
    except (OSError, YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise RuapError(
            f"cannot read {path} as YAML ({to_single_line(error)}); correct it"
        ) from error
    if not isinstance(fields, dict):
        raise RuapError(f"{path} is not made of `key: value` pairs; correct it")
    return fields


def _check_expanded_size(parser_events: Iterable[Any]) -> None:
    """Raise ValueError if the document, with its aliases expanded, is over a limit."""
    size = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # The size and the depth of each anchor.
    stack: list[_OpenCollection] = []
    for event in parser_events:
        depth = len(stack)
        if isinstance(event, events.CollectionStartEvent):
            size += 1
            depth += 1
            stack.append(_OpenCollection(event.anchor, size, depth))
            # An alias to a collection that is still open would expand without end.
            anchors[event.anchor] = (MAX_YAML_BYTES, 0)
        elif isinstance(event, events.CollectionEndEvent):
            collection = stack.pop()
            depth = collection.max_depth
            anchors[collection.anchor] = (size - collection.start_size + 1, depth - len(stack))
        elif isinstance(event, events.ScalarEvent):
            anchors[event.anchor] = (len(event.value) + 1, 0)
            size += len(event.value) + 1
        elif isinstance(event, events.AliasEvent):
            alias_size, alias_depth = anchors.get(event.anchor, (0, 0))
            size += alias_size
            depth += alias_depth
        if stack:
            stack[-1].max_depth = max(stack[-1].max_depth, depth)
        if depth > MAX_YAML_DEPTH:
            raise NestingError(MAX_YAML_DEPTH)
        if size > MAX_YAML_BYTES:
            raise ValueError(f"its aliases expand over the limit of {MAX_YAML_BYTES >> 20} MiB")
