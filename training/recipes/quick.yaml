# Minutes on a laptop: the encoder stays as it is, and only the decoder learns.
# Use it with `--init`. `train adapt` also fine-tunes the objects and the decision.
sampling: {max_frames: 300, validation: 0.2}
scene_weight: 0
optimiser: {epochs: 10, min_steps: 100, encoder_rate: 0}
decision: {views: 2}
