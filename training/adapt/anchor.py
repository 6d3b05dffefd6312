"""The detector's loss in an adaptation, which distils its own earlier outputs."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from ruap_ros.model.heads.objects.spec import CLASS_NAMES, LIGHT_CLASSES
from ruap_ros.model.network import Network
from ruap_training.loop import Batch
from ruap_training.objects.targets import DetectorLevel
from ruap_training.objects.task import DetectorTask, compute_level_loss, select_level_targets

_MIN_ANCHOR_SCORE = 0.2
_LIGHT_INDICES = [CLASS_NAMES.index(name) for name in LIGHT_CLASSES]
_MAX_SCORE_DEFICIT = 0.3


class AnchoredTask(DetectorTask):
    """The targets are a frozen copy's outputs for the clean view, raised on the teacher's objects.

    The teacher misses much that the detector learnt from people's boxes, so what it does not see
    is no negative. Its objects get the score `peak`, which keeps the scale on which the object
    GCN was calibrated.
    """

    def __init__(self, network: Network, peak: float) -> None:
        super().__init__(network)
        self.anchor = copy.deepcopy(self.detector).requires_grad_(False)
        self._peak = peak

    def forward(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            anchor_outputs = self.run_levels(self.anchor.eval(), batch["clean"])
        outputs = self.run_levels(self.detector, batch["pixels"])
        losses = [
            self._compute_anchored_loss(level, current, anchor, select_level_targets(batch, level))
            for level, current, anchor in zip(
                self.layout.levels, outputs, anchor_outputs, strict=True
            )
        ]
        return torch.stack(losses).sum()

    def compute_validation_loss(self, batch: Batch) -> Tensor:
        """Compute the loss against the teacher alone, as by the anchor any change is worse."""
        return super().forward(batch)

    def _compute_anchored_loss(
        self,
        level: DetectorLevel,
        outputs: tuple[Tensor, Tensor],
        anchor_outputs: tuple[Tensor, Tensor],
        targets: Batch,
    ) -> Tensor:
        logits, boxes = outputs
        anchor_logits, anchor_boxes = anchor_outputs
        anchor_scores = anchor_logits.sigmoid()
        # Where the teacher gives a light's colour, the anchor's other colours are dropped.
        anchor_scores[:, _LIGHT_INDICES] *= _mask_other_colors(targets["scores"][:, _LIGHT_INDICES])
        target_scores = torch.maximum(anchor_scores, self._peak * targets["scores"])
        cross_entropy = F.binary_cross_entropy_with_logits(logits, target_scores, reduction="none")
        entropy = torch.special.entr(target_scores) + torch.special.entr(1 - target_scores)
        scores = logits.sigmoid().detach()
        # On an uncertain object, a score may rise but not fall.
        is_counted = targets["is_known"] | (scores < target_scores)
        errors = (cross_entropy - entropy) * torch.maximum(scores, target_scores) * is_counted
        max_anchor_scores = anchor_scores.amax(1)
        is_anchored = max_anchor_scores >= _MIN_ANCHOR_SCORE
        target_boxes = torch.where(is_anchored[:, None], anchor_boxes, targets["boxes"])
        box_weights = torch.where(is_anchored, max_anchor_scores / 2, targets["box_weights"])
        return compute_level_loss(level, errors, boxes, target_boxes, box_weights)


def _mask_other_colors(scores: Tensor) -> Tensor:
    """Return 0 where another class of `scores` is higher within one cell, and 1 elsewhere."""
    local_max = F.max_pool2d(scores, 3, 1, 1)
    return (local_max.amax(1, keepdim=True) - local_max < _MAX_SCORE_DEFICIT).float()
