extends: 7_fovea.yaml
medirl: {network: {without: [depth, lane, lead, fovea]}}
