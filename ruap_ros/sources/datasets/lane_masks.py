"""Lane masks as ground truth: PNG files that are matched to images by their stem."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

import numpy as np
from PIL import Image

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import Frame, Recording
from ruap_ros.core.limits import MAX_PIXELS
from ruap_ros.core.prediction import ADJACENT_LANE
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.datasets.example import to_example
from ruap_ros.sources.datasets.label_files import LANES_DIRECTORY, list_files, match_by_stem
from ruap_ros.sources.datasets.scale import check_aspect_ratio
from ruap_ros.sources.images import is_image

_BDD100K_SUFFIX = "_drivable_id"
_VALUES_FIX = "use 0 for not drivable, 1 for the ego lane and 2 for an adjacent lane"


def read_lane_mask(path: Path, rgb: Pixels) -> Array:
    """Read the uint8 mask at `path`, and check it against its decoded frame `rgb`.

    A palette PNG gives its indices. Raises SourceError for other values or another aspect ratio.
    """
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError(f"it has over {MAX_PIXELS:,} pixels")
            check_aspect_ratio(image.size, (rgb.shape[1], rgb.shape[0]), str(path))
            values = np.asarray(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise SourceError(f"cannot read the lane mask {path} ({error}); export it again") from error
    if values.ndim == 3:
        channels = values[..., :3] if values.shape[2] >= 3 else values[..., :1]
        if (channels != channels[..., :1]).any():
            raise SourceError(f"{path} has colors, not class indices; {_VALUES_FIX}")
        values = values[..., 0]
    if values.max() > ADJACENT_LANE:
        raise SourceError(f"{path} has the value {values.max()}; {_VALUES_FIX}")
    _check_class_order(path, values)
    return np.ascontiguousarray(values, np.uint8)


def attach_lane_masks(
    recordings: Sequence[Recording], directories: Sequence[Path] = ()
) -> list[Recording]:
    """Return `recordings` with `Example.lanes` on each image file that has a mask.

    Masks are taken from `directories`, and else from `lanes/` beside an image or beside `images/`.
    A recording that consists of a directory of masks is dropped.
    """
    images = [path for recording in recordings for path in recording.files if is_image(path)]
    masks: dict[Path, Path] = {}
    mask_directories = []
    for directory, own_images in _find_default_directories(images).items():
        if matches := _match_masks(own_images, directory):
            masks |= matches
            mask_directories.append(directory.resolve())
    for directory in directories:
        if not directory.is_dir():
            raise SourceError(f"--lanes {directory} is not a directory; give the masks' directory")
        if not (matches := _match_masks(images, directory)):
            raise SourceError(
                f"no PNG in --lanes {directory} has the stem of an image of the source; name the "
                "mask of NAME.jpg NAME.png, and run `ruap extract` first on a video or a bag"
            )
        masks |= matches
        mask_directories.append(directory.resolve())
    return [
        _attach_to_recording(recording, masks)
        for recording in recordings
        if not any(map(recording.files[0].resolve().is_relative_to, mask_directories))
    ]


def _check_class_order(path: Path, mask: Array) -> None:
    """BDD100K's 2020 release numbers the same classes 2, 0 and 1."""
    if (mask[0] == ADJACENT_LANE).mean() > 0.9 and (mask == ADJACENT_LANE).mean() > 0.5:
        raise SourceError(f"{path} seems to use 2 for the background; {_VALUES_FIX}")


def _find_default_directories(images: Sequence[Path]) -> dict[Path, list[Path]]:
    """Return each `lanes/` directory with the images that it may label."""
    by_parent: dict[Path, list[Path]] = {}
    for image in images:
        by_parent.setdefault(image.parent, []).append(image)
    directories: dict[Path, list[Path]] = {}
    for parent, own_images in by_parent.items():
        # For `images/` and `images/SPLIT/`, the masks' directory is beside `images/`.
        roots = [path.parent for path in (parent, parent.parent) if path.name == "images"]
        for root in (parent, *roots):
            if (root / LANES_DIRECTORY).is_dir():
                directories.setdefault(root / LANES_DIRECTORY, []).extend(own_images)
                break
    return directories


def _match_masks(images: Sequence[Path], directory: Path) -> dict[Path, Path]:
    masks = {
        path: path.relative_to(directory).with_stem(path.stem.removesuffix(_BDD100K_SUFFIX))
        for path in list_files(directory)
        if path.suffix.lower() == ".png"
    }
    resolved = directory.resolve()
    is_mask_directory = {
        parent: parent.resolve().is_relative_to(resolved)
        for parent in {image.parent for image in images}
    }
    images = [image for image in images if not is_mask_directory[image.parent]]
    root_depth = _count_common_directories(images)
    matches = match_by_stem({image: PurePath(*image.parts[root_depth:]) for image in images}, masks)
    stems = {name.stem for name in masks.values()}
    for image in images:
        if image.stem in stems and image not in matches:
            record_skipped_item("lane masks of images whose name repeats", str(image))
    return matches


def _count_common_directories(paths: Sequence[Path]) -> int:
    levels = zip(*{path.parent.parts for path in paths}, strict=False)
    return [*(len(set(names)) == 1 for names in levels), False].index(False)


def _attach_to_recording(recording: Recording, masks: Mapping[Path, Path]) -> Recording:
    own_masks = {path: masks[path] for path in recording.files if path in masks}
    if not own_masks:
        return recording
    labeled = recording.map_frames(partial(_attach_to_frames, own_masks))
    return replace(labeled, files=(*recording.files, *own_masks.values()))


def _attach_to_frames(masks: Mapping[Path, Path], frames: Iterator[Frame]) -> Iterator[Frame]:
    for frame in frames:
        if frame.path and frame.path in masks:
            yield replace(to_example(frame), lanes=partial(read_lane_mask, masks[frame.path]))
        else:
            yield frame
