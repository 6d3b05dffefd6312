"""Tiny untrained bundles of formats 1 to 4, each exported by the release that wrote that format.

An archive holds the bundle in `model/`, two frames, and in expected.json that release's results
for them.
"""

import shutil
from pathlib import Path

ARCHIVE_DIRECTORY = Path(__file__).parents[1] / "data/bundles"


def extract_bundle(format_version, directory):
    """Extract the archive of `format_version` into `directory`, and return its root."""
    shutil.unpack_archive(ARCHIVE_DIRECTORY / f"format_{format_version}.tar.xz", directory)
    return directory / f"format_{format_version}"
