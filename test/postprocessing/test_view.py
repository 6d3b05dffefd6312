"""The view stage. The test patterns are FFmpeg's, which the head was never trained on."""

import av
import cv2
import numpy as np
import pytest

from ruap_ros import Camera, Predictor
from ruap_ros.render import overlay
from ruap_ros.sources.discovery import open_source
from ruap_ros.sources.synthetic import Scene, render_scene

PATTERNS = "smptebars smptehdbars pal75bars pal100bars testsrc testsrc2 rgbtestsrc yuvtestsrc"
CROSSING = render_scene(Scene(seed=103, person=9, person_offset=0.5), (640, 360))


def has_no_decision(result):
    return not (result.actions or result.reasons or result.objects or result.decision.actions)


@pytest.mark.parametrize("name", PATTERNS.split())
def test_a_test_pattern_is_no_road(predictor, name):
    with av.open(f"{name}=size=640x360", format="lavfi") as source:
        result = predictor(next(source.decode()).to_ndarray(format="rgb24"))
    assert result.view in ("not_a_road", "blank")
    assert has_no_decision(result)


@pytest.mark.parametrize("level", [0, 20, 120])
def test_a_covered_lens_with_a_date_is_blank(predictor, level):
    rgb = np.random.default_rng(0).normal(level, 2, (720, 1280, 3)).clip(0, 255).astype(np.uint8)
    cv2.putText(rgb, "2024/05/01 12:00:03  57 km/h", (30, 690), 2, 1.2, (255, 255, 255), 2)
    result = predictor(rgb)
    assert (result.view, result.regions) == ("blank", ())
    assert has_no_decision(result)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_frame_names_the_setting_that_fixes_it(turns):
    # The shared backbone does not reliably tell 90 from 270 degrees, and this tests the remedy.
    predictor = Predictor("default_0_4", "cpu")
    rgb = np.rot90(CROSSING, turns)
    result = predictor(rgb)
    assert result.view_text == f"turned: set rotate: {90 * turns}"
    assert has_no_decision(result)
    assert (overlay(rgb.copy(), result)[-12:] == (60, 200, 255)).all(2).any()
    misconfigured = Predictor("default_0_4", "cpu", camera=Camera(rotate=90 * turns + 180))
    assert misconfigured(rgb).remedy == result.remedy


@pytest.mark.parametrize("rate", [10, 30])
@pytest.mark.parametrize(
    "fault", [np.zeros_like(CROSSING), CROSSING[::-1]], ids=["black", "turned"]
)
def test_only_a_persistent_fault_changes_the_view_of_a_stream(predictor, fault, rate):
    frames = (
        [CROSSING] * 6 + [fault] + [CROSSING] * 5 + [fault] * (rate // 2) + [CROSSING] * (rate // 2)
    )
    results = [predictor(rgb, n / rate) for n, rgb in enumerate(frames)]
    assert all("person_ahead" in one.decision.reasons for one in results[:12])
    assert has_no_decision(results[11 + rate // 2])
    assert "person_ahead" in results[-1].decision.reasons


@pytest.mark.slow
def test_real_roads_get_a_decision_and_turned_ones_and_photos_do_not(data, predictor):
    roads = [frame.decode() for frame in open_source(data / "road/bdda")[0].frames()]
    assert np.mean([predictor(rgb).view == "road" for rgb in roads]) >= 0.98
    turned = [np.rot90(rgb, 1 + n % 3) for n, rgb in enumerate(roads)]
    assert np.mean([predictor(rgb).view == "road" for rgb in turned]) <= 0.05
    photos = [*open_source(data / "natural/osie")[0].frames()][-50:]
    assert np.mean([predictor(frame.decode()).view == "road" for frame in photos]) <= 0.25
