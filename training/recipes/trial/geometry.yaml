extends: plain.yaml
geometry: {enabled: true}
layout: null
