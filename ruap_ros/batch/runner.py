"""Plan a run's tasks, execute those that have no shard yet, and publish the merged results."""

import logging
import math
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from ruap_ros.batch.content_keys import compute_content_key
from ruap_ros.batch.executor import Executor, open_executor
from ruap_ros.batch.job import Job, RunSettings, ShardMerger
from ruap_ros.batch.segments import (
    STILLS_PER_SECOND,
    count_segments,
    list_segments,
    list_still_segments,
)
from ruap_ros.batch.shards import RunIndex, Shard, ShardMarker, ShardStore, check_targets_unused
from ruap_ros.batch.worker import Task, Worker, WorkerConfig, get_release, get_shard_key
from ruap_ros.core.errors import RuapError, SourceError
from ruap_ros.core.files import hash_file_metadata
from ruap_ros.core.fingerprint import hash_values
from ruap_ros.core.frame import Recording
from ruap_ros.core.output_directory import OutputDirectory, list_files
from ruap_ros.core.skip_report import SkipReport, record_report
from ruap_ros.model.bundle import Bundle
from ruap_ros.predictor import Predictor
from ruap_ros.sources.descriptor import describe_recording

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """A run's totals. `processed_frame_count` and `duration_s` are of its own tasks."""

    recording_count: int
    frame_count: int
    processed_frame_count: int
    duration_s: float
    backend_names: tuple[str, ...]

    def describe_throughput(self) -> str:
        """Return the clause of a command's last line that says how much ran, and how fast."""
        count = self.processed_frame_count
        if not self.backend_names:
            return ", all up to date"
        portion = "" if count == self.frame_count else f" {count} of them new,"
        backends = " and ".join(self.backend_names)
        return f",{portion} at {count / self.duration_s:.0f} a second on the {backends} back end"


def run_job(
    job: Job,
    merge_shards: ShardMerger,
    recordings: Sequence[Recording],
    output_directory: Path,
    settings: RunSettings,
    *,
    overwrite: bool = False,
    ray_address: str | None = None,
    predictor: Predictor | None = None,
    other_inputs: Sequence[Path] = (),
) -> RunSummary:
    """Run `job` on `recordings` into `output_directory`, reusing every shard that is up to date.

    Args:
        overwrite: Allow replacing results of other settings, or of inputs that are gone.
        ray_address: A Ray cluster to run on, or None for this process.
        predictor: For a local run, the predictor of `settings`, if it is loaded already.
        other_inputs: What `merge_shards` reads besides the shards.

    Raises:
        RuapError: A result would be lost, no recording has a frame, or a task fails.
    """
    unique_recordings = list({(one.files, one.name): one for one in recordings}.values())
    run = _Run(job, unique_recordings, output_directory, settings, overwrite=overwrite)
    with ExitStack() as stack:
        run.lock_output(stack)
        run.execute_tasks(ray_address, predictor, other_inputs)
        shards = run.collect_shards(allow_empty=bool(other_inputs))
        run.publish_shards(shards, merge_shards)
    return RunSummary(
        recording_count=len(unique_recordings),
        frame_count=sum(shard.marker.frame_count for shard in shards),
        processed_frame_count=sum(
            shard.marker.frame_count for shard in shards if shard.key in run.backend_names
        ),
        duration_s=run.task_duration_s,
        backend_names=tuple(sorted(set(run.backend_names.values()))),
    )


