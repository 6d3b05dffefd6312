"""Normalizing a recording's 16-bit frames consistently over time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ruap_ros.core.bit_depth import BitDepthNormalizer
from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import SECOND, Frame, Recording


def normalize_bit_depth(recording: Recording) -> Recording:
    """Return `recording` with its 16-bit frames scaled as one stream, or by its camera's `bits`."""
    return recording.map_frames(partial(_normalize_frames, recording.camera.bits))


def _normalize_frames(bits: int | None, frames: Iterator[Frame]) -> Iterator[Frame]:
    """Decode 16-bit `frames` here, in order, so that thread timing cannot change the result."""
    normalizer = BitDepthNormalizer(bits)
    for frame in frames:
        if frame.rescale is None:
            yield frame
            continue
        if frame.time is None:
            yield replace(frame, decode=partial(frame.rescale, normalizer), rescale=None)
            continue
        try:
            rgb = frame.rescale(partial(normalizer, stamp=frame.time / SECOND))
        except FrameError:
            yield frame
            continue
        if not normalizer.frame_count:
            # The stream has 8 bits, so decoding stays lazy.
            yield frame
            yield from frames
            return
        yield replace(frame, decode=rgb.view, rescale=None, message=None)
