"""Segmentation masks of public datasets, reduced to the layout classes."""

from pathlib import Path

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import SourceError
from ruap_ros.sources.decode import decode_file
from ruap_training.teachers.readout import LAYOUT_CLASSES

_CLASS_IDS = {
    "cityscapes": {
        "road": (0,),
        "other": tuple(range(1, 11)),
        "person": (11,),
        "rider": (12, 17, 18),
        "vehicle": (13, 14, 15, 16),
    },
    "camvid": {
        "road": (3,),
        "other": (0, 1, 2, 4, 5, 6, 7),
        "person": (9,),
        "rider": (10,),
        "vehicle": (8,),
    },
}


def read_mask(directory: Path, image_path: Path, size: tuple[int, int]) -> Array:
    """Read the mask of `image_path`, which is `directory/<its parent's name>/<its stem>.png`.

    Returns:
        Each layout class's fraction of each cell, at the width and height `size`. Void has none.
    """
    scheme = image_path.parent.name
    path = directory / scheme / f"{image_path.stem}.png"
    if scheme not in _CLASS_IDS or not path.is_file():
        raise SourceError(
            f"no mask {path}; images and masks go in directories named after their class ids: "
            + " or ".join(_CLASS_IDS)
        )
    ids = decode_file(path.read_bytes(), cv2.IMREAD_GRAYSCALE)
    planes = [np.isin(ids, _CLASS_IDS[scheme][name]).astype(np.float32) for name in LAYOUT_CLASSES]
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])
