"""YOLO label files, as CVAT, Label Studio, FiftyOne, Roboflow and labelImg write them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import Recording
from ruap_ros.core.yaml_file import read_yaml
from ruap_ros.sources.datasets.box_labels import (
    ImageBoxes,
    build_box_recording,
    drop_unlabeled_splits,
)
from ruap_ros.sources.datasets.csv_table import parse_number
from ruap_ros.sources.datasets.example import Box
from ruap_ros.sources.datasets.label_files import (
    list_files,
    match_by_stem,
    read_file_start,
    read_lines,
)
from ruap_ros.sources.datasets.scale import MAX_NORMALIZED
from ruap_ros.sources.images import is_image

_CLASS_LIST_NAME = re.compile(
    r".*\.(names|labels)|(.*classes|class_?names|labels|names)\.txt", re.I
)
_METADATA_NAME = re.compile(
    r"obj\.data|notes\.json|(train|val|valid|test|images|readme.*)\.txt", re.I
)
_NAMES_KEY = re.compile(rb"(^|\r|\xbf|[{,] *)[\"']?names[\"']? *:", re.MULTILINE)


class _ClassList(NamedTuple):
    path: Path
    names: Mapping[int, str]
    has_keypoints: bool = False


def open_yolo(directory: Path, candidates: Sequence[Path]) -> list[Recording]:
    """Open the YOLO dataset under `directory`, if `candidates` has a list of class names.

    An image with no label file has no objects, unless no image in its directory has any.
    """
    class_files = [*filter(_is_dataset_yaml, candidates), *filter(_is_class_list, candidates)]
    if not class_files:
        return []
    files = list_files(directory)
    images = {path: path.relative_to(directory) for path in filter(is_image, files)}
    text_files = {
        path: path.relative_to(directory) for path in files if path.suffix.lower() == ".txt"
    }
    matches = match_by_stem(images, text_files)
    if not matches:
        return []
    default_classes = _read_class_list(class_files[0])
    # labelImg keeps a list, in an order of its own, in each directory of labels.
    local_classes = {path.parent: _read_class_list(path) for path in filter(_is_class_list, files)}
    labels = {}
    for image in images:
        label_file = matches.get(image)
        classes = local_classes.get((label_file or image).parent, default_classes)
        boxes = _read_boxes(label_file, classes) if label_file else []
        labels[image] = ImageBoxes(classes.path, (1, 1), frozenset(classes.names.values()), boxes)
    label_files = [
        *class_files,
        *(classes.path for classes in local_classes.values()),
        *matches.values(),
        *(path for path in candidates if _METADATA_NAME.fullmatch(path.name)),
    ]
    return build_box_recording(directory, drop_unlabeled_splits(labels), label_files)


def _is_dataset_yaml(path: Path) -> bool:
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    return is_yaml and bool(_NAMES_KEY.search(read_file_start(path)))


def _is_class_list(path: Path) -> bool:
    return bool(_CLASS_LIST_NAME.fullmatch(path.name))


def _read_class_list(path: Path) -> _ClassList:
    if _is_class_list(path):
        return _ClassList(path, dict(enumerate(filter(None, read_lines(path)))))
    fields = read_yaml(path)
    names = fields.get("names")
    pairs = enumerate(names) if isinstance(names, list) else None
    if isinstance(names, dict) and all(str(index).isdecimal() for index in names):
        pairs = names.items()  # type: ignore[assignment]
    if pairs is None:
        raise SourceError(f"{path}: names is {names!r:.60}; give a list, or `index: name` pairs")
    return _ClassList(path, {int(index): str(name) for index, name in pairs}, "kpt_shape" in fields)


def _read_boxes(path: Path, classes: _ClassList) -> list[Box]:
    return [
        _parse_box(line.split(), classes, f"{path}, line {line_number}")
        for line_number, line in enumerate(read_lines(path), 1)
        if line and not line.startswith("#")
    ]


def _parse_box(words: Sequence[str], classes: _ClassList, location: str) -> Box:
    """Parse a class index, then a box or a polygon, then any confidence and track id."""
    class_index, *values = (parse_number(word, location) for word in words)
    if class_index not in classes.names:
        raise SourceError(
            f"{location}: class {words[0]} is not among the {len(classes.names)} of "
            f"{classes.path}, which count from 0; correct one of them"
        )
    has_track_id = len(values) == 6 and words[-1].isdecimal() and values[-1] >= 1
    if classes.has_keypoints or has_track_id:
        values = values[:4]
    coordinates = values[: len(values) // 2 * 2]
    if len(coordinates) < 4 or np.abs(coordinates).max() > MAX_NORMALIZED:
        raise SourceError(
            f"{location}: {' '.join(words[1:7])!r} is not normalized x, y, width and height, nor a "
            "polygon; divide the coordinates by the image's size"
        )
    points = np.reshape(coordinates, (-1, 2))
    polygons = [coordinates] if len(points) > 2 else []
    if not polygons:
        center, size = points
        points = np.array([center - size / 2, center + size / 2])
    return Box(classes.names[int(class_index)], [*points.min(0), *points.max(0)], polygons)
