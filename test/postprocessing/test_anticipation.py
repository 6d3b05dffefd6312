"""Motion through `Predictor`, with the shipped model."""

import pickle

import cv2
import numpy as np
import pytest

from ruap_ros import Cues
from ruap_ros.sources.synthetic import Scene, render_scene

SIZE = (640, 360)
RATE = 10


def predict_stream(predictor, frames, speed=None):
    predictor.reset("motion")
    cues = Cues(speed=speed)
    return [predictor(rgb, index / RATE, "motion", cues) for index, rgb in enumerate(frames)]


def get_largest_object(prediction):
    return max(prediction.objects, key=lambda one: one.width * one.height)


def test_still_has_a_position_but_no_motion(predictor):
    prediction = predictor(render_scene(Scene(seed=3, car=11), SIZE))
    car = get_largest_object(prediction)
    assert abs(car.lateral_offset) < 0.5
    assert car.closing_speed is car.time_to_collision is prediction.collision_risk is None


@pytest.mark.parametrize(("speed", "expected"), [(30, "follow_traffic"), (0, "car_ahead")])
def test_steady_lead_vehicle_is_a_stop_only_at_rest(predictor, speed, expected):
    scenes = [Scene(seed=3, travelled=speed * index / RATE, car=7) for index in range(15)]
    predictions = predict_stream(predictor, [render_scene(one, SIZE) for one in scenes], speed)
    assert all(expected in one.decision.reasons for one in predictions)
    assert max(one.collision_risk for one in predictions) < 0.1


def test_closing_on_a_vehicle_gives_a_stop_and_then_a_risk(predictor):
    scenes = [Scene(seed=3, travelled=index, car=26 - index) for index in range(21)]
    predictions = predict_stream(predictor, [render_scene(one, SIZE) for one in scenes], 10)
    assert "car_ahead" in predictions[12].decision.reasons
    assert predictions[3].collision_risk < 0.5 < predictions[-1].collision_risk
    assert get_largest_object(predictions[-1]).time_to_collision == pytest.approx(0.6, rel=0.4)
    assert pickle.loads(pickle.dumps(predictions[-1])).objects == predictions[-1].objects


def test_person_on_a_collision_course_gets_a_stop_and_attention(predictor):
    results = {}
    for name, offsets in {"crossing": np.linspace(-6, -3, 16), "standing": [-3] * 16}.items():
        scenes = [
            Scene(seed=3, travelled=index / 2, person=15 - index / 2, person_offset=offset)
            for index, offset in enumerate(offsets)
        ]
        results[name] = predict_stream(predictor, [render_scene(one, SIZE) for one in scenes])[-1]
    crossing, standing = (
        next(one for one in prediction.objects if one.label in ("person", "rider"))
        for prediction in results.values()
    )
    assert "stop" in results["crossing"].decision.actions
    assert crossing.share > standing.share
    assert standing.collision_risk < 0.1


@pytest.mark.slow
def test_time_to_collision_in_a_zoom_onto_real_vehicles(predictor, data):
    errors = []
    for path in sorted((data / "road/bdda").glob("*.jpg")):
        rgb = cv2.imread(str(path))[..., ::-1]
        height, width = rgb.shape[:2]
        still = predictor(np.ascontiguousarray(rgb))
        leads = [still.objects[index] for index in still.decision.objects.get("follow_traffic", ())]
        if not leads or leads[0].height < 0.08 * height:
            continue
        centre = (leads[0].x + leads[0].width / 2, leads[0].y + leads[0].height / 2)
        # The vehicle is 4 s away at the start, and 2 s at the end.
        zooms = [cv2.getRotationMatrix2D(centre, 0, 4 / (4 - n / RATE)) for n in range(21)]
        frames = [cv2.warpAffine(rgb, zoom, (width, height)) for zoom in zooms]
        lead = min(
            predict_stream(predictor, frames)[-1].objects,
            key=lambda one: np.hypot(
                one.x + one.width / 2 - centre[0], one.y + one.height / 2 - centre[1]
            ),
        )
        errors.append(abs((lead.time_to_collision or np.inf) / 2 - 1))
        if len(errors) == 7:
            break
    assert len(errors) == 7
    assert np.median(errors) <= 0.25


@pytest.mark.slow
@pytest.mark.parametrize(("target_m", "expected"), [(-3.5, "left"), (3.5, "right")])
def test_lane_change_is_reported_as_the_line_is_crossed(predictor, target_m, expected):
    offsets = np.interp(np.arange(35), (8, 35), (0, target_m))
    scenes = [Scene(travelled=index, offset=offset) for index, offset in enumerate(offsets)]
    predictions = predict_stream(predictor, [render_scene(one, SIZE) for one in scenes])
    assert {one.lane_change for one in predictions[:20]} == {None}
    assert predictions[-1].lane_change == expected
