import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.files import render_drive

from ruap_ros import RuapError
from ruap_ros.core.labels import ACTIONS, REASONS
from ruap_ros.sources.synthetic import Scene, render_scene

CROSSING = [
    render_scene(Scene(seed=3, person=9, person_offset=0.1 * index), (480, 270))
    for index in range(6)
]


def assert_equal_predictions(actual, expected):
    np.testing.assert_array_equal(actual.heatmap, expected.heatmap)
    np.testing.assert_array_equal(actual.lane_mask, expected.lane_mask)
    no_arrays = {"heatmap": None, "lane_mask": None}
    assert replace(actual, **no_arrays) == replace(expected, **no_arrays)


def test_a_prediction_has_the_documented_form(predictor, street):
    result = predictor(street)
    assert result.heatmap.dtype == np.float32
    assert result.heatmap.sum() == pytest.approx(1, abs=1e-4)
    assert tuple(result.actions) == ACTIONS
    assert set(result.reasons) < set(REASONS)
    assert all(0 <= score <= 1 for score in (*result.actions.values(), *result.reasons.values()))
    fractions = [region.share for region in result.regions]
    assert fractions == sorted(fractions, reverse=True)
    scale = np.array(result.heatmap.shape) / street.shape[:2]
    for region in result.regions:
        top, left = np.rint(scale * (region.y, region.x)).astype(int)
        rows, columns = np.rint(scale * (region.height, region.width)).astype(int)
        expected = result.heatmap[top : top + rows, left : left + columns].sum()
        assert region.share == pytest.approx(expected, abs=1e-5)
    assert set(result.decision.regions) == set(result.decision.actions)


def test_only_consecutive_stamped_frames_of_one_stream_share_state(predictor, street):
    expected = predictor(street).actions
    other = render_drive(1)[0]
    predictor(other, stamp=1.0, stream="front")
    assert predictor(street).actions == expected
    assert predictor(street, stamp=1.01, stream="rear").actions == expected
    assert predictor(street, stamp=1.01, stream="front").actions != expected
    predictor(other, stamp=1.02, stream="front")
    assert predictor(street, stamp=0.5, stream="front").actions == expected


@pytest.mark.parametrize("stamp", [-1.0, 0.0, 5.0])
def test_a_time_discontinuity_gives_objects_new_ids(predictor, stamp):
    before = {one.id for one in predictor(CROSSING[0], 0.0).objects}
    after = {one.id for one in predictor(CROSSING[0], stamp).objects}
    assert len(before) == len(after) > 0
    assert before.isdisjoint(after)


def test_a_stream_does_not_depend_on_other_streams(medirl, street):
    expected = [medirl(rgb, index / 30, "front") for index, rgb in enumerate(CROSSING)]
    medirl.reset()
    for index, rgb in enumerate(CROSSING):
        _, result = medirl.batch([street, rgb], [index / 30] * 2, ["rear", "front"])
        assert_equal_predictions(result, expected[index])


def test_a_stream_continues_from_its_pickled_state(medirl):
    for index, rgb in enumerate(CROSSING[:-1]):
        medirl(rgb.astype(np.uint16), index / 10, "front")
    medirl(CROSSING[0], 0.0, "copy")
    medirl._streams["copy"].state = pickle.loads(pickle.dumps(medirl._streams["front"].state))
    assert_equal_predictions(medirl(CROSSING[-1], 0.5, "copy"), medirl(CROSSING[-1], 0.5, "front"))


def test_a_blocked_stream_does_not_block_another(medirl, street, monkeypatch):
    is_planning = threading.Event()
    can_finish = threading.Event()
    planner = medirl.medirl.planner

    def plan_after_release(*arguments):
        if not is_planning.is_set():
            is_planning.set()
            assert can_finish.wait(30)
        return planner(*arguments)

    plan_after_release.spec = planner.spec
    monkeypatch.setattr(medirl.medirl, "planner", plan_after_release)
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(medirl, street, 0.0, "front")
        assert is_planning.wait(30)
        assert medirl(street, 0.0, "rear").scanpath
        assert not blocked.done()
        can_finish.set()
        assert blocked.result().scanpath


@pytest.mark.slow
def test_a_red_light_that_flickers_at_30_fps_is_a_steady_stop(predictor):
    lit = render_scene(Scene(seed=3, light="red", light_distance=20), (960, 540))
    dark = render_scene(Scene(seed=3), (960, 540))
    results = [predictor(lit if index % 3 else dark, index / 30) for index in range(30)]
    assert all("red_light" in result.decision.reasons for result in results[10:])


@pytest.mark.slow
def test_a_predictor_works_after_a_fork():
    code = (
        "import os, sys, numpy, ruap_ros;"
        "predictor = ruap_ros.Predictor(backend='cpu');"
        "frame = 255 * numpy.eye(9, dtype='uint8')[..., None].repeat(3, 2);"
        "expected, child = predictor(frame).regions, os.fork();"
        "os._exit(os.wait()[1] > 0 if child else predictor(frame).regions != expected)"
    )
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def test_a_batch_of_mixed_sizes_and_layouts_equals_its_frames(predictor, street):
    frames = [street, street[::2, ::-3], np.asfortranarray(street), street[:1, :1]]
    for result, rgb in zip(predictor.batch(frames), frames, strict=True):
        np.testing.assert_allclose(result.heatmap, predictor(rgb.copy()).heatmap, rtol=1e-5)
    assert predictor.batch([]) == []
    with pytest.raises(ValueError, match="got 4, 1, 4 and 4"):
        predictor.batch(frames, [0.0])


@pytest.mark.parametrize(
    ("level", "noise", "shading"), [(0, 0, 0), (255, 0, 0), (12, 6, 0), (40, 15, 0), (10, 3, 90)]
)
def test_a_blank_frame_gives_no_decision(predictor, level, noise, shading):
    pixels = np.random.default_rng(0).normal(level, noise, (480, 640, 3))
    pixels += np.linspace(0, shading, 640)[:, None]
    result = predictor(pixels.clip(0, 255).astype(np.uint8))
    assert not any((result.actions, result.reasons, result.regions, result.decision.actions))
    assert result.heatmap.sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "frame", [None, np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)]
)
def test_input_that_is_no_rgb_frame_is_rejected(predictor, frame):
    with pytest.raises(RuapError, match="frame"):
        predictor(frame)


@pytest.mark.slow
@pytest.mark.parametrize(
    "module", ["ruap_ros.batch.predict_job", "ruap_training.evaluation.request"]
)
def test_the_cpu_path_imports_neither_torch_nor_rclpy(module):
    pytest.importorskip(module)
    code = (
        f"import sys, numpy, ruap_ros.cli.main, {module};"
        "frame = 255 * numpy.eye(9, dtype='uint8')[..., None].repeat(3, 2);"
        "assert ruap_ros.Predictor('medirl', 'cpu')(frame).scanpath;"
        "print(sorted({'torch', 'rclpy'} & set(sys.modules)))"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "[]\n", "")
