"""Distance and time to collision against lidar, on a table of true boxes such as KITTI's tracks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.ground import GroundPlane
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.collision import estimate_collisions
from ruap_ros.postprocessing.detection import Detections, compute_iou
from ruap_ros.postprocessing.motion import MotionEstimator
from ruap_ros.postprocessing.tracking import Tracker

FRAME_RATE_HZ = 10.0
IMAGE_SIZE = (1242, 375)
EDGE_NOISE = 0.04
"""The standard deviation of each box edge, as a fraction of the box's side."""
_SCORED_RANGE_S = (1.0, 5.0)
_DIFFERENCE_FRAMES = 2
"""The true closing speed is the central difference over this many frames to each side."""
_CLASS_BY_LABEL = {"pedestrian": "person", "person": "person", "cyclist": "rider"}
_DETECTION_SCORE = 0.8


class TrackSamples(NamedTuple):
    """One entry for each true box."""

    true_distance: Array
    true_time_to_collision: Array
    is_truncated: Array
    distance: Array
    time_to_collision: Array
    risk: Array


def read_track_table(path: Path) -> Array:
    """Read the CSV file `path`, with a row for each box, into a structured array."""
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8-sig")


def score_tracks(table: Array, sequences: Sequence[int], seed: int = 0) -> dict[str, Any]:
    """Return the median relative errors on `sequences` of `table`, with box noise from `seed`.

    Untruncated boxes count if their true time to collision is 1 to 5 s. A missing estimate counts
    as an infinite error.
    """
    samples = collect_samples(table, sequences, seed)
    true_times = samples.true_time_to_collision
    is_scored = (true_times >= _SCORED_RANGE_S[0]) & (true_times <= _SCORED_RANGE_S[1])
    is_scored &= ~samples.is_truncated
    distance_errors = samples.distance[is_scored] / samples.true_distance[is_scored] - 1
    time_errors = samples.time_to_collision[is_scored] / true_times[is_scored] - 1
    return {
        "box_count": int(is_scored.sum()),
        "distance_bias": float(np.median(distance_errors)),
        "distance_error": float(np.median(np.abs(distance_errors))),
        "time_to_collision_error": float(np.median(np.abs(time_errors))),
    }


def collect_samples(table: Array, sequences: Sequence[int], seed: int = 0) -> TrackSamples:
    """Run the tracker and the motion filter on the noisy boxes of `sequences` in `table`."""
    generator = np.random.default_rng(seed)
    parts = []
    for sequence in sequences:
        rows = table[table["sequence"] == sequence]
        rows = rows[np.argsort(rows["frame"], kind="stable")]
        distances = rows["forward_m"] - rows["length_m"] / 2
        estimates = np.hstack([*_estimate_frames(rows, generator)])
        true_times = _compute_true_times(rows, distances)
        parts.append((distances, true_times, rows["truncated"] > 0, *estimates))
    return TrackSamples(*map(np.concatenate, zip(*parts, strict=True)))


def _compute_true_times(rows: Array, distances: Array) -> Array:
    """Return each of `distances` over its rate of decrease; infinite if it does not decrease."""
    keys = list(zip(rows["id"].tolist(), rows["frame"].tolist(), strict=True))
    by_key = defaultdict(lambda: np.nan, zip(keys, distances.tolist(), strict=True))
    step = _DIFFERENCE_FRAMES
    drops = np.array([by_key[i, frame - step] - by_key[i, frame + step] for i, frame in keys])
    speeds = drops * FRAME_RATE_HZ / (2 * step)
    times = np.divide(distances, speeds, out=np.full(len(rows), np.inf), where=speeds > 0)
    return np.asarray(times)


def _estimate_frames(rows: Array, generator: np.random.Generator) -> Iterator[Array]:
    """Yield the distance, time to collision and risk of each frame's `rows`, as 3 x N."""
    width, height = IMAGE_SIZE
    plane = GroundPlane(0.5, 0.5, width / height, float(rows["focal_length"][0]) / width)
    boxes = np.column_stack([rows[name] for name in ("x0", "y0", "x1", "y1")]) / (IMAGE_SIZE * 2)
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    boxes = np.clip(boxes + sides * generator.normal(0, EDGE_NOISE, boxes.shape), 0, 1)
    labels = np.array([CLASS_NAMES.index(_CLASS_BY_LABEL.get(n, "vehicle")) for n in rows["label"]])
    tracker = Tracker()
    estimator = MotionEstimator()
    for frame in range(rows["frame"][-1] + 1):
        in_frame = rows["frame"] == frame
        scores = np.full(in_frame.sum(), _DETECTION_SCORE)
        dt = 1 / FRAME_RATE_HZ if frame else None
        tracks = tracker.update_tracks(Detections(labels[in_frame], scores, boxes[in_frame]), dt)
        motion = estimator.estimate_motion(tracks, plane, dt)
        if in_frame.any():
            risk = estimate_collisions(tracks.detections, motion).risk
            track_rows = compute_iou(boxes[in_frame], tracks.detections.boxes).argmax(1)
            yield np.array([motion.distance, motion.time_to_collision, risk])[:, track_rows]
