extends: 7_fovea.yaml
medirl: {network: {without: [instances, depth, lane, lead, fovea]}}
