"""Resuming the runs that releases up to 0.4.0 began. No other module knows their forms.

A checkpoint's filename holds a digest of its run's inputs, which each release computed in its own
way. So those checkpoints are found by their stage's name and by their tensors' shapes.
"""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from ruap_ros.model.bundle import MANIFEST_FILE, SHIPPED_DIRECTORY, Bundle

CHECKPOINT_METADATA = {"checkpoint_format": "2"}
"""Stored in each checkpoint. Those of releases up to 0.4.0 have no metadata."""
_RELEASED_CHECKSUMS_PATH = Path(__file__).parent / "recipes" / "released_checksums.json"
_LEGACY_BUNDLE_SUFFIX = "_0_4"
_log = logging.getLogger(__name__)


def list_legacy_checkpoints(checkpoint_directory: Path, stage_name: str = "*") -> list[Path]:
    """List the intact legacy checkpoints of `stage_name`, newest first."""
    paths = checkpoint_directory.glob(f"{stage_name}-*.safetensors")
    previous_paths = checkpoint_directory.glob(f"before-{stage_name}-*.safetensors")
    legacy_paths = filter(_is_legacy_checkpoint, {*paths, *previous_paths})
    return sorted(legacy_paths, key=lambda path: (-path.stat().st_mtime_ns, path.name))


def select_legacy_checkpoint(
    paths: Iterable[Path], task_state: Mapping[str, Tensor], parameters: Sequence[Tensor]
) -> Path | None:
    """Return the first of `paths` that fits a task and its optimizer, or None.

    Args:
        paths: Legacy checkpoints.
        task_state: The task's state dict.
        parameters: The optimizer's parameters, in the order of their indices.
    """
    task_shapes = {f"task/{name}": list(tensor.shape) for name, tensor in task_state.items()}
    moment_shapes = {f"{index}/exp_avg": list(one.shape) for index, one in enumerate(parameters)}
    for path in paths:
        with safe_open(path, "pt") as file:
            names = file.keys()
            shapes = {name: file.get_slice(name).get_shape() for name in names}
        stored_task_shapes = {name: shapes[name] for name in names if name.startswith("task/")}
        moment_names = (name for name in names if name.endswith("/exp_avg"))
        if stored_task_shapes == task_shapes and all(
            shapes[name] == moment_shapes.get(name) for name in moment_names
        ):
            _log.info("continuing %s, which an earlier release wrote", path)
            return path
        _log.warning(
            "checkpoint %s does not fit this network, so it is kept and not resumed; to resume "
            "it, pass the --init and --recipe that began its run",
            path,
        )
    return None


def select_legacy_bundle(bundle: Bundle) -> Bundle:
    """Return the bundle with the weights that the name of a shipped `bundle` had up to 0.4.0."""
    directory = bundle.directory.with_name(bundle.directory.name + _LEGACY_BUNDLE_SUFFIX)
    if bundle.directory.parent != SHIPPED_DIRECTORY or not directory.is_dir():
        return bundle
    _log.info("an earlier release began this run, so it continues from --init %s", directory.name)
    return Bundle.open(directory)


def list_legacy_checksums(bundle: Bundle) -> list[dict[str, str]]:
    """List the file checksums by which legacy run records may identify `bundle`."""
    if bundle.directory.parent == SHIPPED_DIRECTORY:
        name = bundle.directory.name.removesuffix(_LEGACY_BUNDLE_SUFFIX)
        return list(json.loads(_RELEASED_CHECKSUMS_PATH.read_text()).get(name, {}).values())
    # An upgraded manifest lacks the files that are no longer read.
    return [json.loads((bundle.directory / MANIFEST_FILE).read_bytes())["sha256"]]


def _is_legacy_checkpoint(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return not file.metadata()
    except SafetensorError:
        return False
