"""The Knowledge Embedding Block: which classes the teachers overlook (Eq. 1-4), and their mask."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.figure import Figure

from ruap_ros.core.arrays import Array
from ruap_ros.core.files import write_atomically
from ruap_training.knowledge.instances import MASK_SIZE, Instance


class MiningResult(NamedTuple):
    """The result of Eq. 1 to 4."""

    attention_fractions: dict[str, float]
    """For each frequent class, its fraction of the summed mean attention."""
    mined_classes: list[str]


def mine_classes(
    frames: Iterable[tuple[Sequence[Array], Sequence[Instance]]], coverage: float, eta: float
) -> MiningResult:
    """Find the frequent classes that get little attention.

    Args:
        frames: Each frame's teacher maps and instances.
        coverage: The fraction of all instances that the frequent classes cover.
        eta: The fraction of the attention under which a class is mined.
    """
    counts: Counter[str] = Counter()
    attention_sums: dict[str, float] = defaultdict(float)
    for maps, instances in frames:
        mean_map = np.mean([cv2.resize(one / one.max(), MASK_SIZE) for one in maps], axis=0)
        for instance in instances:
            if instance.mask.any():
                counts[instance.class_name] += 1
                attention_sums[instance.class_name] += float(mean_map[instance.mask].mean())
    means = {}
    covered_count = 0
    for class_name, count in counts.most_common():
        if covered_count >= coverage * counts.total():
            break
        means[class_name] = attention_sums[class_name] / count
        covered_count += count
    fractions = {name: mean / sum(means.values()) for name, mean in means.items()}
    return MiningResult(fractions, [name for name, one in fractions.items() if one < eta])


def build_knowledge_mask(instances: Iterable[Instance], class_names: Collection[str]) -> Array:
    """Build a mask of MASK_SIZE with 1 on each of `instances` that is of `class_names`."""
    mask = np.zeros(MASK_SIZE[::-1], np.float32)
    for instance in instances:
        if instance.class_name in class_names:
            mask[instance.mask] = 1
    return mask


def plot_mined_classes(result: MiningResult, eta: float, path: Path) -> None:
    """Plot each class's fraction in `result` against the threshold `eta`, into `path`."""
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    fractions = result.attention_fractions
    names = sorted(fractions, key=fractions.__getitem__)
    colors = ["tab:orange" if name in result.mined_classes else "tab:gray" for name in names]
    axes.barh(names, [fractions[name] for name in names], color=colors)
    axes.axvline(eta, color="black", linestyle="--")
    axes.set(xlabel="Fraction of the teachers' mean attention", title="Mined classes (orange)")
    with write_atomically(path) as staged:
        figure.savefig(staged)
