"""Bundles, preprocessing, the network with its heads, and the back ends that run it."""
