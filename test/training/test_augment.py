import numpy as np
import pytest
from support.files import compute_centroid, draw_gaze_blob

from ruap_ros.model.input_format import Preprocessing
from ruap_training.augment import ViewTransform
from ruap_training.corruptions import CORRUPTIONS, corrupt_image


def test_identity_view_has_the_pixels_that_inference_sees(street):
    view = ViewTransform().to_network_input(street, Preprocessing())
    np.testing.assert_allclose(view.astype(int), Preprocessing().resize_image(street), atol=2)


def test_view_transform_moves_image_and_label_alike():
    rgb = draw_gaze_blob(0.4, 0.5)
    transform = ViewTransform((0.5, 0.6), (0.5, 0.8), mirror=True)
    view = transform.to_network_input(rgb, Preprocessing())
    (label,) = transform.warp_planes(rgb[None, ::2, ::2, 0], 56, 32)
    assert compute_centroid(view[..., 0]) == pytest.approx((0.7, 0.375), abs=0.01)
    assert compute_centroid(label) == pytest.approx((0.7, 0.375), abs=0.02)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corruptions_are_seeded_and_grow_with_severity(street, corruption):
    mild, again, harsh = (
        corrupt_image(street, corruption, level, np.random.default_rng(1)) for level in (1, 1, 5)
    )
    np.testing.assert_array_equal(mild, again)
    assert (harsh.shape, harsh.dtype) == (street.shape, np.uint8)
    assert 0 < np.abs(mild.astype(int) - street).mean() < np.abs(harsh.astype(int) - street).mean()


def test_severity_two_has_the_published_strengths():
    grey = np.full((224, 224, 3), 128, np.uint8)
    rng = np.random.default_rng(0)
    assert corrupt_image(grey, "gaussian_noise", 2, rng).std() / 255 == pytest.approx(
        0.12, abs=0.002
    )
    specks = corrupt_image(grey, "impulse_noise", 2, rng)
    assert [(specks == 0).mean(), (specks == 255).mean()] == pytest.approx([0.03, 0.03], abs=0.002)
