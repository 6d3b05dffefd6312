# The paper's Table 10: teachers on three quarters of the frames, then gaze on the rest.
gaze: {use: last, share: 0.25}
