"""A rendered street, for the demo, self-checks and tests, and as a few training examples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.frame import SECOND, Frame, Recording
from ruap_ros.core.ground import DEFAULT_CAMERA_HEIGHT_M, DEFAULT_FOCAL_LENGTH, LANE_WIDTH_M

Colour = Sequence[float] | Array
_NEAR_PLANE_M = 1.5
_FAR_PLANE_M = 160.0
_FRAME_RATE = 30
_POLE_OFFSET_M = 0.6


@dataclass(frozen=True)
class Scene:
    """Distances are in metres ahead of the camera. `seed` determines all other properties."""

    seed: int = 0
    travelled: float = 0.0
    car: float | None = None
    person: float | None = None
    person_offset: float = 0.0
    light: Literal["red", "green"] | None = None
    light_distance: float = 18.0
    brake_lights: bool = True
    offset: float = 0.0
    """The camera's lateral offset, in metres to the right of the lane's centre."""


class SceneObject(NamedTuple):
    """An object in a rendered scene. `box` is its normalized left, top, right and bottom."""

    class_name: str
    box: Array
    distance: float


class _Canvas:
    """Draws in metres: x to the right, y up from the road, z ahead."""

    def __init__(self, size: tuple[int, int], rng: np.random.Generator, offset: float) -> None:
        width, height = size
        self._focal = DEFAULT_FOCAL_LENGTH * width
        self._offset = offset
        self._origin = width * rng.uniform(0.46, 0.54), height * rng.uniform(0.44, 0.52)
        sky = np.linspace(rng.uniform((80, 130, 200), (150, 180, 235)), (245, 245, 240), height)
        self.pixels: Pixels = cv2.resize(sky[:, None].astype(np.uint8), size)

    def project_point(self, x: float, y: float, z: float) -> tuple[int, int]:
        """Return the point's image coordinates, in sixteenths of a pixel."""
        scale = self._focal / max(z, _NEAR_PLANE_M)
        u = self._origin[0] + (x - self._offset) * scale
        v = self._origin[1] + (DEFAULT_CAMERA_HEIGHT_M - y) * scale
        return round(u * 16), round(v * 16)

    def draw_polygon(self, corners: Sequence[tuple[float, float, float]], colour: Colour) -> None:
        if max(z for *_, z in corners) > _NEAR_PLANE_M:
            points = np.array([self.project_point(*corner) for corner in corners], np.int32)
            cv2.fillConvexPoly(self.pixels, points, list(colour), cv2.LINE_AA, 4)

    def draw_ground(self, x: tuple[float, float], z: tuple[float, float], colour: Colour) -> None:
        self.draw_polygon(
            [(x[0], 0, z[0]), (x[1], 0, z[0]), (x[1], 0, z[1]), (x[0], 0, z[1])], colour
        )

    def draw_wall(
        self, x: float, y: tuple[float, float], z: tuple[float, float], colour: Colour
    ) -> None:
        self.draw_polygon(
            [(x, y[0], z[0]), (x, y[1], z[0]), (x, y[1], z[1]), (x, y[0], z[1])], colour
        )

    def draw_facade(
        self, x: float, half_width: float, y: tuple[float, float], z: float, colour: Colour
    ) -> None:
        left, right = x - half_width, x + half_width
        self.draw_polygon(
            [(left, y[0], z), (left, y[1], z), (right, y[1], z), (right, y[0], z)], colour
        )

    def draw_disc(self, x: float, y: float, z: float, radius: float, colour: Colour) -> None:
        if z > _NEAR_PLANE_M:
            size = round(16 * radius * self._focal / z)
            cv2.circle(
                self.pixels, self.project_point(x, y, z), size, list(colour), -1, cv2.LINE_AA, 4
            )


