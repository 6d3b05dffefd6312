"""The predictor's result for one frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ruap_ros.core.arrays import Array
from ruap_ros.core.attention import compute_attention_fractions, compute_attention_peaks
from ruap_ros.core.crop_transform import IDENTITY_TRANSFORM, CropTransform
from ruap_ros.core.intrinsics import CameraIntrinsics, get_default_intrinsics
from ruap_ros.core.labels import ACTIONS, REASON_ROLES

GRID_SIZE = 8
"""Regions are cells of a GRID_SIZE x GRID_SIZE grid over the frame."""
ROAD = "road"
BLANK = "blank"
NOT_DRIVABLE, EGO_LANE, ADJACENT_LANE = range(3)
"""The values of `Prediction.lane_mask`."""

IndicesByLabel = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Region:
    """A box in source pixels, by its top-left corner. `share` is its fraction of the attention."""

    x: float
    y: float
    width: float
    height: float
    share: float


@dataclass(frozen=True)
class RoadObject(Region):
    """A road user, a lit traffic light or a stop sign, with the detector's score in 0..1."""

    label: str
    score: float
    id: int | None = None
    """Identifies the object through a stream of stamped frames; None for a still."""
    distance: float | None = None
    """Metres ahead, if the object is of its label's usual size."""
    lane: str | None = None
    """`ego`, `left` or `right`; None outside those lanes, and without a lane head."""
    lateral_offset: float | None = None
    """Metres, positive to the right."""
    closing_speed: float | None = None
    """Metres a second, positive as the distance falls; None for a still."""
    time_to_collision: float | None = None
    """Seconds; None for a still, and if the object is not closing."""
    collision_risk: float | None = None
    """In 0..1; None for a still."""


BoxT = TypeVar("BoxT", bound=Region)


class Fixation(NamedTuple):
    """A point in source pixels."""

    x: float
    y: float


@dataclass(frozen=True)
class Decision:
    """Actions and reasons that agree. `left` and `right` mean that the move is possible."""

    actions: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    regions: IndicesByLabel = field(default_factory=dict)
    """For each action, the indices in `Prediction.regions` that support it, strongest first."""
    objects: IndicesByLabel = field(default_factory=dict)
    """For each reason that rests on objects, their indices in `Prediction.objects`, likewise."""

    def format_clauses(self) -> dict[str, str]:
        """Format one phrase for each action that is chosen or has a reason against it."""
        clauses = {}
        for action in ACTIONS:
            reasons = [name for name in self.reasons if REASON_ROLES[name].action == action]
            explanation = ", ".join(reasons).replace("_", " ")
            if action in self.actions:
                subject = action if action in ("forward", "stop") else f"{action} possible"
                clauses[action] = f"{subject}: {explanation}" if reasons else subject
            elif reasons:
                clauses[action] = f"not {action}: {explanation}"
        return clauses

    def __str__(self) -> str:
        return "; ".join(self.format_clauses().values()) or "no decision"


