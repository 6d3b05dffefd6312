"""One training step of the `paper` recipe: eager float32, against the default settings."""

from contextlib import nullcontext

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ruap_training.accelerator import get_accelerator
from ruap_training.attention.task import AttentionTask
from ruap_training.bench.baselines import build_paper_network
from ruap_training.bench.timing import BenchmarkConfig, Row, Rows, benchmark_interleaved
from ruap_training.recipes.load import load_recipe


def _measure_step(batch_size: int, seconds: float, *, is_optimized: bool) -> Row:
    """Time a step of `batch_size` for `seconds`: with `is_optimized`, as `ruap train` runs it."""
    accelerator = get_accelerator()
    task = (
        AttentionTask(build_paper_network(), load_recipe("paper"), (1, 1))
        .train()
        .to(accelerator.device)
    )
    optimiser = torch.optim.AdamW(task.parameters(), fused=is_optimized)
    pixels = torch.randint(256, (batch_size, 224, 224, 3), dtype=torch.uint8)
    labels = torch.rand(batch_size, 2, 224 * 224).softmax(2).unflatten(2, (224, 224))
    batch = {"pixels": pixels.to(accelerator.device), "labels": labels.to(accelerator.device)}

    def run_step() -> float:
        with (
            accelerator.autocast() if is_optimized else nullcontext(),
            nullcontext() if is_optimized else sdpa_kernel(SDPBackend.MATH),
        ):
            loss = task(batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return float(loss.detach())

    if accelerator.device.type != "cuda":
        return {"ms": benchmark_interleaved({"step": run_step}, seconds)["step"]}
    torch.cuda.reset_peak_memory_stats()
    return {
        "ms": benchmark_interleaved({"step": run_step}, seconds)["step"],
        "GiB": torch.cuda.max_memory_allocated() / 2**30,
    }


def measure_training_step(config: BenchmarkConfig) -> Rows:
    """Measure the time and the GPU memory of a step, plain and optimized."""
    if not torch.cuda.is_available():
        return {"not measured": {"why": "it needs a GPU"}}
    batch_size = load_recipe("paper").optimiser.batch
    return {
        "eager float32, unfused": _measure_step(batch_size, config.seconds, is_optimized=False),
        "as `ruap train` runs it": _measure_step(batch_size, config.seconds, is_optimized=True),
    }