def render_scene(scene: Scene, size: tuple[int, int] = (960, 540)) -> Pixels:
    """Render `scene` as RGB pixels of `size`, a width and a height."""
    rng = np.random.default_rng(scene.seed)
    canvas = _Canvas(size, rng, scene.offset)
    kerbs = _sample_kerbs(rng)
    _draw_road(canvas, kerbs, scene.travelled, rng)
    drawables: list[tuple[float, Callable[[], None]]] = []
    for side, kerb in zip((-1, 1), kerbs, strict=True):
        for block in range(24):
            z = (block * 12 - scene.travelled + 12) % 288 - 12
            colour = rng.uniform(110, 190) + rng.uniform(-22, 22, 3)
            height = rng.uniform(6, 15)
            if z < _FAR_PLANE_M:
                drawables.append(
                    (z + 1000, partial(_draw_house, canvas, kerb + side * 4, z, height, colour))
                )
                if block % 2:
                    drawables.append((z, partial(_draw_tree, canvas, kerb + side * 2.2, z)))
    colour = rng.uniform(30, 220, 3)
    coat_colour = rng.uniform(20, 170, 3)
    if scene.car is not None:
        drawables.append(
            (scene.car, partial(_draw_car, canvas, scene.car, colour, scene.brake_lights))
        )
    if scene.person is not None:
        drawables.append(
            (
                scene.person,
                partial(_draw_person, canvas, scene.person_offset, scene.person, coat_colour),
            )
        )
    if scene.light is not None:
        z = scene.light_distance
        drawables.append(
            (z, partial(_draw_light, canvas, kerbs[1] + _POLE_OFFSET_M, z, scene.light))
        )
    for _, draw in sorted(drawables, key=lambda drawable: -drawable[0]):
        draw()
    return canvas.pixels


def locate_objects(scene: Scene, size: tuple[int, int]) -> list[SceneObject]:
    """Return the car, the person and the traffic lights that `render_scene` draws at `size`."""
    rng = np.random.default_rng(scene.seed)
    canvas = _Canvas(size, rng, scene.offset)
    pole = _sample_kerbs(rng)[1] + _POLE_OFFSET_M
    objects = []

    def add_object(name: str, x: float, width: float, y: float, height: float, z: float) -> None:
        top_left = canvas.project_point(x - width / 2, y + height, z)
        bottom_right = canvas.project_point(x + width / 2, y, z)
        objects.append(SceneObject(name, np.divide(top_left + bottom_right, size * 2) / 16, z))

    if scene.car is not None:
        add_object("vehicle", 0, 1.8, 0, 1.5, scene.car)
    if scene.person is not None:
        add_object("person", scene.person_offset, 0.62, 0, 1.77, scene.person)
    if scene.light is not None:
        for x, y in _list_signal_positions(pole):
            add_object(f"{scene.light}_light", x, 0.44, y, 1.1, scene.light_distance)
    return objects


def _sample_kerbs(rng: np.random.Generator) -> tuple[float, float]:
    return -LANE_WIDTH_M * (0.5 + rng.integers(1, 3)), LANE_WIDTH_M * (0.5 + rng.integers(0, 2))


def _list_signal_positions(pole: float) -> list[tuple[float, float]]:
    """List the x and the bottom y of the overhead signal and of the one on the `pole`."""
    return [(0.3, 4.1), (pole, 2.4)]


def _draw_road(
    canvas: _Canvas, kerbs: tuple[float, float], travelled: float, rng: np.random.Generator
) -> None:
    canvas.draw_ground((-60, 60), (0, _FAR_PLANE_M), (150, 146, 140))
    canvas.draw_ground(kerbs, (0, 2000), rng.uniform(65, 105) + np.array([0, 1, 5]))
    for kerb in kerbs:
        canvas.draw_wall(kerb, (0, 0.13), (0, _FAR_PLANE_M), (185, 183, 178))
    for x in np.arange(kerbs[0] + LANE_WIDTH_M, kerbs[1] - 1, LANE_WIDTH_M):
        for z in np.arange(-(travelled % 9), 90, 9):
            canvas.draw_ground((x - 0.07, x + 0.07), (z, z + 3), (230, 230, 225))


def _draw_house(canvas: _Canvas, x: float, z: float, height: float, colour: Array) -> None:
    canvas.draw_facade(x + np.sign(x) * 5, 5, (0, height), z, colour * 0.8)
    canvas.draw_wall(x, (0, height), (z, z + 11.5), colour)
    if z >= 80:
        return
    for y in np.arange(1.2, height - 2, 3):
        for start in (1.0, 4.7, 8.4):
            canvas.draw_wall(x, (y, y + 1.6), (z + start, z + start + 2), (55, 65, 80))


def _draw_tree(canvas: _Canvas, x: float, z: float) -> None:
    canvas.draw_facade(x, 0.13, (0, 3.2), z, (75, 58, 42))
    for dx, y, green in ((-0.6, 3.7, 85), (0.6, 3.8, 98), (0, 4.6, 112)):
        canvas.draw_disc(x + dx, y, z, 1.1, (50, green, 45))


