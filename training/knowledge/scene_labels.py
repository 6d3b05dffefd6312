"""The road layout, instances and vanishing point of each frame, from the labelers' cache."""

from collections.abc import Mapping, Sequence

from ruap_ros.core.arrays import Array
from ruap_training.accelerator import get_accelerator
from ruap_training.cache import Cache, compute_digest
from ruap_training.datasets.samples import Sample
from ruap_training.knowledge.geometry import LineVoter, estimate_vanishing_point
from ruap_training.knowledge.instances import Instance, TeacherDetector, parse_instances
from ruap_training.labeling import Labeler, open_labeler_stage
from ruap_training.objects.labels import GroundTruthBoxes, compute_boxes_digest, to_instances
from ruap_training.recipes.schema import Recipe
from ruap_training.teachers.readout import LAYOUT_CLASSES, ReadoutTeacher

_MIN_SHARED_DETECTOR_SCORE = 0.6


class SceneLabels:
    """Reads `cache`, once `labelers` have been run over the samples.

    With `objects` it has instances: from `truths` by sample id, or else from the recipe's detector.
    With `geometry` it has the vanishing point, and the road layout if `recipe` names a readout.
    """

    def __init__(
        self,
        recipe: Recipe,
        cache: Cache,
        *,
        objects: bool,
        geometry: bool,
        truths: Mapping[str, GroundTruthBoxes] | None = None,
    ) -> None:
        device = get_accelerator().device
        labelers: dict[str, Labeler] = {}
        if geometry and recipe.layout:
            labelers["layout"] = ReadoutTeacher(recipe.layout, "layout", device)
        if geometry:
            labelers["lines"] = LineVoter()
        if objects and truths is None:
            labelers["objects"] = TeacherDetector(recipe.detector, device)
        self.labelers = list(labelers.values())
        self._truths = truths
        self.key = compute_digest(
            [labeler.key for labeler in self.labelers],
            truths and compute_boxes_digest(truths.values()),
        )
        self._stages = {role: open_labeler_stage(one, cache) for role, one in labelers.items()}
        # The objects head's teacher also stores uncertain boxes, which are not instances.
        is_shared = recipe.detector == recipe.objects.teacher
        self._min_score = _MIN_SHARED_DETECTOR_SCORE if is_shared else 0.0

    def get_layout(self, sample: Sample) -> dict[str, Array]:
        """Return a map in 0..1 for each of LAYOUT_CLASSES."""
        planes = self._stages["layout"][sample.id]["map"].astype("float32")
        return dict(zip(LAYOUT_CLASSES, planes, strict=True))

    def get_instances(self, sample: Sample) -> Sequence[Instance]:
        """Return the objects in `sample`."""
        if self._truths is not None:
            return to_instances(self._truths[sample.id])
        return parse_instances(self._stages["objects"][sample.id], self._min_score)

    def get_vanishing_point(self, sample: Sample) -> tuple[float, float]:
        """Return the normalized x and y of the vanishing point in `sample`."""
        road = self.get_layout(sample)["road"] if "layout" in self._stages else None
        return estimate_vanishing_point(self._stages["lines"][sample.id]["map"], road)