class _Run:
    """The steps of `run_job`, in order."""

    def __init__(
        self,
        job: Job,
        recordings: Sequence[Recording],
        output_directory: Path,
        settings: RunSettings,
        *,
        overwrite: bool,
    ) -> None:
        self._job = job
        self._recordings = recordings
        self._settings = settings
        self._overwrite = overwrite
        self._output = OutputDirectory(output_directory, job.command, overwrite=True)
        self._store = ShardStore(output_directory, job.command)
        self._settings_key = _hash_settings(job, settings, uses_model=bool(recordings))
        self._inputs: dict[str, tuple[str, str]] = {}
        self._tasks: list[Task] = []
        self._markers: dict[str, ShardMarker] = {}
        self.task_duration_s = 0.0
        self.backend_names: dict[str, str] = {}
        """The back end of each shard that this run wrote, by the shard's key."""

    def lock_output(self, stack: ExitStack) -> None:
        """Lock the output directory until `stack` closes, unless a result would be lost."""
        recordings = self._recordings
        names = self._job.list_output_names(recordings)
        input_files = {file for recording in recordings for file in recording.files}
        stack.enter_context(self._output.acquire_lock(names, input_files))
        if not self._overwrite and self._store.index.settings_key != self._settings_key:
            self._output.check_names_unused(names)
        stack.callback(self._store.remove_if_unused)
        self._store.path.mkdir(parents=True, exist_ok=True)

    def execute_tasks(
        self, ray_address: str | None, predictor: Predictor | None, other_inputs: Sequence[Path]
    ) -> None:
        """Find the tasks that have no usable shard, and run them."""
        with self._output.create_staging_directory() as staging_directory:
            token_file = staging_directory / uuid.uuid4().hex
            token_file.touch()
            config = WorkerConfig(
                job=self._job,
                settings=self._settings,
                output_directory=self._output.path,
                token_file=token_file,
                release=get_release(),
            )
            with open_executor(config, ray_address, predictor) as executor:
                content_keys = self._compute_content_keys(executor)
                for recording, content_key in zip(self._recordings, content_keys, strict=True):
                    location = _hash_location(recording.files[0], recording.topic)
                    self._inputs[location] = (recording.name, content_key)
                for path in other_inputs:
                    self._inputs[_hash_location(path, None)] = (str(path), "")
                self._check_inputs_kept()
                pending_tasks = self._plan_tasks(content_keys)
                started = time.monotonic()
                for task, name in executor.map_unordered(Worker.run_task, pending_tasks, "tasks"):
                    self.backend_names[task.key] = name
                self.task_duration_s = time.monotonic() - started

    def _compute_content_keys(self, executor: Executor) -> list[str]:
        """Return each recording's content key. Only files with new metadata are read."""
        metadata_keys = {
            recording.files: hash_file_metadata(recording.files).hex()
            for recording in self._recordings
        }
        cache = self._store.read_content_keys()
        unknown_files = [files for files, key in metadata_keys.items() if key not in cache]
        try:
            results = executor.map_unordered(Worker.compute_content_key, unknown_files, "checksums")
            for files, content_key in results:
                cache[metadata_keys[files]] = content_key
        finally:
            current_keys = cache.keys() & metadata_keys.values()
            self._store.write_content_keys({key: cache[key] for key in current_keys})
        return [
            hash_values(cache[metadata_keys[recording.files]], recording.topic)
            for recording in self._recordings
        ]

    def _check_inputs_kept(self) -> None:
        """Raise RuapError if the previous run has results of an input that is now gone."""
        content_keys = {content_key for _, content_key in self._inputs.values() if content_key}
        missing = {
            location: name
            for location, (name, content_key) in self._store.index.inputs.items()
            if location not in self._inputs and content_key not in content_keys
        }
        if missing:
            # A recording may have gained a file that sorts before its former first.
            for recording in self._recordings:
                for file in recording.files:
                    missing.pop(_hash_location(file, recording.topic), None)
        missing_names = list(missing.values())
        if missing_names and not self._overwrite:
            raise RuapError(
                f"{self._output.path} holds results of {len(missing_names)} input(s) that this "
                f"command no longer finds, such as {missing_names[0]}; choose another --out, or "
                "pass --overwrite to drop those results"
            )

    def _plan_tasks(self, content_keys: Sequence[str]) -> list[Task]:
        """Fill `_tasks`, and return those that have no reusable shard."""
        states: Counter[str] = Counter()
        pending_tasks = []
        for recording, content_key in zip(self._recordings, content_keys, strict=True):
            tasks = self._list_tasks(recording, content_key)
            self._tasks += tasks
            markers = {task.key: self._store.find_reusable_marker(task.key) for task in tasks}
            self._markers |= {key: marker for key, marker in markers.items() if marker}
            pending_tasks += [task for task in tasks if not markers[task.key]]
            if all(markers.values()):
                states["up to date"] += 1
            elif any(markers.values()):
                states["partly done"] += 1
            else:
                location = _hash_location(recording.files[0], recording.topic)
                states["changed" if location in self._store.index.inputs else "new"] += 1
        if states.keys() - {"new"}:
            counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
            verb = "updating" if self._store.index.settings_key else "resuming"
            _log.info("%s %s; recordings: %s", verb, self._output.path, counts)
        return pending_tasks

    def _list_tasks(self, recording: Recording, content_key: str) -> list[Task]:
        settings = self._settings
        key = hash_values(self._settings_key, content_key, recording.name, recording.files)
        start_s = settings.selection.start or 0.0
        if first_marker := self._store.read_marker(get_shard_key(key, 0)):
            count = first_marker.segment_count
        elif recording.stills:
            count = count_segments(
                0, (recording.length or 0) / STILLS_PER_SECOND, settings.segment_s
            )
        else:
            end_s = recording.duration_s
            if end_s is not None:
                end_s = min(end_s, settings.selection.end or math.inf)
            count = count_segments(start_s, end_s, settings.segment_s)
        descriptor = describe_recording(recording)
        if recording.stills:
            segments = list_still_segments(count, settings.segment_s)
        else:
            segments = list_segments(start_s, count, settings.segment_s)
        return [Task(descriptor, key, segment) for segment in segments]

    def collect_shards(self, *, allow_empty: bool) -> list[Shard]:
        """Return the shards in the order of the recordings, and report what their tasks skipped."""
        shards = []
        for task in self._tasks:
            marker = self._markers.get(task.key) or self._store.read_marker(task.key)
            if marker is None:
                raise RuapError(
                    f"the shard of {task} is missing from {self._store.path}; if that is on a "
                    "network file system, run the same command again"
                )
            record_report(SkipReport.from_dict(marker.skip_report))
            shards.append(Shard(task.key, task.descriptor.topic, task.segment.index, marker))
        if not allow_empty and not any(shard.marker.frame_count for shard in shards):
            raise SourceError(shards[0].marker.empty_reason)
        _warn_of_missing_road(shards)
        return shards

    def publish_shards(self, shards: Sequence[Shard], merge_shards: ShardMerger) -> None:
        """Merge `shards`, and replace the previous run's files."""
        with self._output.create_staging_directory() as staging_directory:
            published = merge_shards(shards, self._store, staging_directory)
            published = {shard.key: published.get(shard.key, {}) for shard in shards}
            if not self._overwrite:
                names = [name for files in published.values() for name in files.values()]
                check_targets_unused(self._output, [*names, *list_files(staging_directory)])
            index = RunIndex(
                settings_key=self._settings_key, inputs=self._inputs, published_files=published
            )
            self._store.publish_files(self._output, index, staging_directory, self._job.last_file)


