"""Finding label files, and matching them to images."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from ruap_ros.core.errors import SourceError
from ruap_ros.core.files import get_natural_sort_key, read_limited_bytes
from ruap_ros.sources.images import is_image

LANES_DIRECTORY = "lanes"
MAX_LABEL_FILE_BYTES = 2**24
"""The limit for a list of class names, and for the labels of one image."""
_GENERIC_DIRECTORIES = {"images", "jpegimages", "labels", "annotations", "masks", "data", "lanes"}
_SPLIT_ALIASES = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


def list_files(root: Path) -> list[Path]:
    """Return the visible files under `root`, in natural order, except PNGs in `lanes/`."""
    paths: list[Path] = []
    visited = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        visited.add(Path(directory).resolve())
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith((".", "__MACOSX"))
            and Path(directory, name).resolve() not in visited
        ]
        has_masks = LANES_DIRECTORY in Path(directory).relative_to(root).parts
        paths += [
            Path(directory, name)
            for name in names
            if not name.startswith(".") and not (has_masks and name.lower().endswith(".png"))
        ]
    return sorted(paths, key=get_natural_sort_key)


def list_label_candidates(directory: Path) -> list[Path]:
    """Return the files in `directory`, and in each subdirectory that contains no image."""
    paths: list[Path] = []
    for entry in sorted(directory.glob("[!.]*")):
        if entry.is_file():
            paths.append(entry)
        elif os.access(entry, os.R_OK | os.X_OK) and not any(map(is_image, entry.rglob("*"))):
            paths += sorted(filter(Path.is_file, entry.glob("[!.]*")))
    return paths


def read_file_start(path: Path) -> bytes:
    """Return the first 64 KiB of `path`, to recognize its format."""
    with path.open("rb") as file:
        return file.read(2**16)


def read_lines(path: Path) -> list[str]:
    """Return the stripped lines of the UTF-8 file `path`, within MAX_LABEL_FILE_BYTES."""
    try:
        text = read_limited_bytes(path, MAX_LABEL_FILE_BYTES).decode("utf-8-sig")
    except UnicodeError as error:
        raise SourceError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    return [line.strip() for line in text.splitlines()]


def normalize_file_name(name: str) -> str:
    """Return `name` with composed accents, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", name)


def normalize_split_name(name: str) -> str:
    """Return `name` in lower case, with one spelling for `train`, `val` and `test`."""
    return _SPLIT_ALIASES.get(name.lower(), name.lower())


def match_by_stem(
    images: Mapping[Path, PurePath], label_files: Mapping[Path, PurePath]
) -> dict[Path, Path]:
    """Return the label file of each image that has one.

    A stem that occurs once on each side is a match. A repeated stem also needs equal directories,
    apart from generic ones such as `images` and `labels`.

    Args:
        images: Each image file, with its path relative to the dataset's root.
        label_files: Each label file, likewise.
    """
    image_counts = Counter(name.stem for name in images.values())
    label_counts = Counter(name.stem for name in label_files.values())

    def get_key(name: PurePath) -> tuple[str, ...]:
        is_unique = image_counts[name.stem] == label_counts[name.stem] == 1
        return (name.stem,) if is_unique else (*_iter_subset_names(name), name.stem)

    labels_by_key = {get_key(name): path for path, name in label_files.items()}
    return {
        path: labels_by_key[key]
        for path, name in images.items()
        if (key := get_key(name)) in labels_by_key
    }


def _iter_subset_names(name: PurePath) -> Iterator[str]:
    for part in map(normalize_split_name, name.parent.parts):
        if part not in _GENERIC_DIRECTORIES:
            yield part
