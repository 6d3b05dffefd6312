"""`ruap predict` as a job: each task's records, images, video and bag, and how they are merged."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from ruap_ros.batch.inference import SegmentInference
from ruap_ros.batch.job import PublishedFiles
from ruap_ros.batch.shards import Shard, ShardStore
from ruap_ros.core.fingerprint import compute_file_fingerprint
from ruap_ros.core.frame import Recording
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.outputs.messages import get_output_topics
from ruap_ros.outputs.result_bag import BagPart, ResultBagWriter, get_camera_topic, merge_bags
from ruap_ros.outputs.result_layout import (
    BAG_FILE,
    HEATMAPS_DIRECTORY,
    LANE_MASKS_DIRECTORY,
    PARQUET_DIRECTORY,
    PREDICT_COMMAND,
    RESULTS_FILE,
    VIDEO_FILE,
    get_image_name,
)
from ruap_ros.outputs.result_records import build_record_fields, encode_png, quantize_heatmap
from ruap_ros.outputs.video_writer import VideoPart, VideoWriter, concatenate_videos
from ruap_ros.render import overlay

_COMPRESSED_LINES_FILE = "records.jsonl.zst"
_TABLE_FILE = "records.table"
"""Has no `.parquet` suffix, so that no reader's search finds a table before it is published."""
_IMAGE_DIRECTORIES = {"heatmap": HEATMAPS_DIRECTORY, "lane_mask": LANE_MASKS_DIRECTORY}


@dataclass(frozen=True, kw_only=True)
class PredictJob:
    """Writes results.jsonl and PNG files, or `parquet` tables; on request a `video` and a `bag`."""

    parquet: bool = False
    video: bool = False
    bag: bool = False
    command: str = PREDICT_COMMAND
    continues_ids: bool = True

    @property
    def last_file(self) -> str:
        """The file whose presence marks a finished run. Parquet has none."""
        return "" if self.parquet else RESULTS_FILE

    def list_output_names(self, recordings: Sequence[Recording]) -> list[str]:
        """Return the top-level files and directories that a run on `recordings` writes."""
        names = [RESULTS_FILE, PARQUET_DIRECTORY]
        if not self.parquet:
            names += _IMAGE_DIRECTORIES.values()
        if self.video:
            names += _get_video_names([recording.topic for recording in recordings]).values()
        if self.bag:
            names.append(BAG_FILE)
        return names

    def write_shard(self, inference: SegmentInference, directory: Path) -> dict[str, Any]:
        """Write one task's files to `directory`, and return the times that merging needs."""
        timing: dict[str, Any] = {"first_time": None, "last_time": None, "has_own_clock": False}
        with ExitStack() as stack:
            writer_class = _TableWriter if self.parquet else _LinesWriter
            records = writer_class(directory, stack)
            video = bag = None
            if self.video:
                video = stack.enter_context(closing(VideoWriter(directory / VIDEO_FILE)))
            if self.bag:
                camera = get_camera_topic(inference.recording.topic)
                topics = get_output_topics(inference.predictor.bundle)
                bag = stack.enter_context(
                    closing(ResultBagWriter(directory / BAG_FILE, camera, topics))
                )
            get_fingerprint = lru_cache(1)(compute_file_fingerprint)
            for frame_index, result in enumerate(inference.iter_segment_results()):
                assert result.frame is not None
                assert result.load_image is not None
                records.write_record(result, get_fingerprint(Path(result.source)), frame_index)
                if video:
                    video.write(overlay(result.load_image(), result.prediction), result.frame.time)
                if bag:
                    bag.write_result(result)
                if not frame_index:
                    timing["first_time"] = result.frame.time
                    timing["has_own_clock"] = result.frame.received is None
                timing["last_time"] = result.frame.time
        return timing

    def merge_shards(
        self, shards: Sequence[Shard], store: ShardStore, staging_directory: Path
    ) -> PublishedFiles:
        """Write the files that span `shards` to `staging_directory`, and name those to publish."""
        merger = _FileMerger(store, staging_directory)
        video_names = _get_video_names([shard.topic for shard in shards])
        shards = [shard for shard in shards if shard.marker.frame_count]
        if self.parquet:
            merger.publish_tables(shards)
        else:
            merger.merge_lines(shards)
        if self.video:
            shards_by_video = defaultdict(list)
            for shard in shards:
                shards_by_video[video_names[get_camera_topic(shard.topic)]].append(shard)
            for name, video_shards in shards_by_video.items():
                merger.merge_videos(video_shards, name)
        if self.bag:
            merger.merge_bags(shards)
        return merger.published


