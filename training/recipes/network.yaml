# For `train network`: attention by all three parts of the RUAP method.
knowledge: {enabled: true, classes: [person, bicycle, motorcycle, traffic light, stop sign]}
uncertainty: {enabled: true, stride: 32}
soft_mixup: {enabled: true}
crop_mixup: {enabled: true}
multitask:
  teacher_frames: 1110
  mining_frames: 800
  frozen_layers: 4
  # Under a batch of 16, torch on one thread takes a slow path for 1x1 convolutions.
  optimiser: {min_steps: 2342, max_steps: 2342, batch: 16, rate: 0.004, encoder_rate: 0.45, warmup: 0.015}
