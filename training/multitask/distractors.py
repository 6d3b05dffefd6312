"""Drawn things that resemble red lights and stop signs, and drawn stop signs to contrast them."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from ruap_ros.core.arrays import Array, Pixels
from ruap_training.objects.copy_paste import paste_cutout
from ruap_training.objects.cutouts import Cutout

_SIDE = 96
_CENTRE = (_SIDE // 2, _SIDE // 2)
_WHITE = (255, 255, 255, 255)
_BLACK = (20, 20, 20, 255)
_WHOLE_BOX = np.array([0.0, 0.0, 1.0, 1.0])
_Colour = tuple[float, ...]


def paste_distractors(image: Pixels, brightness: float, rng: Generator) -> None:
    """Paste logos, captions, lanterns, neon and other signs into `image`, in place.

    `brightness` is the frame's mean level, to which the signs are dimmed.
    """
    height, width = image.shape[:2]
    for draw, probability, (min_height, max_height), is_lit in (
        (_draw_logo, 0.16, (0.04, 0.24), True),
        (_draw_caption, 0.12, (0.03, 0.12), True),
        (_draw_lantern, 0.08, (0.02, 0.1), True),
        (_draw_prohibition_sign, 0.16, (0.025, 0.2), False),
    ):
        if rng.random() >= probability:
            continue
        rgba = draw(rng)
        pixel_height = height * np.exp(rng.uniform(np.log(min_height), np.log(max_height)))
        size = pixel_height * np.array([rng.uniform(0.75, 1.25) * rgba.shape[1] / len(rgba), 1])
        centre = rng.random(2) * (width, height * rng.choice([0.55, 0.55, 1]))
        gain = rng.uniform(0.6, 1) * (1 if is_lit else np.clip(brightness / 90, 0.35, 1))
        step = size[0] * np.array([rng.uniform(1.1, 3), rng.normal(0, 0.3)])
        for index in range(rng.integers(1, 6) if draw is _draw_lantern else 1):
            cutout = Cutout(None, rgba, _WHOLE_BOX, brightness)
            paste_cutout(image, cutout, centre + index * step, size, np.full(3, gain, np.float32))


def draw_stop_sign(rng: Generator) -> Cutout:
    """Draw a red octagon with a white rim and the word STOP."""
    rgba = _create_canvas()
    _fill_polygon(rgba, 8, 51, np.pi / 8, _WHITE)
    _fill_polygon(rgba, 8, rng.uniform(45, 49), np.pi / 8, _sample_red(rng))
    text = _render_text("STOP", _WHITE, rng)
    _overlay_text(rgba, text, (int(rng.uniform(70, 80)), int(rng.uniform(28, 36))))
    return Cutout("stop_sign", rgba, _WHOLE_BOX, 110.0)


def _create_canvas() -> Array:
    return np.zeros((_SIDE, _SIDE, 4), np.uint8)


def _sample_red(rng: Generator) -> _Colour:
    return (rng.uniform(150, 255), rng.uniform(0, 70), rng.uniform(0, 70), 255)


def _sample_colour(rng: Generator) -> _Colour:
    return _sample_red(rng) if rng.random() < 0.65 else (*rng.uniform(0, 255, 3), 255)


def _fill_polygon(
    rgba: Array, corner_count: int, radius: float, phase: float, colour: _Colour
) -> None:
    angles = phase + np.arange(corner_count) * 2 * np.pi / corner_count
    corners = _CENTRE + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    cv2.fillPoly(rgba, [np.rint(corners).astype(np.int32)], colour, cv2.LINE_AA)


def _render_text(text: str, colour: _Colour, rng: Generator) -> Array:
    """Render `text` as RGBA, cropped to its ink."""
    ink = np.zeros((64, 40 * len(text) + 16), np.uint8)
    font = int(rng.choice([0, 2, 3]))
    cv2.putText(ink, text, (4, 46), font, 1.3, (255,), int(rng.integers(2, 6)))
    left, top, width, height = cv2.boundingRect(ink)
    ink = ink[top : top + height, left : left + width]
    return np.dstack([np.full((*ink.shape, 3), colour[:3], np.uint8), ink])


def _render_glyphs(count: int, colour: _Colour, rng: Generator) -> Array:
    """Render `count` Latin letters, or square glyphs of random strokes as in other scripts."""
    if rng.random() < 0.5:
        return _render_text("".join(rng.choice([*string.ascii_letters], count)), colour, rng)
    ink = np.zeros((32, 32 * count), np.uint8)
    for index in np.repeat(np.arange(count), 7):
        start, end = rng.integers(3, 29, (2, 2)) + np.array([32 * index, 0])
        if (axis := rng.integers(3)) < 2:
            end[axis] = start[axis]
        cv2.line(ink, start.tolist(), end.tolist(), (255,), 2)
    return np.dstack([np.full((*ink.shape, 3), colour[:3], np.uint8), ink])


def _overlay_text(rgba: Array, text: Array, size: tuple[int, int]) -> None:
    """Blend `text`, resized to the width and height `size`, onto the centre of `rgba`."""
    text = cv2.resize(text, size, interpolation=cv2.INTER_AREA)
    left, top = (np.array(rgba.shape[1::-1]) - size) // 2
    target = rgba[top : top + size[1], left : left + size[0]]
    alpha = text[..., 3:] / 255
    target[..., :3] = text[..., :3] * alpha + target[..., :3] * (1 - alpha)
    target[..., 3] = np.maximum(target[..., 3], text[..., 3])


def _draw_logo(rng: Generator) -> Array:
    rgba = _create_canvas()
    corner_count = int(rng.choice([4, 4, 32, 32, 32, 5, 6]))
    if rng.random() < 0.4:
        _fill_polygon(rgba, corner_count, 48, np.pi / 4, _WHITE)
    _fill_polygon(rgba, corner_count, rng.uniform(38, 47), np.pi / 4, _sample_colour(rng))
    colour = _WHITE if rng.random() < 0.7 else _sample_colour(rng)
    glyphs = _render_glyphs(int(rng.integers(1, 4)), colour, rng)
    _overlay_text(rgba, glyphs, (int(rng.integers(30, 62)), int(rng.integers(24, 60))))
    return rgba


def _draw_caption(rng: Generator) -> Array:
    """Draw a line of text: plain, on a banner, or glowing as neon does."""
    rgba = _render_glyphs(int(rng.integers(1, 9)), _sample_colour(rng), rng)
    style = rng.integers(3)
    if style == 1:
        banner = np.full((len(rgba) + 12, rgba.shape[1] + 12, 4), _sample_colour(rng), np.uint8)
        rgba[..., :3] = 255
        _overlay_text(banner, rgba, (rgba.shape[1], len(rgba)))
        rgba = banner
    elif style == 2:
        rgba[..., 3] = cv2.convertScaleAbs(cv2.GaussianBlur(rgba[..., 3], (0, 0), 2.5), alpha=2)
    return np.ascontiguousarray(np.rot90(rgba)) if rng.random() < 0.15 else rgba


def _draw_lantern(rng: Generator) -> Array:
    """Draw a ribbed red globe with gold caps and a tassel."""
    rgba = _create_canvas()
    axes = (int(rng.integers(28, 44)), int(rng.integers(24, 34)))
    gold = (230, rng.uniform(140, 200), 40, 255)
    red = _sample_red(rng)
    cv2.rectangle(rgba, (38, 38 - axes[1]), (58, 46 + axes[1]), gold, -1)
    cv2.line(rgba, (48, 42), (48, _SIDE), red if rng.random() < 0.5 else gold, 6)
    cv2.ellipse(rgba, (48, 42), axes, 0, 0, 360, red, -1, cv2.LINE_AA)
    for fraction in (0.35, 0.7):
        cv2.ellipse(rgba, (48, 42), (int(fraction * axes[0]), axes[1]), 0, 0, 360, gold, 1)
    return rgba


def _draw_prohibition_sign(rng: Generator) -> Array:
    """Draw a speed limit, no entry, no stopping or give way sign."""
    rgba = _create_canvas()
    red = _sample_red(rng)
    design = rng.choice(["speed_limit", "speed_limit", "no_entry", "no_stopping", "give_way"])
    if design == "give_way":
        phase = rng.choice([-1, 1]) * np.pi / 2
        _fill_polygon(rgba, 3, 48, phase, red)
        _fill_polygon(rgba, 3, 30, phase, _WHITE)
        return rgba
    cv2.circle(rgba, _CENTRE, 47, red, -1, cv2.LINE_AA)
    if design == "no_entry":
        cv2.rectangle(rgba, (12, 39), (84, 57), _WHITE, -1)
    elif design == "no_stopping":
        cv2.circle(rgba, _CENTRE, 36, (20, 60, rng.uniform(120, 220), 255), -1, cv2.LINE_AA)
        cv2.line(rgba, (22, 22), (74, 74), red, 9)
        cv2.line(rgba, (22, 74), (74, 22), red, int(rng.choice([1, 9])))
    else:
        cv2.circle(rgba, _CENTRE, int(rng.integers(33, 40)), _WHITE, -1, cv2.LINE_AA)
        _overlay_text(rgba, _render_text(f"{rng.integers(2, 13)}0", _BLACK, rng), (50, 38))
    return rgba