class _LinesWriter:
    """Writes a shard's compressed JSON lines and PNG files to `directory`, until `stack` closes."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self._directory = directory
        self._file = stack.enter_context(zstandard.open(directory / _COMPRESSED_LINES_FILE, "wb"))
        for name in _IMAGE_DIRECTORIES.values():
            (directory / name).mkdir()

    def write_record(self, result: FrameResult, fingerprint: str, frame_index: int) -> None:
        prediction = result.prediction
        heatmap_name = get_image_name(HEATMAPS_DIRECTORY, frame_index)
        heatmap = quantize_heatmap(prediction.heatmap, np.uint16)
        (self._directory / heatmap_name).write_bytes(encode_png(heatmap))
        mask_name = None
        if prediction.lane_mask is not None:
            mask_name = get_image_name(LANE_MASKS_DIRECTORY, frame_index)
            (self._directory / mask_name).write_bytes(encode_png(prediction.lane_mask))
        fields = build_record_fields(result, fingerprint, heatmap_name, mask_name)
        # The standard fields come first and keep their values, whatever a plug-in head adds.
        self._file.write(json.dumps({**fields, **prediction.extras, **fields}).encode() + b"\n")


class _TableWriter:
    """Writes a shard's Parquet file to `directory`, until `stack` closes."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        from ruap_ros.outputs.result_parquet import ParquetRecordWriter

        self._writer = stack.enter_context(closing(ParquetRecordWriter(directory / _TABLE_FILE)))

    def write_record(self, result: FrameResult, fingerprint: str, frame_index: int) -> None:
        prediction = result.prediction
        heatmap = encode_png(quantize_heatmap(prediction.heatmap, np.uint8))
        mask = None if prediction.lane_mask is None else encode_png(prediction.lane_mask)
        fields = build_record_fields(result, fingerprint, heatmap, mask)
        self._writer.write_record(fields, prediction.extras)


class _FileMerger:
    """Writes merged files to `staging_directory`, and lists in `published` those to move."""

    def __init__(self, store: ShardStore, staging_directory: Path) -> None:
        self._store = store
        self._staging_directory = staging_directory
        self.published: PublishedFiles = defaultdict(dict)

    def publish_tables(self, shards: Sequence[Shard]) -> None:
        for index, shard in enumerate(shards):
            self.published[shard.key][_TABLE_FILE] = f"{PARQUET_DIRECTORY}/{index:06d}.parquet"

    def merge_lines(self, shards: Sequence[Shard]) -> None:
        """Concatenate the JSON lines of `shards`, and number their images consecutively."""
        offset = 0
        with (self._staging_directory / RESULTS_FILE).open("wb") as output:
            for shard in shards:
                path = self._store.locate_file(shard.key, _COMPRESSED_LINES_FILE)
                with zstandard.open(path, "r", encoding="ascii") as lines:
                    for frame_index, line in enumerate(lines):
                        output.write(self._rename_images(shard, line, frame_index, offset).encode())
                offset += shard.marker.frame_count

    def _rename_images(self, shard: Shard, line: str, frame_index: int, offset: int) -> str:
        """Return `line` with its images' numbers raised by `offset`. Parsing it would be slower."""
        for key, directory in _IMAGE_DIRECTORIES.items():
            name = get_image_name(directory, frame_index)
            before, found, after = line.partition(f'"{key}": "{name}"')
            if found:
                published_name = get_image_name(directory, offset + frame_index)
                self.published[shard.key][name] = published_name
                line = f'{before}"{key}": "{published_name}"{after}'
        return line

    def merge_videos(self, shards: Sequence[Shard], name: str) -> None:
        if len(shards) == 1:
            self.published[shards[0].key][VIDEO_FILE] = name
            return
        parts = [
            VideoPart(
                self._store.locate_file(shard.key, VIDEO_FILE),
                shard.marker.result["first_time"],
                shard.marker.result["last_time"],
            )
            for shard in shards
        ]
        concatenate_videos(parts, self._staging_directory / name)

    def merge_bags(self, shards: Sequence[Shard]) -> None:
        if len(shards) == 1:
            self.published[shards[0].key][BAG_FILE] = BAG_FILE
            return
        parts = [
            BagPart(
                self._store.locate_file(shard.key, BAG_FILE),
                get_camera_topic(shard.topic),
                restarts_clock=shard.segment_index == 0
                or shard.marker.result["first_time"] is None,
                has_own_clock=shard.marker.result["has_own_clock"],
            )
            for shard in shards
        ]
        merge_bags(parts, self._staging_directory / BAG_FILE)


def _get_video_names(topics: Sequence[str | None]) -> dict[str, str]:
    """Return the overlay video's file name for each camera among the recordings' `topics`."""
    cameras = list(dict.fromkeys(map(get_camera_topic, topics)))
    if len(cameras) == 1:
        return {cameras[0]: VIDEO_FILE}
    return {
        camera: f"overlay_{index}{re.sub(r'[^A-Za-z0-9]', '_', camera)}.mp4"
        for index, camera in enumerate(cameras)
    }
