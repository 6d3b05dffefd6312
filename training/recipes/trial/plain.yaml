# What every student of the trial has: a small encoder, 400 steps of 16 images, and no other help.
network: {encoder: mobilenetv3_small_100.lamb_in1k, cut: blocks.4.0}
scene_weight: 0
geometry: {enabled: false}
camera: {mounting: 0, exposure: 0, blur: 0, noise: 0, compression: 0}
sampling: {validation: 0.03}
optimiser: {min_steps: 400, max_steps: 400, batch: 16}
decision: {refit: false}
keep_heads: false
