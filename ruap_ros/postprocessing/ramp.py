"""The soft threshold that the scoring rules share."""


def compute_ramp(value: float, start: float, end: float) -> float:
    """Map `value` linearly from 0 at `start` to 1 at `end`, and clip the result to 0..1."""
    return min(max((value - start) / (end - start), 0.0), 1.0)
