"""Frames with their predicted boxes, as a COCO data set for labelling tools."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2

from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import ROAD, RoadObject
from ruap_ros.core.skip_report import record_skipped_item, to_printable_text
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.sources.datasets.csv_table import parse_number, read_table

IMAGES_DIRECTORY = "images"
ANNOTATIONS_DIRECTORY = "annotations"
_ANNOTATIONS_FILE = "instances_default.json"
_JPEG_QUALITY = 95
_MAX_STEM_LENGTH = 80
_TIME_TOLERANCE_S = 2e-3
_CATEGORY_IDS = {name: index for index, name in enumerate(CLASS_NAMES, 1)}


class EventFilter:
    """Selects the frames of the events in the CSV file `table`: events.csv, or a saved review.

    Raises:
        SourceError: `table` lacks a column, or has a time that is no number.
    """

    def __init__(self, table: Path) -> None:
        self._matched_keys: set[tuple[Path, str]] = set()
        self._spans: dict[tuple[Path, str], list[tuple[float, float] | None]] = defaultdict(list)
        for location, cells in read_table(table, ("source", "topic", "start", "end", "elapsed")):
            source, topic, *times = cells
            span = None
            if any(times):
                start, end, elapsed = (parse_number(time, location) for time in times)
                span = (elapsed - _TIME_TOLERANCE_S, elapsed + end - start + _TIME_TOLERANCE_S)
            self._spans[Path(source), topic.strip("/")].append(span)

    def contains_frame(self, result: FrameResult) -> bool:
        """Return True if `result` lies in an event. A still matches by its file alone."""
        key = (Path(to_printable_text(result.source)), (result.topic or "").strip("/"))
        spans = self._spans.get(key, [])
        if result.elapsed is None:
            is_inside = bool(spans)
        else:
            is_inside = any(span[0] <= result.elapsed <= span[1] for span in spans if span)
        if is_inside:
            self._matched_keys.add(key)
        return is_inside

    def report_unmatched_sources(self) -> None:
        """Record as skipped the events of each source in which no frame has matched."""
        for key, spans in self._spans.items():
            if key not in self._matched_keys:
                record_skipped_item("events with no frame in the results", str(key[0]), len(spans))


def _limit_rate(results: Iterable[FrameResult], rate: float) -> Iterator[FrameResult]:
    """Yield the first of one recording's `results` in each `1 / rate` seconds, and every still."""
    last_period = None
    for result in results:
        period = None if result.elapsed is None else int(result.elapsed * rate + 1e-4)
        if period is None or period != last_period:
            yield result
        last_period = period


class CocoWriter:
    """Writes JPEG images and one annotation file below `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []
        (directory / IMAGES_DIRECTORY).mkdir()

    def add_frames(
        self, results: Iterable[FrameResult], event_filter: EventFilter | None, rate: float | None
    ) -> None:
        """Add one recording's `results` that pass `event_filter`, up to `rate` a second."""
        if event_filter:
            results = filter(event_filter.contains_frame, results)
        for result in _limit_rate(results, rate) if rate else results:
            self._add_frame(result)

    def _add_frame(self, result: FrameResult) -> None:
        """Add the image and the boxes of `result`, unless it has no image or no road view.

        Raises:
            SourceError: The model had no detector.
        """
        prediction = result.prediction
        if not prediction.has_detector:
            raise SourceError(
                f"the model that ran on {result.source} had no detector; run ruap predict again"
            )
        if result.frame is None or result.load_image is None:
            return
        name = result.frame.name
        if prediction.view != ROAD:
            # With no boxes, such a frame would be learnt as an empty road.
            record_skipped_item("frames with no road view", name)
            return
        try:
            rgb = result.load_image()
        except FrameError as error:
            record_skipped_item("frames that no longer decode", f"{name}: {error}")
            return
        image_id = len(self.images) + 1
        stem = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")[-_MAX_STEM_LENGTH:]
        file_name = f"{image_id:06d}_{stem}.jpg"
        _, jpeg = cv2.imencode(".jpg", rgb[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
        (self._directory / IMAGES_DIRECTORY / file_name).write_bytes(jpeg.tobytes())
        height, width = rgb.shape[:2]
        self.images.append(
            {
                "id": image_id,
                "file_name": file_name,
                "width": width,
                "height": height,
                "source": to_printable_text(result.source),
                "topic": result.topic,
                "elapsed": result.elapsed,
            }
        )
        for road_object in prediction.objects:
            self._add_annotation(road_object, image_id, (width, height))

    def _add_annotation(self, box: RoadObject, image_id: int, size: Sequence[int]) -> None:
        """Add `box`, clipped to an image whose width and height are `size`."""
        left = round(max(box.x, 0), 2)
        top = round(max(box.y, 0), 2)
        width = round(min(box.x + box.width, size[0]) - left, 2)
        height = round(min(box.y + box.height, size[1]) - top, 2)
        if width <= 0 or height <= 0 or box.label not in _CATEGORY_IDS:
            return
        self.annotations.append(
            {
                "id": len(self.annotations) + 1,
                "image_id": image_id,
                "category_id": _CATEGORY_IDS[box.label],
                "bbox": [left, top, width, height],
                "area": round(width * height, 2),
                "segmentation": [],
                "iscrowd": 0,
                "score": round(box.score, 4),
            }
        )

    def write_annotations(self) -> None:
        """Write the annotation file."""
        dataset = {
            "info": {"description": "Model-labelled boxes from ruap_ros"},
            "licenses": [],
            "categories": [
                {"id": category_id, "name": name, "supercategory": ""}
                for name, category_id in _CATEGORY_IDS.items()
            ],
            "images": self.images,
            "annotations": self.annotations,
        }
        path = self._directory / ANNOTATIONS_DIRECTORY / _ANNOTATIONS_FILE
        path.parent.mkdir()
        path.write_text(json.dumps(dataset))
