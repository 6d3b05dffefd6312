"""Datasets of extracted frames: DriverAttention-C, DADA-2000 and TrafficGaze."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.files import get_natural_sort_key, read_limited_bytes
from ruap_ros.core.frame import SECOND, Recording
from ruap_ros.core.limits import MAX_BYTES
from ruap_ros.sources.datasets.example import (
    Example,
    Gaze,
    build_recording,
    create_image_example,
    rasterize_fixations,
    read_gaze_image,
)
from ruap_ros.sources.datasets.gaze_videos import read_paired_videos
from ruap_ros.sources.datasets.label_files import read_lines
from ruap_ros.sources.images import list_images
from ruap_ros.sources.video import is_video

CORRUPTED_SPLIT = "test_cor"
_SPLITS = ("train", "val", "test")
_FRAME_RATE = 30
_TRAFFIC_GAZE_SIGMA = 40 / 1280


def find_stored_corruption(image: Path, corruption: str) -> Path | None:
    """Return the copy of `image` under `corruption` in DriverAttention-C's layout, if it exists."""
    paths = (
        image.parent.parent / directory_name / f"{image.stem}{suffix}"
        for directory_name in (corruption, f"{corruption}_224_224")
        for suffix in (".png", ".jpg", ".jpeg")
    )
    return next(filter(Path.exists, paths), None)


def open_driver_attention(directory: Path) -> list[Recording]:
    """Open `directory` if it has lists of scenes, each with sampled `camera/` and `gaze/`."""
    recordings = []
    for split in (*_SPLITS, CORRUPTED_SPLIT):
        for scene in _read_entries(directory / f"{split}.txt"):
            image_directory = _prefer_resized(directory / scene / "camera")
            map_directory = _prefer_resized(directory / scene / "gaze")
            if examples := list(_pair_with_maps(image_directory, map_directory, directory, None)):
                recordings.append(
                    build_recording(
                        scene, examples, split=split, stills=True, dataset="DriverAttention-C"
                    )
                )
    return recordings


def open_dada(directory: Path) -> list[Recording]:
    """Open `directory` if it has CATEGORY/CLIP/{images,maps}, or `videos/` and `maps/`."""
    clip_paths = [path.parent for path in directory.glob("[0-9]*/[0-9]*/images")]
    is_extracted = bool(clip_paths)
    if not is_extracted and (directory / "maps").is_dir():
        clip_paths = list(filter(is_video, directory.glob("videos/*_[0-9]*_[0-9]*.*")))
    splits = _read_dada_splits(directory) if clip_paths else {}
    recordings = []
    for path in sorted(clip_paths, key=get_natural_sort_key):
        category, clip = path.parts[-2:] if is_extracted else path.stem.split("_")[-2:]
        name = f"{category}_{clip}"
        split = splits.get((int(category), int(clip)))
        if splits and not split:
            continue
        if is_extracted:
            examples = list(_pair_with_maps(path / "images", path / "maps", directory, _FRAME_RATE))
            recordings.append(build_recording(name, examples, split=split, dataset="DADA-2000"))
        else:
            recordings.append(_open_dada_video(directory, path, name, split))
    return recordings


def open_traffic_gaze(directory: Path) -> list[Recording]:
    """Open `directory` if it is TrafficGaze as downloaded."""
    root = directory / "trafficframe"
    if not root.is_dir():
        return []
    clips: dict[tuple[str, str], list[Example]] = {}
    for split, stem in zip(_SPLITS, ("train", "valid", "test"), strict=True):
        entries = _read_entries(directory / f"{stem}.json") or _read_entries(root / f"{stem}.json")
        for entry in sorted(map(json.loads, entries)):
            path = root / entry
            table = directory / "fixdata" / f"fixdata{int(path.parent.name)}.mat"
            frame_number = int(path.stem)
            gaze = partial(_read_traffic_gaze, table, frame_number) if table.exists() else None
            stamp = frame_number * SECOND // _FRAME_RATE
            example = create_image_example(path, root, gaze=gaze, stamp=stamp)
            clips.setdefault((split, path.parent.name), []).append(example)
    return [
        build_recording(name, examples, split=split, dataset="TrafficGaze")
        for (split, name), examples in clips.items()
    ]


def _pair_with_maps(
    image_directory: Path, map_directory: Path, root: Path, frame_rate: int | None
) -> Iterator[Example]:
    maps = {path.stem: path for path in list_images(map_directory)}
    for index, path in enumerate(list_images(image_directory)):
        gaze = partial(read_gaze_image, maps[path.stem]) if path.stem in maps else None
        stamp = index * SECOND // frame_rate if frame_rate else None
        yield create_image_example(path, root, gaze=gaze, stamp=stamp)


def _read_entries(path: Path) -> list[str]:
    lines = read_lines(path) if path.is_file() else []
    return [line for line in lines if line and not line.startswith("#")]


def _prefer_resized(directory: Path) -> Path:
    resized = directory.with_name(f"{directory.name}_224_224")
    return resized if resized.is_dir() else directory


def _read_dada_splits(directory: Path) -> dict[tuple[int, int], str]:
    return {
        (int(category), int(clip)): split
        for split in _SPLITS
        if (path := directory / f"{split}_file.json").exists()
        for (category, clip), _ in json.loads(read_limited_bytes(path, MAX_BYTES))
    }


def _open_dada_video(directory: Path, path: Path, name: str, split: str | None) -> Recording:
    gaze_path = next(directory.glob(f"maps/*_{name}.*"), directory / "maps" / path.name)
    return Recording(
        name=name,
        frames=partial(read_paired_videos, path, gaze_path, partial(_format_dada_name, name)),
        files=(path, gaze_path),
        has_gaze=True,
        split=split,
        dataset="DADA-2000",
    )


def _format_dada_name(clip: str, index: int, _stamp: int) -> str:
    return f"{clip}_{index + 1:04d}"


@lru_cache(maxsize=1)
def _load_fixation_cells(table: Path) -> Array:
    from scipy.io import loadmat

    return np.ravel(loadmat(table)["fixdata"])


def _read_traffic_gaze(table: Path, frame_number: int, rgb: Pixels) -> Gaze:
    cells = _load_fixation_cells(table)
    rows = cells[frame_number - 1] if frame_number <= len(cells) else np.zeros(0)
    return rasterize_fixations(rows.reshape(-1, 4)[:, 2:].astype(float), rgb, _TRAFFIC_GAZE_SIGMA)
