"""Inference back ends, which run a bundle's network behind one protocol."""
