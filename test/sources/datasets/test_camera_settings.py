import cv2
import numpy as np
import pytest
from support.files import compute_centroid, write_image

from ruap_ros import Camera
from ruap_ros.core.camera import CameraRegistry
from ruap_ros.sources.datasets.camera_settings import apply_camera_settings
from ruap_ros.sources.datasets.catalog import open_recordings
from ruap_ros.sources.selection import Selection


def test_apply_camera_settings_transforms_the_frame_and_its_ground_truth(tmp_path, street):
    """The street lies on its left side, in the right half of a frame of 720x640."""
    mask = np.tile(np.repeat(np.uint8([0, 2, 1, 0]), 160), (360, 1))
    write_image(tmp_path / "a.png", np.hstack([np.rot90(street) // 2, np.rot90(street)]))
    (tmp_path / "lanes").mkdir()
    cv2.imwrite(str(tmp_path / "lanes/a.png"), np.hstack([np.rot90(mask) * 0, np.rot90(mask)]))
    (tmp_path / "fixations.csv").write_text("image,x,y,order\na.png,450,160,1\na.png,20,20,2\n")
    rows = "image,label,x0,y0,x1,y1\na.png,person,450,160,540,320\na.png,car,10,10,50,50\n"
    (tmp_path / "boxes.csv").write_text(rows)
    selection = Selection(CameraRegistry(Camera(crop=(0.5, 0, 0.5, 1), rotate=90)))

    (recording,) = open_recordings([tmp_path], boxes=True, selection=selection)
    (example,) = apply_camera_settings(recording).frames()

    np.testing.assert_array_equal(example.decode(), street)
    np.testing.assert_array_equal(example.lanes(street), mask)
    gaze = example.gaze(street)
    assert compute_centroid(gaze.map) == pytest.approx((0.75, 0.25), abs=0.01)
    assert gaze.points.tolist() == gaze.paths[""].tolist() == [[0.75, 0.25]]
    (box,) = example.boxes(street).boxes
    assert (box.class_name, box.corners) == ("person", [0.5, 0.25, 0.75, 0.5])
