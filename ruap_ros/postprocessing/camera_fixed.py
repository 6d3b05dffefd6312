"""Finding what is fixed to the camera, such as a logo, a date stamp or a dashboard ornament.

Its edges stay at the same pixels while the scene moves. The average of those edges is updated only
while the scene moves, and no traffic light is removed while the scene is at rest.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.ground import GroundPlane
from ruap_ros.core.timing import compute_decay
from ruap_ros.model.heads.objects.spec import CLASS_NAMES, LIGHT_CLASSES
from ruap_ros.postprocessing.collision import IS_ROAD_USER
from ruap_ros.postprocessing.tracking import Tracks

MIN_MOVING_SPEED_MPS = 2.0
_SAMPLE_INTERVAL_S = 0.09
_LAG_SAMPLE_COUNT = 4
"""The scene's motion is measured against the edge map of this many samples ago."""
_EDGE_MAP_SIZE = (128, 72)
_SIDE_REGIONS = (np.s_[:44, :48], np.s_[:44, 80:])
"""The upper left and right of the edge map. Traffic that crosses seldom fills both."""
_LEVELS = np.arange(-128, 128, dtype=np.float32)
_EDGE_TABLE = _LEVELS - _LEVELS.clip(-3, 3)
"""Maps a difference of 8-bit levels to an edge strength. Smaller differences are sensor noise."""
_MAX_SIDE_EDGE_STRENGTH = 4
"""Keeps the strong edges of a logo from outweighing the scene."""
_MIN_EDGE_ENERGY = 0.5
"""The mean square below which a region counts as having no edges."""
_MAX_MOVING_CORRELATION = 0.6
_MIN_FIXED_PERSISTENCE = 0.55
_EDGE_TIME_CONSTANT_S = 3.0
_MIN_MOVING_S = 1.0
_MIN_MOVING_BEFORE_WAIT_S = 2.0
"""An average over less motion is not used at rest: a passing bus may have caused it."""
_MAX_PAUSE_S = 1.0
"""At a low speed, the scene's motion is detected only at intervals up to this long."""
_SIGN_TIME_CONSTANT_S = 20.0
_MIN_FIXED_SIGN_S = 0.5
_CENTRAL_ZONE = 0.2
"""Within this normalized distance of the vanishing point, real objects hardly move either."""
_HORIZON_MARGIN = 0.05


class _EdgeSample(NamedTuple):
    edges: Array
    """Rows x columns x RGB, at _EDGE_MAP_SIZE."""
    sides: list[Array]
    """Each of _SIDE_REGIONS as a unit vector; empty if it has no edges."""


