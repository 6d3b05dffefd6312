extends: plain.yaml
# The paper's own list. Eq. 3 mines nothing where only five classes are frequent.
knowledge: {enabled: true, classes: [person, bicycle, motorcycle, traffic light, stop sign], alpha: 0.3}
