"""The settings of a run, and the interface of the commands that run as tasks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ruap_ros.batch.inference import SegmentInference
from ruap_ros.batch.segments import DEFAULT_SEGMENT_S
from ruap_ros.batch.shards import Shard, ShardStore
from ruap_ros.core.errors import RuapError
from ruap_ros.core.frame import Recording
from ruap_ros.sources.selection import Selection

_MIN_SEGMENT_S = 1.0
PublishedFiles = dict[str, dict[str, str]]
"""For each shard key, the output path of each file to publish, by its path in the shard."""
ShardMerger = Callable[[Sequence[Shard], ShardStore, Path], PublishedFiles]
"""Writes the files that span all shards to a staging directory, and names those to publish."""


def check_rate(rate: float | None) -> None:
    """Raise RuapError unless `rate`, the value of `--rate`, is None or positive and finite."""
    if rate is not None and not 0 < rate < math.inf:
        raise RuapError(f"--rate is {rate:g}; give a positive number of frames a second")


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The options that `predict` and `events` share.

    Raises:
        RuapError: `rate` or `segment_s` is out of range.
    """

    model: str = "default"
    backend: str = "auto"
    selection: Selection = field(default_factory=Selection)
    depth_topic: str | None = None
    depth_model: Path | None = None
    rate: float | None = None
    segment_s: float = DEFAULT_SEGMENT_S

    def __post_init__(self) -> None:
        check_rate(self.rate)
        if self.segment_s and not _MIN_SEGMENT_S <= self.segment_s < math.inf:
            raise RuapError(
                f"--segment is {self.segment_s:g}; give at least {_MIN_SEGMENT_S:g} s, or 0 to "
                "keep recordings whole"
            )


class Job(Protocol):
    """What a command does with each segment's results. It is sent to workers, so it is plain data.

    Its `repr` is part of every shard's key.
    """

    @property
    def command(self) -> str:
        """The command's name."""

    @property
    def last_file(self) -> str:
        """The merged file whose presence marks a finished run, or an empty string."""

    @property
    def continues_ids(self) -> bool:
        """Whether an object keeps its id in the next segment, where tasks run in order."""

    def list_output_names(self, recordings: Sequence[Recording]) -> list[str]:
        """Return the top-level files and directories that a run on `recordings` writes."""

    def write_shard(self, inference: SegmentInference, directory: Path) -> Any:
        """Write the files of one task to `directory`, and return a JSON value for merging."""
