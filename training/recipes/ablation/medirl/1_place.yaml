extends: 7_fovea.yaml
medirl: {network: {without: [encoder, instances, depth, lane, lead, fovea]}}
