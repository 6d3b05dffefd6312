"""Reading CSV files as spreadsheets and people save them."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import read_limited_bytes
from ruap_ros.core.limits import MAX_BYTES

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50
_DECIMAL_COMMA = re.compile(r"-?(\d+|\d{1,3}(\.\d{3})+),\d+")
_DECIMAL_POINT = re.compile(r"-?\d+\.\d+")
_THOUSANDS_POINT = re.compile(r"-?[1-9]\d?\.\d{3}")
_THOUSANDS_COMMA = re.compile(r"-?[1-9]\d?,\d{3}")
_GROUP_SEPARATOR = re.compile(r"(?<=\d)([\s'](?=\d{3}\b)|,(?=\d{3}\.\d))")


class _Header(NamedTuple):
    line_index: int
    delimiter: str
    names: list[str]


def read_table(
    table: Path, columns: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's location, and its cells of `columns` and `optional`, in that order.

    Title lines, comments and blank rows are skipped. Raises SourceError for a malformed table.
    """
    try:
        lines = read_limited_bytes(table, MAX_BYTES).decode("utf-8-sig").splitlines()
        header = _find_header(lines, columns)
        if header is None:
            raise SourceError(
                f"{table} needs a header row that names each of {', '.join(columns)} once"
            )
        rows = _read_rows(table, lines, header, [*columns, *optional])
        if header.delimiter == ",":
            yield from rows
        else:
            yield from _normalize_numbers(list(rows), header.delimiter)
    except (UnicodeError, csv.Error) as error:
        raise SourceError(f"{table} is not UTF-8 text in rows; save it as CSV UTF-8") from error


def has_columns(table: Path, columns: Sequence[str]) -> bool:
    """Return True if one of the first lines of `table` is a header with all of `columns`."""
    with table.open(encoding="utf-8-sig", errors="replace") as file:
        # Without NUL characters, UTF-16 is recognized, so that `read_table` can name the fix.
        text = re.sub("[\0\N{REPLACEMENT CHARACTER}]", "", file.read(2**16))
    return _find_header(text.splitlines(), columns) is not None


def list_tables(directory: Path) -> list[Path]:
    """Return the visible CSV and TSV files in `directory`, sorted by name."""
    paths = directory.glob("[!.]*.[cCtT][sS][vV]")
    return sorted(filter(Path.is_file, paths))


def parse_number(text: str, location: str) -> float:
    """Parse `text`, with a decimal point or comma. `location` is for the error message."""
    plain = _GROUP_SEPARATOR.sub("", unicodedata.normalize("NFKC", text))
    plain = plain.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        value = float(plain)
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or re.fullmatch(r"[1-9],\d{3}", text):
        raise SourceError(f"{location}: {text!r} is not a plain number; write it like 1024.5")
    return value


def _find_header(lines: Sequence[str], columns: Sequence[str]) -> _Header | None:
    for line_index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
            if all(names.count(column) == 1 for column in columns):
                return _Header(line_index, delimiter, names)
    return None


def _read_rows(
    table: Path, lines: Sequence[str], header: _Header, columns: Sequence[str]
) -> Iterator[tuple[str, list[str]]]:
    first_index = header.line_index + 1
    reader = csv.reader(lines[first_index:], delimiter=header.delimiter, skipinitialspace=True)
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        location = f"{table}, line {first_index + reader.line_num}"
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[len(header.names) :]):
            raise SourceError(
                f"{location} has more cells than the header; "
                f"quote cells that contain {header.delimiter!r}"
            )
        row = dict(zip(header.names, cells, strict=False))
        yield location, [row.get(name, "") for name in columns]


def _normalize_numbers(
    rows: Sequence[tuple[str, list[str]]], delimiter: str
) -> Iterator[tuple[str, list[str]]]:
    """Rewrite numbers with a decimal point, by the decimal mark that the whole table uses."""
    all_cells = {cell for _, cells in rows for cell in cells}
    has_decimal_comma = any(
        _DECIMAL_COMMA.fullmatch(cell)
        and (delimiter == ";" or not _THOUSANDS_COMMA.fullmatch(cell))
        for cell in all_cells
    )
    has_decimal_point = any(
        _DECIMAL_POINT.fullmatch(cell) and not _THOUSANDS_POINT.fullmatch(cell)
        for cell in all_cells
    )
    for location, cells in rows:
        for index, cell in enumerate(cells):
            if has_decimal_comma and _DECIMAL_COMMA.fullmatch(cell):
                cells[index] = cell.replace(".", "").replace(",", ".")
            elif _THOUSANDS_POINT.fullmatch(cell) and not has_decimal_point:
                if not has_decimal_comma:
                    raise SourceError(
                        f"{location}: the point in {cell!r} may be a decimal mark or a thousands "
                        "separator; save the table without thousands separators, or with commas"
                    )
                cells[index] = cell.replace(".", "")
        yield location, cells
