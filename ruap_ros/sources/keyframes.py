"""Seeking to a keyframe of a video, while keeping count of the frames before it."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import av

if TYPE_CHECKING:
    Packet = av.Packet[av.VideoStream]
else:
    Packet = av.Packet

_MAX_GOP_LENGTH = 2000
_MAX_REORDER_DEPTH = 16


class SeekResult(NamedTuple):
    """The packets to decode, the number before them, and the index of their first frame."""

    packets: Iterator[Packet]
    skipped_packet_count: int = 0
    frame_index: int = 0


def can_seek_stream(container: av.container.InputContainer, stream: av.VideoStream) -> bool:
    """Return True if the packet times of `stream` are reliable enough to seek by."""
    if not stream.time_base or (stream.start_time or 0) < 0:
        return False
    return not (container.format.name == "avi" and stream.codec_context.has_b_frames)


def seek_keyframe(
    container: av.container.InputContainer, stream: av.VideoStream, seconds: float
) -> SeekResult:
    """Demux `stream` from the last keyframe before `seconds`, or from its start if it cannot seek.

    An index of every packet, as in MP4, is used. Otherwise packets are skipped without decoding.
    """
    packets = container.demux(stream)
    if seconds <= 0 or not stream.time_base or not can_seek_stream(container, stream):
        return SeekResult(packets)
    target_pts = int(seconds / stream.time_base)
    skipped_count = 0
    discarded_count = 0
    if container.format.name.startswith("mov") and len(stream.index_entries) == stream.frames > 0:
        packets, skipped_count, discarded_count = _seek_by_index(container, stream, target_pts)
    gop: list[Packet] = []
    for packet in packets:
        if packet.pts is not None and packet.is_keyframe and packet.pts <= target_pts:
            skipped_count += len(gop)
            is_decodable = bool(gop) and gop[0].is_keyframe
            discarded_count += sum(one.is_discard or not is_decodable for one in gop)
            gop = []
        gop.append(packet)
        if packet.pts is None or (packet.dts or 0) > target_pts or len(gop) > _MAX_GOP_LENGTH:
            break
    gop += islice(packets, _MAX_REORDER_DEPTH)
    frame_index = skipped_count - discarded_count
    if frame_index > 0:
        # Frames displayed before the keyframe need the previous GOP, so the decoder drops them.
        frame_index += sum(_is_displayed_before(packet, gop[0]) for packet in gop)
    return SeekResult(chain(gop, packets), skipped_count, frame_index)


def _seek_by_index(
    container: av.container.InputContainer, stream: av.VideoStream, target_pts: int
) -> tuple[Iterator[Packet], int, int]:
    """Return the packets from a keyframe, the number skipped, and how many of those are hidden."""
    entries = stream.index_entries
    packets = container.demux(stream)
    # The index holds decoding times, which run ahead of presentation times.
    entry_index = entries.search_timestamp(target_pts, any_frame=True) - _MAX_REORDER_DEPTH
    if entry_index <= 0:
        return packets, 0, 0
    container.seek(entries[entry_index].timestamp, stream=stream)
    first = next(packets, None)
    if first is None:
        return packets, 0, 0
    skipped_count = entries.search_timestamp(first.dts or 0, any_frame=True)
    discarded_count = sum(entry.is_discard for entry in entries[:skipped_count])
    return chain([first], packets), skipped_count, discarded_count


def _is_displayed_before(packet: Packet, other: Packet) -> bool:
    return packet.pts is not None and other.pts is not None and packet.pts < other.pts
