"""A prediction as Foxglove's image annotations, in the pixels of the source frame."""

from functools import cache
from typing import Any

from rosbags.typesys import get_types_from_msg

from ruap_ros.core.palette import ACTION_COLOURS, GREY, Colour, get_cited_object_colours
from ruap_ros.core.prediction import ROAD, Prediction, RoadObject
from ruap_ros.sources.serialization import build_message, get_ros2_typestore

_LINE_LOOP = 2
_REFERENCE_WIDTH = 960
"""The frame width in pixels for which the sizes of lines and text are given."""
_TIMESTAMP = "builtin_interfaces/Time timestamp"
_DEFINITIONS = {
    "Color": ("float64 r", "float64 g", "float64 b", "float64 a"),
    "Point2": ("float64 x", "float64 y"),
    "CircleAnnotation": (
        _TIMESTAMP,
        "foxglove_msgs/Point2 position",
        "float64 diameter",
        "float64 thickness",
        "foxglove_msgs/Color fill_color",
        "foxglove_msgs/Color outline_color",
    ),
    "PointsAnnotation": (
        _TIMESTAMP,
        "uint8 type",
        "foxglove_msgs/Point2[] points",
        "foxglove_msgs/Color outline_color",
        "foxglove_msgs/Color[] outline_colors",
        "foxglove_msgs/Color fill_color",
        "float64 thickness",
    ),
    "TextAnnotation": (
        _TIMESTAMP,
        "foxglove_msgs/Point2 position",
        "string text",
        "float64 font_size",
        "foxglove_msgs/Color text_color",
        "foxglove_msgs/Color background_color",
    ),
    "ImageAnnotations": (
        "foxglove_msgs/CircleAnnotation[] circles",
        "foxglove_msgs/PointsAnnotation[] points",
        "foxglove_msgs/TextAnnotation[] texts",
    ),
}


@cache
def register_annotation_types() -> None:
    """Add the annotations' definitions to the ROS 2 type store."""
    for name, fields in _DEFINITIONS.items():
        types = get_types_from_msg("\n".join(fields), f"foxglove_msgs/msg/{name}")
        get_ros2_typestore().register(types)


def build_image_annotations(header: Any, prediction: Prediction) -> Any:
    """Return the objects' boxes and labels, the attention's peak and the decision of `prediction`.

    Foxglove matches them to an image by the stamp of `header`.
    """
    register_annotation_types()
    builder = _AnnotationBuilder(header.stamp, prediction.size[0] / _REFERENCE_WIDTH)
    cited_colours = get_cited_object_colours(prediction)
    boxes = []
    texts = [builder.build_decision_text(prediction)]
    for index, road_object in enumerate(prediction.objects):
        colour = cited_colours.get(index, GREY)
        boxes.append(builder.build_box(road_object, colour))
        label = _format_label(road_object)
        texts.append(builder.build_text(label, road_object.x, road_object.y, colour))
    circles = [builder.build_peak_circle(prediction)] if prediction.view == ROAD else []
    return build_message("foxglove_msgs/ImageAnnotations", circles, boxes, texts)


def _format_label(road_object: RoadObject) -> str:
    label = road_object.label.replace("_", " ")
    if road_object.distance is not None:
        label += f" {road_object.distance:.0f} m"
    if road_object.time_to_collision is not None:
        label += f", TTC {road_object.time_to_collision:.1f} s"
    return label


def _build_colour(bgr: Colour, alpha: float = 1.0) -> Any:
    return build_message("foxglove_msgs/Color", *(level / 255 for level in bgr[::-1]), alpha)


def _build_point(x: float, y: float) -> Any:
    return build_message("foxglove_msgs/Point2", x, y)


class _AnnotationBuilder:
    """Builds the annotations of one frame, with sizes multiplied by `scale`."""

    def __init__(self, stamp: Any, scale: float) -> None:
        self._stamp = stamp
        self._scale = scale
        self._font_size = 14 * scale
        self._thickness = 2 * scale
        self._transparent = _build_colour((0, 0, 0), 0.0)

    def build_box(self, box: RoadObject, colour: Colour) -> Any:
        right = box.x + box.width
        bottom = box.y + box.height
        corners = ((box.x, box.y), (right, box.y), (right, bottom), (box.x, bottom))
        return build_message(
            "foxglove_msgs/PointsAnnotation",
            timestamp=self._stamp,
            type=_LINE_LOOP,
            points=[_build_point(*corner) for corner in corners],
            outline_color=_build_colour(colour),
            outline_colors=[],
            fill_color=self._transparent,
            thickness=self._thickness,
        )

    def build_text(self, text: str, x: float, y: float, colour: Colour) -> Any:
        """Return `text` with its bottom-left corner at `x`, `y`, or lower to stay in the frame."""
        return build_message(
            "foxglove_msgs/TextAnnotation",
            timestamp=self._stamp,
            position=_build_point(x, max(y, self._font_size)),
            text=text,
            font_size=self._font_size,
            text_color=_build_colour(colour),
            background_color=_build_colour((0, 0, 0), 0.6),
        )

    def build_decision_text(self, prediction: Prediction) -> Any:
        decision = prediction.decision
        text = str(decision) if prediction.view == ROAD else prediction.view_text
        colour = ACTION_COLOURS[decision.actions[0]] if decision.actions else GREY
        return self.build_text(text, self._font_size, 2 * self._font_size, colour)

    def build_peak_circle(self, prediction: Prediction) -> Any:
        row_count, column_count = prediction.heatmap.shape
        row, column = divmod(int(prediction.heatmap.argmax()), column_count)
        width, height = prediction.size
        centre = ((column + 0.5) / column_count * width, (row + 0.5) / row_count * height)
        return build_message(
            "foxglove_msgs/CircleAnnotation",
            timestamp=self._stamp,
            position=_build_point(*centre),
            diameter=48 * self._scale,
            thickness=self._thickness,
            fill_color=self._transparent,
            outline_color=_build_colour((40, 200, 255)),
        )
