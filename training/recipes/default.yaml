# Every key with its default. Every other recipe names only what it changes.
seed: 3407

sampling:
  rate: 3.0           # frames a second; every still is kept
  min_change: 0.01    # fraction of the image that must differ from the last frame kept
  max_frames: null    # subsamples the longest recordings first
  validation: 0.1     # fraction held out, where a dataset has no split of its own

preprocessing: {width: 224, height: 128, supersample: 2}

network:              # of a model trained from ImageNet weights, without --init
  encoder: mobilenetv3_large_100.ra_in1k   # a timm name
  cut: blocks.5.0                          # the last layer kept; null keeps them all
  decoder: [64, 48, 32]
  readout: 16
  batch_norm: true

# Each has one of `readout`, `onnx`, `maps` or `classic`.
teachers:
  - {readout: dinov2, weight: 2}
  - {readout: resnet50, weight: 1}
uniform: 0.1          # fraction of a flat map mixed into each teacher's

layout: layout        # the road-layout readout; null does without
detector: {model: facebook/detr-resnet-50, width: 448, height: 256, min_score: 0.6}
scene_weight: 1.0     # loss of the scene maps, which the decision head reads; 0 trains none

knowledge:            # Knowledge Embedding Block, Eq. 1 to 5
  enabled: false
  concatenate: false  # give the mask to the UMB, instead of multiplying the labels by it
  classes: []         # the detector's names; with none, they are mined
  coverage: 0.98
  eta: 0.1
  alpha: 0.8

geometry:             # label x (floor + a Gaussian at the vanishing point)
  enabled: true
  floor: 0.5
  sigma: 0.1
  share: 0.25         # of the attention, given to that Gaussian itself

uncertainty:          # Uncertainty Mining Branch, Eq. 6, 7 and 12
  enabled: false
  stride: 16
  width: 32

soft_mixup:           # RoboMixup against corruption, Eq. 14
  enabled: false
  top: 0.125          # fraction of each batch that is blended
  partners: 2         # how many frames each is blended with

crop_mixup:           # RoboMixup against central bias, Eq. 15 to 17
  enabled: false
  side: 0.5           # of the crop, as a fraction of the frame's
  beta: 10.0
  eta: 1.0

camera:               # what cameras do; each is the probability that a frame gets it
  mirror: 0.5
  mounting: 0.7       # offset, roll and aspect ratio
  exposure: 0.6
  blur: 0.2
  noise: 0.3
  compression: 0.2

gaze:                 # never, only, first or last: when people's gaze is the label
  use: never
  share: 1.0          # of the frames with gaze, the fraction whose gaze is used

init_rate: 0.1        # multiplies optimiser.rate under --init
keep_heads: true      # whether a result keeps the view and objects heads of --init

optimiser:
  epochs: 14
  min_steps: 100
  max_steps: null
  batch: 16           # in each process
  rate: 0.002
  encoder_rate: 0.5   # as a multiple of `rate`; 0 freezes the encoder, as a shared backbone always is
  weight_decay: 0.02
  warmup: 0.05        # fraction of the steps

decision:
  refit: true         # whether `train attention` ends by distilling a decision head
  form: shared
  selection: attention   # of regions; random and none are for ablation
  width: 64
  views: 4            # of each frame: itself, its mirror image, then camera changes
  action_weights: [1, 1, 1, 1]
  min_examples: 25    # a label with fewer positives in training is left out
  min_known: 0.25     # and so is one that is known for a smaller fraction of the frames
  people_weight: 2    # beside rule labels, how often an epoch shows each frame that people labelled
  calibrate: true
  optimiser:
    epochs: 6
    min_steps: 200
    max_steps: null
    batch: 64
    rate: 0.002
    encoder_rate: 1.0
    weight_decay: 0.05
    warmup: 0.05

