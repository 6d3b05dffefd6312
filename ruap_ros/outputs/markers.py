"""Markers for RViz's 3-D view, in the camera's optical frame: x right, y down, z ahead."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.camera import Camera
from ruap_ros.core.ground import DEFAULT_CAMERA_HEIGHT_M
from ruap_ros.core.intrinsics import get_default_intrinsics
from ruap_ros.core.palette import (
    ACTION_COLOURS,
    ADJACENT_LANE_COLOUR,
    EGO_LANE_COLOUR,
    GREY,
    WARNING_COLOUR,
    Colour,
    get_cited_object_colours,
)
from ruap_ros.core.prediction import ADJACENT_LANE, EGO_LANE, ROAD, Prediction, RoadObject
from ruap_ros.sources.serialization import build_message

MARKER_ARRAY_TYPE = "visualization_msgs/msg/MarkerArray"
_ARROW = 0
_CUBE = 1
_LINE_STRIP = 4
_TEXT = 9
_ADD = 0
_DELETE_ALL = 3
_LIFETIME_S = 1
_DEFAULT_FRAME_ID = "camera"
_ATTENTION_COLOUR: Colour = (40, 200, 255)
_DEFAULT_ARROW_LENGTH_M = 15.0
_DECISION_DISTANCE_M = 14.0
_DECISION_HEIGHT_M = 7.0
_LABEL_CLEARANCE_M = 0.9
_MIN_BOX_SIZE_M = 0.05
_MIN_LABELLED_RISK = 0.25
_LANE_COLOURS = {EGO_LANE: EGO_LANE_COLOUR, ADJACENT_LANE: ADJACENT_LANE_COLOUR}
_LANE_LINE_WIDTH_M = 0.15
_MAX_LANE_DISTANCE_M = 60.0
_MIN_LANE_AREA_FRACTION = 0.002
_ORIGIN = (0.0, 0.0, 0.0)

Point = Sequence[float]


def build_marker_array(header: Any, prediction: Prediction, camera: Camera) -> Any:
    """Build the MarkerArray of `prediction`. The first marker deletes the previous frame's."""
    factory = _MarkerFactory(header)
    deletion = factory.build_marker("", 0, _ARROW, (1, 1, 1), GREY)
    deletion.action = _DELETE_ALL
    markers = [deletion]
    if prediction.view == ROAD:
        markers.append(_build_attention_arrow(factory, prediction))
    markers += _build_lane_markers(factory, prediction, camera)
    markers += _build_object_markers(factory, prediction, camera)
    markers.append(_build_decision_text(factory, prediction, camera))
    return build_message("visualization_msgs/MarkerArray", markers)


def build_road_transform(header: Any, frame_id: str, camera: Camera) -> Any:
    """Build a TFMessage for `frame_id`: on the road below the camera, with x ahead and z up."""
    up_x, up_y = _get_up_direction(camera)
    height = camera.height or DEFAULT_CAMERA_HEIGHT_M
    half_angle = math.radians(camera.rotate) / 2
    half_sum = (math.cos(half_angle) + math.sin(half_angle)) / 2
    half_difference = (math.cos(half_angle) - math.sin(half_angle)) / 2
    quaternion = (half_difference, -half_sum, half_difference, half_sum)
    transform = build_message(
        "geometry_msgs/Transform",
        build_message("geometry_msgs/Vector3", -up_x * height, -up_y * height, 0.0),
        build_message("geometry_msgs/Quaternion", *quaternion),
    )
    parent = _build_optical_header(header)
    stamped = build_message("geometry_msgs/TransformStamped", parent, frame_id, transform)
    return build_message("tf2_msgs/TFMessage", [stamped])


def _build_optical_header(header: Any) -> Any:
    """Return `header` with a frame id that TF accepts: not empty, and with no leading slash."""
    frame_id = header.frame_id.lstrip("/") or _DEFAULT_FRAME_ID
    return build_message("std_msgs/Header", header.stamp, frame_id)


