"""Process-wide settings for the commands and their workers."""

import ctypes

import cv2

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def configure_process() -> None:
    """Turn off OpenCV's thread pool, and make glibc reuse the memory of freed frames."""
    # The pool costs more than it saves on images this small.
    cv2.setNumThreads(1)
    # By default every new frame page-faults. musl has no mallopt.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