def _hash_location(path: Path, topic: str | None) -> str:
    """Return a hash that identifies an input across runs, without revealing its absolute path."""
    return hash_values(str(path.resolve()), topic)


def _hash_settings(job: Job, settings: RunSettings, *, uses_model: bool) -> str:
    """Return a hash of all that decides a shard, apart from its recording.

    The model counts by its manifest, which holds its files' checksums. Back ends agree, so they
    share shards.
    """
    manifest = Bundle.open(settings.model).manifest.model_dump_json() if uses_model else None
    depth_model = compute_content_key([settings.depth_model]) if settings.depth_model else None
    other_settings = replace(settings, model="", backend="", depth_model=None)
    return hash_values(get_release(), job, other_settings, manifest, depth_model)


def _warn_of_missing_road(shards: Iterable[Shard]) -> None:
    frame_counts: Counter[str | None] = Counter()
    view_counts: Counter[tuple[str, str | None]] = Counter()
    for shard in shards:
        frame_counts[shard.topic] += shard.marker.frame_count
        for view, count in shard.marker.view_counts.items():
            view_counts[view, shard.topic] += count
    for (view, topic), count in view_counts.most_common():
        where = f" on {topic}" if topic else ""
        _log.warning(
            "no road view in %d of %d frames%s: %s", count, frame_counts[topic], where, view
        )
