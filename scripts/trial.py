"""The trial of the RUAP paper's parts: `trial.py FRAMES GAZE BOXES... OUT` prints its table.

It trains each recipe of training/recipes/trial on FRAMES with three seeds, and resumes if stopped.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ruap_ros import Predictor
from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.sources.datasets.catalog import open_recordings, open_sources
from ruap_ros.sources.datasets.example import Example, Gaze
from ruap_training.attention.train import train_attention
from ruap_training.corruptions import CORRUPTIONS
from ruap_training.evaluation import metrics
from ruap_training.evaluation.hazards import compute_shuffled_auc_per_box, derive_hazard_labels
from ruap_training.evaluation.robustness import (
    OFF_CENTER_CROPS,
    Corrupter,
    crop_horizontally,
    resize_to_benchmark,
)
from ruap_training.recipes.load import load_recipe
from ruap_training.run import TrainingRun

SEEDS = (1, 2, 3)
COMPARISONS = (
    ("weak_teacher", "plain", "CC"),
    ("umb", "weak_teacher", "CC"),
    ("keb", "plain", "AUC, person"),
    ("keb", "plain", "AUC, red_light"),
    ("keb", "plain", "CC"),
    ("soft_mixup", "plain", "CC, corrupted"),
    ("soft_mixup", "plain", "CC"),
    ("crop_mixup", "plain", "CC, off centre"),
    ("crop_mixup", "plain", "CC"),
    ("geometry", "plain", "CC"),
)
"""A recipe, the baseline that it is compared with, and the metric."""
BOOTSTRAP_COUNT = 5000
GazeSets = dict[str, list[list[tuple[Pixels, Gaze]]]]
"""For each metric and each image, the versions over which the metric is averaged."""
BoxSets = dict[str, list[tuple[Pixels, Array]]]
"""For each hazard's metric, the frames that have that hazard, with its boxes."""


def train_student(recipe_name: str, seed: int, frames: Path, output_directory: Path) -> Predictor:
    """Train the trial's recipe `recipe_name` on `frames`, unless that was done, and load it."""
    directory = output_directory / f"{recipe_name}_{seed}"
    if not (directory / "model").exists():
        run = TrainingRun(
            command="attention",
            recordings=open_sources([frames]),
            output_directory=directory,
            recipe=load_recipe(f"trial/{recipe_name}", seed=seed),
            cache=output_directory / "cache",
        )
        train_attention(run)
    return Predictor(directory)


def iter_examples(source: Path) -> Iterator[tuple[Example, Pixels]]:
    """Yield each labelled frame of `source` with its image."""
    for recording in open_recordings([source], boxes=True):
        for frame in recording.frames():
            if isinstance(frame, Example):
                yield frame, frame.decode()


def load_gaze_sets(source: Path) -> GazeSets:
    """Load the images of `source` with their gaze: clean, corrupted and cropped."""
    sets: GazeSets = defaultdict(list)
    corrupter = Corrupter()
    for frame, rgb in iter_examples(source):
        assert frame.gaze
        gaze = frame.gaze(rgb)
        small = resize_to_benchmark(rgb)
        corrupted = [(corrupter(small, name, frame.name), gaze) for name in CORRUPTIONS]
        cropped = [crop_horizontally(rgb, gaze, span) for span in OFF_CENTER_CROPS.values()]
        sets["CC"].append([(rgb, gaze)])
        sets["CC, corrupted"].append(corrupted)
        sets["CC, off centre"].append(cropped)
    return sets


def load_box_sets(sources: list[Path]) -> BoxSets:
    """Load the frames of `sources` that have a hazard to attend to."""
    sets: BoxSets = defaultdict(list)
    for source in sources:
        for frame, rgb in iter_examples(source):
            if frame.boxes is None:
                continue
            for hazard, label in derive_hazard_labels(frame.boxes(rgb), rgb).items():
                if len(label.attended):
                    sets[f"AUC, {hazard}"].append((rgb, label.attended))
    return sets


def compute_gaze_cc(model: Predictor, rgb: Pixels, gaze: Gaze) -> float:
    """Compute the correlation of the heatmap of `model` for `rgb` with people's `gaze`."""
    heatmap = metrics.resize_to_grid(model(rgb).heatmap)
    return metrics.compute_cc(heatmap, metrics.normalize_map(gaze.map))


def score_model(model: Predictor, metric: str, gaze_sets: GazeSets, box_sets: BoxSets) -> Array:
    """Compute `metric` of `model` for each image or object."""
    if metric in gaze_sets:
        scores = [[compute_gaze_cc(model, *pair) for pair in pairs] for pairs in gaze_sets[metric]]
        return np.asarray(np.mean(scores, axis=1))
    images, boxes = zip(*box_sets[metric], strict=True)
    return compute_shuffled_auc_per_box([model(rgb).heatmap for rgb in images], boxes)


def compute_interval(differences: Array) -> Array:
    """Compute the 95 % interval of the mean of seed x item `differences`, resampling both."""
    rng = np.random.default_rng(0)
    means = []
    for _ in range(BOOTSTRAP_COUNT):
        indices = np.ix_(*(rng.integers(count, size=count) for count in differences.shape))
        means.append(differences[indices].mean())
    return np.asarray(np.percentile(means, (2.5, 97.5)))


def main(frames: Path, gaze_source: Path, *other_paths: Path) -> None:
    """Train, score, and print the table. `other_paths` are the box sets and the output."""
    *box_sources, output_directory = other_paths
    recipe_names = dict.fromkeys(name for comparison in COMPARISONS for name in comparison[:2])
    models = {
        name: [train_student(name, seed, frames, output_directory) for seed in SEEDS]
        for name in recipe_names
    }
    gaze_sets = load_gaze_sets(gaze_source)
    box_sets = load_box_sets(box_sources)
    for recipe_name, baseline_name, metric in COMPARISONS:
        scores, baseline_scores = (
            np.array([score_model(model, metric, gaze_sets, box_sets) for model in models[name]])
            for name in (recipe_name, baseline_name)
        )
        differences = scores - baseline_scores
        low, high = compute_interval(differences)
        print(
            f"| {recipe_name} | {baseline_name} | {metric} | {baseline_scores.mean():.3f} | "
            f"{scores.mean():.3f} | {differences.mean():+.3f} ({low:+.3f} to {high:+.3f}) |"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
