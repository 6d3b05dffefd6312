"""The attention branch's loss, with whichever parts of the RUAP method a recipe enables."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ruap_ros.model.attention import AttentionOutputs
from ruap_ros.model.network import Network
from ruap_ros.render import blend_heatmap
from ruap_training.attention.dataset import CROP_PREFIX
from ruap_training.attention.mixup import DynamicMixup, apply_reg_mixup, concatenate_batches
from ruap_training.attention.uncertainty import (
    UncertaintyBranch,
    compute_kl_divergences,
    compute_uncertainty_loss,
)
from ruap_training.loop import Batch, Task
from ruap_training.recipes.schema import Recipe

_SCENE_WEIGHTS = (1.0, 1.0, 4.0, 4.0, 8.0, 8.0, 2.0)
"""For each of SCENE_CLASSES. A class that covers few pixels has a larger weight."""


class AttentionTask(Task):
    """The KLD from the teachers' maps or, with the UMB, Eq. 12; plus the scene maps' loss."""

    weights: Tensor
    """Each teacher's weight, with a mean of 1."""

    def __init__(self, network: Network, recipe: Recipe, teacher_weights: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self._recipe = recipe
        weights = torch.tensor(teacher_weights, dtype=torch.float32)
        self.register_buffer("weights", weights / weights.mean())
        branch = network.attention
        self.uncertainty = None
        self.mixup = None
        if recipe.uncertainty.enabled:
            has_mask = recipe.knowledge.enabled and recipe.knowledge.concatenate
            self.uncertainty = UncertaintyBranch(
                branch.encoder.channels, len(weights), branch.stride, recipe.uncertainty, has_mask
            )
        if recipe.soft_mixup.enabled:
            size = network.preprocessing
            map_shape = (size.height // branch.stride, size.width // branch.stride)
            self.mixup = DynamicMixup(recipe.soft_mixup, map_shape)
        if branch.scene:
            branch.scene.requires_grad_(recipe.scene_weight > 0)

    def forward(self, batch: Batch) -> Tensor:
        groups, weights = zip(*self._build_weighted_groups(batch), strict=True)
        losses = self.compute_sample_losses(concatenate_batches(*groups))
        group_losses = losses.split([len(group["pixels"]) for group in groups])
        terms = [weight * loss.mean() for weight, loss in zip(weights, group_losses, strict=True)]
        return torch.stack(terms).sum()

    def predict_attention(self, pixels: Tensor) -> AttentionOutputs:
        """Run the attention branch on `pixels`, batch x height x width x RGB in 0..255."""
        return self.network.compute_attention(pixels)

    def compute_sample_losses(self, batch: Batch) -> Tensor:
        """Compute one loss for each example of `batch`."""
        return self.compute_losses(self.predict_attention(batch["pixels"]), batch)

    def compute_losses(self, attention: AttentionOutputs, batch: Batch) -> Tensor:
        """Compute each example's loss from `attention`, the branch's output for `batch`."""
        if self.uncertainty:
            log_variance = self.uncertainty(batch["labels"], batch.get("mask"), attention.features)
            divergences = compute_kl_divergences(attention.log_map, batch["labels"])
            losses = compute_uncertainty_loss(divergences, log_variance, self.weights)
            losses = losses / len(self.weights)
        else:
            losses = self._compute_mean_label_divergence(attention, batch)
        if "scene" in batch and attention.scene is not None:
            errors = F.binary_cross_entropy_with_logits(
                attention.scene.float(), batch["scene"], reduction="none"
            )
            class_weights = errors.new_tensor(_SCENE_WEIGHTS) * self._recipe.scene_weight
            losses = losses + (errors.mean((2, 3)) * class_weights).sum(1)
        return losses

    def compute_validation_loss(self, batch: Batch) -> Tensor:
        """Compute the KLD from the teachers' weighted mean, so that no gaze selects the weights."""
        attention = self.predict_attention(batch["pixels"])
        return self._compute_mean_label_divergence(attention, batch).mean()

    def render_samples(self, batch: Batch) -> Tensor:
        """Blend the predicted maps into the images of `batch`."""
        heatmaps = self._predict_maps(batch["pixels"]).cpu().numpy()
        bgr_images = np.ascontiguousarray(batch["pixels"].cpu().numpy()[..., ::-1])
        for bgr, heatmap in zip(bgr_images, heatmaps, strict=True):
            blend_heatmap(bgr, heatmap)
        return torch.from_numpy(bgr_images).flip(3)

    def _predict_maps(self, pixels: Tensor) -> Tensor:
        """Predict the maps of `pixels` in evaluation mode, and restore each module's mode."""
        modes = {module: module.training for module in self.network.modules()}
        self.network.eval()
        maps = self.predict_attention(pixels).log_map.exp()
        for module, is_training in modes.items():
            module.training = is_training
        return maps

    def _build_weighted_groups(self, batch: Batch) -> list[tuple[Batch, float]]:
        """Build the examples of each term of Eq. 17, with that term's weight."""
        frames = {k: v for k, v in batch.items() if not k.startswith(CROP_PREFIX)}
        crops = {k.removeprefix(CROP_PREFIX): v for k, v in batch.items() if k not in frames}
        groups = [(frames, 1.0)]
        if self.mixup:
            groups = [(concatenate_batches(frames, self.mixup(frames, self._predict_maps)), 1.0)]
        if crops:
            spec = self._recipe.crop_mixup
            weight = float(torch.distributions.Beta(spec.beta, spec.beta).sample())
            groups.append((crops, 1.0))
            groups += [(apply_reg_mixup(part, weight), spec.eta) for part in (frames, crops)]
        return groups

    def _compute_mean_label_divergence(self, attention: AttentionOutputs, batch: Batch) -> Tensor:
        mean_label = (batch["labels"] * self.weights[:, None, None]).mean(1, keepdim=True)
        return compute_kl_divergences(attention.log_map, mean_label)[:, 0]
