"""The device, the precision and, under torchrun, the other processes."""

from datetime import timedelta
from functools import cache
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs


@cache
def get_accelerator() -> Any:
    """Return the process's `Accelerator`, with mixed precision where the hardware supports it."""
    has_gpu = torch.cuda.is_available()
    # Emulated bfloat16 is slower than float32.
    if has_gpu:
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    else:
        precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"
    handlers = [DistributedDataParallelKwargs(find_unused_parameters=True)]
    if torch.distributed.is_torchelastic_launched():
        # The other processes wait while the first one samples the recordings.
        backend = "nccl" if has_gpu else "gloo"
        handlers.append(InitProcessGroupKwargs(backend, timeout=timedelta(days=1)))
    return Accelerator(cpu=not has_gpu, mixed_precision=precision, kwargs_handlers=handlers)
