"""Tables whose rows name videos, and the clips that a `collisions.csv` lists."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import Recording
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.datasets.csv_table import has_columns, list_tables, read_table
from ruap_ros.sources.video import open_video

_COLUMNS = ("video", "hazard_start_frame", "collision_frame")


def is_collision_table(table: Path) -> bool:
    """Return True if `table` has the name or the columns of `collisions.csv`."""
    return table.stem.lower() == "collisions" or has_columns(table, _COLUMNS)


def read_video_rows(
    table: Path, columns: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the location, video name and other cells of each row. A row of totals is skipped.

    The first of `columns` has the video's path from `table`.
    """
    existing_names = set()
    for location, (video, *cells) in read_table(table, columns, optional):
        name = video.replace("\\", "/")
        if name in existing_names or (table.parent / name).is_file():
            existing_names.add(name)
            yield location, name, cells
        elif not name or Path(name).suffix or any(map(str.isdigit, name)):
            raise SourceError(f"{location}: video {name!r} is not a file beside the table")
        else:
            record_skipped_item("table rows that name no video", f"{location}: {name}")


def read_collision_rows(directory: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the rows of the tables of collisions in `directory`, as `read_video_rows` does."""
    for table in filter(is_collision_table, list_tables(directory)):
        yield from read_video_rows(table, _COLUMNS)


def open_collision_clips(directory: Path) -> list[Recording]:
    """Open each video that a table of collisions in `directory` lists.

    Each stays a recording of its own, even if its name and content continue another's.
    """
    tables = list(filter(is_collision_table, list_tables(directory)))
    names = dict.fromkeys(name for _, name, _ in read_collision_rows(directory))
    return [
        replace(open_video(directory / name, name)[0], files=(directory / name, *tables))
        for name in names
    ]
