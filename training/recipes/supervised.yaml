# People's gaze is the only label.
gaze: {use: only}
