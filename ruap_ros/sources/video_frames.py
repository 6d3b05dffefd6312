"""Converting FFmpeg's decoded video frames to RGB."""

import threading
from fractions import Fraction
from functools import lru_cache

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.bit_depth import PER_FRAME_NORMALIZER, Normalizer
from ruap_ros.core.limits import check_frame_size

_PIXEL_ASPECT_TOLERANCE = 0.03
"""Editors that resize a video leave a pixel aspect such as 1251:1240, which is ignored."""
_PQ_TRANSFER = 16
_HLG_TRANSFER = 18
_SDR_SCALE_OPTIONS = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
"""This intent keeps brightness up to diffuse white. The others dim the whole image."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.reformatter = VideoReformatter()


_THREAD_STATE = _ThreadState()
_TONE_MAPPING_LOCK = threading.Lock()


@lru_cache(maxsize=4)
def _get_tone_mapping_graph(width: int, height: int, pixel_format: str, _transfer: int) -> Graph:
    """Return a graph that all threads share, since its lookup table takes seconds to build."""
    graph = Graph()
    source = graph.add_buffer(
        width=width, height=height, format=av.VideoFormat(pixel_format), time_base=Fraction(1)
    )
    graph.link_nodes(
        source,
        graph.add("scale", _SDR_SCALE_OPTIONS),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _apply_tone_mapping(frame: av.VideoFrame) -> av.VideoFrame:
    with _TONE_MAPPING_LOCK:
        graph = _get_tone_mapping_graph(
            frame.width, frame.height, frame.format.name, frame.color_trc
        )
        graph.vpush(frame)
        return graph.vpull()


def _to_rgb(frame: av.VideoFrame, width: int, normalizer: Normalizer) -> Pixels:
    """Convert `frame` at `width`. Over 8 bits, YUV is graded, but grey and RGB are sensor data."""
    if frame.color_trc in (_PQ_TRANSFER, _HLG_TRANSFER):
        frame = _apply_tone_mapping(frame)
    reformat = _THREAD_STATE.reformatter.reformat
    bits = frame.format.components[0].bits
    if 8 < bits <= 16 and frame.format.name.startswith("gray"):
        grey = reformat(frame, width, format="gray16le").to_ndarray().astype(np.uint16)
        return np.dstack([normalizer(grey >> (16 - bits))] * 3)
    if bits == 16 and frame.format.is_rgb:
        return normalizer(reformat(frame, width, format="rgb48le").to_ndarray())
    return reformat(frame, width, format="rgb24").to_ndarray()


def convert_video_frame(
    frame: av.VideoFrame, pixel_aspect: float = 1.0, normalizer: Normalizer = PER_FRAME_NORMALIZER
) -> Pixels:
    """Return `frame` as RGB with square pixels, rotated or mirrored by its display matrix.

    `pixel_aspect` is a pixel's width over its height. `normalizer` converts 16-bit samples.
    """
    width = frame.width
    if abs(pixel_aspect - 1) > _PIXEL_ASPECT_TOLERANCE:
        width = max(1, round(width * pixel_aspect))
    check_frame_size(width, frame.height)
    rgb = _to_rgb(frame, width, normalizer)
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return rgb
    # A point (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    x_sign, y_sign = a, d
    if abs(b) > abs(a):
        rgb = rgb.transpose(1, 0, 2)
        x_sign, y_sign = c, b
    return np.ascontiguousarray(rgb[:: -1 if y_sign < 0 else 1, :: -1 if x_sign < 0 else 1])
