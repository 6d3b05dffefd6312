"""The visual and driving modules and the fovea, on the shipped encoder and rendered streets."""

import numpy as np
import pytest

from ruap_ros import Cues
from ruap_ros.core.cues import NO_CUES
from ruap_ros.model.heads.medirl import grid
from ruap_ros.model.heads.medirl.planes import CHANNEL_COUNT, PLANES, TEMPORAL_PLANES, fuse_planes
from ruap_ros.postprocessing.medirl.driving import TaskClassifier
from ruap_ros.postprocessing.medirl.features import FeatureExtractor
from ruap_ros.postprocessing.medirl.fovea import DETAIL_TIME_CONSTANT_S, Fovea
from ruap_ros.sources.synthetic import Scene, render_scene

CENTRE_CELL = 4 * grid.COLUMNS + 8


def extract_features(medirl, scenes, dt=0.2, cues=NO_CUES):
    """Return the features of each of `scenes`: of a stream or, with `dt` None, of stills."""
    frames = [render_scene(scene, (480, 270)) for scene in scenes]
    extractor = FeatureExtractor()
    return [
        extractor.extract_features(observation, dt, is_stream=dt is not None)
        for observation in medirl.run_network(frames, [cues] * len(frames))
    ]


def get_plane(features, name):
    return features.planes[..., PLANES[name].start]


@pytest.mark.parametrize(
    ("dy", "dx", "expected"),
    [
        (0, -2, "left"),
        (1, 5, "right"),
        (-2, 0, "up"),
        (5, 1, "down"),
        (0, 0, "stay"),
        (2, 2, "inward"),
        (-1, -1, "outward"),
    ],
)
def test_move_index_classifies_each_direction(dy, dx, expected):
    start = 2 * grid.COLUMNS + 3
    assert grid.MOVES[grid.MOVE_INDEX[start, start + dy * grid.COLUMNS + dx]] == expected


@pytest.mark.slow
def test_the_light_anomaly_peaks_on_new_brake_lights_and_decays(medirl):
    scenes = [Scene(seed=3, travelled=2 * i, car=8, brake_lights=i >= 10) for i in range(35)]
    features = extract_features(medirl, scenes)
    peaks = [get_plane(frame, "lights").max() for frame in features]
    assert peaks[10] > 3 * max(peaks[:10])
    assert peaks[-1] < peaks[10] / 2
    assert get_plane(features[10], "lead").flat[get_plane(features[10], "lights").argmax()] > 0.3


@pytest.mark.slow
def test_the_task_follows_lane_changes_and_traffic_lights_within_its_window(medirl):
    offsets = np.interp(np.arange(45) / 5, (1, 4), (0, -3.5))
    scenes = [Scene(travelled=2 * i, offset=offset) for i, offset in enumerate(offsets)]
    tasks = [frame.task for frame in extract_features(medirl, scenes)]
    assert [tasks[i] for i in (5, 18, 44)] == ["lane_keeping", "merging_in", "lane_keeping"]
    assert extract_features(medirl, [Scene(light="red", light_distance=12)])[0].task == "braking"


def test_driving_along_a_line_is_no_lane_change():
    classifier = TaskClassifier()
    tasks = {classifier.classify_task(offset, 0, 0.1) for offset in [0.46, -0.46] * 20}
    assert tasks == {"lane_keeping"}


def test_a_still_has_no_task_and_empty_temporal_planes(medirl):
    (features,) = extract_features(medirl, [Scene(car=8, light="red")], dt=None)
    assert features.task is None
    assert not any(features.planes[..., PLANES[name]].any() for name in TEMPORAL_PLANES)


def test_nearness_follows_the_flat_road_unless_depth_is_measured(medirl):
    near, far = extract_features(medirl, [Scene(car=7), Scene(car=25)], dt=None)
    assert get_plane(near, "depth")[4, 7:9].mean() > 2 * get_plane(far, "depth")[4, 7:9].mean()
    assert get_plane(near, "lead").sum() > 3 * get_plane(far, "lead").sum()
    depth_m = np.tile(np.array([10, 0, np.nan, 10], np.float32), (36, 16))
    (measured,) = extract_features(medirl, [Scene()], cues=Cues(30, depth_m))
    assert get_plane(measured, "depth") == pytest.approx(0.5)
    assert get_plane(measured, "speed") == pytest.approx(2)


def test_fuse_planes_amplifies_only_the_visual_features():
    planes = np.ones((1, 1, CHANNEL_COUNT))
    planes[..., PLANES["depth"]] = 0.5
    channels = [0, PLANES["lights"].start, PLANES["lead"].start]
    assert fuse_planes(planes)[0, 0, channels] == pytest.approx([1.6, 1.6, 1])
    assert fuse_planes(planes, ["depth", "lead"])[0, 0, channels] == pytest.approx([1, 1, 0])


def test_the_fovea_is_sharp_around_fixations_and_that_detail_decays():
    planes = np.random.default_rng(0).random((grid.ROWS, grid.COLUMNS, CHANNEL_COUNT), np.float32)
    sharp = fuse_planes(planes)
    fovea = Fovea()
    fovea.update_frame(planes)
    blurred = fovea.state
    assert blurred[..., 0].std() < sharp[..., 0].std() / 2
    for cell in (0, CENTRE_CELL):
        fovea.fixate_cell(cell)
    distances = grid.CELL_DISTANCE[[0, CENTRE_CELL]].min(0)
    is_fixated = (distances <= 2).reshape(grid.ROWS, grid.COLUMNS, 1)
    np.testing.assert_array_equal(fovea.state, np.where(is_fixated, sharp, blurred))
    fovea.update_frame(planes, DETAIL_TIME_CONSTANT_S)
    expected_detail = is_fixated * (sharp - blurred) / np.e
    np.testing.assert_allclose(fovea.state - blurred, expected_detail, atol=1e-5)
    fovea.update_frame(planes)
    np.testing.assert_array_equal(fovea.state, blurred)
