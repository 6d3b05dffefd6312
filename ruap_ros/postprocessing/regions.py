"""The grid cells that the region GCN reads, as the regions of a prediction."""

from collections.abc import Sequence
from operator import attrgetter

import cv2

from ruap_ros.core.arrays import Array
from ruap_ros.core.prediction import GRID_SIZE, Region
from ruap_ros.model.outputs import NetworkOutputs


def build_regions(outputs: NetworkOutputs, size: tuple[int, int]) -> tuple[Region, ...]:
    """Build the regions of `outputs` in an image of `size` pixels, by descending attention."""
    width, height = (side / GRID_SIZE for side in size)
    fractions = outputs.cell_fractions.tolist()
    return tuple(
        Region(cell % GRID_SIZE * width, cell // GRID_SIZE * height, width, height, fractions[cell])
        for cell in outputs.region_cells.tolist()
    )


def rescore_regions(regions: Sequence[Region], heatmap: Array) -> tuple[Region, ...]:
    """Return `regions` with their fractions of `heatmap`, sorted by those."""
    means = cv2.resize(heatmap, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)
    fractions = (means.ravel() * (heatmap.size / means.size)).tolist()
    rescored = (Region(r.x, r.y, r.width, r.height, fractions[_find_cell(r)]) for r in regions)
    return tuple(sorted(rescored, key=attrgetter("share"), reverse=True))


def get_region_influence(outputs: NetworkOutputs, regions: Sequence[Region]) -> Array:
    """Return the rows of `outputs.region_influence` in the order of `regions`."""
    cells = outputs.region_cells.tolist()
    return outputs.region_influence[[cells.index(_find_cell(region)) for region in regions]]


def _find_cell(region: Region) -> int:
    return round(region.y / region.height) * GRID_SIZE + round(region.x / region.width)
