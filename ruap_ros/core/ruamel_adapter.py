"""The only module that uses the private API of ruamel.yaml."""

from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scanner import Scanner


class NestingError(ValueError):
    """A YAML document is nested deeper than `max_depth` levels."""

    def __init__(self, max_depth: int) -> None:
        super().__init__(f"it is nested over the limit of {max_depth} levels")


def parse_yaml_events(data: bytes, max_depth: int) -> Iterable[Any]:
    """Return the parser events of `data`. Raises NestingError past `max_depth` open brackets.

    The scanner's look-ahead takes time quadratic in the number of open brackets, before the
    parser emits any event, so the limit has to be enforced inside the scanner.
    """

    class DepthLimitedScanner(Scanner):
        def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
            if self.flow_level >= max_depth:
                raise NestingError(max_depth)
            super().fetch_flow_collection_start(*args, **kwargs)

    parser = YAML(typ="safe", pure=True)
    parser.Scanner = DepthLimitedScanner
    events: Iterable[Any] = parser.parse(data)
    return events
