"""Recognizing a directory with boxes in any format, and reading tables of boxes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import Recording
from ruap_ros.sources.datasets.box_labels import (
    ImageBoxes,
    build_box_recording,
    merge_image_boxes,
    parse_corners,
)
from ruap_ros.sources.datasets.coco import open_coco
from ruap_ros.sources.datasets.csv_table import has_columns, list_tables
from ruap_ros.sources.datasets.example import Box
from ruap_ros.sources.datasets.label_files import list_label_candidates
from ruap_ros.sources.datasets.pedestrians import is_pedestrian_table, open_pedestrian_table
from ruap_ros.sources.datasets.scale import SIZE_COLUMNS, parse_stated_size
from ruap_ros.sources.datasets.tables import read_image_rows
from ruap_ros.sources.datasets.xml_boxes import open_cvat, open_voc
from ruap_ros.sources.datasets.yolo import open_yolo

_COLUMNS = ("image", "label", "x0", "y0", "x1", "y1")
_ROBOFLOW_COLUMNS = ("filename", "class", "xmin", "ymin", "xmax", "ymax")


def open_boxes(directory: Path) -> list[Recording]:
    """Open the labeled frames of `directory`, or return nothing if it has no boxes."""
    tables = list_tables(directory)
    if box_tables := list(filter(is_box_table, tables)):
        named_tables = [table for table in box_tables if table.stem.lower() == "boxes"]
        return open_box_tables(named_tables or box_tables)
    if clip_tables := list(filter(is_pedestrian_table, tables)):
        named_tables = [table for table in clip_tables if table.stem.lower() == "pedestrians"]
        return open_pedestrian_table((named_tables or clip_tables)[0])
    candidates = list_label_candidates(directory)
    for open_format in (open_coco, open_yolo, open_voc, open_cvat):
        if recordings := open_format(directory, candidates):
            return recordings
    return []


def is_box_table(table: Path) -> bool:
    """Return True if `table` has the columns of `boxes.csv`, or has that name and no known ones."""
    if has_columns(table, _COLUMNS) or has_columns(table, _ROBOFLOW_COLUMNS):
        return True
    return table.stem.lower() == "boxes" and not is_pedestrian_table(table)


def open_box_tables(tables: Sequence[Path]) -> list[Recording]:
    """Open `tables` of one directory. A row with no label marks an image with no objects."""
    labels = merge_image_boxes(entry for table in tables for entry in _read_boxes(table))
    return build_box_recording(tables[0].parent, labels, tables)


def _read_boxes(table: Path) -> Iterator[tuple[Path, ImageBoxes]]:
    if has_columns(table, _ROBOFLOW_COLUMNS):
        rows = read_image_rows(table, _ROBOFLOW_COLUMNS, ["width", "height"])
    else:
        rows = read_image_rows(table, _COLUMNS, SIZE_COLUMNS)
    entries: dict[Path, ImageBoxes] = {}
    for location, image, (label, *cells) in rows:
        corner_cells = cells[:4]
        if any(corner_cells) and not label:
            raise SourceError(f"{location} has a box with no label; fill it in, or empty the box")
        entry = entries.setdefault(image, ImageBoxes(table))
        entry.size = parse_stated_size(cells[4:], location) or entry.size
        if label:
            entry.boxes.append(Box(label, parse_corners(corner_cells, location)))
    yield from entries.items()
