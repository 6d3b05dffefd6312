extends: plain.yaml
crop_mixup: {enabled: true}
optimiser: {batch: 4}  # Crops and RegMixup make 16 of them.
