"""MEDIRL at inference: its input planes, the foveated state and the scanpath."""