def _draw_car(canvas: _Canvas, z: float, colour: Array, has_brake_lights: bool) -> None:
    canvas.draw_ground((-0.95, 0.95), (z - 0.3, z + 3), (28, 28, 30))
    canvas.draw_facade(0, 0.9, (0.28, 0.98), z, colour)
    canvas.draw_polygon(
        [(-0.86, 0.98, z), (-0.64, 1.5, z), (0.64, 1.5, z), (0.86, 0.98, z)], colour * 0.9
    )
    canvas.draw_polygon(
        [(-0.72, 1.03, z), (-0.57, 1.42, z), (0.57, 1.42, z), (0.72, 1.03, z)], (35, 42, 52)
    )
    canvas.draw_facade(0, 0.9, (0.26, 0.46), z, colour * 0.5)
    canvas.draw_facade(0, 0.25, (0.56, 0.68), z, (235, 235, 225))
    for x in (-0.7, 0.7):
        canvas.draw_facade(x, 0.13, (0, 0.28), z, (15, 15, 15))
        canvas.draw_facade(
            x, 0.17, (0.74, 0.88), z, (215, 30, 25) if has_brake_lights else (80, 20, 18)
        )


def _draw_person(canvas: _Canvas, x: float, z: float, coat_colour: Array) -> None:
    for side in (-1, 1):
        hip = x + side * 0.08
        foot = x + side * 0.2
        leg = [(hip - 0.09, 0.9, z), (hip + 0.09, 0.9, z), (foot + 0.06, 0, z), (foot - 0.06, 0, z)]
        canvas.draw_polygon(leg, (35, 40, 62))
        canvas.draw_facade(x + side * 0.26, 0.05, (0.85, 1.44), z, coat_colour * 0.8)
    canvas.draw_facade(x, 0.21, (0.85, 1.48), z, coat_colour)
    canvas.draw_disc(x, 1.66, z, 0.11, (50, 35, 28))
    canvas.draw_disc(x, 1.6, z, 0.1, (205, 160, 135))


def _draw_light(canvas: _Canvas, pole: float, z: float, state: str) -> None:
    canvas.draw_facade(pole, 0.08, (0, 5.3), z, (60, 62, 64))
    canvas.draw_facade(pole / 2, pole / 2, (5.15, 5.3), z, (60, 62, 64))
    for x, y in _list_signal_positions(pole):
        canvas.draw_facade(x, 0.22, (y, y + 1.1), z, (20, 20, 22))
        canvas.draw_disc(x, y + 0.9, z, 0.14, (255, 45, 35) if state == "red" else (55, 25, 25))
        canvas.draw_disc(x, y + 0.55, z, 0.14, (55, 48, 25))
        canvas.draw_disc(x, y + 0.2, z, 0.14, (40, 245, 160) if state == "green" else (25, 50, 38))


def _get_scene(time_s: float) -> Scene:
    """Return the scene at `time_s` seconds: following a car, and a stop at a red light."""
    travelled = float(np.interp(time_s, (0, 2, 3, 4, 6, 7, 8), (0, 24, 33, 36, 36, 39, 47)))
    return Scene(
        seed=3,
        travelled=travelled,
        car=16 + 5 * time_s * time_s,
        person=45 - travelled if time_s < 7 else None,
        person_offset=float(np.interp(time_s, (2.5, 7), (3.0, -3.5))),
        light="red" if 2.5 < time_s < 6 else "green",
        light_distance=53 - travelled,
    )


def _render_captioned(time_s: float) -> Pixels:
    pixels = render_scene(_get_scene(time_s))
    cv2.putText(
        pixels,
        "synthetic",
        (830, 28),
        cv2.FONT_HERSHEY_SIMPLEX,
        0.7,
        (255, 255, 255),
        1,
        cv2.LINE_AA,
    )
    return pixels


def create_synthetic_drive(seconds: float = 8.0) -> Recording:
    """Return the demo's recording, of `seconds` at 30 Hz."""
    frame_count = round(seconds * _FRAME_RATE)

    def read_frames() -> Iterator[Frame]:
        for index in range(frame_count):
            decode = partial(_render_captioned, index / _FRAME_RATE)
            yield Frame(
                name=f"synthetic/{index:06d}", decode=decode, stamp=index * SECOND // _FRAME_RATE
            )

    return Recording(name="a synthetic drive", frames=read_frames, files=(), length=frame_count)
