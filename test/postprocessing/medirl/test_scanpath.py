"""The shipped MEDIRL through `Predictor` and the commands."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, save
from rosbags.highlevel import AnyReader
from support.commands import read_results, run_cli, run_cli_expecting_error
from support.files import make_camera_messages, make_image_message, write_bag

from ruap_ros import Cues, Predictor, RuapError
from ruap_ros.model.heads.medirl.planes import CHANNEL_COUNT, TEMPORAL_PLANES
from ruap_ros.model.network import Network
from ruap_ros.render import overlay
from ruap_ros.sources.synthetic import Scene, render_scene

DRIVE = [render_scene(Scene(seed=2, travelled=i, car=12), (480, 270)) for i in range(8)]


def test_medirl_replaces_the_heatmap_and_adds_a_scanpath(medirl, street):
    result = medirl(street)
    baseline = Predictor(medirl.bundle.manifest.base, "cpu")(street)
    assert (result.heatmap.shape, result.heatmap.dtype) == (baseline.heatmap.shape, np.float32)
    assert result.heatmap.sum() == pytest.approx(1, abs=1e-5)
    assert not np.allclose(result.heatmap, baseline.heatmap, rtol=0.05)
    assert result.actions == pytest.approx(baseline.actions, abs=1e-5)
    fractions = [region.share for region in result.regions]
    assert fractions == sorted(fractions, reverse=True)

    def get_stop_regions(one):
        return [(one.regions[i].x, one.regions[i].y) for i in one.decision.regions["stop"]]

    assert get_stop_regions(result) == get_stop_regions(baseline)
    assert len(result.scanpath) == 5
    assert len(set(result.scanpath)) >= 4
    assert all(160 < x < 480 and 80 < y < 300 for x, y in result.scanpath)
    assert (baseline.scanpath, medirl(np.zeros_like(street)).scanpath) == ((), ())


def test_the_scanpath_is_drawn(medirl, street):
    result = medirl(street)
    x, y = map(round, result.scanpath[0])
    assert (overlay(street, result)[y - 5 : y + 6, x - 5 : x + 6] == 255).all(2).mean() > 0.4


@pytest.mark.slow
def test_state_is_kept_for_each_stream_and_reset_by_time_gaps_and_scene_cuts(medirl):
    def predict_heatmaps(stream, start=0.0):
        return [medirl(rgb, start + i / 10, stream).heatmap for i, rgb in enumerate(DRIVE)]

    medirl.reset()
    first = predict_heatmaps("a")
    assert not np.allclose(first[-1], medirl(DRIVE[-1], 0.7, "fresh").heatmap, rtol=0.01)
    medirl.reset()
    mixed = [
        medirl.batch([rgb, rgb[:, ::-1]], [i / 10] * 2, ["a", "b"]) for i, rgb in enumerate(DRIVE)
    ]
    np.testing.assert_array_equal([pair[0].heatmap for pair in mixed], first)
    np.testing.assert_allclose(predict_heatmaps("a"), first, rtol=1e-4)
    np.testing.assert_allclose(predict_heatmaps("a", 50.0), first, rtol=1e-3)
    elsewhere = np.ascontiguousarray(DRIVE[0][::-1])
    assert medirl(elsewhere, 50.8, "a").scanpath == medirl(elsewhere).scanpath


def test_temporal_planes_have_no_effect_after_training_on_stills(medirl, street):
    reward = Network.load(medirl.bundle).medirl.policy.reward
    assert not any(reward.get_input_weights(name).any() for name in TEMPORAL_PLANES)
    np.testing.assert_array_equal(medirl(street, cues=Cues(30)).heatmap, medirl(street).heatmap)


def test_the_exported_planner_is_the_trained_one(medirl):
    state = torch.randn(1, 9, 16, CHANNEL_COUNT, generator=torch.Generator().manual_seed(0))
    expected = Network.load(medirl.bundle).medirl.policy(state, torch.tensor([40]))
    arrays = medirl.medirl.planner(state[0].numpy(), 40)
    for array, tensor in zip(arrays, expected, strict=True):
        np.testing.assert_allclose(array, tensor[0].detach(), atol=1e-5)


def test_a_depth_model_replaces_the_flat_road(medirl, street, tmp_path):
    """The model in this test returns brightness as inverse depth."""
    ports = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
        for n, s in (("x", [1, 3, "h", "w"]), ("y", None))
    ]
    node = helper.make_node("ReduceMean", ["x"], ["y"], axes=[1])
    graph = helper.make_graph([node], "depth", ports[:1], ports[1:])
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8),
        tmp_path / "d.onnx",
    )
    with_depth = Predictor("medirl", "cpu", depth_model=tmp_path / "d.onnx")
    depth_m = with_depth.run_network([street], [Cues()])[0].cues.depth
    assert depth_m[10, 112] < depth_m[-1, 112] / 2
    assert not np.allclose(with_depth(street).heatmap, medirl(street).heatmap, rtol=0.01)
    with pytest.raises(RuapError, match="does not use"):
        Predictor(depth_model=tmp_path / "d.onnx")
    with pytest.raises(RuapError, match="does not run"):
        Predictor("medirl", depth_model=tmp_path / "none.onnx")


@pytest.mark.parametrize("cues", [Cues(float("nan")), Cues(depth=np.zeros((4, 4, 3)))])
def test_bad_cues_are_rejected(medirl, street, cues):
    with pytest.raises(RuapError, match="must be"):
        medirl(street, cues=cues)


def test_predict_writes_the_scanpath_to_results_jsonl_and_the_bag(medirl, tmp_path):
    messages = make_camera_messages(DRIVE)
    bag = write_bag(tmp_path / "bag", {"/camera/image": messages})
    out = tmp_path / "out"
    depth = [make_image_message(np.ones((8, 8), np.float32), "32FC1")]
    depth_bag = write_bag(tmp_path / "depth", {"/camera/image": messages, "/depth": depth})
    options = ["--out", tmp_path / "refused", "--topic", "/camera/image", "--depth-topic", "/depth"]
    assert "does not use" in run_cli_expecting_error("predict", depth_bag, *options)
    run_cli("predict", bag, "--out", out, "--model", "medirl", "--backend", "cpu", "--bag")
    records = read_results(out)
    medirl.reset()
    expected = [
        list(medirl(rgb, record["stamp"]).scanpath)
        for rgb, record in zip(DRIVE, records, strict=True)
    ]
    assert [[(p["x"], p["y"]) for p in record["scanpath"]] for record in records] == expected
    assert {record["task"] for record in records} == {"lane_keeping"}
    with AnyReader([out / "results.mcap"]) as reader:
        topic = reader.topics["/camera/attention/scanpath"]
        arrays = [
            reader.deserialize(data, topic.msgtype)
            for *_, data in reader.messages(topic.connections)
        ]
    centres = [[one.bbox.center.position for one in array.detections] for array in arrays]
    assert [[(p.x, p.y) for p in points] for points in centres] == expected
    assert [one.id for one in arrays[0].detections] == [""] * 5
