"""The stages of an adaptation, and how long each should take on this machine."""

import time

import torch

from ruap_ros.model.network import Network
from ruap_training.objects.task import DetectorTask
from ruap_training.recipes.schema import Recipe

_EXPORT_DURATION_S = 25.0
_TIMED_PASS_COUNT = 4


def format_time_estimate(
    recipe: Recipe, network: Network, frame_count: int, step_count: int
) -> str:
    """Format one line for each stage, for `frame_count` frames and `step_count` detector steps."""
    task = DetectorTask(network).eval()
    pass_s = _time_detector_pass(task, network.mean.device)
    selected_count = min(frame_count, recipe.adapt.frames)
    width, height = task.layout.size
    teacher_area = recipe.objects.teacher.width * recipe.objects.teacher.height / (width * height)
    example_count = step_count * recipe.adapt.objects.batch
    # All stages are convolutions, so each costs a fixed multiple of one detector pass.
    durations_s = {
        f"Pick {selected_count} of {frame_count} frames": 1.7 * frame_count * pass_s,
        "Label them": (45 * teacher_area + 30) * selected_count * pass_s,
        f"Train the detector for {step_count} steps": 2.2 * example_count * pass_s,
        "Train attention and the decision": 12 * selected_count * pass_s,
        "Compare on held-out frames, and save": _EXPORT_DURATION_S + selected_count * pass_s,
    }
    total = _format_duration(sum(durations_s.values()))
    lines = [f"This should take {total}, less what is cached:"]
    for number, (stage, duration_s) in enumerate(durations_s.items(), 1):
        lines.append(f"  {number}. {stage}: {_format_duration(duration_s)}")
    return "\n".join(lines)


@torch.no_grad()
def _time_detector_pass(task: DetectorTask, device: torch.device) -> float:
    """Measure the seconds that the detector of `task` takes for one frame."""
    pixels = torch.zeros(2, *task.layout.size[::-1], 3, device=device)
    durations_s = []
    for _ in range(_TIMED_PASS_COUNT):
        start = time.perf_counter()
        task.run_levels(task.detector, pixels)[0][0].cpu()
        durations_s.append((time.perf_counter() - start) / len(pixels))
    return min(durations_s)


def _format_duration(seconds: float) -> str:
    if seconds > 90:
        return f"about {seconds / 60:.0f} min"
    return f"about {max(5, round(seconds, -1)):.0f} s"
