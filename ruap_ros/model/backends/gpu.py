"""GPU detection through NVIDIA's driver, so that a machine without one never imports torch."""

import ctypes
from functools import cache


@cache
def get_gpu_name() -> str | None:
    """Return the name of the first visible GPU, or None if there is none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    error_code = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    )
    return None if error_code else name.value.decode()
