from dataclasses import replace

import numpy as np
import pytest

from ruap_ros import Camera
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.core.prediction import EGO_LANE, Decision, Prediction, RoadObject
from ruap_ros.outputs.markers import MARKER_ARRAY_TYPE, build_marker_array, build_road_transform
from ruap_ros.sources.serialization import (
    build_header,
    deserialize_message,
    get_stamp,
    serialize_message,
)

HEATMAP = np.zeros((36, 64), np.float32)
HEATMAP[18, 48] = 1
PERSON = RoadObject(464, 164, 32, 54.4, 0.5, "person", 0.9, 1, distance=10.0)
PREDICTION = Prediction(
    HEATMAP,
    objects=(PERSON,),
    decision=Decision(("stop",), ("person_ahead",), objects={"person_ahead": (0,)}),
    size=(640, 360),
    lens=CameraIntrinsics.from_field_of_view(90, 640 / 360),
)


def get_markers(prediction, frame_id="lens", camera=None):
    """Return the markers of `prediction` by namespace, after a serialization round trip."""
    message = build_marker_array(build_header(7, frame_id), prediction, camera or Camera())
    deletion, *markers = deserialize_message(serialize_message(message), MARKER_ARRAY_TYPE).markers
    assert deletion.action == deletion.DELETEALL
    assert {(get_stamp(marker.header), marker.lifetime.sec) for marker in markers} == {(7, 1)}
    return {marker.ns: marker for marker in markers}


def to_xyz(point):
    return [point.x, point.y, point.z]


def test_markers_are_unprojected_with_the_intrinsics():
    markers = get_markers(PREDICTION)
    assert to_xyz(markers["objects"].pose.position) == pytest.approx([5, 0.35, 10])
    assert to_xyz(markers["objects"].scale) == pytest.approx([1, 1.7, 1])
    assert to_xyz(markers["attention"].points[1]) == pytest.approx([5.16, 0.16, 10], abs=0.01)
    assert markers["labels"].text == "person 10 m"
    assert markers["labels"].pose.position.y < -0.5
    assert markers["verdict"].text == "stop: person ahead"
    assert markers["objects"].color.r == markers["verdict"].color.r == 1


def test_markers_show_the_lane_the_time_to_collision_and_the_risk():
    person = replace(PERSON, lane="ego", time_to_collision=1.42, collision_risk=0.8)
    markers = get_markers(replace(PREDICTION, objects=(person,), collision_risk=0.8))
    assert markers["labels"].text == "person 10 m, ego lane, TTC 1.4 s"
    assert markers["verdict"].text.endswith("\ncollision risk 80%")


@pytest.mark.parametrize("rotate", [0, 180])
@pytest.mark.parametrize("pitch", [0.0, 0.1])
def test_lane_outline_lies_on_the_road(rotate, pitch):
    """A lane 3.5 m wide is rendered for a camera 2 m high that is pitched down by `pitch`."""
    down = np.array([0, np.cos(pitch), np.sin(pitch)])
    rows, columns = np.mgrid[:180, :320] + 0.5
    rays = np.dstack([(columns - 160) / 160, (rows - 90) / 160, np.ones_like(rows)])
    descents = rays @ down
    mask = ((descents > 0.12) & (np.abs(rays[..., 0]) * 2 < 1.75 * descents)).astype(np.uint8)
    horizon_y = 0.5 - np.tan(pitch) * 160 / 180
    if rotate:
        mask = mask[::-1, ::-1]
        horizon_y = 1 - horizon_y
        down[1] *= -1
    prediction = replace(PREDICTION, lane_mask=mask * EGO_LANE, vanishing_point=(0.5, horizon_y))
    marker = get_markers(prediction, camera=Camera(rotate=rotate, height=2))["lanes"]
    points = np.array([to_xyz(point) for point in marker.points])
    assert len(points) >= 5
    assert points @ down == pytest.approx(2)
    assert np.abs(points[:, 0]) == pytest.approx(1.75, abs=0.15)


@pytest.mark.parametrize(("frame_id", "expected"), [("", "camera"), ("/lens", "lens")])
def test_a_view_that_is_no_road_shows_only_its_remedy_in_a_valid_frame(frame_id, expected):
    prediction = Prediction(HEATMAP, view="turned", remedy="set rotate: 180")
    (marker,) = get_markers(prediction, frame_id).values()
    assert marker.text == "turned: set rotate: 180"
    (transform,) = build_road_transform(build_header(7, frame_id), "road", Camera()).transforms
    assert marker.header.frame_id == transform.header.frame_id == expected


@pytest.mark.parametrize(
    ("rotate", "up"), [(0, (0, -1)), (90, (-1, 0)), (180, (0, 1)), (270, (1, 0))]
)
def test_road_transform_has_x_ahead_and_z_up_for_each_rotation(rotate, up):
    message = build_road_transform(build_header(7, "lens"), "road", Camera(rotate=rotate, height=2))
    transform = message.transforms[0].transform
    axis = np.array(to_xyz(transform.rotation))

    def rotate_vector(vector):
        scaled = transform.rotation.w * np.array(vector)
        return vector + 2 * np.cross(axis, np.cross(axis, vector) + scaled)

    assert rotate_vector((1, 0, 0)) == pytest.approx([0, 0, 1])
    assert rotate_vector((0, 0, 2)) == pytest.approx([2 * up[0], 2 * up[1], 0])
    assert rotate_vector((0, 0, -2)) == pytest.approx(to_xyz(transform.translation))
