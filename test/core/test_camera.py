import numpy as np
import pytest

from ruap_ros import Camera, RuapError
from ruap_ros.core.camera import CameraRegistry


def test_get_ignored_boxes_normalizes_and_clips_rectangles():
    camera = Camera(ignore=[[0, 0.75, 1, 0.25], [100, 0, 500, 50]])
    np.testing.assert_allclose(
        camera.get_ignored_boxes(200, 100), [[0, 0.75, 1, 1], [0.5, 0, 1, 0.5]]
    )
    with pytest.raises(RuapError, match=r"ignore \[100, 0, 500, 50\] lies outside .* 64x36"):
        camera.get_ignored_boxes(64, 36)


@pytest.mark.parametrize("text", ["[0, 0.9, 1, 0.1]", "[[0, 0.9, 1, 0.1]]", "\n- [0, .9, 1, .1]"])
def test_camera_file_takes_one_ignored_rectangle_or_a_list(tmp_path, text):
    (tmp_path / "camera.yaml").write_text(f"ignore: {text}")
    assert CameraRegistry.from_settings(tmp_path / "camera.yaml")[""].ignore == ((0, 0.9, 1, 0.1),)


@pytest.mark.parametrize("rectangles", [[[0, 0, 1]], [[0, 0, 0, 1]], [[-1, 0, 1, 1]], "bonnet"])
def test_camera_rejects_malformed_ignored_rectangle(rectangles):
    with pytest.raises(RuapError, match="ignore"):
        Camera(ignore=rectangles)


def test_camera_file_rejects_endless_device():
    with pytest.raises(RuapError, match="over the limit of 1 MiB"):
        CameraRegistry.from_settings("/dev/zero")
