# An objects head with an encoder of its own, from ImageNet weights, as in default_0_4.
sampling: {validation: 0.06}
keep_heads: false
objects:
  teacher: {width: 576, height: 320}   # the unlabelled frames are small
  whole_frames: 0.32
  optimiser: {min_steps: 10000, max_steps: 10000}
