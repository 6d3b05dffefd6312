"""The joint loss of all heads, from one pass of the shared backbone."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ruap_ros.model.attention import AttentionOutputs
from ruap_ros.model.heads.decision.network import DecisionNetwork
from ruap_ros.model.network import Network
from ruap_ros.model.regions import compute_cell_fractions
from ruap_training.attention.mixup import apply_reg_mixup, concatenate_batches, select_rows
from ruap_training.attention.task import AttentionTask
from ruap_training.loop import Batch
from ruap_training.multitask.dataset import UNKNOWN_VIEW
from ruap_training.multitask.lanes import compute_lane_loss
from ruap_training.objects.targets import PYRAMID_LEVELS
from ruap_training.objects.task import compute_detection_loss
from ruap_training.recipes.schema import Recipe

_ATTENTION_KEYS = ("pixels", "labels", "scene")
_MIXUP_FRACTION = 0.25
"""The fraction of a batch from which RoboMixup draws its blends."""


class MultitaskTask(AttentionTask):
    """Trains attention by the RUAP method (UMB, KEB, RoboMixup), and the other heads beside it."""

    def __init__(self, network: Network, recipe: Recipe, teacher_weights: Sequence[float]) -> None:
        super().__init__(network, recipe, teacher_weights)
        self.to(memory_format=torch.channels_last)

    def forward(self, batch: Batch) -> Tensor:
        """Compute the weighted sum of the heads' losses on `batch` and its blends."""
        return self._sum_losses(self.compute_head_losses(batch, self._build_blends(batch)))

    def compute_validation_loss(self, batch: Batch) -> Tensor:
        """Compute the same sum without blends."""
        return self._sum_losses(self.compute_head_losses(batch))

    def _sum_losses(self, losses: Batch) -> Tensor:
        weights = self._recipe.multitask.loss_weights
        return torch.stack([getattr(weights, name) * loss for name, loss in losses.items()]).sum()

    def _build_blends(self, batch: Batch) -> Batch | None:
        """Apply RoboMixup to some frames. Mounting augmentation has made them crops already."""
        rows = batch["has_attention"].nonzero()[: int(_MIXUP_FRACTION * len(batch["pixels"])), 0]
        if len(rows) < 2 or float(torch.rand(())) >= self._recipe.multitask.mixup_probability:
            return None
        frames = select_rows({key: batch[key] for key in _ATTENTION_KEYS}, rows)
        blends = [self.mixup(frames, self._predict_maps)] if self.mixup else []
        if (config := self._recipe.crop_mixup).enabled:
            weight = float(torch.distributions.Beta(config.beta, config.beta).sample())
            blends.append(
                select_rows(apply_reg_mixup(frames, weight), torch.arange(len(rows) // 4 + 1))
            )
        return concatenate_batches(*blends) if blends else None

    def compute_head_losses(self, batch: Batch, blends: Batch | None = None) -> Batch:
        """Compute each head's mean loss. `blends` are further frames, for attention alone."""
        frame_count = len(batch["pixels"])
        attention_batch = {key: batch[key] for key in _ATTENTION_KEYS}
        if blends:
            attention_batch = concatenate_batches(attention_batch, blends)
        attention = self.predict_attention(attention_batch["pixels"])
        blend_count = len(attention.log_map) - frame_count
        is_labelled = F.pad(batch["has_attention"].float(), (0, blend_count), value=1.0)
        attention_losses = self.compute_losses(attention, attention_batch) * is_labelled
        assert attention.scene is not None
        frames = AttentionOutputs(
            attention.log_map[:frame_count],
            [feature[:frame_count] for feature in attention.features],
            attention.scene[:frame_count],
        )
        heads = self.network
        view_logits = heads.get_submodule("view")(frames.features[-1])
        view_losses = F.cross_entropy(
            view_logits, batch["view"], ignore_index=UNKNOWN_VIEW, reduction="none"
        )
        levels = heads.get_submodule("objects.detector")(batch["pixels"], frames.features)
        lane_logits = heads.get_submodule("lanes")(frames.features)
        decision_losses = F.binary_cross_entropy_with_logits(
            self.compute_decision_logits(batch["pixels"], frames, lane_logits.softmax(1)),
            batch["decision"].nan_to_num(),
            weight=batch["decision"].isfinite().float(),
        )
        return {
            "attention": attention_losses.sum() / is_labelled.sum().clamp_min(1),
            "objects": compute_detection_loss(levels, batch, PYRAMID_LEVELS),
            "lanes": compute_lane_loss(lane_logits, batch["lanes"], batch["has_lanes"]),
            "view": view_losses.mean(),
            "decision": decision_losses,
        }

    def compute_decision_logits(
        self, pixels: Tensor, attention: AttentionOutputs, lanes: Tensor
    ) -> Tensor:
        """Run the region GCN. Its loss must not move the attention, scene or lane maps."""
        assert attention.scene is not None
        head = self.network.get_head(DecisionNetwork)
        source = head.features.select_input(
            pixels, attention._replace(scene=attention.scene.detach()), lanes.detach()
        )
        logits: Tensor = head(source, compute_cell_fractions(attention.log_map.detach().exp()))
        return logits
