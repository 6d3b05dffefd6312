"""The documented input limits. Each is checked before any large allocation."""

from ruap_ros.core.errors import FrameError

MAX_PIXELS = 64_000_000
MAX_BYTES = 2**30
"""The size limit of an image file, a table, a message, a bag chunk, or a file of a bundle."""
MAX_REPORTED_NAMES = 20
"""The number of skipped items that a report names for each cause."""


def check_frame_size(width: int, height: int) -> None:
    """Raise FrameError if a frame of `width` x `height` pixels is empty or over MAX_PIXELS."""
    if width <= 0 or height <= 0:
        raise FrameError(f"the frame is empty ({width}x{height})")
    if width * height > MAX_PIXELS:
        raise FrameError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels a frame")
