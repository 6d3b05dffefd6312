"""Tracking objects through one stream: ids, smoothed scores and labels, and box velocities."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.timing import compute_decay
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import CLASS_GROUPS, MIN_SCORE, Detections, compute_iou

HIGH_CONFIDENCE = 0.55
"""A detection with this score counts at once. A weaker one has to persist."""
MAX_MISSED_S = 0.25
"""For this long, a track without a detection is still reported, and continues at its velocity."""
MAX_LOST_S = 1.0
"""For this long, a track that is no longer reported keeps its id for the object's return."""
_SCORE_TIME_CONSTANT_S = 0.2
_MISSED_TIME_CONSTANT_S = 0.6
_VELOCITY_TIME_CONSTANT_S = 0.3
_LABEL_TIME_CONSTANT_S = 0.7
_NEW_TRACK_SCORE_FACTOR = 0.7
_MATCH_MARGIN = np.array([-0.012, -0.02, 0.012, 0.02])
"""Padded by this much, a small light still overlaps its box in the previous frame."""
_MIN_MATCH_IOU = 0.15
_MIN_LOST_MATCH_IOU = 0.3
_MIN_DISPLACEMENT = 0.02
"""In normalized coordinates. With half of a box's size, it exceeds the jitter of its centre."""
_TIME_EPSILON_S = 1e-3
_PERSON = CLASS_NAMES.index("person")
_RIDER = CLASS_NAMES.index("rider")
_LIGHT_GROUP = CLASS_GROUPS[CLASS_NAMES.index("red_light")]
_TRACK_DTYPE = np.dtype(
    [
        ("id", int),
        ("label", int),
        ("rider_fraction", float),
        ("score", float),
        ("box", float, 4),
        ("velocity", float, 4),
        ("first_centre", float, 2),
        ("has_moved", bool),
        ("is_lost", bool),
        ("age", float),
        ("time_since_update", float),
    ],
    align=True,
)


class Tracks(NamedTuple):
    """A frame's objects, one to a row, by ascending id."""

    detections: Detections
    ids: Array | None
    """None for a still."""
    velocities: Array
    """N x 4: of each box edge, in normalized coordinates a second; zero until it is known."""
    is_detected: Array
    """False for a box that is extrapolated, because the detector missed it in this frame."""
    has_moved: Array
    """Whether the box has ever left the position at which it was first detected."""

    @classmethod
    def from_still(cls, detections: Detections) -> "Tracks":
        """Wrap `detections` as tracks with no ids and no motion."""
        is_detected = np.ones(len(detections.labels), bool)
        return cls(detections, None, np.zeros_like(detections.boxes), is_detected, ~is_detected)

    def select_rows(self, rows: Array) -> "Tracks":
        """Return the tracks in `rows`, which are indices or a boolean mask."""
        return Tracks(
            self.detections.select_rows(rows),
            None if self.ids is None else self.ids[rows],
            self.velocities[rows],
            self.is_detected[rows],
            self.has_moved[rows],
        )


@dataclass
class Tracker:
    """Matches detections by their overlap with each track's predicted box. No id is reused."""

    next_id: int = 0
    tracks: Array = field(default_factory=lambda: np.zeros(0, _TRACK_DTYPE))

    def update_tracks(self, detections: Detections, dt: float | None) -> Tracks:
        """Advance by `dt` seconds and match `detections`. With `dt` None, all tracks are new."""
        new = np.zeros(len(detections.labels), _TRACK_DTYPE)
        new["label"], new["score"], new["box"] = detections
        new["rider_fraction"] = detections.labels == _RIDER
        new["first_centre"] = (detections.boxes[:, :2] + detections.boxes[:, 2:]) / 2
        continued = new[:0]
        if dt is not None:
            continued, new = _continue_tracks(self.tracks, new, dt)
            new["score"] *= np.where(new["score"] < HIGH_CONFIDENCE, _NEW_TRACK_SCORE_FACTOR, 1)
        new["id"] = self.next_id + np.arange(len(new))
        self.next_id += len(new)
        self.tracks = np.concatenate([continued, new], dtype=_TRACK_DTYPE)
        tracks = self.tracks[~self.tracks["is_lost"]]
        has_velocity = (tracks["age"] >= _VELOCITY_TIME_CONSTANT_S)[:, None]
        return Tracks(
            Detections(tracks["label"], tracks["score"], tracks["box"].clip(0, 1)),
            tracks["id"],
            tracks["velocity"] * has_velocity,
            tracks["time_since_update"] == 0,
            tracks["has_moved"],
        )


