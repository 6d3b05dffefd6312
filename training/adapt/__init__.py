"""Adapting a trained model to one camera, with no labels."""
