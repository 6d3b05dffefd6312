"""One scene through other cameras, with and without their settings."""

import cv2
import numpy as np
import pytest

from ruap_ros import Camera, Cues, Predictor, RuapError
from ruap_ros.core.ground import DEFAULT_FOCAL_LENGTH
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.sources.synthetic import Scene, render_scene

WIDTH, HEIGHT = SIZE = (640, 360)
CROSSING = render_scene(Scene(seed=3, person=9, person_offset=0.8), SIZE)


def get_person(result):
    return result.objects[result.decision.objects["person_ahead"][0]]


def get_box(one):
    return one.x, one.y, one.width, one.height


@pytest.fixture(scope="module")
def reference(predictor):
    return get_person(predictor(CROSSING))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_half_of_a_stereo_pair_gives_boxes_in_the_frame_as_it_came(medirl, turns):
    reference = get_person(medirl(CROSSING))
    half = np.rot90(CROSSING, turns)
    frame = np.hstack([half[::-1], half])
    rows, columns, _ = half.shape
    camera = Camera(rotate=90 * turns, crop=(columns, 0, columns, rows))
    result = Predictor("medirl", "cpu", camera=camera)(frame)
    marked = np.zeros((HEIGHT, WIDTH), np.uint8)
    cv2.rectangle(marked, [*map(round, get_box(reference))], 1, -1)
    x, y, width, height = cv2.boundingRect(np.rot90(marked, turns).copy())
    person = get_person(result)
    assert get_box(person) == pytest.approx((columns + x, y, width, height), abs=1.5)
    assert result.size == (2 * columns, rows)
    assert result.heatmap.sum() == pytest.approx(1, abs=1e-4)
    assert not result.heatmap[:, : result.heatmap.shape[1] // 2].any()
    assert result.attention_in([get_box(person)])[0][1] > 0.5
    assert min(one.x for one in (*result.regions, *result.scanpath)) >= columns


@pytest.mark.parametrize(("bar_width", "bar_height"), [(0, 60), (107, 0), (80, 45)])
def test_black_bars_are_left_out_even_with_a_date_in_them(
    predictor, reference, bar_width, bar_height
):
    frame = np.pad(
        CROSSING, ((bar_height, bar_height), (bar_width, bar_width), (0, 0)), constant_values=16
    )
    if bar_height:
        cv2.putText(frame, "2024-05-01 12:00", (8, 24), 0, 0.6, (255, 255, 255))
    person = get_person(predictor(frame))
    assert get_box(person) == pytest.approx(
        np.add(get_box(reference), (bar_width, bar_height, 0, 0)), abs=1
    )
    assert person.distance == pytest.approx(reference.distance, rel=0.03)


def test_a_black_sky_alone_is_no_bar(predictor):
    night = CROSSING.copy()
    night[:80] = 0
    assert predictor(night).heatmap[-1].all()


def test_dim_and_12_bit_frames_give_the_same_person(predictor, reference):
    rgb_12_bit = CROSSING.astype(np.uint16) << 4
    rgb_12_bit[5, 5] = 65535
    fixed = Predictor(backend="cpu", camera=Camera(bits=12))
    for result in (predictor(CROSSING // 6), predictor(rgb_12_bit), fixed(rgb_12_bit)):
        assert get_box(get_person(result)) == pytest.approx(get_box(reference), rel=0.05)


def test_a_large_frame_that_is_dim_or_turned_keeps_its_own_coordinates(predictor, reference):
    large = cv2.resize(CROSSING, (1920, 1080))
    dim = predictor(large // 6)
    upturned = Predictor(backend="cpu", camera=Camera(rotate=180))(large[::-1, ::-1])
    assert dim.size == upturned.size == (1920, 1080)
    assert get_person(dim).x == pytest.approx(3 * reference.x, rel=0.03)
    assert get_person(upturned).x == pytest.approx(
        1920 - 3 * (reference.x + reference.width), rel=0.03
    )


def test_distances_follow_the_lens_and_fov_overrides_camera_info(predictor, reference):
    assert reference.distance == pytest.approx(
        1.7 * DEFAULT_FOCAL_LENGTH * WIDTH / reference.height
    )
    assert reference.distance == pytest.approx(9, rel=0.3)
    long_lens = Cues(
        lens=CameraIntrinsics((2 * DEFAULT_FOCAL_LENGTH, 2 * DEFAULT_FOCAL_LENGTH * WIDTH / HEIGHT))
    )
    assert get_person(predictor(CROSSING, cues=long_lens)).distance == pytest.approx(
        2 * reference.distance
    )
    wide = Predictor(backend="cpu", camera=Camera(fov=90))(CROSSING, cues=long_lens)
    assert get_person(wide).distance == pytest.approx(
        reference.distance * 0.5 / DEFAULT_FOCAL_LENGTH
    )
    assert wide.unproject_point(WIDTH, HEIGHT / 2, 10) == pytest.approx((10, 0, 10))


def test_camera_info_undoes_distortion(predictor):
    rgb = render_scene(Scene(seed=3, person=7, person_offset=3), SIZE)
    lens = CameraIntrinsics(
        (DEFAULT_FOCAL_LENGTH, DEFAULT_FOCAL_LENGTH * WIDTH / HEIGHT), fisheye=True
    )
    pixels = (np.mgrid[:WIDTH, :HEIGHT].T.reshape(-1, 2) + 0.5) / SIZE
    sources = (lens.compute_rays(pixels) * lens.focal + 0.5) * SIZE - 0.5
    distorted = cv2.remap(rgb, sources.reshape(HEIGHT, WIDTH, 2).astype(np.float32), None, 1)
    true, naive, corrected = (
        next(one.distance for one in result.objects if one.label == "person")
        for result in (
            predictor(rgb),
            predictor(distorted),
            predictor(distorted, cues=Cues(lens=lens)),
        )
    )
    assert abs(corrected - true) < abs(naive - true)
    assert corrected == pytest.approx(true, rel=0.05)


@pytest.mark.parametrize(
    ("scene", "reason", "slow", "fast"),
    [
        (Scene(seed=3, car=18), "car_ahead", 5, 25),
        (Scene(seed=3, person=18), "person_ahead", 0, 12),
    ],
)
def test_speed_sets_how_far_ahead_a_hazard_counts(predictor, scene, reason, slow, fast):
    rgb = render_scene(scene, (960, 540))
    assert reason not in predictor(rgb, cues=Cues(speed=slow)).decision.reasons
    assert reason in predictor(rgb, cues=Cues(speed=fast)).decision.reasons


def test_each_stream_has_its_own_settings_from_a_file(tmp_path):
    (file := tmp_path / "cameras.yaml").write_text("/roof/image: {rotate: '-180'}\n/front: {}\n")
    predictor = Predictor(backend="cpu", camera=file)
    assert get_person(predictor(CROSSING[::-1, ::-1], stream="roof/image"))
    assert get_person(predictor(CROSSING, stream="/front"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rotate: 45", "rotate"),
        ("zoom: 2", "unknown key"),
        ("fov: 1.05", "fov"),
        ("crop: [0, 0, 900, 300]", "640x360"),
    ],
)
def test_bad_settings_are_rejected_by_name(tmp_path, text, cause):
    (file := tmp_path / "camera.yaml").write_text(text)
    with pytest.raises(RuapError, match=cause):
        Predictor(backend="cpu", camera=file)(CROSSING)


@pytest.mark.parametrize("rotate", [0, 180])
def test_nothing_is_detected_in_an_ignored_rectangle(rotate):
    frame = np.rot90(CROSSING, rotate // 90)
    x, y, width, height = get_box(
        get_person(Predictor(backend="cpu", camera=Camera(rotate=rotate))(frame))
    )
    for rectangle_x, expected in ((x - 10, False), (x + width, True)):
        camera = Camera(rotate=rotate, ignore=[(rectangle_x, y - 10, width + 20, height + 20)])
        labels = [one.label for one in Predictor(backend="cpu", camera=camera)(frame).objects]
        assert ("person" in labels) == expected
