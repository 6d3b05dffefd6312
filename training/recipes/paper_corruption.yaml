# The paper's Table 3: soft-attention mixup with dynamic selection.
extends: paper
soft_mixup: {enabled: true}
