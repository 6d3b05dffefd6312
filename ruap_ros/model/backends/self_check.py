"""Comparison of a back end's outputs with float32 reference outputs."""

from collections.abc import Sequence

import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import BackendError
from ruap_ros.model.backends.base import Backend
from ruap_ros.model.backends.cpu import CpuBackend
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.head import NamedArrays

TOLERANCE = 0.05
"""The largest error, as `_compute_error` defines it, that any output may have."""


def run_self_check(backend: Backend, bundle: Bundle) -> None:
    """Raise BackendError unless `backend` reproduces the reference outputs of `bundle`."""
    frame = bundle.manifest.self_check.decode_image()
    expected = bundle.load_reference_outputs()
    is_incomplete = set(bundle.manifest.architecture.outputs) - set(expected)
    if is_incomplete and not isinstance(backend, CpuBackend):
        # The float32 graph supplies the outputs that the bundle does not store.
        expected = CpuBackend(bundle, 1).run([frame])[0] | expected
    for name, error in measure_errors(backend, bundle, [frame], [expected]).items():
        if not error <= TOLERANCE:
            raise BackendError(
                f"the {backend.name} back end fails the self-check of {bundle.directory} ({name} "
                f"is off by {error:.3f}); try another back end, or copy the bundle again"
            )


def measure_errors(
    backend: Backend, bundle: Bundle, frames: Sequence[Pixels], expected: Sequence[NamedArrays]
) -> dict[str, float]:
    """Return each output's largest error between `backend` on `frames` and `expected`.

    The frames run twice, because a back end's first run may be a warm-up on another code path.
    """
    heads = bundle.manifest.architecture.iter_heads()
    per_region_names = [name for head, _ in heads for name in head.per_region_outputs]
    errors: dict[str, float] = {}
    for _ in range(2):
        for actual, reference in zip(backend.run(frames), expected, strict=True):
            for name, error in _compare_outputs(actual, reference, per_region_names).items():
                # Unlike max, np.maximum propagates NaN.
                errors[name] = float(np.maximum(errors.get(name, 0.0), error))
    return errors


def _compare_outputs(
    actual: NamedArrays, expected: NamedArrays, per_region_names: list[str]
) -> dict[str, float]:
    """Return each output's error. Regions are matched by cell, as near ties may swap order."""
    mismatched_names = [
        name
        for name in expected
        if name not in actual or actual[name].shape != expected[name].shape
    ]
    if mismatched_names:
        return dict.fromkeys(mismatched_names, np.inf)
    pairs = {name: (actual[name], expected[name]) for name in expected}
    if "cells" in expected:
        actual_cells, expected_cells = pairs["cells"]
        fractions = expected["shares"]
        pairs["cells"] = (fractions.take(actual_cells, mode="clip"), fractions[expected_cells])
        _, actual_rows, expected_rows = np.intersect1d(
            actual_cells, expected_cells, return_indices=True
        )
        for name in per_region_names:
            pairs[name] = (actual[name][actual_rows], expected[name][expected_rows])
    return {name: _compute_error(*pair) for name, pair in pairs.items()}


def _compute_error(actual: Array, expected: Array) -> float:
    """Return the larger of the L1 and the maximum error, each relative where its norm exceeds 1."""
    expected = expected.astype(np.float64)
    difference = np.abs(actual - expected)
    magnitude = np.abs(expected)
    l1_error = difference.sum() / max(magnitude.sum(), 1.0)
    max_error = difference.max(initial=0) / magnitude.max(initial=1.0)
    return float(np.maximum(l1_error, max_error))
