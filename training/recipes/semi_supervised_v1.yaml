# The paper's Table 10: gaze on a quarter of the frames, then teachers on the rest.
gaze: {use: first, share: 0.25}
