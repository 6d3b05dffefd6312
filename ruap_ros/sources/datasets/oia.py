"""BDD-OIA as downloaded."""

import json
from pathlib import Path

from ruap_ros.core.files import read_limited_bytes
from ruap_ros.core.frame import Recording
from ruap_ros.core.labels import ACTIONS, REASONS
from ruap_ros.core.limits import MAX_BYTES
from ruap_ros.core.skip_report import record_skipped_item
from ruap_ros.sources.datasets.example import build_recording, create_image_example


def open_oia(directory: Path) -> list[Recording]:
    """Open `directory` if it is BDD-OIA. Confusing and missing images are skipped and counted."""
    if not (directory / "data").is_dir():
        return []
    return [
        _open_split(directory / "data", path, split)
        for split in ("train", "val", "test")
        for subdirectory in (".", "annotations", "labels")
        if (path := directory / subdirectory / f"{split}_25k_images_actions.json").exists()
    ]


def _open_split(image_directory: Path, actions_path: Path, split: str) -> Recording:
    reasons_path = actions_path.with_name(f"{split}_25k_images_reasons.json")
    actions = json.loads(read_limited_bytes(actions_path, MAX_BYTES))
    reason_rows = json.loads(read_limited_bytes(reasons_path, MAX_BYTES))
    reasons = {row["file_name"]: row["reason"] for row in reason_rows}
    examples = []
    confusing_count = 0
    missing_count = 0
    for image in actions["images"]:
        file_name = image["file_name"]
        flags = actions["annotations"][image["id"]]["category"]
        path = image_directory / file_name
        if any(flags[len(ACTIONS) :]):
            confusing_count += 1
        elif not path.exists():
            missing_count += 1
        else:
            labels = dict(zip(ACTIONS, map(bool, flags), strict=False))
            if file_name in reasons:
                labels |= zip(REASONS, map(bool, reasons[file_name]), strict=True)
            examples.append(create_image_example(path, image_directory, labels=labels))
    name = f"BDD-OIA {split}"
    record_skipped_item("images flagged as confusing", name, confusing_count)
    record_skipped_item("missing images", name, missing_count)
    label_files = [actions_path, reasons_path]
    return build_recording(name, examples, label_files, stills=True, split=split, dataset="BDD-OIA")