def _get_up_direction(camera: Camera) -> tuple[float, float]:
    """Return the upward unit vector, as x and y of the unrotated source frame."""
    angle = math.radians(camera.rotate)
    return -math.sin(angle), -math.cos(angle)


class _MarkerFactory:
    """Builds the markers of one frame, which share `header` and expire together."""

    def __init__(self, header: Any) -> None:
        header = _build_optical_header(header)
        no_data = np.zeros(0, np.uint8)
        self._identity = build_message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
        self._shared_fields = {
            "header": header,
            "lifetime": build_message("builtin_interfaces/Duration", _LIFETIME_S, 0),
            "frame_locked": False,
            "colors": [],
            "texture_resource": "",
            "texture": build_message("sensor_msgs/CompressedImage", header, "", no_data),
            "uv_coordinates": [],
            "mesh_resource": "",
            "mesh_file": build_message("visualization_msgs/MeshFile", "", no_data),
            "mesh_use_embedded_materials": False,
        }

    def build_marker(
        self,
        namespace: str,
        marker_id: int,
        marker_type: int,
        scale: Point,
        colour: Colour,
        *,
        position: Point = _ORIGIN,
        points: Sequence[Point] = (),
    ) -> Any:
        """Build a Marker. `scale`, `position` and `points` are in metres, and `colour` is BGR."""
        point = build_message("geometry_msgs/Point", *position)
        return build_message(
            "visualization_msgs/Marker",
            ns=namespace,
            id=marker_id,
            type=marker_type,
            action=_ADD,
            pose=build_message("geometry_msgs/Pose", point, self._identity),
            scale=build_message("geometry_msgs/Vector3", *scale),
            color=build_message("std_msgs/ColorRGBA", *(c / 255 for c in colour[::-1]), 1.0),
            points=[build_message("geometry_msgs/Point", *xyz) for xyz in points],
            text="",
            **self._shared_fields,
        )

    def build_text(
        self,
        namespace: str,
        marker_id: int,
        text: str,
        position: Point,
        size: float,
        colour: Colour,
    ) -> Any:
        """Build a text Marker whose letters are `size` metres tall."""
        # RViz takes the width of a space from the x scale.
        scale = (size / 3, size, size)
        marker = self.build_marker(namespace, marker_id, _TEXT, scale, colour, position=position)
        marker.text = text
        return marker


def _build_attention_arrow(factory: _MarkerFactory, prediction: Prediction) -> Any:
    """Build an arrow through the heatmap's peak, which ends at the nearest object there."""
    peak = np.add(cv2.minMaxLoc(prediction.heatmap)[3], 0.5) / prediction.heatmap.shape[::-1]
    x, y = (peak * prediction.size).tolist()
    distances = (
        item.distance
        for item in prediction.objects
        if item.distance and 0 <= x - item.x <= item.width and 0 <= y - item.y <= item.height
    )
    tip = prediction.unproject_point(x, y, min(distances, default=_DEFAULT_ARROW_LENGTH_M))
    return factory.build_marker(
        "attention", 0, _ARROW, (0.2, 0.7, 1.5), _ATTENTION_COLOUR, points=(_ORIGIN, tip)
    )


def _project_to_road(points: Array, prediction: Prediction, camera: Camera) -> Array:
    """Intersect the rays of N x 2 normalized `points` with the road, and return N x 3 metres.

    The road is the plane below the camera that extends to `prediction.vanishing_point`. Points at
    or above the horizon end at about _MAX_LANE_DISTANCE_M.
    """
    lens = prediction.lens or get_default_intrinsics(prediction.size[0] / prediction.size[1])
    all_points = np.vstack([prediction.vanishing_point or lens.centre, points])
    rays = np.column_stack([lens.compute_rays(all_points), np.ones(len(all_points))])
    forward = rays[0] / np.linalg.norm(rays[0])
    up = np.array([*_get_up_direction(camera), 0.0])
    up -= forward * (up @ forward)
    up /= np.linalg.norm(up)
    height = camera.height or DEFAULT_CAMERA_HEIGHT_M
    descents = -(rays[1:] @ up)[:, None]
    limited_descents = np.maximum(descents, height / _MAX_LANE_DISTANCE_M)
    return np.asarray((rays[1:] - up * (limited_descents - descents)) * height / limited_descents)


