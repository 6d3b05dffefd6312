"""The motion filter and the collision estimate, on boxes of objects with known trajectories."""

import numpy as np
import pytest
from support.tracks import PATH, make_detections, project_object

from ruap_ros.postprocessing.collision import estimate_collisions
from ruap_ros.postprocessing.motion import MotionEstimator
from ruap_ros.postprocessing.tracking import Tracker


def run_stream(get_rows, seconds=1.5, rate=30):
    """Return the last motion and collision estimate. `get_rows` takes times that end at 0."""
    tracker = Tracker()
    estimator = MotionEstimator()
    for index, time in enumerate(np.linspace(-seconds, 0, round(seconds * rate) + 1)):
        dt = 1 / rate if index else None
        tracks = tracker.update_tracks(make_detections(*get_rows(time)), dt)
        motion = estimator.estimate_motion(tracks, PATH, dt)
    return motion, estimate_collisions(tracks.detections, motion)


def run_object(label, position, velocity, **options):
    """Run one object that ends at `position` with `velocity`, both as (right, ahead) in metres."""
    return run_stream(
        lambda time: [project_object(label, *np.add(position, np.multiply(velocity, time)))],
        **options,
    )


@pytest.mark.parametrize("rate", [10, 30, 60])
def test_motion_of_an_approaching_vehicle(rate):
    motion, _ = run_object("vehicle", (1, 15), (0, -6), rate=rate)
    assert motion.distance == pytest.approx([15], rel=0.03)
    assert motion.lateral_offset == pytest.approx([1], abs=0.05)
    assert motion.closing_speed == pytest.approx([6], rel=0.05)
    assert motion.time_to_collision == pytest.approx([2.5], rel=0.06)


@pytest.mark.parametrize("speed", [0, 3])
def test_no_time_to_collision_unless_closing(speed):
    motion, collisions = run_object("vehicle", (0, 12), (0, speed))
    assert motion.time_to_collision[0] == np.inf
    assert collisions.conflict[0] < 0.05


def test_time_to_collision_is_independent_of_focal_length_and_pitch():
    def get_rows(time):
        plane = PATH._replace(focal_length=0.5, horizon_y=0.5 + 0.02 * np.sin(6 * time))
        return [project_object("vehicle", 0, 10 - 5 * time, plane=plane)]

    motion, _ = run_stream(get_rows)
    assert motion.time_to_collision == pytest.approx([2], rel=0.08)


def test_truncated_box_is_measured_by_its_width():
    low_plane = PATH._replace(horizon_y=0.75)
    motion, _ = run_stream(lambda t: [project_object("vehicle", 0, 4 - 5 * t, plane=low_plane)], 2)
    assert motion.distance == pytest.approx([4], rel=0.05)
    assert motion.time_to_collision == pytest.approx([0.8], rel=0.1)


def test_step_in_box_size_is_no_approach():
    def get_rows(time):
        return [project_object("person", 0, 15 if time < -0.5 else 8)]

    motion, collisions = run_stream(get_rows, 2)
    assert motion.distance == pytest.approx([8], rel=0.05)
    assert collisions.risk[0] < 0.05


@pytest.mark.parametrize(
    ("label", "position", "velocity", "is_risk", "is_conflict"),
    [
        pytest.param("vehicle", (0, 9), (0, -10), True, True, id="rear-end"),
        pytest.param("vehicle", (0, 11), (0, -5.5), False, True, id="closing slowly"),
        pytest.param("rider", (-4, 9), (4, -9), True, True, id="constant bearing"),
        pytest.param("rider", (-4, 9), (0, -9), False, False, id="at the roadside"),
        pytest.param("vehicle", (3, 9), (0, -10), False, False, id="parked"),
        pytest.param("rider", (0.5, 8), (4, -7), False, False, id="clears the path"),
    ],
)
def test_collision_estimate_follows_the_predicted_path(
    label, position, velocity, is_risk, is_conflict
):
    _, collisions = run_object(label, position, velocity)
    assert (collisions.risk[0] >= 0.5) == is_risk
    assert (collisions.conflict[0] >= 0.4) == is_conflict


def test_parked_vehicle_outside_a_bend_is_no_risk():
    speed = 10
    yaw_rate = 0.35
    radius = speed / yaw_rate
    # Each is on a circle around the turn's centre: its offset to the right, and its arc length.
    vehicles = [(-3.3, 10), (-12, 19), (-20, 19), (-9, 24), (-16, 24)]

    def get_rows(time):
        rows = []
        for offset, arc_length in vehicles:
            angle = (arc_length - speed * time) / radius
            x = radius - (radius - offset) * np.cos(angle)
            rows.append(project_object("vehicle", x, (radius - offset) * np.sin(angle)))
        return rows

    motion, collisions = run_stream(get_rows, 0.8)
    assert motion.yaw_rate > yaw_rate / 2
    assert collisions.risk.max() < 0.3


def test_empty_frames_give_empty_estimates():
    motion, collisions = run_stream(lambda _: [], 0.1)
    assert motion.time_to_collision.shape == collisions.risk.shape == (0,)
