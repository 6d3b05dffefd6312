"""The stages from the network's outputs to a prediction, and their state for each stream."""