@dataclass
class CameraFixedFilter:
    """One stream's average edge map, and whether its scene moves."""

    is_moving: bool = False
    moving_s: float = 0.0
    """The time over which `mean_edges` has been averaged."""
    still_s: float = 0.0
    """The time since the scene last moved."""
    since_sample_s: float = 0.0
    samples: deque[_EdgeSample] = field(default_factory=lambda: deque(maxlen=_LAG_SAMPLE_COUNT + 1))
    mean_edges: Array = field(
        default_factory=lambda: np.zeros((*_EDGE_MAP_SIZE[::-1], 3), np.float32)
    )
    sign_durations_s: Array = field(
        default_factory=lambda: np.zeros(_EDGE_MAP_SIZE[::-1], np.float32)
    )
    """For each pixel, the recent time for which a stop sign stayed on it as the scene moved."""
    fixed_ids: set[int] = field(default_factory=set)

    def remove_fixed_tracks(
        self, tracks: Tracks, rgb: Pixels, path: GroundPlane, speed: float | None, dt: float
    ) -> Tracks:
        """Return the `tracks` in the image `rgb` that are not fixed to the camera.

        The frame is `dt` seconds after the previous one. `speed` is in m/s, or None if unknown.
        """
        assert tracks.ids is not None
        self.since_sample_s += dt
        if not self.samples or self.since_sample_s >= _SAMPLE_INTERVAL_S:
            self._update_scene_motion(rgb, speed)
            self.fixed_ids = set(tracks.ids[self._find_fixed_rows(tracks, path)].tolist())
            self.since_sample_s = 0.0
        if not self.fixed_ids:
            return tracks
        is_kept = [track_id not in self.fixed_ids for track_id in tracks.ids.tolist()]
        return tracks.select_rows(np.flatnonzero(is_kept))

    def _update_scene_motion(self, rgb: Pixels, speed: float | None) -> None:
        self.samples.append(_sample_edges(rgb))
        oldest = self.samples[0]
        self.is_moving = (speed is None or abs(speed) >= MIN_MOVING_SPEED_MPS) and all(
            now.size and earlier.size and now @ earlier < _MAX_MOVING_CORRELATION
            for now, earlier in zip(self.samples[-1].sides, oldest.sides, strict=True)
        )
        interval_s = self.since_sample_s
        if not self.is_moving:
            self.still_s += interval_s
            return
        self.still_s = 0.0
        self.moving_s += interval_s
        self.sign_durations_s *= compute_decay(interval_s, _SIGN_TIME_CONSTANT_S)
        gain = max(1 - compute_decay(interval_s, _EDGE_TIME_CONSTANT_S), interval_s / self.moving_s)
        cv2.accumulateWeighted(oldest.edges, self.mean_edges, gain)

    def _find_fixed_rows(self, tracks: Tracks, path: GroundPlane) -> list[int]:
        if not self.moving_s:
            return []
        labels, _, boxes = tracks.detections
        vanishing_point = np.array([path.vanishing_x, path.horizon_y])
        gaps = np.maximum(boxes[:, :2] - vanishing_point, vanishing_point - boxes[:, 2:])
        is_candidate = (gaps.max(1) > _CENTRAL_ZONE) & ~tracks.has_moved
        # A road user that keeps pace with the vehicle reaches up to the horizon.
        is_candidate &= ~IS_ROAD_USER[labels] | (gaps[:, 1] > _HORIZON_MARGIN)
        return [
            row
            for row in is_candidate.nonzero()[0].tolist()
            if self._check_fixed(CLASS_NAMES[labels[row]], boxes[row])
        ]

    def _check_fixed(self, class_name: str, box: Array) -> bool:
        """Return whether a `box` of `class_name`, which has not moved, is fixed to the camera."""
        left, top, right, bottom = (int(value) for value in box * (_EDGE_MAP_SIZE * 2))
        region = np.s_[top : bottom + 1, left : right + 1]
        if class_name == "stop_sign":
            # A translucent logo has weak edges, but a real sign moves whenever the scene does.
            self.sign_durations_s[region] += self.since_sample_s * self.is_moving
            duration_s = self.sign_durations_s[region].mean()
            return bool(self.still_s < _MAX_PAUSE_S or duration_s >= _MIN_FIXED_SIGN_S)
        if class_name in LIGHT_CLASSES and not self.is_moving:
            return False
        if self.moving_s < (_MIN_MOVING_S if self.is_moving else _MIN_MOVING_BEFORE_WAIT_S):
            return False
        edges = self.samples[-1].edges[region].ravel()
        energy = edges @ edges + _MIN_EDGE_ENERGY * edges.size
        return bool(edges @ self.mean_edges[region].ravel() > _MIN_FIXED_PERSISTENCE * energy)


def _sample_edges(rgb: Pixels) -> _EdgeSample:
    """Find the vertical edges of `rgb`. Horizontal ones, such as the skyline, hardly move."""
    small = cv2.resize(rgb, _EDGE_MAP_SIZE)
    differences = cv2.addWeighted(cv2.blur(small, (3, 3)), 1, cv2.blur(small, (7, 3)), -1, 128)
    edges = cv2.LUT(differences, _EDGE_TABLE)
    sides = []
    for region in _SIDE_REGIONS:
        side = edges[region].clip(-_MAX_SIDE_EDGE_STRENGTH, _MAX_SIDE_EDGE_STRENGTH).ravel()
        energy = float(side @ side)
        sides.append(side * energy**-0.5 if energy > _MIN_EDGE_ENERGY * side.size else side[:0])
    return _EdgeSample(edges, sides)
