"""XML label files: Pascal VOC, which is labelImg's default, and CVAT for images."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import read_limited_bytes
from ruap_ros.core.frame import Recording
from ruap_ros.core.limits import MAX_BYTES
from ruap_ros.sources.datasets.box_labels import (
    ImageBoxes,
    build_box_recording,
    drop_unlabeled_splits,
    merge_image_boxes,
    parse_corners,
)
from ruap_ros.sources.datasets.coco import ImageIndex
from ruap_ros.sources.datasets.csv_table import parse_number
from ruap_ros.sources.datasets.example import Box
from ruap_ros.sources.datasets.label_files import list_files, match_by_stem, read_file_start
from ruap_ros.sources.datasets.scale import parse_stated_size
from ruap_ros.sources.images import is_image

_ROOT_TAG = re.compile(rb"<([A-Za-z]+)[\s>]")
_STATE_ATTRIBUTES = ("color", "colour", "state")


def open_voc(directory: Path, candidates: Sequence[Path]) -> list[Recording]:
    """Open the Pascal VOC files among `candidates`. An image with no file is unlabeled."""
    label_files = [path for path in candidates if _has_root_tag(path, b"annotation")]
    if not label_files:
        return []
    images = filter(is_image, list_files(directory))
    matches = match_by_stem(
        {path: path.relative_to(directory) for path in images},
        {path: path.relative_to(directory) for path in label_files},
    )
    labels = {image: _read_voc_boxes(path) for image, path in matches.items()}
    return build_box_recording(directory, drop_unlabeled_splits(labels), label_files)


def open_cvat(directory: Path, candidates: Sequence[Path]) -> list[Recording]:
    """Open the "CVAT for images" files among `candidates`."""
    label_files = [path for path in candidates if _has_root_tag(path, b"annotations")]
    if not label_files or not (index := ImageIndex(directory)).paths_by_name:
        return []
    entries = (entry for path in label_files for entry in _read_cvat_boxes(path, index))
    labels = drop_unlabeled_splits(merge_image_boxes(entries))
    return build_box_recording(directory, labels, label_files)


def _has_root_tag(path: Path, tag: bytes) -> bool:
    match = path.suffix.lower() == ".xml" and _ROOT_TAG.search(read_file_start(path))
    return bool(match and match[1] == tag)


def _parse_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_limited_bytes(path, MAX_BYTES))
    except ElementTree.ParseError as error:
        raise SourceError(f"{path} is not valid XML ({error}); export it again") from error


def _get_class_name(label: str, attributes: dict[str, str]) -> str:
    """Append a traffic light's color, which CVAT stores as an attribute, to `label`."""
    states = [value for name, value in attributes.items() if name.lower() in _STATE_ATTRIBUTES]
    return " ".join([label, *states]) if "light" in label.lower() else label


def _read_voc_boxes(path: Path) -> ImageBoxes:
    root = _parse_xml(path)
    size_cells = [root.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
    entry = ImageBoxes(path, parse_stated_size(size_cells, str(path)))
    for position, element in enumerate(root.iterfind("object"), 1):
        cells = [element.findtext(f"bndbox/{tag}", "") for tag in ("xmin", "ymin", "xmax", "ymax")]
        attributes = {
            attribute.findtext("name", ""): attribute.findtext("value", "")
            for attribute in element.iterfind("attributes/attribute")
        }
        class_name = _get_class_name(element.findtext("name", ""), attributes)
        entry.boxes.append(Box(class_name, parse_corners(cells, f"{path}, object {position}")))
    return entry


def _read_cvat_boxes(path: Path, index: ImageIndex) -> Iterator[tuple[Path, ImageBoxes]]:
    for image in _parse_xml(path).iterfind("image"):
        name = image.get("name", "")
        location = f"{path}, image {name}"
        size = parse_stated_size([image.get("width", ""), image.get("height", "")], location)
        shapes = [shape for shape in image if shape.tag in ("box", "polygon", "mask")]
        boxes = [_convert_cvat_shape(shape, location) for shape in shapes]
        file_name = f"{image.get('subset', '')}/{name}".lstrip("/")
        yield index.find_image(file_name, path), ImageBoxes(path, size, boxes=boxes)


def _convert_cvat_shape(shape: ElementTree.Element, location: str) -> Box:
    attributes = {item.get("name", ""): item.text or "" for item in shape.iterfind("attribute")}
    class_name = _get_class_name(shape.get("label", ""), attributes)
    if shape.tag == "box":
        cells = [shape.get(name, "") for name in ("xtl", "ytl", "xbr", "ybr")]
        return Box(class_name, parse_corners(cells, location))
    if shape.tag == "mask":
        left, top, width, height = (
            parse_number(shape.get(name, ""), location)
            for name in ("left", "top", "width", "height")
        )
        return Box(class_name, [left, top, left + width, top + height])
    polygon = [parse_number(text, location) for text in re.split("[,;]", shape.get("points", ""))]
    points = np.reshape(polygon, (-1, 2))
    return Box(class_name, [*points.min(0), *points.max(0)], [polygon])
