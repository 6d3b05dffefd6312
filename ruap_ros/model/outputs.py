"""The network's outputs for one frame."""

from collections.abc import Iterator, Mapping

from ruap_ros.core.arrays import Array
from ruap_ros.model.architecture import get_scene_maps


class NetworkOutputs(Mapping[str, Array]):
    """A read-only view of `arrays`: by property for the pipeline, and by name for plug-in heads.

    An output that the bundle lacks is None if its type allows that.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = dict(arrays)

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    @property
    def heatmap(self) -> Array:
        """The attention branch's map, rows x columns, with a sum of 1."""
        return self._arrays["heatmap"]

    @property
    def cell_fractions(self) -> Array:
        """Each grid cell's fraction of `heatmap`, in row-major order."""
        return self._arrays["shares"]

    @property
    def region_cells(self) -> Array:
        """The indices of the grid cells that are regions, by descending attention."""
        return self._arrays["cells"]

    @property
    def has_scene_maps(self) -> bool:
        return "scene" in self._arrays

    @property
    def scene_maps(self) -> dict[str, Array]:
        """A map in 0..1 for each of SCENE_CLASSES; all zero unless `has_scene_maps`."""
        return get_scene_maps(self._arrays)

    @property
    def view_scores(self) -> Array | None:
        """The probability of each of VIEW_CLASSES."""
        return self._arrays.get("view")

    @property
    def lane_probabilities(self) -> Array | None:
        """LANE_CLASSES x rows x columns."""
        return self._arrays.get("lanes")

    @property
    def detector_levels(self) -> list[tuple[Array, Array]]:
        """The class scores and the box maps of each detector level, finest first."""
        return [
            (self._arrays[f"{prefix}object_scores"], self._arrays[f"{prefix}object_boxes"])
            for prefix in ("", "coarse_")
            if f"{prefix}object_scores" in self._arrays
        ]

    @property
    def label_scores(self) -> Array:
        """The region GCN's score for each of its labels."""
        return self._arrays["scores"]

    @property
    def region_influence(self) -> Array:
        """Region x label: the fall of the label's logit when that region is left out."""
        return self._arrays["influence"]

    @property
    def medirl_features(self) -> Array:
        """The encoder's principal components on MEDIRL's grid, channel x row x column."""
        return self._arrays["features"]
