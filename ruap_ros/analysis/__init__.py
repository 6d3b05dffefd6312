"""Analyses of predictions over time: events, missed objects and detection ranking."""
