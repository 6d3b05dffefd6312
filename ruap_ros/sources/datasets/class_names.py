"""Mapping the class names of detection datasets to this package's classes."""

import re
import unicodedata
from collections.abc import Collection

CROWD_PREFIX = "crowd_"
"""Marks an ignore region: a crowd, or an object that may be of the class after the prefix."""

_SYNONYMS = {
    "person": "pedestrian people ped human adult child man woman walker",
    "rider": "cyclist biker bicyclist motorcyclist",
    "vehicle": "car truck bus van lorry",
    "light": "traffic_light traffic_signal stop_light",
    "sign": "traffic_sign road_sign",
    "stop_sign": "stop sign_stop traffic_sign_stop",
}
_CLASSES = {
    name.replace("_", ""): class_name
    for class_name, synonyms in _SYNONYMS.items()
    for name in (class_name, *synonyms.split())
}
_COLORS = {"red": "red", "yellow": "yellow", "amber": "yellow", "green": "green"}
_PHASES = {"stop": "red", "warning": "yellow", "go": "green"}
"""The colors' names in datasets that have a class `go`."""
_LIGHT_WORDS = re.compile("traffic|lights?|signals?|lamps?|^tl|tl$")
_TRAFFIC_LIGHT = re.compile(r"traffic ?(light|signal)|\b(tl|signal)\b|arrow (light|lamp)")
_NOT_A_PERSON = {"crossing", "crosswalk", "sign", "lane", "area", "zone"}


def map_class_names(names: Collection[str]) -> dict[str, str | None]:
    """Return the class for each of a dataset's `names`, or None for background.

    A class is one of the detector's, or `light` or `sign` where the name gives no color or type.
    It may start with CROWD_PREFIX. `stop` is a red light if `names` has `go`, else a stop sign.
    """
    has_phases = any(_split_words(name)[:1] == ["go"] for name in names)
    colors = _COLORS | _PHASES if has_phases else _COLORS
    return {name: _map_class_name(_split_words(name), colors) for name in names}


def to_ignore_region(class_name: str) -> str:
    """Return `class_name` with CROWD_PREFIX, once."""
    return CROWD_PREFIX + class_name.removeprefix(CROWD_PREFIX)


def _split_words(name: str) -> list[str]:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", unicodedata.normalize("NFKC", name))
    return [word.lower() for word in words]


def _map_class_name(words: list[str], colors: dict[str, str]) -> str | None:
    if words[:1] == ["crowd"]:
        class_name = _map_class_name(words[1:] or ["person"], colors)
        return class_name and to_ignore_region(class_name)
    joined = "".join(words)
    color_name = _LIGHT_WORDS.sub("", joined)
    if color_name in colors:
        return f"{colors[color_name]}_light"
    if class_name := _find_class(joined):
        return class_name
    word_classes = set(map(_find_class, words))
    is_light = bool(_TRAFFIC_LIGHT.search(" ".join(words)))
    if "vehicle" in word_classes and not (is_light or "light" in word_classes):
        return to_ignore_region("vehicle") if _find_class(words[-1]) == "vehicle" else None
    for name, color in colors.items():
        # A qualified color, such as an arrow or a pedestrian signal, may not apply to this lane.
        if "sign" not in words and (name in words or _has_direction(color_name, name)):
            return to_ignore_region(f"{color}_light")
    if is_light:
        return None if "off" in words else to_ignore_region("light")
    if word_classes & {"person", "rider"} and _NOT_A_PERSON.isdisjoint(words):
        return to_ignore_region("person")
    return None


def _find_class(name: str) -> str | None:
    return _CLASSES.get(name) or _CLASSES.get(name.removesuffix("s"))


def _has_direction(name: str, color: str) -> bool:
    direction = "(left|right|straight|forward|up|turn|arrow|circle|round|yellow)"
    return bool(re.fullmatch(f"{direction}*{color}{direction}*", name))
