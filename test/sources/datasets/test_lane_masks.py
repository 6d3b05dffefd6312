import numpy as np
import pytest
from PIL import Image
from support.files import write_image

from ruap_ros import RuapError
from ruap_ros.sources.datasets.catalog import open_recordings

IMAGE = np.full((36, 64, 3), 90, np.uint8)
MASK = np.pad(np.tile(np.repeat(np.uint8([0, 2, 1, 0]), 8), (9, 1)), ((9, 0), (0, 0)))


def write_mask(path, mask=MASK, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(mask)
    if mode == "P":
        image.putpalette([0, 0, 0, 255, 0, 0, 0, 0, 255])
    (image.convert(mode) if mode else image).save(path)


def read_masks(source, *directories):
    recordings = open_recordings([source], boxes=True, lane_directories=directories)
    frames = [frame for recording in recordings for frame in recording.frames()]
    return {frame.name: frame.lanes(IMAGE) for frame in frames if getattr(frame, "lanes", None)}


@pytest.mark.parametrize(
    ("image_name", "mask_name", "mode"),
    [
        ("a.jpg", "lanes/a.png", None),
        ("a.jpg", "lanes/a_drivable_id.png", "P"),
        ("images/a.jpg", "lanes/a.png", "RGB"),
        ("images/val/a.jpg", "lanes/val/a.png", "LA"),
    ],
)
def test_mask_in_lanes_directory_is_a_label_and_no_frame(image_name, mask_name, mode, tmp_path):
    write_image(tmp_path / image_name, IMAGE)
    write_mask(tmp_path / mask_name, mode=mode)
    assert [recording.length for recording in open_recordings([tmp_path], boxes=True)] == [1]
    np.testing.assert_array_equal(read_masks(tmp_path)[image_name], MASK)


def test_repeated_stems_are_matched_by_their_directories(tmp_path):
    for value, split in enumerate(("train", "val")):
        write_image(tmp_path / f"data/{split}/a.jpg", IMAGE)
        write_mask(tmp_path / f"masks/{split}/a.png", MASK * value)
    masks = read_masks(tmp_path / "data", tmp_path / "masks")
    assert {name: mask.max() for name, mask in masks.items()} == {"train/a.jpg": 0, "val/a.jpg": 2}


def test_lanes_directory_of_other_images_stays_a_recording(tmp_path):
    write_image(tmp_path / "a.jpg", IMAGE)
    write_image(tmp_path / "lanes/b.png", IMAGE)
    assert len(open_recordings([tmp_path], boxes=True)) == 2


@pytest.mark.parametrize(
    ("name", "mask", "message"),
    [
        ("a.png", MASK * 127, r"a\.png has the value 254; use 0 for not drivable"),
        ("a.png", np.dstack([MASK, 0 * MASK, 0 * MASK]), "has colors"),
        ("a.png", MASK[:, :18], "18x18 pixels, but its image is 64x36"),
        ("a.png", (MASK + 2) % 3, "2 for the background"),
        ("b.png", MASK, "no PNG in --lanes"),
    ],
)
def test_unusable_mask_is_refused_with_its_cause(name, mask, message, tmp_path):
    write_image(tmp_path / "data/a.jpg", IMAGE)
    write_mask(tmp_path / "masks" / name, mask)
    with pytest.raises(RuapError, match=message):
        read_masks(tmp_path / "data", tmp_path / "masks")
