"""Writing the frames of a source as images: unchanged, or as a corrupted copy of a dataset."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import RuapError, SourceError
from ruap_ros.core.frame import Frame, MalformedFrameCounter, Recording, subsample_frames
from ruap_ros.core.output_directory import OUTPUT_MANIFEST_FILE, OutputDirectory
from ruap_ros.core.progress import track_progress
from ruap_ros.sources.datasets.camera_settings import apply_camera_settings
from ruap_ros.sources.datasets.example import Example
from ruap_ros.sources.datasets.gaze_frames import CORRUPTED_SPLIT
from ruap_training.corruptions import CORRUPTIONS
from ruap_training.evaluation.robustness import Corrupter, resize_to_benchmark
from ruap_training.teachers.external import strip_image_suffix


def extract_frames(recordings: Sequence[Recording], output_directory: Path, rate: float) -> int:
    """Write `rate` frames a second as PNG files named like the frames, and return their count."""
    frame_count = 0
    with _stage_into_empty(output_directory, "extract") as staging:
        for _, frame, rgb in _decode_frames(recordings, rate):
            path = staging / f"{strip_image_suffix(frame.name)}.png"
            if not path.resolve().is_relative_to(staging) or path.exists():
                raise SourceError(f"{frame.name} has no file name of its own; rename it")
            _write_png(path, rgb)
            frame_count += 1
    return frame_count


def write_corrupted(
    recordings: Sequence[Recording], output_directory: Path, corrupter: Corrupter, rate: float
) -> int:
    """Write `rate` frames a second in DriverAttention-C's layout, and return their count."""
    scenes = [
        f"{index}-{re.sub(r'[^A-Za-z0-9]+', '-', recording.name)}"
        for index, recording in enumerate(recordings)
    ]
    frame_count = 0
    with _stage_into_empty(output_directory, "corrupt") as staging:
        for index, frame, rgb in _decode_frames(recordings, rate):
            clean = resize_to_benchmark(rgb)
            images = {name: corrupter(clean, name, frame.name) for name in CORRUPTIONS}
            images["camera"] = clean
            if isinstance(frame, Example) and frame.gaze:
                density = frame.gaze(rgb).map
                scale = 255 / max(float(density.max()), 1e-12)
                images["gaze"] = cv2.convertScaleAbs(density, alpha=scale)
            file_name = f"{scenes[index]}_{frame_count:06d}.png"
            for variant, image in images.items():
                _write_png(staging / scenes[index] / f"{variant}_224_224" / file_name, image)
            frame_count += 1
        for split in ("test", CORRUPTED_SPLIT):
            (staging / f"{split}.txt").write_text("\n".join(scenes) + "\n")
    return frame_count


def _decode_frames(
    recordings: Sequence[Recording], rate: float
) -> Iterator[tuple[int, Frame, Pixels]]:
    """Yield each sampled frame with its recording's index. Raises SourceError if there is none."""
    malformed = MalformedFrameCounter()
    is_empty = True
    for index, recording in enumerate(map(apply_camera_settings, recordings)):
        frames = track_progress(recording.frames(), recording.name, recording.length)
        for frame, rgb in malformed.decode_frames(subsample_frames(frames, rate)):
            is_empty = False
            yield index, frame, rgb
    if is_empty:
        raise SourceError(malformed.describe_empty_source())


def _write_png(path: Path, image: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    bgr = image[..., ::-1] if image.ndim == 3 else image
    path.write_bytes(cv2.imencode(".png", bgr)[1].tobytes())


@contextmanager
def _stage_into_empty(path: Path, command: str) -> Iterator[Path]:
    with OutputDirectory(path, command, overwrite=True).acquire_lock(()) as directory:
        if any(entry.name != OUTPUT_MANIFEST_FILE for entry in path.iterdir()):
            raise RuapError(f"{path} is not empty; choose another --out")
        with directory.stage_files() as staging:
            yield staging.resolve()
