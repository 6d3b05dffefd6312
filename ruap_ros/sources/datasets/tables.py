"""Directories of images with a table of fixations or of decision labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import get_natural_sort_key
from ruap_ros.core.frame import Recording
from ruap_ros.core.labels import ACTIONS, REASONS, mirror_label
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.datasets.csv_table import has_columns, list_tables, parse_number, read_table
from ruap_ros.sources.datasets.example import (
    Gaze,
    build_recording,
    create_image_example,
    rasterize_fixations,
)
from ruap_ros.sources.datasets.label_files import normalize_file_name
from ruap_ros.sources.datasets.scale import (
    SIZE_COLUMNS,
    LabelExtent,
    Size,
    check_aspect_ratio,
    check_scale,
    parse_stated_size,
    read_image_size,
)
from ruap_ros.sources.images import is_image, list_images

_FIXATION_COLUMNS = ("image", "x", "y")
_LABEL_COLUMNS = ("image", "actions", "reasons")
_MAX_OUTSIDE_FIXATION_FRACTION = 0.15


class ImageRow(NamedTuple):
    """A table row that names an image."""

    location: str
    image: Path
    cells: list[str]
    """The cells of the other requested columns."""


class _Fixation(NamedTuple):
    location: str
    point: tuple[float, float]
    observer: str
    order: float | None
    stated_size: Size | None


def read_image_rows(
    table: Path, columns: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[ImageRow]:
    """Yield the rows of `table`.

    The first of `columns` has the image's path from the table, or the stem of an image beside it.
    """
    images = list_images(table.parent)
    stem_counts = Counter(image.stem for image in images)
    paths: dict[str, Path | None] = {
        image.stem: image for image in images if stem_counts[image.stem] == 1
    }
    paths |= {normalize_file_name(image.name): image for image in images}
    for location, (name, *cells) in read_table(table, columns, optional):
        if not name:
            raise SourceError(f"{location} names no image; fill the cell or delete the row")
        if name not in paths:
            path = table.parent / name.replace("\\", "/")
            if not path.is_relative_to(table.parent):
                raise SourceError(
                    f"{location}: {name} is not under the table's directory; give a relative path"
                )
            paths[name] = path if is_image(path) or path.is_file() else None
        if image := paths[name]:
            yield ImageRow(location, image, cells)
        else:
            record_skipped_item("table rows that name no image", f"{location}: {name}")


def open_csv(table: Path) -> list[Recording]:
    """Open a table of fixations or of decision labels, whichever its header shows."""
    has_labels = has_columns(table, ["actions"]) or (
        table.stem.lower() == "labels" and not has_columns(table, ["x", "y"])
    )
    return _open_labels(table) if has_labels else _open_fixations(table)


def find_tables(directory: Path) -> list[Path]:
    """Return the tables of fixations and of decision labels in `directory`.

    Fixations are recognized only by the file's name, since a table of poses has the same columns.
    """
    tables = list_tables(directory)
    named = [table for table in tables if table.stem.lower() in ("fixations", "labels")]
    if any(table.stem.lower() == "labels" for table in named):
        return named
    return named + [table for table in tables if has_columns(table, _LABEL_COLUMNS)][:1]


def _open_fixations(table: Path) -> list[Recording]:
    """Images with no row have no gaze."""
    fixations: dict[Path, list[_Fixation]] = {}
    optional = ["observer", "order", *SIZE_COLUMNS]
    for location, image, cells in read_image_rows(table, _FIXATION_COLUMNS, optional):
        x, y, observer, order, *size_cells = cells
        fixations.setdefault(image, []).append(
            _Fixation(
                location,
                (parse_number(x, location), parse_number(y, location)),
                unicodedata.normalize("NFKC", observer).casefold(),
                parse_number(order, location) if order else None,
                parse_stated_size(size_cells, location),
            )
        )
    _check_fixation_scale(table, fixations)
    examples = []
    for path in sorted({*fixations, *list_images(table.parent)}, key=get_natural_sort_key):
        gaze = partial(_build_gaze, fixations[path]) if path in fixations else None
        examples.append(create_image_example(path, table.parent, gaze=gaze))
    return [build_recording(table.parent.resolve().name, examples, [table], stills=True)]


def _check_fixation_scale(table: Path, fixations: Mapping[Path, Sequence[_Fixation]]) -> None:
    extents = []
    for image, image_fixations in fixations.items():
        if not (size := read_image_size(image)):
            continue
        for location, point, _, _, stated_size in image_fixations:
            if stated_size:
                check_aspect_ratio(stated_size, size, location)
            extents.append(LabelExtent(location, point * 2, stated_size or size, bool(stated_size)))
    for location in check_scale(str(table), "fixations", extents, _MAX_OUTSIDE_FIXATION_FRACTION):
        record_skipped_item("fixations outside their image", location)


def _build_gaze(fixations: Sequence[_Fixation], rgb: Pixels) -> Gaze:
    """An observer's fixations form a scanpath if each has a distinct `order`."""
    size = rgb.shape[1::-1]
    scales = np.divide(size, [fixation.stated_size or size for fixation in fixations])
    points: Array = scales * [fixation.point for fixation in fixations]
    ranks: dict[str, list[tuple[float, int]]] = {}
    for index, fixation in enumerate(fixations):
        if fixation.order is not None:
            ranks.setdefault(fixation.observer, []).append((fixation.order, index))
    paths = {
        observer: points[[index for _, index in sorted(pairs)]]
        for observer, pairs in ranks.items()
        if len(dict(pairs)) == len(pairs)
    }
    return rasterize_fixations(points, rgb, paths=paths)


def _parse_labels(text: str, names: Sequence[str], location: str) -> set[str]:
    """Parse a cell that lists some of `names`, or has a 0 or 1 for each of them."""
    flags = re.sub(r"[\s,;|\[\]']", "", text)
    if re.fullmatch(r"[01]+|[\d.]+E\+\d+", flags):
        if len(flags) != len(names) or "E" in flags:
            raise SourceError(
                f"{location}: {text!r} is not {len(names)} flags; a spreadsheet may have made a "
                "number of it, so format the column as text or write names"
            )
        return {name for name, flag in zip(names, flags, strict=True) if flag == "1"}
    words = set(re.findall(r"[^\s,;|+]+", text.lower()))
    if unknown := words - set(names):
        raise SourceError(f"{location}: unknown label {min(unknown)!r}; use {', '.join(names)}")
    return words


def _open_labels(table: Path) -> list[Recording]:
    """Blank rows, and labels that no row uses, are unknown."""
    positives: dict[Path, set[str]] = {}
    for location, image, (actions, reasons) in read_image_rows(table, _LABEL_COLUMNS):
        if not actions and not reasons:
            continue
        labels = _parse_labels(actions, ACTIONS, location)
        labels |= _parse_labels(reasons, REASONS, location)
        if positives.setdefault(image, labels) != labels:
            raise SourceError(f"{location}: {image.name} has other labels above; keep one row")
    if not positives:
        raise SourceError(f"{table} labels no image; fill it in, or remove it to label by rule")
    used_labels = set[str]().union(*positives.values())
    known_labels = sorted(used_labels | set(map(mirror_label, used_labels)))
    examples = []
    for path in sorted({*positives, *list_images(table.parent)}, key=get_natural_sort_key):
        flags = None
        if path in positives:
            flags = {label: label in positives[path] for label in known_labels}
        examples.append(create_image_example(path, table.parent, labels=flags))
    return [build_recording(table.parent.resolve().name, examples, [table], stills=True)]
