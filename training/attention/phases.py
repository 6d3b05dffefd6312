"""The phases of attention training: on the teachers' labels, on people's gaze, or on both."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ruap_ros.core.errors import SourceError
from ruap_ros.core.progress import track_progress
from ruap_ros.model.network import Network
from ruap_training.accelerator import get_accelerator
from ruap_training.attention.dataset import AttentionDataset
from ruap_training.attention.targets import TargetLabeler
from ruap_training.cache import Arrays, CacheStage, compute_digest
from ruap_training.datasets.samples import Sample, SampleStore
from ruap_training.knowledge.mining import MiningResult, mine_classes, plot_mined_classes
from ruap_training.knowledge.scene_labels import SceneLabels
from ruap_training.labeling import Labeler, label_samples, open_labeler_stage
from ruap_training.objects.labels import GroundTruthBoxes
from ruap_training.recipes.schema import Recipe
from ruap_training.run import TrainingRun
from ruap_training.teachers.factory import load_teacher

_MIN_LABEL_WIDTH = 112
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingPhase:
    """One stage of attention training, on one kind of label."""

    name: str
    recipe: Recipe
    training: Sequence[Sample]
    validation: Sequence[Sample]
    read_targets: Callable[[Sample], Arrays]
    teacher_weights: Sequence[float] = (1.0,)
    labelers: Sequence[Labeler] = ()

    def build_datasets(
        self, network: Network, store: SampleStore
    ) -> tuple[AttentionDataset, AttentionDataset]:
        """Build the training and the validation set, at the resolutions of `network`."""
        build_dataset = partial(
            AttentionDataset,
            store=store,
            read_targets=self.read_targets,
            recipe=self.recipe,
            preprocessing=network.preprocessing,
            stride=network.attention.stride,
            scene_stride=network.attention.encoder.scene_stride,
        )
        return build_dataset(self.training), build_dataset(self.validation)


def build_phases(
    run: TrainingRun, network: Network, training: Sequence[Sample], validation: Sequence[Sample]
) -> list[TrainingPhase]:
    """Build the phases that the recipe's `gaze` asks for, in order, and label their samples."""
    gaze = run.recipe.gaze
    if gaze.use == "never":
        return [build_teacher_phase(run, network, training, validation)]
    gaze_phase = _build_gaze_phase(run, training, validation)
    if gaze.use == "only":
        return [gaze_phase]
    gaze_ids = {sample.id for sample in gaze_phase.training}
    remaining = [sample for sample in training if sample.id not in gaze_ids]
    teacher_phase = build_teacher_phase(run, network, remaining or training, validation)
    return [gaze_phase, teacher_phase] if gaze.use == "first" else [teacher_phase, gaze_phase]


def build_teacher_phase(
    run: TrainingRun,
    network: Network,
    training: Sequence[Sample],
    validation: Sequence[Sample],
    truths: Mapping[str, GroundTruthBoxes] | None = None,
) -> TrainingPhase:
    """Label `training` and `validation` with the recipe's teachers, for `network`.

    `truths` are each sample's objects by its id. Without them, the recipe's detector finds them.
    """
    recipe = run.recipe
    cache = run.store.cache
    samples = [*training, *validation]
    if network.attention.scene is None:
        recipe = recipe.model_copy(update={"scene_weight": 0})
    teachers = [load_teacher(spec, samples) for spec in recipe.teachers]
    scene_labels = SceneLabels(
        recipe,
        cache,
        objects=recipe.knowledge.enabled or recipe.scene_weight > 0,
        geometry=recipe.geometry.enabled or recipe.scene_weight > 0,
        truths=truths,
    )
    labelers = [*teachers, *scene_labels.labelers]
    label_samples(labelers, samples, run.store)
    mined_classes: Sequence[str] = ()
    if recipe.knowledge.enabled:
        mined_classes = recipe.knowledge.classes or _mine_classes(
            run, training, teachers, scene_labels
        )
    size = network.preprocessing
    width = max(_MIN_LABEL_WIDTH, size.width // network.attention.stride)
    label_size = (width, size.height * width // size.width)
    target_labeler = TargetLabeler(recipe, label_size, teachers, scene_labels, mined_classes, cache)
    label_samples([target_labeler], samples, run.store)
    read_targets = partial(_read_teacher_targets, open_labeler_stage(target_labeler, cache))
    weights = [spec.weight for spec in recipe.teachers]
    return TrainingPhase("attention", recipe, training, validation, read_targets, weights, labelers)


def _read_teacher_targets(stage: CacheStage, sample: Sample) -> Arrays:
    return stage[sample.id]


def _read_gaze_targets(store: SampleStore, sample: Sample) -> Arrays:
    return {"labels": store.read_gaze(sample)[None]}


def _build_gaze_phase(
    run: TrainingRun, training: Sequence[Sample], validation: Sequence[Sample]
) -> TrainingPhase:
    recipe = run.recipe
    training = [sample for sample in training if sample.gaze]
    validation = [sample for sample in validation if sample.gaze]
    if not training or not validation:
        raise SourceError(
            f"gaze.use is {recipe.gaze.use!r}, but {len(training)} training and {len(validation)} "
            "validation frames have gaze; give a gaze dataset, or another --recipe"
        )
    order = np.random.default_rng(recipe.seed).permutation(len(training))
    indices = sorted(order[: max(1, round(recipe.gaze.share * len(training)))])
    no_uncertainty = recipe.uncertainty.model_copy(update={"enabled": False})
    return TrainingPhase(
        "gaze",
        recipe.model_copy(update={"uncertainty": no_uncertainty, "scene_weight": 0}),
        [training[index] for index in indices],
        validation,
        partial(_read_gaze_targets, run.store),
    )


def _mine_classes(
    run: TrainingRun,
    samples: Sequence[Sample],
    teachers: Sequence[Labeler],
    scene_labels: SceneLabels,
) -> list[str]:
    """Mine the classes that `teachers` overlook in `samples`, and plot them as knowledge.svg."""
    spec = run.recipe.knowledge
    cache = run.store.cache
    labeler_keys = [scene_labels.key, *(teacher.key for teacher in teachers)]
    stage = cache.open_stage("knowledge", spec.coverage, spec.eta, labeler_keys)
    key = compute_digest([sample.id for sample in samples])
    if key not in stage:
        teacher_stages = [open_labeler_stage(teacher, cache) for teacher in teachers]
        frames = (
            ([one[sample.id]["map"] for one in teacher_stages], scene_labels.get_instances(sample))
            for sample in track_progress(samples, "Mining knowledge", len(samples))
        )
        stage[key] = {"json": np.array(json.dumps(mine_classes(frames, spec.coverage, spec.eta)))}
    result = MiningResult(*json.loads(stage[key]["json"].item()))
    if result.mined_classes:
        _log.info("mined classes: %s", ", ".join(result.mined_classes))
    else:
        _log.warning(
            "no class is under knowledge.eta = %g; raise it, or set knowledge.classes", spec.eta
        )
    if get_accelerator().is_main_process:
        plot_mined_classes(result, spec.eta, run.output_directory / "knowledge.svg")
    return result.mined_classes
