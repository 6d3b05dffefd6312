"""The protocol that every back end implements."""

from collections.abc import Sequence
from typing import Protocol

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.model.head import NamedArrays


def split_batch(names: Sequence[str], arrays: Sequence[Array]) -> list[NamedArrays]:
    """Split `arrays`, one batched array for each of `names`, into one mapping for each frame."""
    return [dict(zip(names, row, strict=True)) for row in zip(*arrays, strict=True)]


class Backend(Protocol):
    """Runs the whole network of a bundle on every frame, and keeps no state between frames."""

    name: str
    precision: str
    batches: bool
    """True if several frames in one call run faster than one call for each."""

    def run(self, frames: Sequence[Pixels]) -> list[NamedArrays]:
        """Return the outputs for each of `frames`, which are RGB images of any size.

        Any thread may call this method. The caller owns the returned arrays.
        """
