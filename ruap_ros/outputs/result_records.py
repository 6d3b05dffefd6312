"""A frame's result as a record of results.jsonl or of a Parquet table: writing and reading it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt, StrictBytes, StrictStr, ValidationError

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import (
    RuapError,
    SourceError,
    format_install_hint,
    format_validation_error,
)
from ruap_ros.core.files import read_limited_bytes
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import Decision, Fixation, Prediction, Region, RoadObject
from ruap_ros.outputs.result_layout import PARQUET_DIRECTORY, RESULTS_FILE
from ruap_ros.outputs.result_migrations import RecordMigrator
from ruap_ros.sources.decode import decode_file

MAX_RECORD_BYTES = 16 << 20
"""The limit for a line of results.jsonl, and for the PNG file of a heatmap or a lane mask."""
_SUGGESTED_FIX = "run ruap predict again, or give the recording itself"


def build_record_fields(
    result: FrameResult,
    source_fingerprint: str | None,
    heatmap: str | bytes,
    lane_mask: str | bytes | None,
) -> dict[str, Any]:
    """Return the fields of the record of `result`, without those of plug-in heads.

    `heatmap` and `lane_mask` are each a PNG file's relative path, or its bytes.
    """
    prediction = result.prediction
    return {
        "name": result.frame.name if result.frame else result.source,
        "source": result.source,
        "source_fingerprint": source_fingerprint,
        "topic": result.topic,
        "stamp": result.stamp,
        "elapsed": result.elapsed,
        "size": prediction.size,
        "speed": result.speed,
        "position": result.position,
        "view": prediction.view,
        "remedy": prediction.remedy,
        "heatmap": heatmap,
        "lane_mask": lane_mask,
        "regions": [vars(region) for region in prediction.regions],
        "objects": [vars(road_object) for road_object in prediction.objects],
        "actions": prediction.actions,
        "reasons": prediction.reasons,
        "decision": vars(prediction.decision) | {"text": str(prediction.decision)},
        "collision_risk": prediction.collision_risk,
        "lane_change": prediction.lane_change,
        "scanpath": [fixation._asdict() for fixation in prediction.scanpath],
        "task": prediction.task,
    }


def encode_png(image: Array) -> bytes:
    """Return the PNG file of the one-channel `image`."""
    return cv2.imencode(".png", image)[1].tobytes()


def quantize_heatmap(heatmap: Array, dtype: type[np.unsignedinteger[Any]]) -> Array:
    """Return `heatmap` as `dtype`, with its peak at that type's maximum."""
    levels: Array = np.rint(heatmap / heatmap.max() * np.iinfo(dtype).max).astype(dtype)
    return levels


class ResultRecord(BaseModel):
    """A record as it is read, in today's form. docs/usage.md describes the fields."""

    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    source: str
    source_fingerprint: str | None
    topic: str | None
    stamp: float | None
    elapsed: float | None
    size: tuple[PositiveInt, PositiveInt]
    speed: float | None
    position: tuple[float, float] | None
    view: str
    remedy: str
    heatmap: StrictStr | StrictBytes
    lane_mask: StrictStr | StrictBytes | None
    regions: tuple[Region, ...]
    objects: tuple[RoadObject, ...] | None
    actions: dict[str, float]
    reasons: dict[str, float]
    decision: Decision
    collision_risk: float | None
    lane_change: str | None
    scanpath: tuple[Fixation, ...]
    task: str | None

    def is_consistent(self) -> bool:
        """Return True if every label and index in `decision` refers to something in the record."""
        decision = self.decision
        object_indices = {index for indices in decision.objects.values() for index in indices}
        region_indices = {index for indices in decision.regions.values() for index in indices}
        return (
            self.actions.keys() >= {*decision.actions}
            and self.reasons.keys() >= {*decision.reasons, *decision.objects}
            and object_indices.issubset(range(len(self.objects or ())))
            and region_indices.issubset(range(len(self.regions)))
        )

    def load_prediction(self, directory: Path) -> Prediction:
        """Return the prediction, with its images from the output directory `directory`.

        Raises:
            SourceError: An image is missing or damaged.
        """
        levels = self._load_image(self.heatmap, directory).astype(np.float32)
        return Prediction(
            heatmap=levels / max(float(levels.sum()), 1),
            lane_mask=self._load_image(self.lane_mask, directory) if self.lane_mask else None,
            regions=self.regions,
            objects=self.objects or (),
            has_detector=self.objects is not None,
            actions=self.actions,
            reasons=self.reasons,
            decision=self.decision,
            collision_risk=self.collision_risk,
            lane_change=self.lane_change,
            scanpath=self.scanpath,
            task=self.task,
            size=self.size,
            view=self.view,
            remedy=self.remedy,
        )

    def _load_image(self, image: str | bytes, directory: Path) -> Array:
        """Decode `image`, which is a PNG file's bytes or its path relative to `directory`."""
        try:
            if isinstance(image, bytes):
                pixels = decode_file(image)
            else:
                pixels = decode_file(read_limited_bytes(directory / image, MAX_RECORD_BYTES))
        except (FileNotFoundError, RuapError) as error:
            name = directory / image if isinstance(image, str) else f"an image of {self.name}"
            raise SourceError(
                f"{name} is missing or damaged, or over {MAX_RECORD_BYTES >> 20} MiB; "
                f"{_SUGGESTED_FIX}"
            ) from error
        return np.atleast_3d(pixels)[..., 0]


def read_records(directory: Path) -> Iterator[ResultRecord]:
    """Yield the records of the output directory `directory`, in either format, in order.

    Raises:
        SourceError: A record is damaged.
    """
    is_jsonl = (directory / RESULTS_FILE).is_file()
    rows = _read_lines(directory / RESULTS_FILE) if is_jsonl else _read_parquet(directory)
    migrator = RecordMigrator()
    for location, fields in rows:
        try:
            record = ResultRecord.model_validate(migrator.migrate_record(fields))
        except ValidationError as error:
            cause = format_validation_error(error)
            raise SourceError(f"{location} is no result ({cause}); {_SUGGESTED_FIX}") from error
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise SourceError(
                f"{location} is no result (missing or invalid: {error}); {_SUGGESTED_FIX}"
            ) from error
        if not record.is_consistent():
            raise SourceError(
                f"{location} has a decision that cites what it lacks; {_SUGGESTED_FIX}"
            )
        yield record


def _read_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the location and the JSON value of each line of `path` that is not blank."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line_number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES), ""), 1):
            location = f"line {line_number} of {path}"
            if len(line) == MAX_RECORD_BYTES:
                raise SourceError(
                    f"{location} is over the limit of {MAX_RECORD_BYTES >> 20} MiB; "
                    f"{_SUGGESTED_FIX}"
                )
            if not line.strip():
                continue
            try:
                fields = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise SourceError(
                    f"{location} is not valid JSON in UTF-8; {_SUGGESTED_FIX}"
                ) from error
            yield location, fields


def _read_parquet(directory: Path) -> Iterator[tuple[str, Any]]:
    try:
        from ruap_ros.outputs.result_parquet import read_rows
    except ImportError as error:
        raise SourceError(
            f"reading {directory / PARQUET_DIRECTORY} needs pyarrow; "
            f"{format_install_hint('parquet')}"
        ) from error
    return read_rows(directory / PARQUET_DIRECTORY)
