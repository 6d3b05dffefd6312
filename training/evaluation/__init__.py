"""Scoring models. Needs no torch unless a teacher is scored."""
