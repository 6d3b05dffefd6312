from types import SimpleNamespace

import numpy as np
import torch
from support.lanes import PLANE, draw_lane_mask, make_detections

from ruap_ros.model.heads.objects.graph import ObjectGraph
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, NODE_WIDTH, REASON_TO_CLASS, ObjectsSpec
from ruap_training.objects.labels import GroundTruthBoxes
from ruap_training.objects.reasons import GraphDataset, count_reasons

LANE_NODE_WIDTH = ObjectsSpec(lane_features=True).node_width


def make_dataset(*objects, true_mask=None, sample_count=1):
    detections = make_detections(*objects)
    vanishing_map = np.zeros((30, 41), np.float32)
    vanishing_map[13, 20] = 1
    arrays = detections.to_arrays() | {
        "heatmap": np.ones((48, 80), np.float32),
        "road": np.ones((24, 40), np.float32),
        "vanishing_point": vanishing_map,
        "aspect": np.array(PLANE.aspect_ratio),
        "lane_mask": draw_lane_mask(),
    }
    is_certain = np.ones(len(objects), bool)
    is_annotated = np.ones(len(CLASS_NAMES), bool)
    truth = GroundTruthBoxes(detections.labels, detections.boxes, is_certain, is_annotated)
    samples = [SimpleNamespace(id="frame")] * sample_count
    return GraphDataset(samples, [truth] * sample_count, {"frame": arrays}, lambda _: true_mask)


def test_graph_dataset_labels_by_the_true_mask_and_feeds_the_predicted_one():
    vehicle = ("vehicle", 0, 25)
    predicted = make_dataset(vehicle)[0, None]
    true = make_dataset(vehicle, true_mask=draw_lane_mask(60, adjacent=[-1]))[0, None]
    column = [*REASON_TO_CLASS].index("follow_traffic")
    assert (predicted["frame_labels"][column], true["frame_labels"][column]) == (1, 0)
    np.testing.assert_array_equal(predicted["nodes"], true["nodes"])
    assert true["nodes"].shape[1] == LANE_NODE_WIDTH


def test_augmentation_moves_people_into_the_path():
    dataset = make_dataset(("person", 5, 15), sample_count=60)
    assert not np.nansum(dataset[0, None]["frame_labels"])
    counts = count_reasons(dataset)
    assert 10 < counts["person_ahead"] + counts["rider_ahead"] < 45


def test_set_node_width_keeps_the_results_of_the_graph():
    torch.manual_seed(0)
    graph = ObjectGraph()
    nodes = torch.rand(1, 4, LANE_NODE_WIDTH)
    scene = torch.rand(1, 3)
    expected = graph(nodes[..., :NODE_WIDTH], scene)
    graph.set_node_width(LANE_NODE_WIDTH)
    torch.testing.assert_close(graph(nodes, scene), expected)
