extends: plain.yaml
soft_mixup: {enabled: true}