def _build_lane_markers(
    factory: _MarkerFactory, prediction: Prediction, camera: Camera
) -> list[Any]:
    """Build the outline of each connected lane area, on the road plane."""
    mask = prediction.lane_mask
    if mask is None:
        return []
    markers: list[Any] = []
    scale = (_LANE_LINE_WIDTH_M, 1, 1)
    for value, colour in _LANE_COLOURS.items():
        area = (mask == value).astype(np.uint8)
        for contour in cv2.findContours(area, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            if cv2.contourArea(contour) < _MIN_LANE_AREA_FRACTION * mask.size:
                continue
            vertices = (cv2.approxPolyDP(contour, 1.0, True)[:, 0] + 0.5) / mask.shape[::-1]
            outline = _project_to_road(vertices, prediction, camera).tolist()
            markers.append(
                factory.build_marker(
                    "lanes", len(markers), _LINE_STRIP, scale, colour, points=[*outline, outline[0]]
                )
            )
    return markers


def _format_object_label(item: RoadObject) -> str:
    """Format a label such as `person 12 m, ego lane, TTC 1.4 s`."""
    parts = [f"{item.label.replace('_', ' ')} {item.distance:.0f} m"]
    if item.lane:
        parts.append(f"{item.lane} lane")
    if item.time_to_collision is not None:
        parts.append(f"TTC {item.time_to_collision:.1f} s")
    return ", ".join(parts)


def _build_object_markers(
    factory: _MarkerFactory, prediction: Prediction, camera: Camera
) -> Iterator[Any]:
    """Yield each object's box. People and vehicles are labelled only if cited or at risk."""
    cited_colours = get_cited_object_colours(prediction)
    up_x, up_y = _get_up_direction(camera)
    for index, item in enumerate(prediction.objects):
        distance = item.distance
        if distance is None:
            continue
        is_at_risk = (item.collision_risk or 0) >= _MIN_LABELLED_RISK
        colour = cited_colours.get(index, WARNING_COLOUR if is_at_risk else GREY)
        left, top, _ = prediction.unproject_point(item.x, item.y, distance)
        right, bottom, _ = prediction.unproject_point(
            item.x + item.width, item.y + item.height, distance
        )
        width = max(abs(right - left), _MIN_BOX_SIZE_M)
        height = max(abs(bottom - top), _MIN_BOX_SIZE_M)
        x = (left + right) / 2
        y = (top + bottom) / 2
        scale = (width, height, min(width, height))
        yield factory.build_marker(
            "objects", index, _CUBE, scale, colour, position=(x, y, distance)
        )
        if index in cited_colours or is_at_risk or item.label not in ("person", "vehicle"):
            offset = abs(up_x * width + up_y * height) / 2 + _LABEL_CLEARANCE_M
            position = (x + up_x * offset, y + up_y * offset, distance)
            text = _format_object_label(item)
            yield factory.build_text("labels", index, text, position, 0.5 + distance / 50, colour)


def _build_decision_text(factory: _MarkerFactory, prediction: Prediction, camera: Camera) -> Any:
    clauses = prediction.decision.format_clauses()
    lines = list(clauses.values()) or [str(prediction.decision)]
    if prediction.view != ROAD:
        lines = [prediction.view_text]
    elif (prediction.collision_risk or 0) >= _MIN_LABELLED_RISK:
        lines.append(f"collision risk {prediction.collision_risk:.0%}")
    colour = ACTION_COLOURS.get(next(iter(clauses), ""), GREY)
    up_x, up_y = _get_up_direction(camera)
    position = (up_x * _DECISION_HEIGHT_M, up_y * _DECISION_HEIGHT_M, _DECISION_DISTANCE_M)
    return factory.build_text("verdict", 0, "\n".join(lines), position, 0.8, colour)
