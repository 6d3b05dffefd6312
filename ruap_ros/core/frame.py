"""The value types of every source: recordings, made of frames that are decoded on demand."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.bit_depth import Normalizer
from ruap_ros.core.camera import DEFAULT_CAMERA_SETTINGS, Camera
from ruap_ros.core.cues import NO_CUES, Cues
from ruap_ros.core.errors import FrameError, is_transient_error
from ruap_ros.core.limits import MAX_REPORTED_NAMES
from ruap_ros.core.skip_report import READ_ERRORS, record_skipped_item, to_printable_text

SECOND = 1_000_000_000
MALFORMED = "malformed or missing frames"
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Frame:
    """One image of a recording. `decode` returns RGB pixels, or raises FrameError."""

    name: str
    decode: Callable[[], Pixels]
    stamp: int | None = None
    """Capture time in nanoseconds; None for a still, which is unrelated to its neighbours."""
    received: int | None = None
    """In a bag: the time in nanoseconds on the clock that all of its topics share."""
    header: Any = None
    """In a bag: the message's header, in ROS 2's layout."""
    message: Any = None
    """The Image or CompressedImage that holds the frame, if any."""
    path: Path | None = None
    """The image file that holds the frame, if any."""
    cues: Callable[[], Cues] | None = None
    """Decodes the frame's auxiliary sensor data."""
    rescale: Callable[[Normalizer], Pixels] | None = None
    """As `decode`, with the given normalizer for samples of over 8 bits."""

    @property
    def seconds(self) -> float | None:
        """`stamp`, in seconds."""
        return None if self.stamp is None else self.stamp / SECOND

    @property
    def time(self) -> int | None:
        """Monotonic nanoseconds for seeking and sampling; `stamp` may be constant or jump."""
        return self.stamp if self.received is None else self.received


class TimeRange(NamedTuple):
    """An interval of `Frame.time` that includes `start` and excludes `end`."""

    start: int = 0
    end: int = 2**63 - 1


ALL_TIME = TimeRange()


@dataclass(frozen=True)
class SeekableFrames:
    """The `frames` of a recording whose format supports seeking."""

    read_from: Callable[[int], Iterator[Frame]]
    """Yields the frames from a `Frame.time` on. Some earlier frames may come first."""
    get_start_time: Callable[[], int]
    """Returns the `Frame.time` at which the recording starts."""
    get_duration: Callable[[], float | None] | None = None
    """Returns `Recording.duration_s`."""

    def __call__(self) -> Iterator[Frame]:
        return self.read_from(0)


class TopicReader(Protocol):
    """One opened file of a bag."""

    @property
    def topics(self) -> Mapping[str, Any]:
        """The `TopicInfo` of each topic."""

    @property
    def path(self) -> Path: ...

    @property
    def time_range(self) -> TimeRange | None:
        """The recorder's time of the first and the last message, if the file has any."""

    def read_messages(
        self, topics: Sequence[str], since: int = 0
    ) -> Iterator[tuple[str, int, bytes]]:
        """Yield the topic, the time in nanoseconds and the bytes of each message on `topics`.

        A message whose time is before `since` may come with empty bytes.
        """


@dataclass(frozen=True, kw_only=True)
class Recording:
    """One camera of a bag, a video, or a set of stills."""

    name: str
    frames: Callable[[], Iterator[Frame]]
    files: tuple[Path, ...]
    length: int | None = None
    """The number of frames, if the index states it."""
    topic: str | None = None
    message_type: str | None = None
    stills: bool = False
    split: str | None = None
    """`train`, `val` or `test`, where a dataset has official splits."""
    dataset: str | None = None
    has_gaze: bool = False
    has_boxes: bool = False
    bag: tuple[TopicReader, ...] = ()
    """The opened files of the bag that holds the camera."""
    speeds: Callable[[], Array] | None = None
    """From a dataset: returns N x 2 rows of frame time in seconds, and metres a second."""
    camera: Camera = DEFAULT_CAMERA_SETTINGS
    """The user's settings for the camera."""
    time_range: TimeRange = ALL_TIME
    """The interval that remains after trimming."""
    filter_key: str = ""
    """Identifies any other stage that drops or changes frames."""
    speed_topic: str | None = None
    """The value of --speed-topic. None selects automatically."""
    part_offsets: tuple[float, ...] = ()
    """If joined from separate `files`: the seconds from the recording's start to each file's."""
    opener: Callable[[], Sequence["Recording"] | None] | None = None
    """A picklable function that opens the recording again, along with others of its files."""

    @property
    def stream(self) -> str:
        """The stream name by which a `Predictor` looks up the camera's settings."""
        return self.topic or ""

    @property
    def key(self) -> str:
        """The name, with all options that change the frames. For caches and resuming."""
        options = (self.camera, self.time_range, self.filter_key)
        key = self.name
        if options != (DEFAULT_CAMERA_SETTINGS, ALL_TIME, ""):
            settings = self.camera.model_dump_json(exclude_defaults=True)
            key += f" {settings} {[*self.time_range]} {self.filter_key}"
        return f"{key} speed={self.speed_topic}" if self.speed_topic else key

    @property
    def duration_s(self) -> float | None:
        """The untrimmed duration in seconds, from the index. None if seeking is not possible."""
        frames = self.frames
        if isinstance(frames, SeekableFrames) and frames.get_duration:
            return frames.get_duration()
        return None

    def map_frames(self, stage: Callable[[Iterator[Frame]], Iterator[Frame]]) -> "Recording":
        """Return a copy whose frames pass through `stage`. A seekable recording stays seekable."""
        frames = self.frames
        if isinstance(frames, SeekableFrames):
            mapped = replace(frames, read_from=partial(_apply_stage, stage, frames.read_from))
            return replace(self, frames=mapped)
        return replace(self, frames=partial(_apply_stage, stage, frames))


