"""Sampling training frames from any source into the cache. Needs no torch."""
