"""A trained model on disk: model.json, weights as safetensors, and ONNX graphs that use them."""

import base64
import hashlib
import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Final

import cv2
import numpy as np
from pydantic import Field, JsonValue, ValidationError
from safetensors.numpy import load

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import BundleError, FrameError, format_validation_error
from ruap_ros.core.limits import MAX_BYTES
from ruap_ros.core.spec import Spec
from ruap_ros.model.architecture import Architecture
from ruap_ros.model.color_correction import ColorCorrection
from ruap_ros.model.head import NamedArrays
from ruap_ros.model.input_format import Preprocessing
from ruap_ros.model.migrations import migrate_manifest
from ruap_ros.sources.decode import convert_decoded_to_rgb, decode_file

FORMAT_VERSION: Final = 5
MANIFEST_FILE = "model.json"
ONNX_FILE = "model.onnx"
WEIGHTS_FILE = "model.safetensors"
REFERENCE_FILE = "self_check.npz"
SHIPPED_DIRECTORY = Path(__file__).parents[1] / "weights"
_SUGGESTED_FIX = "copy the bundle again, or make one with `ruap train`"


class SelfCheck(Spec):
    """The frame on which back ends are checked, as a base64 PNG."""

    image: str

    @staticmethod
    def encode_image(rgb: Pixels) -> str:
        """Encode `rgb` as a value for `image`."""
        png = cv2.imencode(".png", rgb[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 9])[1]
        return base64.b64encode(png.tobytes()).decode()

    def decode_image(self) -> Pixels:
        """Decode `image` to RGB pixels."""
        try:
            return convert_decoded_to_rgb(decode_file(base64.b64decode(self.image)))
        except (FrameError, ValueError) as error:
            raise BundleError(
                f"self_check.image in the bundle's {MANIFEST_FILE} is damaged; {_SUGGESTED_FIX}"
            ) from error


class TrainingStep(Spec):
    """One of the `ruap train` commands that produced a model."""

    command: str
    sources: tuple[str, ...]
    commit: str | None
    """Of the git checkout that ran it, with `-dirty` if that had changes."""
    version: str | None
    """Of the package, if it did not run from a checkout."""
    recipe: dict[str, JsonValue]


class Provenance(Spec):
    """A model's training data, and the terms that it inherits. Adding two merges them."""

    trained_on: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()
    footage: tuple[Annotated[str, Field(pattern="^[0-9a-f]{64}$")], ...] = ()
    """Fingerprints of some training frames, by which `ruap evaluate` detects data leakage."""
    steps: tuple[TrainingStep, ...] = ()

    def __add__(self, other: "Provenance") -> "Provenance":
        return Provenance(
            trained_on=tuple(dict.fromkeys(self.trained_on + other.trained_on)),
            terms=tuple(dict.fromkeys(self.terms + other.terms)),
            footage=tuple(dict.fromkeys(self.footage + other.footage)),
            steps=self.steps + tuple(step for step in other.steps if step not in self.steps),
        )


class Manifest(Spec):
    """The contents of model.json."""

    format_version: int = FORMAT_VERSION
    architecture: Architecture
    preprocessing: Preprocessing
    palette: ColorCorrection | None = None
    thresholds: dict[str, float]
    provenance: Provenance
    sha256: dict[str, str]
    self_check: SelfCheck
    initializers: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For each graph, the tensors that it takes from the safetensors files."""
    base: str | None = Field(None, pattern=r"^\w+$")
    """A sibling bundle, which holds the files that the two have in common."""

    @property
    def inputs(self) -> dict[str, Preprocessing]:
        """The format of each of the network's inputs, by name."""
        return self.architecture.get_inputs(self.preprocessing)


@dataclass(frozen=True)
class Bundle:
    """A model's directory. Each file is checked against the manifest as it is read."""

    directory: Path
    manifest: Manifest
    migrated_reference: NamedArrays = field(default_factory=dict, compare=False)
    """Reference outputs that `migrate_manifest` found, which replace REFERENCE_FILE."""

    @classmethod
    def open(cls, model: str | Path) -> "Bundle":
        """Open `model`, which is a shipped model's name or a bundle's directory."""
        path = _locate_bundle(model) / MANIFEST_FILE
        try:
            stored_fields = json.loads(_read_file(path))
            if (version := stored_fields["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise BundleError(
                    f"{path} has format_version {version!r} and this release reads 1 to "
                    f"{FORMAT_VERSION}; upgrade ruap_ros"
                )
            fields, reference = migrate_manifest(stored_fields)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise BundleError(f"{path} is not a bundle manifest; {_SUGGESTED_FIX}") from error
        try:
            return cls(path.parent, Manifest.model_validate(fields), reference)
        except ValidationError as error:
            cause = format_validation_error(error)
            raise BundleError(f"{path} is damaged ({cause}); {_SUGGESTED_FIX}") from error

    def read(self, name: str) -> bytes:
        """Read the bundle's file `name`, and verify its checksum."""
        path = self.directory / name
        if (base := self.manifest.base) and not path.exists():
            path = self.directory.parent / base / name
            if not path.exists():
                raise BundleError(
                    f"{self.directory} shares {name} with the bundle {base}; copy that directory "
                    "too, and keep the two side by side"
                )
        data = _read_file(path)
        if compute_checksum(data) != self.manifest.sha256.get(name):
            raise BundleError(f"{path} is damaged (wrong checksum); {_SUGGESTED_FIX}")
        return data

    @property
    def weight_files(self) -> list[str]:
        """WEIGHTS_FILE, and the file of each head that has its own."""
        head_files = map(get_weights_filename, self.manifest.architecture.heads)
        return [WEIGHTS_FILE, *(name for name in head_files if name in self.manifest.sha256)]

    def load_initializers(self, graph: str) -> NamedArrays:
        """Load the weights that the file `graph` needs and does not hold."""
        if not (names := self.manifest.initializers.get(graph)):
            return {}
        tensors: NamedArrays = {}
        for filename in self.weight_files:
            tensors |= load(self.read(filename))
        return {name: tensors[name] for name in names}

    def load_reference_outputs(self) -> NamedArrays:
        """Load the trained network's float32 outputs for the self-check frame."""
        if self.migrated_reference:
            return dict(self.migrated_reference)
        with np.load(io.BytesIO(self.read(REFERENCE_FILE)), allow_pickle=False) as arrays:
            return dict(arrays)


def get_weights_filename(head: str) -> str:
    """Return the name of the file that holds the weights of `head`."""
    return f"{head}.safetensors"


def compute_checksum(data: bytes) -> str:
    """Compute the SHA-256 of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def _read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BundleError(
                f"{path} is over the limit of {MAX_BYTES >> 20} MiB; {_SUGGESTED_FIX}"
            )
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"cannot read {path} ({error.strerror}); {_SUGGESTED_FIX}") from error


def _locate_bundle(model: str | Path) -> Path:
    manifests = SHIPPED_DIRECTORY.glob(f"*/{MANIFEST_FILE}")
    shipped = {path.parent.name: path.parent for path in manifests}
    if isinstance(model, str) and model in shipped:
        return shipped[model]
    path = Path(model).expanduser()
    for directory in (path, path / "model"):
        if (directory / MANIFEST_FILE).is_file():
            return directory
    raise BundleError(
        f"no model {str(model)!r}; give a directory that holds {MANIFEST_FILE}, or a shipped name: "
        + ", ".join(sorted(shipped))
    )
