# The RUAP paper's settings, and nothing beyond them. Like the authors' model for their Table 1
# it has no RoboMixup; see paper_corruption and paper_central_bias.
sampling: {min_change: 0}
preprocessing: {width: 224, height: 224, supersample: 2}
network:
  encoder: mobilevit_s.cvnets_in1k
  cut: stages.4
  decoder: [128, 96, 64, 32, 32]
  readout: 32
  batch_norm: false
teachers:
  - {maps: ml_p}
  - {maps: unisal_p}
uniform: 0
layout: null
detector: {model: mask_rcnn, width: 1280, height: 720, min_score: 0.5}
scene_weight: 0
keep_heads: false
knowledge: {enabled: true, concatenate: false, coverage: 0.98, eta: 0.1, alpha: 0.3}
geometry: {enabled: false}
uncertainty: {enabled: true, stride: 4, width: 32}
soft_mixup: {enabled: false, top: 0.125, partners: 32}
crop_mixup: {enabled: false, side: 0.25, beta: 10, eta: 1}
camera: {mirror: 0, mounting: 0, exposure: 0, blur: 0, noise: 0, compression: 0}
optimiser: &paper
  {epochs: 10, min_steps: 1, batch: 32, rate: 0.001, encoder_rate: 1, weight_decay: 0.0001, warmup: 0.1}
decision:
  form: paper
  width: 160
  views: 1
  action_weights: [1, 1, 2, 2]
  min_examples: 1
  calibrate: false
  optimiser: *paper
medirl: {stopping_events: true}   # as in the MEDIRL paper