def _apply_stage(
    stage: Callable[[Iterator[Frame]], Iterator[Frame]],
    read_frames: Callable[..., Iterator[Frame]],
    *arguments: int,
) -> Iterator[Frame]:
    return stage(read_frames(*arguments))


FrameT = TypeVar("FrameT", bound=Frame)


def raise_error(error: FrameError) -> NoReturn:
    """Raise `error`. This is the `decode` of a frame that is known to be malformed."""
    raise error


def get_frame_cues(frame: Frame) -> Cues:
    """Decode the auxiliary sensor data of `frame`, or return NO_CUES."""
    return frame.cues() if frame.cues else NO_CUES


def subsample_frames(
    frames: Iterable[FrameT], rate: float, origin: int | None = None
) -> Iterator[FrameT]:
    """Yield every still, and the first frame of each period of `1 / rate` seconds.

    Periods count from `origin`, a `Frame.time`, or by default from the first frame.
    """
    previous_period = None
    for frame in frames:
        if frame.time is not None:
            if origin is None:
                origin = frame.time
            period = int((frame.time - origin) / SECOND * rate + 1e-4)
            if period == previous_period:
                continue
            previous_period = period
        yield frame


class NoRoadError(FrameError):
    """A valid frame shows no road to train on. The message is its view, with the fix."""


class MalformedFrameCounter:
    """Decodes frames, and counts the malformed ones instead of raising."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.count = 0
        self.names: list[str] = []
        """The first MAX_REPORTED_NAMES malformed frames, each with its error."""
        self._quiet = quiet
        self._view_counts: Counter[str] = Counter()

    def decode_frames(self, frames: Iterable[FrameT]) -> Iterator[tuple[FrameT, Pixels]]:
        """Yield each of `frames` that decodes, with its RGB pixels."""
        for frame in frames:
            try:
                rgb = frame.decode()
            except FrameError as error:
                self.record_error(frame, error)
            else:
                yield frame, rgb

    def record_error(self, frame: Frame, error: FrameError) -> None:
        """Count `frame` as malformed. Logs a warning when the count is a power of two."""
        if isinstance(error, NoRoadError):
            self._view_counts[str(error)] += 1
            if not self._quiet:
                record_skipped_item(f"frames with no road view ({error})", frame.name)
            return
        self.count += 1
        description = f"{frame.name}: {error}"
        if self.count <= MAX_REPORTED_NAMES:
            self.names.append(description)
        if self._quiet:
            return
        is_transient = isinstance(error.__cause__, OSError) and is_transient_error(error.__cause__)
        record_skipped_item(READ_ERRORS if is_transient else MALFORMED, description)
        if self.count.bit_count() == 1:
            _log.warning("skipped %s (%d so far)", to_printable_text(description), self.count)

    def describe_empty_source(self) -> str:
        """Return the error message for a source that gave no usable frame."""
        if self._view_counts:
            view, _ = self._view_counts.most_common(1)[0]
            return f"no frame shows a road to train on; {view}; or pass --any-view to keep them"
        cause = f"all {self.count} are malformed ({self.names[0]})" if self.count else "it is empty"
        return f"the source gave no frames: {cause}"
