"""`ruap bench`: a model and its baselines, timed in one run."""
