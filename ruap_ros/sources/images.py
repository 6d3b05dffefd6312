"""Image files as frames."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.bit_depth import PER_FRAME_NORMALIZER, Normalizer
from ruap_ros.core.errors import FrameError, SourceError
from ruap_ros.core.files import get_natural_sort_key, read_limited_bytes
from ruap_ros.core.frame import Frame, Recording
from ruap_ros.sources.decode import convert_decoded_to_rgb, decode_file

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def is_image(path: Path) -> bool:
    """Return True if `path` has one of IMAGE_SUFFIXES, and is not hidden."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def list_images(directory: Path) -> list[Path]:
    """Return the images directly in `directory`, in natural order."""
    return sorted(filter(is_image, directory.glob("*")), key=get_natural_sort_key)


def read_image(path: Path, normalizer: Normalizer = PER_FRAME_NORMALIZER) -> Pixels:
    """Read `path` as upright RGB, with `normalizer` for 16-bit samples. Raises FrameError."""
    try:
        if path.exists() and not path.is_file():
            raise FrameError(f"{path} is not a regular file")
        data = read_limited_bytes(path)
    except OSError as error:
        raise FrameError(f"cannot read {path}: {error.strerror}") from error
    except SourceError as error:
        raise FrameError(str(error)) from error
    return convert_decoded_to_rgb(decode_file(data), normalizer)


def open_image_files(paths: Sequence[Path], root: Path) -> Recording:
    """Return `paths` as a recording of unrelated stills, each named by its path from `root`."""
    return Recording(
        name=paths[0].parent.resolve().name,
        frames=partial(_read_frames, paths, root),
        files=tuple(paths),
        length=len(paths),
        stills=True,
    )


def _read_frames(paths: Sequence[Path], root: Path) -> Iterator[Frame]:
    for path in paths:
        decode = partial(read_image, path)
        name = path.relative_to(root).as_posix()
        yield Frame(name=name, decode=decode, rescale=decode, path=path)
