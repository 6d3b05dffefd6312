"""The task function, which the local and the Ray executor share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from socket import gethostname

from ruap_ros.batch.content_keys import compute_content_key
from ruap_ros.batch.inference import SegmentInference
from ruap_ros.batch.job import Job, RunSettings
from ruap_ros.batch.segments import Segment
from ruap_ros.batch.shards import ShardMarker, ShardStore
from ruap_ros.core.concurrency import get_thread_count
from ruap_ros.core.errors import RuapError
from ruap_ros.core.output_directory import list_files
from ruap_ros.core.prediction import RoadObject
from ruap_ros.core.skip_report import READ_ERRORS, collect_skipped_items
from ruap_ros.predictor import Predictor
from ruap_ros.sources.datasets.auxiliary_topics import AuxiliaryTopics
from ruap_ros.sources.descriptor import RecordingDescriptor, open_recording


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """What all tasks of a run share."""

    job: Job
    settings: RunSettings
    output_directory: Path
    token_file: Path
    """A file that the driver has made in the output directory for this run alone."""
    release: str


@dataclass(frozen=True)
class Task:
    """One segment of the recording `descriptor`, whose shards' keys start with `recording_key`."""

    descriptor: RecordingDescriptor
    recording_key: str
    segment: Segment

    @property
    def key(self) -> str:
        """The key of the task's shard."""
        return get_shard_key(self.recording_key, self.segment.index)

    def __str__(self) -> str:
        segment = self.segment
        suffix = f" (segment {segment.index + 1} of {segment.count})" if segment.count > 1 else ""
        return self.descriptor.name + suffix


def get_release() -> str:
    """Return the installed version of this package."""
    return metadata.version("ruap_ros")


def get_shard_key(recording_key: str, segment_index: int) -> str:
    """Return the name of the shard of a recording's segment."""
    return f"{recording_key}-{segment_index}"


class Worker:
    """Runs the tasks of `config` with `predictor`, or with one that it loads for the first.

    A worker that `is_remote` has one core, and runs beside others. A local one has every core, and
    runs its tasks in order.
    """

    def __init__(
        self, config: WorkerConfig, *, is_remote: bool, predictor: Predictor | None = None
    ) -> None:
        self._loaded_predictor = predictor
        self._config = config
        self._is_remote = is_remote
        self._store = ShardStore(config.output_directory, config.job.command)

    @cached_property
    def _predictor(self) -> Predictor:
        settings = self._config.settings
        predictor = self._loaded_predictor or Predictor(
            settings.model,
            settings.backend,
            threads=1,
            depth_model=settings.depth_model,
            camera=settings.selection.cameras,
        )
        if settings.depth_topic:
            predictor.require_depth_support("a depth topic")
        return predictor

    def check_environment(self) -> None:
        """Raise RuapError unless this process has the driver's release and output directory."""
        if self._config.release != get_release():
            raise RuapError(
                f"the Ray worker on {gethostname()} has ruap_ros {get_release()}, and this command "
                f"has {self._config.release}; install the same release on every node"
            )
        if not self._config.token_file.exists():
            raise _build_visibility_error(self._config.output_directory)

    def compute_content_key(self, files: Sequence[Path]) -> str:
        """Return the content key of a recording's `files`."""
        self._check_visible(files)
        return compute_content_key(files)

    def run_task(self, task: Task) -> str:
        """Write the shard of `task`, and return the name of the back end that ran it."""
        self._check_visible(task.descriptor.files)
        settings = self._config.settings
        with (
            self._store.create_temp_directory() as directory,
            collect_skipped_items(isolated=True) as skip_report,
        ):
            recording = open_recording(task.descriptor)
            auxiliary_topics = AuxiliaryTopics(depth_topic=settings.depth_topic)
            topics = [recording.topic] if recording.topic else []
            (recording,) = auxiliary_topics.select_cameras([recording], topics)
            inference = SegmentInference(
                self._predictor,
                recording,
                task.segment,
                rate=settings.rate,
                thread_count=1 if self._is_remote else get_thread_count(),
                previous_objects=self._read_previous_objects(task),
            )
            result = self._config.job.write_shard(inference, directory)
            is_empty = not inference.frame_count
            marker = ShardMarker(
                segment_count=task.segment.count,
                frame_count=inference.frame_count,
                files=sorted(list_files(directory)),
                is_reusable=READ_ERRORS not in skip_report.summarize_items(),
                view_counts=dict(inference.view_counts),
                empty_reason=inference.malformed_frames.describe_empty_source() if is_empty else "",
                skip_report=skip_report.to_dict(),
                last_objects=inference.last_objects if task.segment.count > 1 else (),
                result=result,
            )
            self._store.commit_shard(task.key, directory, marker)
        return self._predictor.backend.name

    def _read_previous_objects(self, task: Task) -> tuple[RoadObject, ...]:
        """Return the objects at the end of the segment before `task`, if ids are continued."""
        if self._is_remote or not self._config.job.continues_ids or not task.segment.index:
            return ()
        marker = self._store.read_marker(get_shard_key(task.recording_key, task.segment.index - 1))
        return marker.last_objects if marker else ()

    def _check_visible(self, files: Sequence[Path]) -> None:
        """Raise RuapError if this is a remote worker that sees none of `files`."""
        # A label table may list images that are missing everywhere; those are skipped frames.
        if self._is_remote and not any(file.exists() for file in files):
            raise _build_visibility_error(files[0])


def _build_visibility_error(path: Path) -> RuapError:
    return RuapError(
        f"the Ray worker on {gethostname()} cannot see {path}; mount it at the same path on every "
        "node"
    )
