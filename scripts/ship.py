"""Replace the shipped bundles: `ship.py DEFAULT MEDIRL`, each a model's name or directory.

`medirl` becomes DEFAULT with MEDIRL's head added, without the files that the two have in common.
"""

import sys
from pathlib import Path

from ruap_ros.model.bundle import MANIFEST_FILE, SHIPPED_DIRECTORY, Bundle
from ruap_ros.model.heads.medirl.head import MedirlHead
from ruap_ros.model.network import Network
from ruap_training.export import compute_weights_digest, write_bundle


def remove_shared_files(directory: Path, base_directory: Path) -> None:
    """Remove the files of the bundle `directory` that its sibling has too, and refer to that."""
    manifest = Bundle.open(directory).manifest
    base_manifest = Bundle.open(base_directory).manifest
    for filename, _ in manifest.sha256.items() & base_manifest.sha256.items():
        (directory / filename).unlink()
    manifest = manifest.model_copy(update={"base": base_directory.name})
    (directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1) + "\n")


def write_shipped_bundles(
    default: Bundle, medirl: Bundle, directory: Path = SHIPPED_DIRECTORY
) -> None:
    """Write `default`, and the same with the MEDIRL head of `medirl`, into `directory`."""
    network = Network.load(default)
    medirl_network = Network.load(medirl)
    if compute_weights_digest(network.attention.encoder) != compute_weights_digest(
        medirl_network.attention.encoder
    ):
        sys.exit(
            f"{medirl.directory} has another encoder than {default.directory}; run "
            "`ruap train medirl --init DEFAULT` first"
        )
    thresholds = default.manifest.thresholds
    provenance = default.manifest.provenance
    write_bundle(network, directory / "default", thresholds, provenance, default)
    network.copy_head(MedirlHead.name, medirl_network)
    provenance += medirl.manifest.provenance
    write_bundle(network, directory / "medirl", thresholds, provenance, medirl)
    remove_shared_files(directory / "medirl", directory / "default")


if __name__ == "__main__":
    _, default_model, medirl_model = sys.argv
    write_shipped_bundles(Bundle.open(default_model), Bundle.open(medirl_model))