@dataclass(frozen=True)
class Prediction:
    """The heatmap, and the results of the bundle's heads."""

    heatmap: Array
    """float32, sums to 1, spans the whole frame, at the model's resolution."""
    regions: tuple[Region, ...] = ()
    """By descending `share`. Empty when the view is blank."""
    actions: Mapping[str, float] = field(default_factory=dict)
    reasons: Mapping[str, float] = field(default_factory=dict)
    decision: Decision = Decision()
    scanpath: tuple[Fixation, ...] = ()
    """From MEDIRL: the next fixations, in order."""
    task: str | None = None
    """From MEDIRL, for stamped frames: `lane_keeping`, `merging_in` or `braking`."""
    objects: tuple[RoadObject, ...] = ()
    """By descending `share`."""
    has_detector: bool = False
    """Whether a detector ran, so that empty `objects` means that it found none."""
    size: tuple[int, int] = (1, 1)
    """The frame's width and height, in the pixels of every box and point here."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """The results of plug-in heads, by name. Each value must be serialisable as JSON."""
    view: str = ROAD
    """Or `blank`, `turned` or `not_a_road`, which have no objects, scores or decision."""
    remedy: str = ""
    """The fix for a view that is no road, such as `set rotate: 180`."""
    lens: CameraIntrinsics | None = None
    """The camera intrinsics that were assumed for the frame."""
    lane_mask: Array | None = None
    """uint8 NOT_DRIVABLE, EGO_LANE or ADJACENT_LANE over the whole frame, at the model's
    resolution. None without a lane head, and for a view that is no road."""
    collision_risk: float | None = None
    """In 0..1."""
    lane_change: str | None = None
    """`left` or `right` while the vehicle changes lane."""
    vanishing_point: tuple[float, float] | None = None
    """The road's, in normalized coordinates of the frame. None without scene maps or a road."""

    @property
    def view_text(self) -> str:
        """The view in words, with its remedy: `turned: set rotate: 180`."""
        return ": ".join(filter(None, (self.view.replace("_", " "), self.remedy)))

    def unproject_point(self, x: float, y: float, distance: float) -> tuple[float, float, float]:
        """Return the optical-frame point in metres that pixel (`x`, `y`) shows at `distance`."""
        width, height = self.size
        lens = self.lens or get_default_intrinsics(width / height)
        ((ray_x, ray_y),) = lens.compute_rays((x / width, y / height)).tolist()
        return ray_x * distance, ray_y * distance, distance

    def attention_in(self, boxes: ArrayLike) -> list[tuple[float, float]]:
        """Return the attention fraction and the peak in 0..1 of each (x, y, width, height) box."""
        corners = self._normalize_boxes(boxes)
        fractions = compute_attention_fractions(self.heatmap, corners)
        peaks = compute_attention_peaks(self.heatmap, corners)
        return list(zip(fractions.tolist(), peaks.tolist(), strict=True))

    def replace_heatmap(self, heatmap: Array) -> "Prediction":
        """Return a copy with `heatmap`, whose regions and objects are scored and sorted by it."""
        fractions = compute_attention_fractions(heatmap, self._get_box_corners()).tolist()
        split = len(self.regions)
        regions, by_action = _rank_boxes(self.regions, fractions[:split], self.decision.regions)
        objects, by_reason = _rank_boxes(self.objects, fractions[split:], self.decision.objects)
        decision = replace(self.decision, regions=by_action, objects=by_reason)
        return replace(self, heatmap=heatmap, regions=regions, objects=objects, decision=decision)

    def to_source_frame(self, transform: CropTransform, size: tuple[int, int]) -> "Prediction":
        """Map all coordinates from the crop of `transform` to its frame, of `size` pixels."""
        if transform == IDENTITY_TRANSFORM and size == self.size:
            return self
        corners = transform.to_frame(self._get_box_corners()).reshape(-1, 2, 2)
        corners = np.sort(corners * size, axis=1)
        rectangles = np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0]]).tolist()
        points = transform.to_frame(np.reshape(self.scanpath, (-1, 2)) / self.size) * size
        vanishing_point = None
        if self.vanishing_point:
            ((x, y),) = transform.to_frame(self.vanishing_point).tolist()
            vanishing_point = (x, y)
        split = len(self.regions)
        return replace(
            self,
            vanishing_point=vanishing_point,
            heatmap=self.heatmap if self.view == BLANK else transform.paste_heatmap(self.heatmap),
            lane_mask=None if self.lane_mask is None else transform.paste_mask(self.lane_mask),
            regions=_move_boxes(self.regions, rectangles[:split]),
            objects=_move_boxes(self.objects, rectangles[split:]),
            scanpath=tuple(map(Fixation._make, points.tolist())),
            size=size,
        )

    def scale_coordinates(self, factor: int) -> "Prediction":
        """Return the prediction for the same frame at `factor` times the size."""
        if factor == 1:
            return self
        return replace(
            self,
            regions=_scale_boxes(self.regions, factor),
            objects=_scale_boxes(self.objects, factor),
            scanpath=tuple(Fixation(x * factor, y * factor) for x, y in self.scanpath),
            size=(self.size[0] * factor, self.size[1] * factor),
        )

    def _get_box_corners(self) -> Array:
        """Return the normalized corners of the regions, followed by those of the objects."""
        boxes = (*self.regions, *self.objects)
        return self._normalize_boxes([(box.x, box.y, box.width, box.height) for box in boxes])

    def _normalize_boxes(self, boxes: ArrayLike) -> Array:
        corners = np.asarray(boxes, float).reshape(-1, 2, 2).cumsum(1) / self.size
        return np.asarray(corners.reshape(-1, 4))


def _copy_box(box: BoxT, **changes: float) -> BoxT:
    """Copy `box` as `dataclasses.replace` does, in a third of the time."""
    copied = object.__new__(type(box))
    vars(copied).update(vars(box), **changes)
    return copied


def _rank_boxes(
    boxes: Sequence[BoxT], fractions: Sequence[float], references: IndicesByLabel
) -> tuple[tuple[BoxT, ...], IndicesByLabel]:
    """Sort `boxes` by their new attention `fractions`, and update the indices in `references`."""
    order = sorted(range(len(boxes)), key=fractions.__getitem__, reverse=True)
    updated = {label: tuple(map(order.index, indices)) for label, indices in references.items()}
    return tuple(_copy_box(boxes[index], share=fractions[index]) for index in order), updated


def _move_boxes(boxes: Sequence[BoxT], rectangles: Sequence[Sequence[float]]) -> tuple[BoxT, ...]:
    return tuple(
        _copy_box(box, x=x, y=y, width=width, height=height)
        for box, (x, y, width, height) in zip(boxes, rectangles, strict=True)
    )


def _scale_boxes(boxes: Sequence[BoxT], factor: int) -> tuple[BoxT, ...]:
    rectangles = [[factor * n for n in (box.x, box.y, box.width, box.height)] for box in boxes]
    return _move_boxes(boxes, rectangles)
