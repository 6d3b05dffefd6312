"""The overlay: a frame with its lanes, attention, objects, collision risk and decision."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.palette import (
    ACTION_COLOURS,
    ADJACENT_LANE_COLOUR,
    EGO_LANE_COLOUR,
    GREY,
    WARNING_COLOUR,
    Colour,
    get_cited_object_colours,
)
from ruap_ros.core.prediction import BLANK, ROAD, Fixation, Prediction, Region, RoadObject

DEFAULT_MAX_WIDTH = 960
DEFAULT_OPACITY = 0.55
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_WHITE: Colour = (255, 255, 255)
_DARK_GREY: Colour = (40, 40, 40)
_LANE_COLOURS = np.array([(0, 0, 0), EGO_LANE_COLOUR, ADJACENT_LANE_COLOUR], np.float32)
_LANE_ALPHAS = np.array([0.0, 0.24, 0.24], np.float32)
_MIN_REGION_SHARE = 0.08
_MIN_SHOWN_RISK = 0.25
_HIGH_RISK = 0.5
_MAX_SHOWN_TIME_TO_COLLISION_S = 5.0

_Scale = tuple[float, float]
"""The factors in x and y from a prediction's coordinates to the overlay's pixels."""


def overlay(
    rgb: Pixels,
    prediction: Prediction,
    max_width: int = DEFAULT_MAX_WIDTH,
    opacity: float = DEFAULT_OPACITY,
) -> Pixels:
    """Return a new BGR image of `rgb` with `prediction` drawn on it.

    Args:
        rgb: The frame as height x width x 3 uint8, at its own size or reduced.
        prediction: The frame's result.
        max_width: A wider frame is scaled down to this many pixels.
        opacity: The heatmap's opacity at its peak, in 0..1.
    """
    width = min(max_width, rgb.shape[1])
    height = max(1, round(rgb.shape[0] * width / rgb.shape[1]))
    image: Pixels = cv2.cvtColor(cv2.resize(rgb, (width, height)), cv2.COLOR_RGB2BGR)
    # A prediction that was built without a size is in the pixels of `rgb`.
    source_size = prediction.size if prediction.size != (1, 1) else rgb.shape[1::-1]
    scale = (width / source_size[0], height / source_size[1])
    if prediction.view != BLANK:
        blend_heatmap(image, prediction.heatmap, opacity, prediction.lane_mask)
    if prediction.view != ROAD:
        _draw_scanpath(image, prediction.scanpath, scale)
        lines = [("no decision", WARNING_COLOUR), (prediction.view_text, WARNING_COLOUR)]
        _draw_text_lines(image, lines)
        return image
    if prediction.has_detector or prediction.objects:
        _draw_objects(image, prediction, scale)
    else:
        _draw_regions(image, prediction, scale)
    _draw_scanpath(image, prediction.scanpath, scale)
    _draw_text_lines(image, _list_decision_lines(prediction))
    _draw_text_lines(image, _list_motion_lines(prediction), at_top=True)
    return image


def blend_heatmap(
    bgr: Pixels, heatmap: Array, opacity: float = DEFAULT_OPACITY, lane_mask: Array | None = None
) -> None:
    """Blend `heatmap` into `bgr` in place, over the lanes of `lane_mask` if it is given.

    The layers are composited at low resolution, so the lanes add no pass over the full image.
    """
    level = (heatmap / max(float(heatmap.max()), 1e-12)).astype(np.float32)
    alpha = (opacity * np.clip(level * 2.5 - 0.1, 0, 1))[..., None]
    colour = cv2.applyColorMap(cv2.convertScaleAbs(level, alpha=255), cv2.COLORMAP_TURBO)
    foreground = cv2.convertScaleAbs(colour * alpha)
    transparency = cv2.convertScaleAbs(np.repeat(255 * (1 - alpha), 3, axis=2))
    if lane_mask is not None:
        foreground, transparency = _composite_over_lanes(foreground, transparency, lane_mask)
    size = (bgr.shape[1], bgr.shape[0])
    cv2.multiply(bgr, cv2.resize(transparency, size), bgr, 1 / 255)
    cv2.add(bgr, cv2.resize(foreground, size), bgr)


def _composite_over_lanes(
    foreground: Array, transparency: Array, lane_mask: Array
) -> tuple[Array, Array]:
    """Return the premultiplied `foreground` and its `transparency`, with the lanes under them."""
    size = (lane_mask.shape[1], lane_mask.shape[0])
    alphas = np.repeat(_LANE_ALPHAS[:, None], 3, axis=1)
    # The blur hides the mask's pixel steps, which upscaling would enlarge.
    lane_foreground, lane_transparency = (
        cv2.GaussianBlur(table.round().astype(np.uint8).take(lane_mask, axis=0), (3, 3), 0)
        for table in (_LANE_COLOURS * alphas, 255 * (1 - alphas))
    )
    transparency = cv2.resize(transparency, size)
    visible_lanes = cv2.multiply(lane_foreground, transparency, scale=1 / 255)
    return (
        cv2.add(cv2.resize(foreground, size), visible_lanes),
        cv2.multiply(transparency, lane_transparency, scale=1 / 255),
    )


def _draw_regions(image: Pixels, prediction: Prediction, scale: _Scale) -> None:
    for region in prediction.regions:
        if region.share >= _MIN_REGION_SHARE:
            _draw_box(image, region, scale, GREY)
    cited = prediction.decision.regions
    for action in ("forward", "stop"):
        for index in cited.get(action, ()):
            _draw_box(image, prediction.regions[index], scale, ACTION_COLOURS[action], thickness=2)
    for inset, action in ((4, "left"), (8, "right")):
        for index in cited.get(action, ())[:1]:
            _draw_box(image, prediction.regions[index], scale, ACTION_COLOURS[action], inset=inset)


def _draw_objects(image: Pixels, prediction: Prediction, scale: _Scale) -> None:
    """Draw the boxes, in colour if cited or at risk, and the labels that cover no other label."""
    objects = prediction.objects
    colours = get_cited_object_colours(prediction)
    for index, item in enumerate(objects):
        if _get_risk(item) >= _HIGH_RISK or (_is_at_risk(item) and index not in colours):
            colours[index] = _get_risk_colour(_get_risk(item))
        elif index not in colours:
            _draw_box(image, item, scale, GREY, inset=-1)
    highlighted = sorted(colours, key=lambda index: -_get_risk(objects[index]))
    for index in reversed(highlighted):
        thickness = 3 if _get_risk(objects[index]) >= _HIGH_RISK else 2
        _draw_box(image, objects[index], scale, colours[index], thickness=thickness, inset=-2)
    others = (index for index, item in enumerate(objects) if item.label != "vehicle")
    label_boxes: list[tuple[int, int, int, int]] = []
    for index in dict.fromkeys([*highlighted, *others]):
        item = objects[index]
        text = _format_object_label(item, is_highlighted=index in colours)
        corner = (round(item.x * scale[0]), round(item.y * scale[1]))
        _draw_label(image, text, corner, colours.get(index, GREY), label_boxes)


def _get_risk(road_object: RoadObject) -> float:
    return road_object.collision_risk or 0.0


def _is_at_risk(road_object: RoadObject) -> bool:
    return _get_risk(road_object) >= _MIN_SHOWN_RISK


def _get_risk_colour(risk: float) -> Colour:
    return ACTION_COLOURS["stop"] if risk >= _HIGH_RISK else WARNING_COLOUR


def _format_object_label(road_object: RoadObject, *, is_highlighted: bool) -> str:
    """Return text such as `rider`, or `rider 12 m, 1.4 s` if the object is highlighted."""
    text = road_object.label.replace("_", " ")
    if not is_highlighted or road_object.label not in ("person", "rider", "vehicle"):
        return text
    values = []
    if road_object.distance is not None:
        values.append(f"{road_object.distance:.0f} m")
    time_to_collision = road_object.time_to_collision
    # An object that the vehicle will pass also has a time to collision, which would mislead.
    is_in_path = _is_at_risk(road_object) or road_object.lane == "ego"
    if is_in_path and time_to_collision and time_to_collision <= _MAX_SHOWN_TIME_TO_COLLISION_S:
        values.append(f"{time_to_collision:.1f} s")
    return f"{text} {', '.join(values)}".rstrip()


def _draw_label(
    image: Pixels,
    text: str,
    corner: tuple[int, int],
    colour: Colour,
    label_boxes: list[tuple[int, int, int, int]],
) -> None:
    """Draw `text` above `corner` and add its box to `label_boxes`, unless it overlaps one."""
    font_scale = max(0.33, image.shape[1] / 2200)
    (width, height), baseline = cv2.getTextSize(text, _FONT, font_scale, 1)
    left = max(0, min(corner[0] - 2, image.shape[1] - width - 4))
    top = max(0, corner[1] - height - baseline - 4)
    right = left + width + 4
    bottom = top + height + baseline + 1
    if any(left < x1 and x0 < right and top < y1 and y0 < bottom for x0, y0, x1, y1 in label_boxes):
        return
    label_boxes.append((left, top, right, bottom))
    image[top:bottom, left:right] = colour
    origin = (left + 2, top + height)
    cv2.putText(image, text, origin, _FONT, font_scale, _DARK_GREY, 1, cv2.LINE_AA)


def _draw_box(
    image: Pixels, box: Region, scale: _Scale, colour: Colour, thickness: int = 1, inset: int = 0
) -> None:
    left = round(box.x * scale[0]) + inset
    top = round(box.y * scale[1]) + inset
    right = round((box.x + box.width) * scale[0]) - inset
    bottom = round((box.y + box.height) * scale[1]) - inset
    cv2.rectangle(image, (left, top), (right, bottom), colour, thickness)


def _draw_scanpath(image: Pixels, scanpath: Sequence[Fixation], scale: _Scale) -> None:
    """Draw numbered discs joined in order. Where two coincide, the earlier number is on top."""
    font_scale = max(0.3, image.shape[1] / 1800)
    points = [(round(x * scale[0]), round(y * scale[1])) for x, y in scanpath]
    for start, end in pairwise(points):
        cv2.line(image, start, end, _WHITE, max(1, round(3 * font_scale)), cv2.LINE_AA)
    for number, (x, y) in reversed(list(enumerate(points, 1))):
        cv2.circle(image, (x, y), round(20 * font_scale), _WHITE, -1, cv2.LINE_AA)
        (width, height), _ = cv2.getTextSize(str(number), _FONT, font_scale, 1)
        origin = (x - width // 2, y + height * 2 // 5)
        cv2.putText(image, str(number), origin, _FONT, font_scale, _DARK_GREY, 1, cv2.LINE_AA)


def _list_decision_lines(prediction: Prediction) -> list[tuple[str, Colour]]:
    decision = prediction.decision
    return [
        (text, ACTION_COLOURS[action] if action in decision.actions else GREY)
        for action, text in decision.format_clauses().items()
    ]


def _list_motion_lines(prediction: Prediction) -> list[tuple[str, Colour]]:
    """Return the lines for a collision risk of at least _MIN_SHOWN_RISK and for a lane change."""
    lines = []
    risk = prediction.collision_risk or 0.0
    if risk >= _MIN_SHOWN_RISK:
        text = f"collision risk {risk:.0%}"
        riskiest = max(filter(_is_at_risk, prediction.objects), key=_get_risk, default=None)
        if riskiest and riskiest.time_to_collision is not None:
            text += f", in {riskiest.time_to_collision:.1f} s"
        lines.append((text, _get_risk_colour(risk)))
    if prediction.lane_change:
        side = prediction.lane_change
        lines.append((f"changing lane to the {side}", ACTION_COLOURS[side]))
    return lines


def _draw_text_lines(
    image: Pixels, lines: Sequence[tuple[str, Colour]], *, at_top: bool = False
) -> None:
    """Draw `lines` on a darkened background, in the bottom left corner or the top left."""
    font_scale = max(0.35, image.shape[1] / 1400)
    line_height = round(38 * font_scale)
    top = 0 if at_top else max(0, image.shape[0] - line_height * len(lines))
    for text, colour in lines:
        (width, _), _ = cv2.getTextSize(text, _FONT, font_scale, 1)
        image[top : top + line_height, : width + line_height] //= 4
        origin = (line_height // 2, top + line_height * 3 // 4)
        cv2.putText(image, text, origin, _FONT, font_scale, colour, 1, cv2.LINE_AA)
        top += line_height
