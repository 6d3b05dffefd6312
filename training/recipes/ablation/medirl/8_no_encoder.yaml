extends: 7_fovea.yaml
medirl: {network: {without: [encoder]}}
