extends: 7_fovea.yaml
medirl: {network: {without: [lane, lead, fovea]}}
