"""Agreement with the labeling models, for sources with no ground truth. Needs torch."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ruap_ros.core.frame import Frame, Recording
from ruap_ros.core.progress import track_progress
from ruap_ros.sources.datasets.camera_settings import apply_camera_settings
from ruap_training.attention.targets import build_labels
from ruap_training.cache import Cache
from ruap_training.datasets.samples import Clip, Sample, SampleStore, subsample_clips
from ruap_training.decision.labels import build_frame_evidence
from ruap_training.decision.rules import label_by_rule
from ruap_training.evaluation.comparison import Comparison
from ruap_training.evaluation.decisions import DecisionScores
from ruap_training.evaluation.metrics import compute_cc, compute_kld, resize_to_grid
from ruap_training.evaluation.models import Model
from ruap_training.evaluation.statistics import FramePosition, assign_drives
from ruap_training.knowledge.instances import MASK_SIZE
from ruap_training.knowledge.scene_labels import SceneLabels
from ruap_training.labeling import label_samples, open_labeler_stage
from ruap_training.recipes.load import load_recipe
from ruap_training.teachers.factory import load_teacher

_CLASS_GROUPS = {
    "person": "people",
    "bicycle": "riders",
    "motorcycle": "riders",
    "traffic light": "lights",
}
_SAMPLING_RATE = 3.0
_ATTENDED_PEAK_FRACTION = 0.25
"""An object is attended if the heatmap reaches this fraction of its peak on the object."""


def measure_teacher_agreement(
    recordings: Sequence[Recording],
    models: Mapping[str, Model],
    cache_directory: Path,
    max_frame_count: int,
    comparison: Comparison,
) -> dict[str, Any]:
    """Return `teachers` of metrics.json, and add each frame's scores to `comparison`.

    The default recipe's teachers, detector and rules label up to `max_frame_count` frames.
    """
    recipe = load_recipe("default")
    store = SampleStore(Cache(cache_directory))
    clips = store.collect_samples(list(map(apply_camera_settings, recordings)), _SAMPLING_RATE)
    selected = _select_samples(clips, max_frame_count)
    teachers = [load_teacher(spec) for spec in recipe.teachers]
    scene_labels = SceneLabels(recipe, store.cache, objects=True, geometry=True)
    label_samples([*teachers, *scene_labels.labelers], [sample for sample, _ in selected], store)
    stages = [open_labeler_stage(teacher, store.cache) for teacher in teachers]
    weights = [spec.weight for spec in recipe.teachers]

    decisions = DecisionScores()
    object_counts: Counter[str] = Counter()
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for sample, position in track_progress(selected, "Comparing", len(selected)):
        evidence = build_frame_evidence(sample, store, scene_labels)
        path = Path(sample.path) if sample.path else None
        frame = Frame(name=sample.name, decode=evidence.rgb.view, path=path)
        predictions = {name: model(evidence.rgb, frame) for name, model in models.items()}

        teacher_maps = [resize_to_grid(stage[sample.id]["map"]) for stage in stages]
        labels = build_labels(teacher_maps, recipe, None, evidence.vanishing_point)
        target = np.average(labels, 0, weights).astype(np.float32)
        objects = [
            (_CLASS_GROUPS[instance.class_name], instance.mask)
            for instance in evidence.instances
            if instance.class_name in _CLASS_GROUPS and instance.mask.any()
        ]
        object_counts.update(group for group, _ in objects)
        scores = {}
        for name, prediction in predictions.items():
            heatmap = resize_to_grid(prediction.heatmap)
            scores[name] = {"kld": compute_kld(heatmap, target), "cc": compute_cc(heatmap, target)}
            is_attended = cv2.resize(heatmap, MASK_SIZE) >= _ATTENDED_PEAK_FRACTION * heatmap.max()
            totals[name].update(scores[name])
            totals[name].update(group for group, mask in objects if is_attended[mask].any())
        comparison.add_saliency_scores(position, scores)

        rule_labels = label_by_rule(evidence)
        decisions.add_frame(predictions, rule_labels)
        comparison.add_decisions(position, predictions, rule_labels)
        if "stop" in rule_labels:
            stops = {name: "stop" in item.decision.actions for name, item in predictions.items()}
            comparison.add_detections("stop", position, stops, rule_labels["stop"])
    return {
        "frames": len(selected),
        "objects": dict(object_counts),
        "models": {
            name: {
                "kld": total["kld"] / len(selected),
                "cc": total["cc"] / len(selected),
                "attended": {group: total[group] / count for group, count in object_counts.items()},
            }
            for name, total in totals.items()
        },
        "rules": decisions.summarize_scores(),
    }


def _select_samples(
    clips: Sequence[Clip[Sample]], max_count: int
) -> list[tuple[Sample, FramePosition]]:
    """Return evenly spaced samples. Their times omit the periods in which nothing moved."""
    positioned = []
    for drive, clip in zip(assign_drives([clip.recording for clip in clips]), clips, strict=True):
        period = np.nan if clip.recording.stills else 1 / _SAMPLING_RATE
        pairs = [
            (sample, FramePosition(drive, index * period))
            for index, sample in enumerate(clip.samples)
        ]
        positioned.append(Clip(clip.recording, pairs))
    return [pair for clip in subsample_clips(positioned, max_count) for pair in clip.samples]
