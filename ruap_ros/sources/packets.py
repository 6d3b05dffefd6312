"""Decoding the H.264 and H.265 packets of a bag's topic."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import av

from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import Frame, raise_error
from ruap_ros.sources.decode import get_image_format, get_video_codec
from ruap_ros.sources.video import DECODER_OPTIONS
from ruap_ros.sources.video_frames import convert_video_frame

_MAX_DECODER_DELAY = 32
"""No decoder delays a frame by more packets than this."""


def _mark_malformed(frame: Frame, cause: str) -> Frame:
    return replace(frame, decode=partial(raise_error, FrameError(cause)))


class _PacketDecoder:
    def __init__(self) -> None:
        self._context: Any = None
        self._pending: dict[int, Frame] = {}
        self._receive_times: deque[int | None] = deque()
        """Assigned in display order, so that `Frame.time` stays monotonic with B-frames."""

    def decode_packet(self, index: int, frame: Frame) -> Iterator[Frame]:
        """Decode the message of `frame`, the `index`th packet, and yield the finished frames."""
        message = frame.message
        frame = replace(frame, message=None, rescale=None)
        codec = get_video_codec(message)
        if codec is None:
            cause = f"codec {get_image_format(message)!r} is not H.264 or H.265"
            yield _mark_malformed(frame, cause)
            return
        if self._context is None or self._context.name != codec:
            yield from self.flush_frames()
            self._context = av.CodecContext.create(codec, "r")
            self._context.options = dict(DECODER_OPTIONS)
        self._pending[index] = frame
        self._receive_times.append(frame.received)
        # An empty packet would end the stream.
        if len(message.data):
            packet = av.Packet(message.data.tobytes())
            packet.pts = index
            yield from self._run_decoder(packet)
        yield from self._expire_pending(index - _MAX_DECODER_DELAY)

    def flush_frames(self) -> Iterator[Frame]:
        """Yield the frames that the decoder still holds, and then all others as malformed."""
        if self._context is not None:
            yield from self._run_decoder(None)
        yield from self._expire_pending(max(self._pending, default=0))

    def _run_decoder(self, packet: Any) -> Iterator[Frame]:
        try:
            video_frames = self._context.decode(packet)
        except av.FFmpegError:
            return
        for video_frame in video_frames:
            if not video_frame.is_corrupt and video_frame.pts in self._pending:
                if video_frame.key_frame:
                    yield from self._expire_pending(video_frame.pts - 1)
                decode = partial(convert_video_frame, video_frame)
                yield replace(self._remove_pending(video_frame.pts), decode=decode)

    def _remove_pending(self, index: int) -> Frame:
        return replace(self._pending.pop(index), received=self._receive_times.popleft())

    def _expire_pending(self, last_index: int) -> Iterator[Frame]:
        for index in [index for index in self._pending if index <= last_index]:
            cause = "the packet is damaged, or comes before the first keyframe"
            yield _mark_malformed(self._remove_pending(index), cause)


def decode_packets(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield a decoded frame for each of `frames`, in display order, with its name and header."""
    decoder = _PacketDecoder()
    for index, frame in enumerate(frames):
        if frame.message is None:
            yield frame
        else:
            yield from decoder.decode_packet(index, frame)
    yield from decoder.flush_frames()
