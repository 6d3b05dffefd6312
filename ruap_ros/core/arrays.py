"""Array types shared by the package."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[Any]
"""uint8, height x width x 3, in RGB order unless a name says otherwise."""

Array: TypeAlias = NDArray[Any]
