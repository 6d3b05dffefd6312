"""Detecting that a model is scored on frames that it trained on."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.crop_transform import CropTransform
from ruap_ros.core.frame import Recording
from ruap_ros.model.bundle import Provenance
from ruap_training.datasets.fingerprints import FingerprintIndex, compute_fingerprint

_FIX = "score on recordings that were kept out of training"


class DataLeakageCheck:
    """Compares the scored frames with each model's provenance."""

    def __init__(self, provenances: Mapping[str, Provenance]) -> None:
        self._provenances = provenances
        self._indices = {
            model: FingerprintIndex(provenance.footage)
            for model, provenance in provenances.items()
            if provenance.footage
        }
        self._match_counts: Counter[str] = Counter()

    def add_frame(self, rgb: Pixels, transform: CropTransform) -> None:
        """Look up `rgb`, cropped by `transform`, in each model's fingerprints."""
        if self._indices:
            fingerprint = compute_fingerprint(transform.crop_image(rgb))
            for model, index in self._indices.items():
                self._match_counts[model] += fingerprint in index

    def format_warnings(self, recordings: Sequence[Recording]) -> dict[str, str]:
        """Return a warning by model. Names of `recordings` count only with no fingerprints."""
        names = {item.dataset or item.name for item in recordings if item.split != "test"}
        warnings = {}
        for model, provenance in self._provenances.items():
            if count := self._match_counts[model]:
                warnings[model] = (
                    f"{model} trained on this source, so its scores here are too high (frames that "
                    f"match its sample of training frames: {count}); {_FIX}"
                )
            elif not provenance.footage and (shared := names & set(provenance.trained_on)):
                warnings[model] = (
                    f"{model} trained on a source that was also named {min(shared)}; "
                    f"if this is the same one, {_FIX}"
                )
        return warnings
