extends: plain.yaml
teachers: [{readout: dinov2}, {readout: resnet50}, {classic: spectral_residual}]
