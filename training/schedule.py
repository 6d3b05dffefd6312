"""Learning-rate schedules, as factors of the peak rate."""

import math

_INITIAL_FACTOR = 1e-3
_RESOLUTION = 10_000


def compute_rate_factor(step: int, step_count: int, warmup: float) -> float:
    """Compute a linear rise over the fraction `warmup` of `step_count`, then half a cosine."""
    warmup_steps = warmup * step_count
    if step < warmup_steps:
        return _INITIAL_FACTOR + (1 - _INITIAL_FACTOR) * step / warmup_steps
    return (1 + math.cos(math.pi * (step - warmup_steps) / (step_count - warmup_steps))) / 2


def compute_stage_rate_factor(
    start: float, end: float, warmup: float, step: int, step_count: int
) -> float:
    """Compute the factor for a stage that covers the fractions `start` to `end` of one cosine.

    Each stage has a new optimizer, which also warms up over the fraction `warmup` of `step_count`.
    """
    stage_warmup = min(1.0, (step + 1) / (warmup * step_count + 1))
    progress = start + (end - start) * step / step_count
    return stage_warmup * compute_rate_factor(round(_RESOLUTION * progress), _RESOLUTION, warmup)