def _continue_tracks(tracks: Array, detections: Array, dt: float) -> tuple[Array, Array]:
    """Return the `tracks` that survive `dt` seconds, and the `detections` that match none."""
    tracks["box"] += dt * tracks["velocity"]
    tracks["age"] += dt
    tracks["time_since_update"] += dt
    track_rows, detection_rows = _match_detections(tracks, detections)
    matched = _correct_tracks(tracks[track_rows], detections[detection_rows], dt)
    tracks["score"] *= compute_decay(dt, _MISSED_TIME_CONSTANT_S)
    tracks[track_rows] = matched

    # A brief track may be a false positive, so none is extrapolated for longer than it was seen.
    missed_s = tracks["time_since_update"] - _TIME_EPSILON_S
    seen_s = tracks["age"] - tracks["time_since_update"]
    tracks["is_lost"] = missed_s > np.minimum(seen_s, MAX_MISSED_S)
    tracks["is_lost"] |= tracks["score"] < _NEW_TRACK_SCORE_FACTOR * MIN_SCORE
    is_alive = missed_s <= np.minimum(seen_s + MAX_MISSED_S, MAX_LOST_S)
    visible_boxes = tracks["box"].clip(0, 1)
    is_alive &= (visible_boxes[:, 2:] > visible_boxes[:, :2]).all(1)
    return tracks[is_alive], np.delete(detections, detection_rows)


def _match_detections(tracks: Array, detections: Array) -> tuple[list[int], list[int]]:
    """Return the matching rows of `tracks` and `detections`, greedily by overlap and score."""
    iou = compute_iou(tracks["box"] + _MATCH_MARGIN, detections["box"] + _MATCH_MARGIN)
    iou *= CLASS_GROUPS[tracks["label"], None] == CLASS_GROUPS[detections["label"]]
    min_iou = np.where(tracks["is_lost"], _MIN_LOST_MATCH_IOU, _MIN_MATCH_IOU)
    rows, columns = np.nonzero(iou > min_iou[:, None])
    affinity = iou[rows, columns] * np.minimum(tracks["score"][rows], detections["score"][columns])
    order = np.argsort(-affinity)
    matches: dict[int, int] = {}
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in matches and column not in matches.values():
            matches[row] = column
    return [*matches], [*matches.values()]


def _correct_tracks(tracks: Array, detections: Array, dt: float) -> Array:
    """Update each of `tracks` in place with the detection in the same row, and return them."""
    elapsed = tracks["time_since_update"]
    decays = [compute_decay(seconds, _VELOCITY_TIME_CONSTANT_S) for seconds in elapsed.tolist()]
    gains = (1 - np.array(decays)) / elapsed
    tracks["velocity"] += gains[:, None] * (detections["box"] - tracks["box"])

    groups = CLASS_GROUPS[detections["label"]]
    score_change = detections["score"] - tracks["score"]
    is_immediate = (groups == _LIGHT_GROUP) & (detections["label"] != tracks["label"])
    is_immediate |= (score_change > 0) & (detections["score"] >= HIGH_CONFIDENCE)
    score_gain = 1 - compute_decay(dt, _SCORE_TIME_CONSTANT_S)
    tracks["score"] += score_change * np.where(is_immediate, 1, score_gain)

    # The detector alternates between `person` and `rider`, so a track takes the recent majority.
    label_gain = np.maximum(
        1 - compute_decay(dt, _LABEL_TIME_CONSTANT_S), dt / (tracks["age"] + dt)
    )
    tracks["rider_fraction"] += label_gain * (
        detections["rider_fraction"] - tracks["rider_fraction"]
    )
    person_labels = np.where(tracks["rider_fraction"] > 0.5, _RIDER, _PERSON)
    tracks["label"] = np.where(groups == _PERSON, person_labels, detections["label"])

    displacements = np.abs(detections["first_centre"] - tracks["first_centre"])
    sizes = detections["box"][:, 2:] - detections["box"][:, :2]
    tracks["has_moved"] |= (displacements > _MIN_DISPLACEMENT + sizes / 2).any(1)
    tracks["box"] = detections["box"]
    tracks["time_since_update"] = 0
    return tracks
