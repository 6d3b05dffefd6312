"""What all box formats share: merging, the scale check, class mapping and normalization."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import get_natural_sort_key
from ruap_ros.core.frame import Recording
from ruap_ros.core.skip_report import record_note, record_skipped_item
from ruap_ros.sources.datasets.class_names import CROWD_PREFIX, map_class_names
from ruap_ros.sources.datasets.csv_table import parse_number
from ruap_ros.sources.datasets.example import Annotation, Box, build_recording, create_image_example
from ruap_ros.sources.datasets.scale import (
    LabelExtent,
    Size,
    check_aspect_ratio,
    check_scale,
    read_image_size,
)
from ruap_ros.sources.images import list_images

MAX_OUTSIDE_BOX_FRACTION = 0.05
UNLABELED_SPLIT = "labels of images in a split that has no box"


@dataclass
class ImageBoxes:
    """The boxes of one image as a label file gives them, with its class names and coordinates."""

    label_file: Path
    size: Size | None = None
    """The image size that the file states."""
    declared_names: frozenset[str] = frozenset()
    """The class names that the file lists, if it has such a list."""
    boxes: list[Box] = field(default_factory=list)


def parse_corners(cells: Sequence[str], location: str) -> list[float]:
    """Parse left, top, right and bottom from `cells`."""
    corners = [parse_number(cell, location) for cell in cells]
    left, top, right, bottom = corners
    if right < left or bottom < top:
        raise SourceError(f"{location}: x1 and y1 are the far corner, not a width and a height")
    return corners


def merge_image_boxes(entries: Iterable[tuple[Path, ImageBoxes]]) -> dict[Path, ImageBoxes]:
    """Combine `entries` by image. Raises SourceError if two files label a class differently."""
    merged: dict[Path, ImageBoxes] = {}
    for image, entry in entries:
        first = merged.setdefault(image, entry)
        if first is entry:
            continue
        first_names, names = (
            labels.declared_names | {box.class_name for box in labels.boxes}
            for labels in (first, entry)
        )
        shared = first_names & names if entry.declared_names else first_names | names
        first_boxes, boxes = (
            sorted(
                (box.class_name, *box.corners) for box in labels.boxes if box.class_name in shared
            )
            for labels in (first, entry)
        )
        if first_boxes != boxes or first.size != entry.size:
            raise SourceError(
                f"{first.label_file} and {entry.label_file} label {image.name} differently; "
                "keep one of them"
            )
        first.boxes += [box for box in entry.boxes if box.class_name not in shared]
        first.declared_names |= entry.declared_names
    return merged


def normalize_annotation(annotation: Annotation, size: Size | None, rgb: Pixels) -> Annotation:
    """Divide the coordinates in `annotation` by `size`, or else by the size of `rgb`."""

    def normalize_points(values: Sequence[float]) -> list[float]:
        points = np.reshape(values, (-1, 2)) / (size or rgb.shape[1::-1])
        return list(points.clip(0, 1).round(5).ravel().tolist())

    boxes = []
    for box in annotation.boxes:
        corners = normalize_points(box.corners)
        if np.less(corners[:2], corners[2:]).all():
            polygons = [normalize_points(polygon) for polygon in box.polygons]
            boxes.append(box._replace(corners=corners, polygons=polygons))
    return annotation._replace(boxes=boxes)


def build_box_recording(
    directory: Path, labels: Mapping[Path, ImageBoxes], label_files: Sequence[Path]
) -> list[Recording]:
    """Return the images of `labels` as one recording, or nothing if there are none.

    Other images in `directory` are included as unlabeled, which differs from having no box.
    """
    if not labels:
        return []
    _check_box_scale(labels)
    used_names = {box.class_name for entry in labels.values() for box in entry.boxes}
    declared_names = {name for entry in labels.values() for name in entry.declared_names}
    classes = map_class_names(used_names | declared_names)
    _report_classes(label_files[0], {name: classes[name] for name in sorted(used_names)})
    examples = []
    for path in sorted({*labels, *list_images(directory)}, key=get_natural_sort_key):
        read_boxes = None
        if entry := labels.get(path):
            labeled_names = used_names & (entry.declared_names or used_names)
            annotation = _map_annotation(entry.boxes, labeled_names, classes)
            read_boxes = partial(normalize_annotation, annotation, entry.size)
        examples.append(create_image_example(path, directory, boxes=read_boxes))
    return [build_recording(directory.resolve().name, examples, label_files, stills=True)]


def _map_annotation(
    boxes: Sequence[Box], labeled_names: Iterable[str], classes: Mapping[str, str | None]
) -> Annotation:
    mapped = [box._replace(class_name=name) for box in boxes if (name := classes[box.class_name])]
    labeled_classes = {classes[name] for name in labeled_names}
    return Annotation(
        mapped,
        sorted(name for name in labeled_classes if name and not name.startswith(CROWD_PREFIX)),
    )


def _check_box_scale(labels: Mapping[Path, ImageBoxes]) -> None:
    extents: dict[Path, list[LabelExtent]] = {}
    for image, entry in labels.items():
        if not entry.boxes or entry.size == (1, 1) or not (size := read_image_size(image)):
            continue
        if entry.size:
            check_aspect_ratio(entry.size, size, f"{entry.label_file}: {image.name}")
        extents.setdefault(entry.label_file, []).extend(
            LabelExtent(image.name, box.corners, entry.size or size, bool(entry.size))
            for box in entry.boxes
        )
    # Files that hold one image each have too few boxes to be judged alone.
    if len(extents) > 1 and len(labels) == len({entry.label_file for entry in labels.values()}):
        pooled = [extent for file_extents in extents.values() for extent in file_extents]
        extents = {next(iter(extents)).parent: pooled}
    for source, file_extents in extents.items():
        is_table = source.suffix.lower() in (".csv", ".tsv")
        options = {} if is_table else {"fix": "give pixels of the width and height that it states"}
        outside = check_scale(
            str(source), "boxes", file_extents, MAX_OUTSIDE_BOX_FRACTION, **options
        )
        if outside:
            record_note(f"{source}: {len(outside)} boxes lie mostly outside, first in {outside[0]}")


def _report_classes(label_file: Path, classes: Mapping[str, str | None]) -> None:
    """Raise SourceError if no name is known, and note each mapping that may be unexpected."""
    if classes and not any(classes.values()):
        raise SourceError(
            f"{label_file} has no known class name among {', '.join([*classes][:10])}; "
            "see docs/datasets.md for the names"
        )
    groups: dict[str, list[str]] = {}
    for name, class_name in classes.items():
        if class_name is None:
            groups.setdefault("background", []).append(name)
        elif class_name.startswith(CROWD_PREFIX) and not name.startswith(CROWD_PREFIX):
            groups.setdefault("ignore regions", []).append(name)
        elif name.lower() == "stop":
            groups.setdefault(f"{class_name.replace('_', ' ')}s", []).append(name)
    for meaning, names in groups.items():
        record_note(f"{label_file}: taken as {meaning}: {', '.join(names)}")


def drop_unlabeled_splits(labels: Mapping[Path, ImageBoxes]) -> dict[Path, ImageBoxes]:
    """Remove, and report, the images of each directory in which no image has a box."""
    labeled_directories = {image.parent for image, entry in labels.items() if entry.boxes}
    unlabeled = [image.parent for image in labels if image.parent not in labeled_directories]
    for directory in dict.fromkeys(unlabeled):
        record_skipped_item(UNLABELED_SPLIT, str(directory), unlabeled.count(directory))
    return {image: entry for image, entry in labels.items() if image.parent in labeled_directories}
