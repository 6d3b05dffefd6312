import numpy as np
import pytest
from support.lanes import PLANE, draw_lane_mask, make_detections

from ruap_ros.model.heads.objects.spec import LANE_FEATURE_COUNT, NODE_WIDTH
from ruap_ros.postprocessing.lanes import analyze_lanes
from ruap_ros.postprocessing.node_features import build_node_features
from ruap_ros.postprocessing.tracking import Tracks

UNIFORM_MAP = np.ones((24, 40), np.float32)
LANES = analyze_lanes(draw_lane_mask(), PLANE)


def test_lane_features_leave_the_other_columns_unchanged():
    tracks = Tracks.from_still(make_detections(("person", 1, 10), ("vehicle", -3, 20)))
    without_lanes = build_node_features(tracks, UNIFORM_MAP, UNIFORM_MAP, PLANE).features
    with_lanes = build_node_features(tracks, UNIFORM_MAP, UNIFORM_MAP, PLANE, lanes=LANES).features
    assert with_lanes.shape[1] == NODE_WIDTH + LANE_FEATURE_COUNT
    np.testing.assert_array_equal(with_lanes[:, :NODE_WIDTH], without_lanes)


@pytest.mark.parametrize("lanes", [None, LANES], ids=["corridor", "lanes"])
@pytest.mark.parametrize(
    ("walking_speed", "driving_speed", "expected"), [(-1.4, 0, 1.6), (1.4, 0, 3), (0, 8, 3)]
)
def test_only_a_person_who_walks_toward_the_path_is_extrapolated(
    walking_speed, driving_speed, expected, lanes
):
    current = make_detections(("person", 3, 15))
    later = make_detections(("person", 3 + 0.01 * walking_speed, 15 - 0.01 * driving_speed))
    velocities = (later.boxes - current.boxes) / 0.01
    tracks = Tracks.from_still(current)._replace(ids=np.array([0]), velocities=velocities)
    nodes = build_node_features(tracks, UNIFORM_MAP, UNIFORM_MAP, PLANE, lanes=lanes)
    assert nodes.positions.lateral_offset == pytest.approx(expected, abs=0.1)
