"""The one check that label coordinates are in the pixels of their images."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import SourceError
from ruap_ros.sources.datasets.csv_table import parse_number

Size = tuple[float, float]
SIZE_COLUMNS = ("image_width", "image_height")
"""A table's optional columns for the size that its coordinates refer to."""
MAX_NORMALIZED = 1.5
"""Normalized coordinates may overshoot the image up to this value."""
_UNIT_SIZES = ((1, 1), (100, 100))
_MAX_ASPECT_RATIO_ERROR = 0.02
_MIN_WIDTH_FOR_PERCENT = 300
_TABLE_FIX = "give pixels of these images, or add the columns image_width and image_height"


class LabelExtent(NamedTuple):
    """A box or a point, as `check_scale` needs it."""

    location: str
    corners: Sequence[float]
    """Left, top, right, bottom. A point is its own far corner."""
    size: Size
    """The width and height that `corners` are taken to refer to."""
    is_size_stated: bool = False


def read_image_size(path: Path) -> Size | None:
    """Return the upright width and height from the header of `path`, or None if unreadable."""
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
        # For a PNG, `getexif` decodes the whole file.
        has_exif = image.format != "PNG" or "exif" in image.info
        is_transposed = has_exif and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        width, height = image.size
        return (height, width) if is_transposed else (width, height)
    return None


def parse_stated_size(cells: Sequence[str], location: str) -> Size | None:
    """Parse a width and a height from `cells`. Return None if either is blank or zero."""
    width, height = (parse_number(cell, location) if cell else 0 for cell in cells)
    return (width, height) if width > 0 and height > 0 else None


def check_aspect_ratio(label_size: Size, image_size: Size, location: str) -> None:
    """Raise SourceError unless labels for `label_size` can be scaled to `image_size`."""
    ratio = (label_size[0] / label_size[1]) / (image_size[0] / image_size[1])
    tolerance = max(_MAX_ASPECT_RATIO_ERROR, 1 / min(label_size))
    if abs(ratio - 1) > tolerance and label_size not in _UNIT_SIZES:
        raise SourceError(
            "{} is for {:g}x{:g} pixels, but its image is {:g}x{:g}, another aspect ratio; use the "
            "images that were labeled, with no crop, padding or rotation".format(
                location, *label_size, *image_size
            )
        )


def check_scale(
    source: str,
    noun: str,
    extents: Sequence[LabelExtent],
    max_outside_fraction: float,
    fix: str = _TABLE_FIX,
) -> list[str]:
    """Raise SourceError if `extents` are normalized, in percent, or for another image size.

    Args:
        source: The file or topic, for the error message.
        noun: The plural for the labels, likewise.
        extents: All labels of the source.
        max_outside_fraction: The fraction of the labels whose center may lie outside the image.
        fix: The end of the error message.

    Returns:
        The locations of the labels whose center lies outside the image.
    """
    if not extents:
        return []
    corners = np.array([extent.corners for extent in extents], float)
    sizes = np.array([extent.size for extent in extents], float)
    normalized = corners / np.tile(sizes, 2)
    centers = (normalized[:, :2] + normalized[:, 2:]) / 2
    is_outside = ((centers < 0) | (centers > 1)).any(1)
    has_suspect_size = not all(extent.is_size_stated for extent in extents)
    if is_normalized(extents):
        raise SourceError(f"{source}: the {noun} seem to be normalized to 0..1; {fix}")
    if _is_in_percent(corners, sizes):
        raise SourceError(f"{source}: the {noun} seem to be in percent; {fix}")
    is_refused = _is_over_fraction(is_outside, max_outside_fraction)
    if not is_refused and has_suspect_size and _has_far_edge_overshoot(normalized):
        is_outside = (normalized[:, 2:] > 1).any(1)
        is_refused = True
    locations = [extents[index].location for index in np.flatnonzero(is_outside).tolist()]
    if is_refused:
        raise SourceError(
            f"{source}: {len(locations)} of {len(extents)} {noun} lie outside their images "
            f"(first: {locations[0]}); {fix}"
        )
    if has_suspect_size and _is_confined_to_top_left(normalized, centers):
        raise SourceError(
            f"{source}: all {len(extents)} {noun} lie in the top left "
            f"{normalized.max():.0%} of the width and height, as if for smaller images; {fix}"
        )
    return locations


def is_normalized(extents: Sequence[LabelExtent]) -> bool:
    """Return True if nearly all of `extents`, which should be in pixels, lie within 0..1."""
    # Trackers report a lost sample as zero, and a few samples may lie far outside the image.
    magnitudes = [
        max(map(abs, extent.corners))
        for extent in extents
        if max(extent.corners) > 0 and min(extent.size) > MAX_NORMALIZED
    ]
    if len(magnitudes) == len(extents) == 1 and extents[0].corners[:2] == extents[0].corners[2:]:
        return False
    return bool(magnitudes) and bool(np.quantile(magnitudes, 0.9) <= MAX_NORMALIZED)


def _is_in_percent(corners: Array, sizes: Array) -> bool:
    is_wide = sizes[:, 0].min() >= _MIN_WIDTH_FOR_PERCENT
    return bool(is_wide and len(corners) >= 3 and 0 < np.abs(corners).max() <= 101)


def _is_over_fraction(is_flagged: Array, max_fraction: float) -> bool:
    """Two flagged labels are tolerated, unless they are all that there is."""
    return bool(is_flagged.all() or is_flagged.sum() > max(2, max_fraction * len(is_flagged)))


def _has_far_edge_overshoot(normalized: Array) -> bool:
    """Boxes of truncated objects overshoot on every side; a wrong scale, only right and down."""
    is_box = (normalized[:, 2:] > normalized[:, :2]).all(1)
    overshoots = is_box & (normalized[:, 2:] > 1.05).any(1)
    return _is_over_fraction(overshoots, 0.2) and bool(normalized.min() >= 0)


def _is_confined_to_top_left(normalized: Array, centers: Array) -> bool:
    """Labels for a smaller image spread up to its edges and stop there."""
    spread = np.ptp(centers[:, 0])
    is_off_center = np.median(centers[:, 0]) < 0.6 * normalized.max()
    is_half = len(centers) >= 8 and normalized.max() <= 0.51 and spread > 0.1
    is_three_quarters = len(centers) >= 50 and normalized.max() <= 0.76 and spread > 0.55
    return bool(is_off_center and (is_half or is_three_quarters))
