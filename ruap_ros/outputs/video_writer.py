"""Write images as an H.264 video, and concatenate such videos."""

from collections.abc import Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.frame import SECOND

_DEFAULT_FRAME_RATE = 30
_TIME_BASE = Fraction(1, 90_000)
_MAX_FRAME_INTERVAL_S = 2.0
_DISCONTINUITY_S = 0.5


class VideoPart(NamedTuple):
    """A file of `VideoWriter`, with the times in ns of its first and last frames, or None."""

    path: Path
    first_time: int | None
    last_time: int | None


def _count_ticks(previous_time: int | None, time: int | None) -> int:
    """Return the interval between two frames in `_TIME_BASE`, from their times in ns."""
    interval_s = _DISCONTINUITY_S
    if previous_time is not None and time is not None:
        if time == previous_time:
            interval_s = 1 / _DEFAULT_FRAME_RATE
        elif 0 < time - previous_time < _MAX_FRAME_INTERVAL_S * SECOND:
            interval_s = (time - previous_time) / SECOND
    return max(1, round(interval_s / _TIME_BASE))


class VideoWriter:
    """Writes an MP4 file to `path`, with its frames' own timing and its first frame's size."""

    def __init__(self, path: Path) -> None:
        self._container = av.open(f"file:{path}", "w", format="mp4")
        self._stream = self._container.add_stream(
            "h264", _DEFAULT_FRAME_RATE, {"preset": "ultrafast", "crf": "24"}
        )
        self._stream.codec_context.time_base = _TIME_BASE
        self._pts: int | None = None
        self._previous_time: int | None = None

    def write(self, bgr: Pixels, time: int | None) -> None:
        """Append the image `bgr` at `time` in ns. A still, or a jump in time, takes 0.5 s."""
        codec = self._stream.codec_context
        if self._pts is None:
            # 4:2:0 chroma needs even sides.
            codec.height, codec.width = (max(2, side // 2 * 2) for side in bgr.shape[:2])
            self._pts = 0
        else:
            self._pts += _count_ticks(self._previous_time, time)
        self._previous_time = time
        if bgr.shape[:2] != (codec.height, codec.width):
            bgr = cv2.resize(bgr, (codec.width, codec.height))
        planes: Pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        frame.pts = self._pts
        frame.time_base = _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Flush the encoder and finish the file."""
        if self._pts is not None:
            self._container.mux(self._stream.encode())
        self._container.close()


def concatenate_videos(parts: Sequence[VideoPart], path: Path) -> None:
    """Write `parts` to `path` as one video. They are re-encoded only if their formats differ."""
    if len({_read_codec_parameters(part.path) for part in parts}) == 1:
        _copy_packets(parts, path)
    else:
        _reencode_frames(parts, path)


def _read_codec_parameters(path: Path) -> bytes | None:
    with av.open(f"file:{path}") as container:
        return container.streams.video[0].codec_context.extradata


def _copy_packets(parts: Sequence[VideoPart], path: Path) -> None:
    """Remux `parts`. The preset has no B-frames, so packets are in presentation order."""
    with av.open(f"file:{path}", "w", format="mp4") as output:
        with av.open(f"file:{parts[0].path}") as first:
            stream = output.add_stream_from_template(first.streams.video[0])
        stream.time_base = _TIME_BASE
        pts = 0
        for index, part in enumerate(parts):
            offset = pts + _count_ticks(parts[index - 1].last_time, part.first_time) if index else 0
            with av.open(f"file:{part.path}") as container:
                for packet in container.demux(video=0):
                    if packet.pts is None:
                        continue
                    pts = offset + round(packet.pts * packet.time_base / _TIME_BASE)
                    packet.pts = packet.dts = pts
                    packet.time_base = _TIME_BASE
                    packet.stream = stream
                    output.mux(packet)


def _reencode_frames(parts: Sequence[VideoPart], path: Path) -> None:
    with closing(VideoWriter(path)) as writer:
        for part in parts:
            with av.open(f"file:{part.path}") as container:
                for frame in container.decode(video=0):
                    offset = round((frame.time or 0.0) * SECOND)
                    time = None if part.first_time is None else part.first_time + offset
                    writer.write(frame.to_ndarray(format="bgr24"), time)
