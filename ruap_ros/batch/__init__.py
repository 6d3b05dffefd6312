"""Run `predict` and `events` over recordings, one task each, locally or on a Ray cluster."""
