"""What the commands that train a bundle share: the output directory, the cache and the samples."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ruap_ros.core.files import remove_stale_temp_files, write_atomically
from ruap_ros.core.frame import Recording
from ruap_ros.core.output_directory import OutputDirectory
from ruap_ros.model.bundle import Bundle, Provenance
from ruap_ros.model.color_correction import ColorCorrection
from ruap_ros.model.network import Network
from ruap_training import migrations
from ruap_training.accelerator import get_accelerator
from ruap_training.cache import Cache, compute_digest, compute_files_digest
from ruap_training.checkpoint import CHECKPOINT_DIRECTORY
from ruap_training.datasets.samples import (
    LONG_SIDE,
    Sample,
    SampleStore,
    split_clips,
    subsample_clips,
)
from ruap_training.export import write_bundle
from ruap_training.labeling import Labeler
from ruap_training.loop import StageConfig
from ruap_training.provenance import build_training_step
from ruap_training.recipes.schema import OptimizerSpec, Recipe
from ruap_training.resume import RunRecord

_MODEL_DIRECTORY = "model"
_RECORD_FILE = "run.json"
_MAX_SOURCE_NAMES = 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingRun:
    """One call of a `ruap train` command. The same call again resumes from its checkpoints."""

    command: str
    recordings: Sequence[Recording]
    output_directory: Path
    recipe: Recipe
    initial_bundle: Bundle | None = None
    cache: Path | None = None
    """The cache's directory; by default `cache` in `output_directory`."""
    terms: Sequence[str] = ()
    """The terms of use of the recordings, which the bundle will carry."""
    overwrite: bool = False
    inputs: Sequence[str] = ()
    """The options, other than the recipe, that change the frames or their labels."""
    long_side: int = LONG_SIDE
    """The longest side of a cached frame, in pixels."""

    @cached_property
    def store(self) -> SampleStore:
        """The cached frames."""
        return SampleStore(Cache(self.cache or self.output_directory / "cache"), self.long_side)

    @property
    def initial_thresholds(self) -> Mapping[str, float]:
        """The decision thresholds of `initial_bundle`."""
        return self.initial_bundle.manifest.thresholds if self.initial_bundle else {}

    def resolve_initial_bundle(self) -> "TrainingRun":
        """Return this run, from the bundle that an earlier release began it with, if one did."""
        if self.initial_bundle and self._list_unfinished_legacy_checkpoints():
            bundle = migrations.select_legacy_bundle(self.initial_bundle)
            return replace(self, initial_bundle=bundle)
        return self

    def load_initial_network(self) -> Network:
        """Load the network of `initial_bundle` onto the training device, in evaluation mode."""
        assert self.initial_bundle is not None
        return Network.load(self.initial_bundle).to(get_accelerator().device)

    def drop_optional_heads(self, network: Network) -> None:
        """Remove the view and objects heads from `network`, unless the recipe has `keep_heads`."""
        if not self.recipe.keep_heads:
            heads = network.architecture.iter_heads()
            network.drop_heads(*(head.name for head, _ in heads if head.has_own_encoder))

    def lock_output_directory(self) -> None:
        """Lock the output directory, and store the run's record there.

        Raises:
            RuapError: Another run holds the lock, or a model or a user's file would be lost.
        """
        if not get_accelerator().is_main_process:
            return
        names = [_MODEL_DIRECTORY]
        # A record with no model is the remainder of an interrupted run, and not a result.
        if not RunRecord.from_file(self.output_directory / _RECORD_FILE):
            names.append(_RECORD_FILE)
        input_paths = [path for recording in self.recordings for path in recording.files]
        if self.initial_bundle:
            input_paths.append(self.initial_bundle.directory)
        self._output.acquire_lock(names, input_paths)
        remove_stale_temp_files(self._checkpoint_directory)
        record_path = self._checkpoint_directory / f"run-{self._record.key}.json"
        with write_atomically(record_path) as staged:
            staged.write_text(self._record.model_dump_json(indent=1))

    def split_samples(self) -> tuple[list[Sample], list[Sample]]:
        """Lock the output directory, and return the training and the validation samples."""
        self.lock_output_directory()
        sampling = self.recipe.sampling
        with get_accelerator().main_process_first():
            clips = self.store.collect_samples(self.recordings, sampling.rate, sampling.min_change)
        return split_clips(subsample_clips(clips, sampling.max_frames), sampling.validation)

    def create_stage(
        self, name: str, depends_on: object, settings: OptimizerSpec, **options: Any
    ) -> StageConfig:
        """Configure one stage of this run's training.

        Args:
            name: The stage's name, in logs and filenames.
            depends_on: Whatever else determines the stage's examples, as bytes or JSON data.
            settings: The optimizer's settings.
            **options: Further fields of `StageConfig`.
        """
        legacy_checkpoints = self._list_unfinished_legacy_checkpoints(name)
        if legacy_checkpoints and any(one.key != self._record.key for one in self._read_records()):
            _log.warning(
                "%s may belong to a run with other sources or settings, so it is not resumed",
                legacy_checkpoints[0],
            )
            legacy_checkpoints = []
        return StageConfig(
            name,
            self.output_directory,
            compute_digest(self._record.key, depends_on),
            settings,
            self.recipe.seed,
            legacy_checkpoints=legacy_checkpoints,
            **options,
        )

    def build_provenance(self, labelers: Iterable[Labeler] = ()) -> Provenance:
        """Add the recordings, and the terms of `labelers`, to the initial bundle's provenance."""
        datasets = sorted({one.dataset for one in self.recordings if one.dataset})
        terms = [*self.terms, *(f"The terms of {name}" for name in datasets)]
        terms += [term for labeler in labelers for term in labeler.terms]
        inherited = self.initial_bundle.manifest.provenance if self.initial_bundle else Provenance()
        return inherited + Provenance(
            trained_on=self._source_names,
            terms=tuple(terms),
            footage=self.store.compute_fingerprints(),
        )

    def save_bundle(
        self,
        network: Network,
        thresholds: Mapping[str, float],
        provenance: Provenance,
        palette: ColorCorrection | None = None,
    ) -> Path:
        """Write `network` as the run's bundle, release the lock, and return the bundle's path.

        `palette` defaults to that of the initial bundle. See `write_bundle` for the rest.
        """
        if palette is None and self.initial_bundle:
            palette = self.initial_bundle.manifest.palette
        if get_accelerator().is_main_process:
            step = build_training_step(self.command, self._source_names, self.recipe)
            provenance += Provenance(steps=(step,))
            with self._output, self._output.stage_files(last=_MODEL_DIRECTORY) as staging:
                (staging / _RECORD_FILE).write_text(self._record.model_dump_json(indent=1))
                directory = staging / _MODEL_DIRECTORY
                write_bundle(
                    network, directory, thresholds, provenance, self.initial_bundle, palette
                )
        get_accelerator().wait_for_everyone()
        return self.output_directory / _MODEL_DIRECTORY

    @property
    def _checkpoint_directory(self) -> Path:
        return self.output_directory / CHECKPOINT_DIRECTORY

    @cached_property
    def _output(self) -> OutputDirectory:
        return OutputDirectory(self.output_directory, "train", overwrite=self.overwrite)

    @property
    def _source_names(self) -> tuple[str, ...]:
        names = list(dict.fromkeys(one.dataset or one.name for one in self.recordings))
        if len(names) > _MAX_SOURCE_NAMES:
            names[_MAX_SOURCE_NAMES:] = [f"and {len(names) - _MAX_SOURCE_NAMES} more recordings"]
        return tuple(names)

    @cached_property
    def _record(self) -> RunRecord:
        """The stored record with this run's configuration, or else a new one."""
        files = [(one.name, one.split, compute_files_digest(one.files)) for one in self.recordings]
        checksums: list[dict[str, str] | None] = [None]
        if bundle := self.initial_bundle:
            checksums = [bundle.manifest.sha256, *migrations.list_legacy_checksums(bundle)]
        digests = [compute_digest(files, one, *self.inputs) for one in checksums]
        for record in self._read_records():
            if any(record.matches_config(self.command, one, self.recipe) for one in digests):
                return record
        settings = self.recipe.model_dump(mode="json")
        key = compute_digest(self.command, digests[0], settings)
        return RunRecord(command=self.command, key=key, recipe=settings, footage=digests[0])

    def _read_records(self) -> list[RunRecord]:
        paths = sorted(self._checkpoint_directory.glob("run-*.json"))
        return [record for path in paths if (record := RunRecord.from_file(path))]

    def _list_unfinished_legacy_checkpoints(self, stage_name: str = "*") -> list[Path]:
        if (self.output_directory / _MODEL_DIRECTORY).exists():
            return []
        return migrations.list_legacy_checkpoints(self._checkpoint_directory, stage_name)
