"""The cameras of a ROS 1 or ROS 2 bag."""

import errno
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path

from ruap_ros.core.errors import FrameError, SourceError, is_transient_error
from ruap_ros.core.frame import (
    SECOND,
    Frame,
    MalformedFrameCounter,
    Recording,
    SeekableFrames,
    TopicReader,
    raise_error,
)
from ruap_ros.core.skip_report import READ_ERRORS, record_note, record_skipped_item
from ruap_ros.sources import serialization
from ruap_ros.sources.bag_clock import BagClock, ClockedFile
from ruap_ros.sources.bag_cues import WARM_UP, AuxiliaryMessage, CueReader
from ruap_ros.sources.decode import decode_message, get_video_codec
from ruap_ros.sources.packets import decode_packets
from ruap_ros.sources.storage.bag_file import BagFile
from ruap_ros.sources.storage.records import TopicInfo
from ruap_ros.sources.topics import is_output

_UNSUPPORTED_CAMERA_TYPE = re.compile("theora|Image|Video")
_MAX_KEYFRAME_INTERVAL = 4 * SECOND


def open_bag(parts: Sequence[Path], name: str) -> list[Recording]:
    """Open the files `parts` as one bag, and return its cameras as `list_cameras` does."""
    return list_cameras(_open_files(parts), parts, name)


def _open_files(parts: Sequence[Path]) -> list[BagFile]:
    """Open each of `parts`. An unreadable one, as a power cut leaves, is reported and skipped."""
    files = []
    errors = []
    for part in parts:
        try:
            files.append(BagFile(part))
        except SourceError as error:
            errors.append(error)
    for failure in errors:
        if not files or getattr(failure.__cause__, "errno", None) == errno.ENOSPC:
            raise failure
        cause = READ_ERRORS if is_transient_error(failure) else "unreadable files"
        record_skipped_item(cause, str(failure))
    return files


def list_cameras(files: Sequence[TopicReader], parts: Sequence[Path], name: str) -> list[Recording]:
    """Return a recording for each image or video topic that is not an output of the node.

    Args:
        files: The opened files of one bag, in order.
        parts: The paths of all of its files, unreadable ones too.
        name: The prefix of the recordings' names.
    """
    frame_counts: Counter[str] = Counter()
    message_types = {}
    for file in files:
        for topic, info in file.topics.items():
            if info.type not in serialization.CAMERA_TYPES:
                if _UNSUPPORTED_CAMERA_TYPE.search(info.type):
                    description = f"{topic} of {name}: {info.type}"
                    record_skipped_item("topics in a form that is not read", description)
            elif info.message_count and not is_output(topic):
                frame_counts[topic] += info.message_count
                message_types[topic] = info.type
    topics = sorted(frame_counts)
    if not topics:
        return []
    clock = BagClock(files, max(topics, key=frame_counts.__getitem__))
    clocked_files = tuple(ClockedFile(file, clock) for file in files)
    get_start_time = cache(partial(_read_start_time, clocked_files, topics))
    get_duration = partial(_compute_duration, files, clock)
    recordings = []
    for topic in topics:
        absolute_topic = "/" + topic.lstrip("/")
        is_video = _is_video(files, topic, message_types[topic])
        recording = Recording(
            name=name + absolute_topic,
            frames=SeekableFrames(lambda _: iter(()), get_start_time, get_duration),
            files=tuple(parts),
            length=frame_counts[topic],
            topic=absolute_topic,
            message_type=None if is_video else message_types[topic],
            bag=clocked_files,
        )
        recordings.append(bind_frame_reader(recording))
    return recordings


def bind_frame_reader(recording: Recording) -> Recording:
    """Return the untrimmed camera `recording` of a bag, with frames that follow its options."""
    assert isinstance(recording.frames, SeekableFrames)
    reader = _CameraReader(recording)
    read_from = reader.read_frames if recording.message_type else reader.read_video_frames
    return replace(recording, frames=replace(recording.frames, read_from=read_from))


def _read_start_time(files: Sequence[TopicReader], camera_topics: Sequence[str]) -> int:
    return next((time for file in files for _, time, _ in file.read_messages(camera_topics)), 0)


def _compute_duration(files: Sequence[TopicReader], clock: BagClock) -> float | None:
    """Return the seconds that `files` span, or None if their index cannot be used to seek."""
    ranges = [file.time_range for file in files if file.time_range]
    is_ordered = all(later.start >= earlier.end - SECOND for earlier, later in pairwise(ranges))
    if not ranges or not is_ordered or clock.uses_stamps:
        return None
    return (ranges[-1].end - ranges[0].start) / SECOND


def _is_video(files: Sequence[TopicReader], topic: str, message_type: str) -> bool:
    """Return True if `topic` holds video packets, which some encoders send as CompressedImage."""
    if message_type != serialization.COMPRESSED_IMAGE:
        return message_type in serialization.PACKET_TYPES
    for file in files:
        for _, received, data in file.read_messages([topic]):
            message = _parse_frame("", received, data, file.topics[topic]).message
            return bool(message and get_video_codec(message))
    return False


class _CameraReader:
    """Reads the frames of one camera, and their cues in the same pass over the bag."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        spellings = {topic for file in recording.bag for topic in file.topics}
        self._topic = recording.stream if recording.stream in spellings else recording.stream[1:]

    def read_frames(self, since: int) -> Iterator[Frame]:
        """Yield a frame for each message from shortly before the time `since` on."""
        cue_reader = CueReader(self._recording)
        warm_up = WARM_UP if cue_reader.topics else 0
        return cue_reader.attach_cues(self._read_items(cue_reader.topics, since - warm_up))

    def read_video_frames(self, since: int) -> Iterator[Frame]:
        """Decode packets from a keyframe shortly before `since`, or else from the start."""
        if since:
            frames = decode_packets(self.read_frames(since - _MAX_KEYFRAME_INTERVAL))
            first = next((frame for frame in frames if (frame.time or 0) >= since), None)
            if first is None:
                return iter(())
            if any(MalformedFrameCounter(quiet=True).decode_frames([first])):
                return chain([first], frames)
        return decode_packets(self.read_frames(0))

    def _read_items(
        self, auxiliary_topics: Sequence[str], since: int
    ) -> Iterator[Frame | AuxiliaryMessage]:
        index = -1
        for file in self._recording.bag:
            if isinstance(file, ClockedFile) and file.clock.uses_stamps:
                record_note("times are from the header stamps where the recorder's clock is wrong")
            for topic, received, data in file.read_messages(
                [self._topic, *auxiliary_topics], since
            ):
                if topic == self._topic:
                    index += 1
                if received < since:
                    continue
                info = file.topics[topic]
                if topic == self._topic:
                    yield _parse_frame(f"{self._recording.name}/{index:06d}", received, data, info)
                else:
                    yield AuxiliaryMessage(topic, received, data, info)


def _parse_frame(name: str, received: int, data: bytes, info: TopicInfo) -> Frame:
    try:
        message = serialization.deserialize_message(data, info.type, ros1=info.ros1)
    except FrameError as error:
        decode_error = partial(raise_error, error)
        return Frame(name=name, decode=decode_error, stamp=received, received=received)
    header = serialization.get_header(message)
    decode = partial(decode_message, message)
    return Frame(
        name=name,
        decode=decode,
        rescale=decode,
        stamp=serialization.get_stamp(header),
        received=received,
        header=header,
        message=message,
    )
