"""Gathering the cut-outs, the hard negatives and the rare frames that training draws on."""

from collections.abc import Mapping, Sequence

import numpy as np

from ruap_ros.model.network import Network
from ruap_training.datasets.samples import SampleStore
from ruap_training.multitask.dataset import LabelledFrame
from ruap_training.objects.cutouts import Cutout, draw_hard_negative, extract_cutouts
from ruap_training.objects.mining import mine_hard_negatives, run_detector

_MAX_OBSTACLE_COUNT = 300


def collect_cutouts(
    frames: Sequence[LabelledFrame], store: SampleStore
) -> Mapping[str, Sequence[Cutout]]:
    """Extract hazards from `frames`, and unknown obstacles from those that show no road."""
    frames = sorted(frames, key=lambda frame: frame.role != "close_up")
    cutouts = extract_cutouts([one.sample for one in frames], [one.truth for one in frames], store)
    cutouts["outlined_rider"] = [one for one in cutouts["outlined"] if one.label == "rider"]
    photos = [one.sample for one in frames if one.role == "other" and not len(one.truth.labels)]
    rng = np.random.default_rng(0)
    cutouts["obstacle"] = [
        draw_hard_negative(store.read_image(photo), rng) for photo in photos[:_MAX_OBSTACLE_COUNT]
    ]
    return cutouts


def find_hard_negative_frames(
    network: Network, frames: Sequence[LabelledFrame], store: SampleStore
) -> list[LabelledFrame]:
    """Return a copy of a frame for each false hazard that `network` detects in `frames`."""
    images = (store.read_image(frame.sample) for frame in frames)
    detections = run_detector(network, images, len(frames), "Mining hard negatives")
    centers = mine_hard_negatives(detections, [frame.truth for frame in frames], len(frames))
    return [frames[index]._replace(hard_negative=point) for index, point in centers]


def repeat_rare_frames(frames: Sequence[LabelledFrame]) -> list[LabelledFrame]:
    """Repeat frames that have a lane mask, a rider or a stop sign, once for each."""
    repeated = list(frames)
    repeated += [frame for frame in frames if frame.sample.lanes]
    for class_name in ("rider", "stop_sign"):
        repeated += [frame for frame in frames if frame.truth.match_classes(class_name).any()]
    return repeated
