"""The shipped objects head through `Predictor`. Rendered streets show the wiring, not accuracy."""

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support.commands import read_results, run_cli
from support.files import make_camera_messages, write_bag

from ruap_ros import Cues
from ruap_ros.core.attention import compute_attention_peaks
from ruap_ros.sources.synthetic import Scene, render_scene

SIZE = (960, 540)
EMPTY = render_scene(Scene(seed=3), SIZE)
HAZARDS = {
    "person_ahead": ("person", Scene(seed=3, person=9, person_offset=0.5)),
    "red_light": ("red_light", Scene(seed=3, light="red", light_distance=20)),
    "car_ahead": ("vehicle", Scene(seed=3, car=8)),
}


@pytest.mark.parametrize("model", ["predictor", "medirl"])
@pytest.mark.parametrize("reason", HAZARDS)
def test_a_hazard_is_found_attended_and_referenced_by_its_reason(model, reason, request):
    predictor = request.getfixturevalue(model)
    label, scene = HAZARDS[reason]
    rgb = render_scene(scene, SIZE)
    result = predictor(rgb)
    assert "stop" in result.decision.actions
    hazard = result.objects[result.decision.objects[reason][0]]
    assert (hazard.label, hazard.id) == (label, None)
    box = hazard.x, hazard.y, hazard.width, hazard.height
    left, top, width, height = map(round, box)
    assert (rgb != EMPTY).any(2)[top : top + height, left : left + width].mean() > 0.3
    ((fraction, peak),) = result.attention_in([box])
    assert fraction == pytest.approx(hazard.share)
    assert peak > 0.5
    fractions = [one.share for one in result.objects]
    assert fractions == sorted(fractions, reverse=True)
    assert "road_clear" not in result.decision.reasons


def test_an_empty_road_is_clear_and_a_green_light_is_no_stop(predictor):
    assert str(predictor(EMPTY).decision).startswith("forward: road clear")
    green = predictor(render_scene(Scene(seed=3, light="green", light_distance=20), SIZE))
    assert {"road_clear", "green_light"} <= set(green.decision.reasons)
    assert green.objects[green.decision.objects["green_light"][0]].label == "green_light"


def test_knowledge_embedding_raises_the_heatmap_on_a_light(predictor):
    rgb = render_scene(HAZARDS["red_light"][1], SIZE)
    result = predictor(rgb)
    light = min(result.objects, key=lambda one: one.y)
    corners = np.array([[light.x, light.y, light.x + light.width, light.y + light.height]])
    unboosted = predictor.run_network([rgb], [Cues()])[0].outputs["heatmap"]
    before, after = (
        compute_attention_peaks(one, corners / (SIZE * 2)) for one in (unboosted, result.heatmap)
    )
    assert after > 2 * before


@pytest.mark.parametrize("rate", [10, 30])
@pytest.mark.slow
def test_a_stop_comes_within_100_ms_and_outlasts_a_missed_frame(predictor, rate):
    crossing = render_scene(HAZARDS["person_ahead"][1], SIZE)
    frames = [EMPTY] * 3 + [crossing] * 5 + [EMPTY] + [crossing] * 2 + [EMPTY] * round(1.5 * rate)
    results = [predictor(rgb, n / rate) for n, rgb in enumerate(frames)]
    stops = ["person_ahead" in one.decision.reasons for one in results]
    assert 0 <= (stops.index(True) - 3) / rate <= 0.1
    assert all(stops[stops.index(True) : 11])
    assert not any("road_clear" in one.decision.reasons for one in results[3:11])
    assert len({o.id for one in results[3:11] for o in one.objects if o.label == "person"}) == 1
    assert "road_clear" in results[-1].decision.reasons


@pytest.mark.slow
def test_a_person_who_walks_toward_the_path_counts_before_entering_it(predictor):
    first_offsets = {}
    for frame in range(25):
        offset = 4.5 - 0.14 * frame
        rgb = render_scene(Scene(seed=3, person=11, person_offset=-offset), SIZE)
        for mode, stamp in (("walking", frame / 10), ("still", None)):
            if "person_ahead" in predictor(rgb, stamp).decision.reasons:
                first_offsets.setdefault(mode, offset)
    assert first_offsets["walking"] > first_offsets["still"] + 0.25


def test_predict_writes_objects_to_results_jsonl_and_the_bag(tmp_path):
    frames = [render_scene(HAZARDS["person_ahead"][1], SIZE)] * 2
    out = tmp_path / "out"
    run_cli(
        "predict",
        write_bag(tmp_path / "bag", {"/front/image": make_camera_messages(frames)}),
        "--out",
        out,
        "--bag",
    )
    record = read_results(out)[-1]
    person = record["objects"][record["decision"]["objects"]["person_ahead"][0]]
    assert set(person) >= {"label", "score", "x", "y", "width", "height", "share", "id", "distance"}
    with AnyReader([out / "results.mcap"]) as reader:
        last = {c.topic: reader.deserialize(data, c.msgtype) for c, _, data in reader.messages()}
    sent = last["/front/attention/objects"].detections[record["objects"].index(person)]
    assert (sent.id, sent.bbox.size_y) == (str(person["id"]), person["height"])
    scores = {one.hypothesis.class_id: one.hypothesis.score for one in sent.results}
    assert list(scores) == ["person", "attention", "reason.person_ahead"]
    assert (scores["person"], scores["attention"]) == (person["score"], person["share"])
    assert 0 < scores["reason.person_ahead"] < person["score"]
    values = {pair.key: pair.value for pair in last["/front/attention/decision"].status[0].values}
    assert values["objects.person_ahead"] == str(record["objects"].index(person))


@pytest.mark.parametrize("margin", [0, 100])
def test_the_lane_mask_spans_the_source_frame_and_gives_objects_their_lane(predictor, margin):
    rgb = render_scene(Scene(seed=3, car=12), SIZE)
    result = predictor(np.pad(rgb, ((margin, margin), (0, 0), (0, 0))))
    mask = result.lane_mask
    assert (mask.dtype, mask.shape) == (np.uint8, (96, 160))
    bottom_row = round(len(mask) * (margin + SIZE[1]) / result.size[1])
    assert not mask[bottom_row:].any()
    assert mask[bottom_row - 12, 80] == 1
    assert max(result.objects, key=lambda one: one.width).lane == "ego"
