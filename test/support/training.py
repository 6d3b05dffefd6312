"""Small labelled data sets and recipes for the tests of training."""

import cv2
import numpy as np

from ruap_ros.sources.synthetic import Scene, render_scene
from support.files import draw_gaze_blob, render_drive, write_image


def write_recipe(directory, text):
    """Write the recipe `text` into `directory`, and return its path."""
    path = directory / "recipe.yaml"
    path.write_text(text)
    return path


def write_photos_with_maps(directory, count=6):
    """Write `photos/`, and in `maps/` a teacher's map for each; return the photos' directory."""
    for index, rgb in enumerate(render_drive(count)):
        write_image(directory / f"photos/{index}.png", rgb)
        write_image(directory / f"maps/{index}.png", draw_gaze_blob(0.3, 0.6))
    return directory / "photos"


def render_car(seed, size=(224, 128)):
    """Render a street with a car ahead; return the image and the car's x, y, width and height."""
    rgb = render_scene(Scene(seed, car=5 + seed % 4 * 2.5), size)
    is_car = (rgb != render_scene(Scene(seed), size)).any(2)
    return rgb, cv2.boundingRect(is_car.astype(np.uint8))


def write_labeled_streets(directory, count):
    """Write `photos/` with boxes.csv, and `masks/`, in which every odd frame has a left lane.

    Return the two directories.
    """
    rows = ["image,label,x0,y0,x1,y1"]
    for seed in range(count):
        rgb, (x, y, width, height) = render_car(seed)
        write_image(directory / f"photos/{seed}.png", rgb)
        rows.append(f"{seed}.png,car,{x},{y},{x + width},{y + height}")
        mask = np.zeros(rgb.shape, np.uint8)
        mask[96:, 80:144] = 1
        mask[96:, :72] = 2 * (seed % 2)
        (directory / "masks").mkdir(exist_ok=True)
        cv2.imwrite(str(directory / f"masks/{seed}.png"), mask[..., 0])
    (directory / "photos/boxes.csv").write_text("\n".join(rows))
    return directory / "photos", directory / "masks"
