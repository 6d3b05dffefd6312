"""A data set in an importable module, so that a spawned worker can unpickle it."""

import numpy as np


class LineDataset:
    """Ten points of y = 3x. A seed adds noise to x."""

    def __len__(self):
        return 10

    def __getitem__(self, key):
        index, seed = key
        noise = 0 if seed is None else np.random.default_rng(seed).normal(0, 0.1)
        x = np.float32([index / 10 + noise])
        return {"x": x, "y": 3 * x}
