"""The detector's loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ruap_ros.model.heads.objects.network import ObjectsNetwork
from ruap_ros.model.network import Network
from ruap_training.loop import Batch, Task, freeze_backbone
from ruap_training.objects.targets import DetectorLayout, DetectorLevel

LevelOutputs = Sequence[tuple[Tensor, Tensor]]
"""The class logits and the box maps of each of a detector's levels."""


class DetectorTask(Task):
    """Trains the detector of `network`. A shared backbone is frozen."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.detector = network.get_head(ObjectsNetwork).detector
        self.backbone = freeze_backbone(network)
        self.layout = DetectorLayout.from_network(network)
        self.to(memory_format=torch.channels_last)

    def forward(self, batch: Batch) -> Tensor:
        outputs = self.run_levels(self.detector, batch["pixels"])
        return compute_detection_loss(outputs, batch, self.layout.levels)

    def run_levels(self, detector: nn.Module, pixels: Tensor) -> LevelOutputs:
        """Run `detector`, or a copy of it, on batch x height x width x RGB `pixels`."""
        if self.backbone is None:
            return [detector(pixels)]
        outputs: LevelOutputs = detector(pixels, self.backbone(pixels))
        return outputs


def compute_detection_loss(
    outputs: LevelOutputs, batch: Batch, levels: Sequence[DetectorLevel]
) -> Tensor:
    """Compute the quality focal loss on the scores and the L1 loss on the boxes, per image.

    Args:
        outputs: The detector's outputs.
        batch: The stacked maps of `build_detection_targets`.
        levels: The detector's levels.
    """
    losses = []
    for level, (logits, boxes) in zip(levels, outputs, strict=True):
        targets = select_level_targets(batch, level)
        errors = F.binary_cross_entropy_with_logits(logits, targets["scores"], reduction="none")
        errors = errors * (logits.sigmoid() - targets["scores"]).square() * targets["is_known"]
        losses.append(
            compute_level_loss(level, errors, boxes, targets["boxes"], targets["box_weights"])
        )
    return torch.stack(losses).sum()


def select_level_targets(batch: Batch, level: DetectorLevel) -> Batch:
    """Return the maps of `level` in `batch`, under their names in `build_target_maps`."""
    prefix = f"{level.name}_"
    return {key.removeprefix(prefix): maps for key, maps in batch.items() if key.startswith(prefix)}


def compute_level_loss(
    level: DetectorLevel,
    score_errors: Tensor,
    boxes: Tensor,
    target_boxes: Tensor,
    box_weights: Tensor,
) -> Tensor:
    """Compute the weighted sum of one level's score and box errors, per image.

    Args:
        level: The weights of the classes and of the boxes.
        score_errors: Batch x class x row x column.
        boxes: Batch x 4 x row x column predicted boxes.
        target_boxes: Likewise, the true boxes.
        box_weights: Batch x row x column, the weight of each cell's box.
    """
    # A centre's offset counts relative to the size of its box.
    log_sizes = target_boxes[:, 2:]
    scale = torch.cat([2 / (log_sizes.exp() + 1), torch.ones_like(log_sizes)], 1)
    box_errors = F.smooth_l1_loss(
        boxes * scale, target_boxes * scale, reduction="none", beta=level.smooth_l1_beta
    )
    score_loss = (score_errors.sum((0, 2, 3)) * score_errors.new_tensor(level.class_weights)).sum()
    box_loss = (box_errors.sum(1) * box_weights).sum()
    return (score_loss + level.box_weight * box_loss) / len(boxes)
