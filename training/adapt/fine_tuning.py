"""Fine-tuning each head of a trained network. A shared backbone stays frozen."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ruap_ros.model.bundle import Provenance
from ruap_ros.model.heads.decision.network import DecisionNetwork
from ruap_ros.model.network import Network
from ruap_training.adapt.anchor import AnchoredTask
from ruap_training.adapt.frame_selection import EMPTY_GROUND_TRUTH
from ruap_training.adapt.report import LossChange
from ruap_training.attention.phases import build_teacher_phase
from ruap_training.attention.task import AttentionTask
from ruap_training.attention.train import copy_attention_branch, disable_scene_loss
from ruap_training.datasets.samples import Sample
from ruap_training.decision.feature_cache import DecisionDataset, DecisionFeatureLabeler
from ruap_training.decision.labels import build_label_table
from ruap_training.decision.train import DecisionTask
from ruap_training.labeling import label_samples, open_labeler_stage
from ruap_training.loop import SeededDataset, Task, compute_step_count, evaluate_loss, fit_task
from ruap_training.objects.cutouts import extract_cutouts
from ruap_training.objects.dataset import (
    CropCenter,
    DetectionDataset,
    build_full_frame_dataset,
    sample_crop_centers,
    scale_batch_to_full_size,
)
from ruap_training.objects.labels import GroundTruthBoxes
from ruap_training.recipes.schema import OptimizerSpec
from ruap_training.run import TrainingRun


@dataclass(frozen=True)
class AdaptationSplit:
    """The selected training or validation frames."""

    inputs: Sequence[Sample]
    """As the adapted model will see them."""
    corrected: Sequence[Sample]
    """With the estimated colour correction, for the teachers."""
    truths: Sequence[GroundTruthBoxes]


@dataclass
class Adaptation:
    """Fine-tunes `network` in place, and adds the teachers' terms to `provenance`."""

    run: TrainingRun
    network: Network
    training: AdaptationSplit
    validation: AdaptationSplit
    provenance: Provenance

    def adapt_detector(self, unlabeled: Sequence[Sample]) -> LossChange:
        """Fine-tune the detector. The `unlabeled` frames keep its false-positive rate down.

        The object GCN reads boxes, which mean the same for any camera, so it stays as it is.
        """
        store = self.run.store
        training = self.training
        task = AnchoredTask(self.network, self.run.recipe.adapt.peak)
        # People who are cut out with no outline would teach it to see them in any patch.
        lights = extract_cutouts(training.inputs, training.truths, store)["red_light"]
        samples = [*training.inputs, *unlabeled]
        truths = [*training.truths, *(EMPTY_GROUND_TRUTH for _ in unlabeled)]
        centers = sample_crop_centers(training.truths)
        centers += map(CropCenter, range(len(training.truths), len(samples), 2))
        settings = self.run.recipe.adapt.objects
        if is_full_size := task.backbone is not None:
            settings = settings.set_step_count(compute_step_count(len(centers), settings))
            settings = scale_batch_to_full_size(settings, task.layout)
        training_set = DetectionDataset(
            samples, truths, centers, store, task.layout, {"red_light": lights}, is_full_size
        )
        validation_set = build_full_frame_dataset(
            self.validation.inputs, self.validation.truths, store, task.layout
        )
        return self._fine_tune_task("objects", task, training_set, validation_set, settings)

    def adapt_attention(self) -> LossChange:
        """Fine-tune the attention decoder alone, so that heads on the encoder stay valid."""
        phase = build_teacher_phase(
            disable_scene_loss(self.run), self.network, self.training.inputs, self.validation.inputs
        )
        self.provenance += self.run.build_provenance(phase.labelers)
        branch = copy_attention_branch(self.network)
        task = AttentionTask(branch, phase.recipe, phase.teacher_weights)
        datasets = phase.build_datasets(branch, self.run.store)
        change = self._fine_tune_task("attention", task, *datasets, phase.recipe.adapt.attention)
        self.network.attention.load_state_dict(branch.attention.state_dict())
        return change

    def adapt_decision(self) -> LossChange:
        """Fine-tune the region GCN on the labels of `build_label_table`."""
        run = self.run
        head = self.network.get_head(DecisionNetwork)
        labeler = DecisionFeatureLabeler(self.network, run.recipe)
        label_samples([labeler], [*self.training.inputs, *self.validation.inputs], run.store)
        features = open_labeler_stage(labeler, run.store.cache)
        view_count = run.recipe.decision.views
        datasets = []
        for split in (self.training, self.validation):
            table, teachers = build_label_table(
                split.corrected, run.store, run.recipe, self.network
            )
            self.provenance += run.build_provenance(teachers)
            datasets.append(
                DecisionDataset(split.inputs, features, view_count, head.spec.labels, table)
            )
        task = DecisionTask(head, run.recipe.decision.action_weights)
        settings = run.recipe.adapt.decision
        return self._fine_tune_task("decision", task, datasets[0], datasets[1], settings)

    def _fine_tune_task(
        self,
        name: str,
        task: Task,
        training: SeededDataset,
        validation: SeededDataset,
        settings: OptimizerSpec,
    ) -> LossChange:
        """Train `task`, interpolate toward its initial weights, and revert if it is no better."""
        initial_state = copy.deepcopy(task.state_dict())
        initial_loss = evaluate_loss(task, validation, settings.batch)
        frame_ids = [sample.id for sample in self.training.inputs]
        stage = self.run.create_stage(
            f"adapt_{name}", frame_ids, settings, is_fine_tuning=True, keep_last_weights=True
        )
        fit_task(task, training, validation, stage)
        with torch.no_grad():
            for key, parameter in task.named_parameters():
                parameter.lerp_(initial_state[key], 1 - self.run.recipe.adapt.stride)
        change = LossChange(initial_loss, evaluate_loss(task, validation, settings.batch))
        if not change.is_improvement:
            task.load_state_dict(initial_state)
        return change
