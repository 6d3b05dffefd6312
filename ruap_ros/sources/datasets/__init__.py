"""Readers for dataset layouts and label files: recordings whose frames carry ground truth."""
