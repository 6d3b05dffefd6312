"""COCO JSON files, as CVAT, Label Studio, FiftyOne, Roboflow and `ruap export` write them."""

import codecs
import mmap
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import read_limited_bytes
from ruap_ros.core.frame import Recording
from ruap_ros.core.limits import MAX_BYTES
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.datasets.box_labels import (
    UNLABELED_SPLIT,
    ImageBoxes,
    build_box_recording,
    merge_image_boxes,
)
from ruap_ros.sources.datasets.class_names import CROWD_PREFIX
from ruap_ros.sources.datasets.example import Box
from ruap_ros.sources.datasets.label_files import (
    list_files,
    normalize_file_name,
    normalize_split_name,
)
from ruap_ros.sources.images import is_image

_CONVENTIONAL_NAME = re.compile("annotations|coco|instances", re.IGNORECASE)


class _Model(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Image(_Model):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(_Model):
    id: str
    name: str


class _Annotation(_Model):
    image_id: str
    category_id: str
    bbox: list[float] | None = None
    segmentation: list[list[float]] | list[float] | dict[str, Any] | None = None
    iscrowd: bool | None = None


class _Dataset(_Model):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


class ImageIndex:
    """Resolves the file names in a label file to the images under a directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in filter(is_image, list_files(directory)):
            self.paths_by_name[normalize_file_name(path.name)].append(path)
        parents = {path.parent for paths in self.paths_by_name.values() for path in paths}
        self._subsets = {parent: self._get_directory_names(parent) for parent in parents}
        self._subset_names = set[str]().union(*self._subsets.values())

    def find_image(self, file_name: str, label_file: Path) -> Path:
        """Return the image that `file_name` in `label_file` means. It may not exist.

        `instances_Train.json` refers to images under a directory `Train`, if there is one.
        """
        name = PurePosixPath(normalize_file_name(file_name).replace("\\", "/"))
        paths = self.paths_by_name.get(name.name) or self.paths_by_name.get(unquote(name.name), [])
        subset = self._find_subset(label_file)
        subset_paths = [path for path in paths if subset in self._subsets[path.parent]]
        if subset and (subset_paths or len(name.parts) == 1):
            paths = subset_paths
        if not paths:
            return self._directory / (subset or "") / name.name
        if self._directory / name in paths:
            return self._directory / name
        scores = [_count_common_suffix(path.parts, name.parts) for path in paths]
        best = [path for path, score in zip(paths, scores, strict=True) if score == max(scores)]
        if len(best) > 1:
            raise SourceError(
                f"{label_file}: {file_name} may be {best[0]} or {best[1]}; "
                "include the directory in the file name"
            )
        return best[0]

    def _get_directory_names(self, directory: Path) -> set[str]:
        return set(map(normalize_split_name, directory.relative_to(self._directory).parts))

    def _find_subset(self, label_file: Path) -> str | None:
        parts = re.split("([_-])", label_file.stem)
        suffixes = (normalize_split_name("".join(parts[start:])) for start in range(len(parts)))
        return next((suffix for suffix in suffixes if suffix in self._subset_names), None)


def open_coco(directory: Path, candidates: Sequence[Path]) -> list[Recording]:
    """Open the COCO files among `candidates`, whose images are under `directory`."""
    label_files = list(filter(_is_coco_file, candidates))
    if not label_files or not (index := ImageIndex(directory)).paths_by_name:
        return []
    labels = merge_image_boxes(entry for path in label_files for entry in _read_boxes(path, index))
    return build_box_recording(directory, labels, label_files)


def _count_common_suffix(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = zip(reversed(first), reversed(second), strict=False)
    matches = [first_part == second_part for first_part, second_part in pairs]
    return [*matches, False].index(False)


def _is_coco_file(path: Path) -> bool:
    """A conventional name counts only for a file that is unreadable, so that it is reported."""
    if path.suffix.lower() != ".json" or not path.stat().st_size:
        return False
    if path.stat().st_size > MAX_BYTES:
        return bool(_CONVENTIONAL_NAME.search(path.name))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data.find(b'"file_name"') >= 0 and data.find(b'"images"') >= 0:
            return data.find(b'"caption"') < 0 or data.find(b'"categories"') >= 0
        is_complete = data[-64:].rstrip().endswith((b"}", b"]"))
    return not is_complete and bool(_CONVENTIONAL_NAME.search(path.name))


def _parse_dataset(path: Path) -> _Dataset:
    data = read_limited_bytes(path, MAX_BYTES).removeprefix(codecs.BOM_UTF8)
    try:
        return _Dataset.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"][:4])) or "the file"
        raise SourceError(
            f"{path} is not valid COCO ({location}: {first['msg']}); correct it, or export it again"
        ) from error


def _read_boxes(path: Path, index: ImageIndex) -> Iterator[tuple[Path, ImageBoxes]]:
    dataset = _parse_dataset(path)
    if not dataset.annotations:
        record_skipped_item(UNLABELED_SPLIT, str(path), len(dataset.images))
        return
    names = {category.id: category.name for category in dataset.categories}
    declared_names = frozenset(names.values())
    entries = {}
    for image in dataset.images:
        if image.id in entries:
            raise SourceError(f"{path}: two images have the id {image.id}; make the ids unique")
        size = (image.width, image.height) if image.width and image.height else None
        entries[image.id] = ImageBoxes(path, size, declared_names)
    incomplete_ids = set()
    for position, annotation in enumerate(dataset.annotations):
        location = f"{path}, annotations.{position}"
        if annotation.image_id not in entries or annotation.category_id not in names:
            raise SourceError(
                f"{location}: image_id {annotation.image_id} or category_id "
                f"{annotation.category_id} is not listed; correct it, or export the file again"
            )
        if box := _convert_annotation(annotation, names[annotation.category_id], location):
            entries[annotation.image_id].boxes.append(box)
        else:
            record_skipped_item("labels of images with an object that has no box", location)
            incomplete_ids.add(annotation.image_id)
    for image in dataset.images:
        if image.id not in incomplete_ids:
            yield index.find_image(image.file_name, path), entries[image.id]


def _convert_annotation(annotation: _Annotation, name: str, location: str) -> Box | None:
    """Return None if `annotation` has neither a box nor a polygon."""
    segmentation = annotation.segmentation if isinstance(annotation.segmentation, list) else []
    polygons = [
        polygon
        for polygon in segmentation
        if isinstance(polygon, list) and len(polygon) >= 6 and len(polygon) % 2 == 0
    ]
    class_name = CROWD_PREFIX + name if annotation.iscrowd else name
    if annotation.bbox:
        if len(annotation.bbox) != 4 or min(annotation.bbox[2:]) < 0:
            raise SourceError(f"{location}: bbox is {annotation.bbox}; give x, y, width and height")
        x, y, width, height = annotation.bbox
        return Box(class_name, [x, y, x + width, y + height], polygons)
    if not polygons:
        return None
    points = np.concatenate(polygons).reshape(-1, 2)
    return Box(class_name, [*points.min(0), *points.max(0)], polygons)