objects:              # for `train objects` alone
  network: {encoder: mobilenetv4_conv_small.e2400_r224_in1k, cut: blocks.3.1, width: 640, height: 384}
  teacher: {model: facebook/detr-resnet-50, width: 800, height: 448, min_score: 0.4}
  min_examples: 25    # a new label or reason with fewer examples is left out
  whole_frames: 0.25  # fraction of the training, at its end, on whole frames instead of crops
  attention:          # Eq. 5 on each frame's own objects raises them to these fractions of the map's peak
    {person: 1.3, rider: 1.3, vehicle: 1.3, red_light: 1.2, yellow_light: 1.2, green_light: 0.7, stop_sign: 1}
  init_rate: 0.1      # multiplies the detector's rate when the starting bundle has objects already
  optimiser:          # an epoch has a crop of each frame, of each hazard, and of each false one
    epochs: 12
    min_steps: 200
    max_steps: null
    batch: 16
    rate: 0.003
    encoder_rate: 0.5
    weight_decay: 0.03
    warmup: 0.04
  graph:
    epochs: 20
    min_steps: 200
    max_steps: null
    batch: 64
    rate: 0.004
    encoder_rate: 1
    weight_decay: 0.05
    warmup: 0.05

adapt:                # for `train adapt` alone
  frames: 300         # that the teachers label
  peak: 0.75          # the score that the detector is taught for the teacher's objects
  stride: 0.85        # fraction of the way from the old weights to the new that is taken
  objects:
    {epochs: 36, min_steps: 40, max_steps: 1400, batch: 16, rate: 0.0008, encoder_rate: 0.5, weight_decay: 0, warmup: 0.05}
  attention:
    {epochs: 8, min_steps: 20, max_steps: 150, batch: 16, rate: 0.0004, encoder_rate: 0, weight_decay: 0, warmup: 0.05}
  decision:
    {epochs: 6, min_steps: 20, max_steps: 150, batch: 32, rate: 0.0002, encoder_rate: 0, weight_decay: 0, warmup: 0.05}

view:                 # for `train view` alone
  network: {encoder: mobilenetv4_conv_small.e2400_r224_in1k, cut: blocks.2.3, width: 112, height: 64}
  dropped: 0.25       # fraction of the other photos that is left out, as too like a street
  optimiser:
    epochs: 20
    min_steps: 500
    max_steps: 4000
    batch: 32
    rate: 0.003
    encoder_rate: 0.4
    weight_decay: 0.03
    warmup: 0.05

medirl:               # for `train medirl` alone
  network:
    horizon: 4        # fixations that value iteration plans over
    discount: 0.98
    fixations: 5      # in a predicted scanpath
    without: []       # encoder, instances, lights, lane, lead, task, speed, depth, fovea
  stopping_events: false   # of gaze with a known speed, keep only the 10 s before each full stop
  most_astray: 0.4    # drop a driver's sequence with a larger fraction of fixations off the road scene
  repeats: 4          # people's fixations in an epoch, for each of their frames; other frames get one
  optimiser:          # the paper's schedule, scaled to the run, replaces `warmup`
    epochs: 30
    min_steps: 300
    max_steps: null
    batch: 32
    rate: 0.0005      # at the peak
    encoder_rate: 0
    weight_decay: 0
    warmup: 0

multitask:            # for `train network` alone
  backbone: {encoder: mobilenetv4_conv_small.e2400_r224_in1k, last_layer: blocks.3.1, context_blocks: 2, pyramid_channels: [64, 96]}
  teacher_frames: null    # the most road frames that the attention teachers label; --init labels the rest
  mining_frames: 2500     # the most frames that are searched for hard negatives
  frozen_layers: 0        # of the trunk, from its input
  mixup_probability: 0.3  # that a step has RoboMixup blends
  final_fraction: 0.15    # of the steps, at the end, with half of the augmentation
  loss_weights: {attention: 6, objects: 1, lanes: 40, view: 0.8, decision: 25}
  optimiser:
    {epochs: 25, min_steps: 200, max_steps: null, batch: 64, rate: 0.004, encoder_rate: 0.75, weight_decay: 0.05, warmup: 0.03}
