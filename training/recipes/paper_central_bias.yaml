# The paper's Table 5: random crops with RegMixup, which make 16 images of a batch of 4.
extends: paper
crop_mixup: {enabled: true}
optimiser: {batch: 4}
