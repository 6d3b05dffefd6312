"""Video files. FFmpeg identifies them, and gives their tracks, times and geometry."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import BinaryIO

import av

from ruap_ros.core.errors import SourceError, is_transient_error
from ruap_ros.core.frame import SECOND, Frame, Recording, SeekableFrames
from ruap_ros.core.limits import MAX_PIXELS
from ruap_ros.core.skip_report import READ_ERRORS, record_skipped_item
from ruap_ros.sources.keyframes import can_seek_stream, seek_keyframe
from ruap_ros.sources.video_frames import convert_video_frame

DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS)}
# Without the whitelist, a playlist could open other files or hosts.
_OPTIONS = DECODER_OPTIONS | {"protocol_whitelist": "none", "formatprobesize": str(2**17)}
_FALLBACK_FRAME_RATE = 30
_THUMBNAIL_FLAGS = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails


class _UnnamedFile:
    """Hides the name of `file`, so that FFmpeg detects the format from the content alone."""

    def __init__(self, file: BinaryIO) -> None:
        self.read = file.read
        self.seek = file.seek
        self.tell = file.tell


@contextmanager
def open_container(path: Path) -> Iterator[av.container.InputContainer]:
    """Open the video at `path` for demuxing. Raises SourceError."""
    with path.open("rb") as file:
        try:
            container = av.open(_UnnamedFile(file), "r", options=_OPTIONS)
        except (av.FFmpegError, OSError) as error:
            raise SourceError(
                f"{path} is no bag or image, nor a readable video ({error.strerror}); check that "
                "it was copied whole"
            ) from error
        with container:
            yield container


def list_camera_streams(container: av.container.InputContainer) -> list[av.VideoStream]:
    """Return the decodable video streams of `container`, without cover art and thumbnails."""
    return [
        stream
        for stream in container.streams.video
        if stream.codec_context
        and stream.codec_context.width
        and not stream.disposition & _THUMBNAIL_FLAGS
    ]


def open_video(path: Path, name: str) -> list[Recording]:
    """Return a recording called `name` for each video track of `path`.

    Several tracks get the topics /track_0/image, /track_1/image and so on.
    """
    with open_container(path) as container:
        streams = list_camera_streams(container)
        if not streams:
            raise SourceError(
                f"{path} has no video stream in a known codec; give a file with pictures in it"
            )
        topics = [f"/track_{number}/image" for number in range(len(streams))]
        return [
            _open_track(container, stream, path, name, topic if len(streams) > 1 else None)
            for stream, topic in zip(streams, topics, strict=True)
        ]


def _open_track(
    container: av.container.InputContainer,
    stream: av.VideoStream,
    path: Path,
    name: str,
    topic: str | None,
) -> Recording:
    if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
        raise SourceError(f"{path} is over the limit of {MAX_PIXELS:,} pixels a frame; shrink it")
    name += topic or ""
    duration = _get_duration(container, stream)
    frames = SeekableFrames(
        read_from=partial(_read_frames, path, stream.index, name),
        get_start_time=cache(partial(_read_start_time, path, stream.index)),
        get_duration=lambda: duration,
    )
    length = stream.frames or None
    return Recording(name=name, frames=frames, files=(path,), length=length, topic=topic)


def _get_duration(container: av.container.InputContainer, stream: av.VideoStream) -> float | None:
    """Return the seconds of `stream`, or None if it cannot seek or its times may jump."""
    may_jump = container.format.flags & av.format.Flags.ts_discont.value
    if may_jump or not can_seek_stream(container, stream):
        return None
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base if container.duration else None


def is_video(path: Path) -> bool:
    """Return True if FFmpeg finds a video track in `path`."""
    try:
        return path.is_file() and bool(open_video(path, ""))
    except SourceError:
        return False


def read_video_frames(path: Path, name: str) -> Iterator[Frame]:
    """Yield the frames of the first track of `path`, named under `name`, with the file's times."""
    return open_video(path, name)[0].frames()


def _read_start_time(path: Path, stream_index: int) -> int:
    return next((frame.stamp or 0 for frame in _read_frames(path, stream_index, "", 0)), 0)


def _read_frames(path: Path, stream_index: int, name: str, since: int) -> Iterator[Frame]:
    with open_container(path) as container:
        stream = next(one for one in container.streams.video if one.index == stream_index)
        period = 1 / float(stream.guessed_rate or stream.average_rate or _FALLBACK_FRAME_RATE)
        shift = None
        seconds = -period
        for index, video_frame, time_s in decode_stream(container, stream, path, since / SECOND):
            if shift is None:
                # If the MPEG clock wraps within a file, the times before the wrap are negative.
                shift = max(0.0, -(time_s or 0.0))
            seconds = seconds + period if time_s is None else max(time_s + shift, 0)
            pixel_aspect = float(stream.sample_aspect_ratio or 1)
            decode = partial(convert_video_frame, video_frame, pixel_aspect)
            stamp = round(seconds * SECOND)
            yield Frame(name=f"{name}/{index:06d}", decode=decode, rescale=decode, stamp=stamp)


def decode_stream(
    container: av.container.InputContainer, stream: av.VideoStream, path: Path, since_s: float
) -> Iterator[tuple[int, av.VideoFrame, float | None]]:
    """Yield the index, the frame and the seconds, if known, of each frame of `stream`.

    Decoding starts at a keyframe before `since_s`. Corruption is reported under `path`.
    """
    stream.codec_context.thread_type = "AUTO"
    stream.codec_context.options = dict(DECODER_OPTIONS)
    # AVI stores only decoding times, which are assigned to the frames in display order.
    is_avi = container.format.name == "avi"
    decoding_times: list[float] = []
    corrupt_count = 0
    try:
        start = seek_keyframe(container, stream, since_s)
        packet_count = start.skipped_packet_count
        frame_indices = count(start.frame_index)
        for packet in start.packets:
            if packet.size:
                packet_count += 1
            if is_avi and packet.dts is not None:
                packet_count = max(packet_count, packet.dts + 1)
            try:
                video_frames = stream.decode(packet)
            except av.FFmpegError:
                corrupt_count += 1
                continue
            if is_avi and packet.size and packet.dts is not None and stream.time_base:
                heapq.heappush(decoding_times, float(packet.dts * stream.time_base))
            for video_frame in video_frames:
                time_s = heapq.heappop(decoding_times) if decoding_times else video_frame.time
                yield next(frame_indices), video_frame, time_s
        is_truncated = packet_count < stream.frames
    except (av.FFmpegError, OSError) as error:
        is_truncated = not is_transient_error(error)
        if not is_truncated:
            record_skipped_item(READ_ERRORS, f"{path}: {error.strerror}")
    if is_truncated:
        description = f"{path} was cut short; the frames before that were read"
        record_skipped_item("the ends of cut files", description)
    record_skipped_item("damaged video packets", str(path), corrupt_count)
