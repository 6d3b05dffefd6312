"""Print the model card's figures for other cameras, from simulated changes to labeled frames."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import cv2

from ruap_ros import Predictor
from ruap_ros.core.arrays import Pixels
from ruap_ros.sources.datasets.catalog import open_recordings
from ruap_ros.sources.datasets.example import to_example
from ruap_training.camera_changes import CHANGES, KINDS, CameraChange
from ruap_training.evaluation.hazards import derive_hazard_labels, is_detected

UNCHANGED = "unchanged"
GREY = "grey"


def read_labeled_frames(source: Path) -> Iterator[tuple[Pixels, str, bool]]:
    """Yield each frame of `source` with each hazard that is clearly present or absent in it."""
    for recording in open_recordings([source], boxes=True):
        for example in map(to_example, recording.frames()):
            if example.boxes:
                rgb = example.decode()
                for hazard, label in derive_hazard_labels(example.boxes(rgb), rgb).items():
                    if label.present is not None:
                        yield rgb, hazard, label.present


def count_outcomes(
    predictor: Predictor, source: Path, changes: Mapping[str, CameraChange]
) -> dict[str, dict[str, Counter[str]]]:
    """Count the outcomes on the frames of `source`, by hazard and by each of `changes`."""
    counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for rgb, hazard, is_present in read_labeled_frames(source):
        original = predictor(rgb)
        had_stop = "stop" in original.decision.actions
        predictions = {UNCHANGED: original}
        for name, change in changes.items():
            predictions[name] = predictor(change.apply(rgb), stream=name)
        for name, prediction in predictions.items():
            detected = is_detected(hazard, prediction)
            has_stop = "stop" in prediction.decision.actions
            row = counts[hazard][name]
            row["positives"] += is_present
            row["negatives"] += not is_present
            row["true_positives"] += detected and is_present
            row["false_positives"] += detected and not is_present
            row["kept_true_positives"] += detected and is_present and is_detected(hazard, original)
            row["road_clear"] += is_present and "road_clear" in prediction.decision.reasons
            row["kept_stops"] += has_stop and had_stop
            row["added_stops"] += has_stop and not had_stop
    return counts


def print_table(title: str, rows: Mapping[str, Counter[str]]) -> None:
    """Print `rows`, the counts for each change, as a Markdown table."""
    original = rows[UNCHANGED]
    print(f"\n{title}: {original['true_positives']} true positives, {original['kept_stops']} stops")
    print(
        "| Change | True positives kept | Stops kept | False positives | Stops added | Recall "
        "| False-positive rate | `road_clear` despite it |"
    )
    for name, row in rows.items():
        cells = [
            name,
            format_ratio(row["kept_true_positives"], original["true_positives"]),
            format_ratio(row["kept_stops"], original["kept_stops"]),
            str(row["false_positives"]),
            str(row["added_stops"]),
            format_ratio(row["true_positives"], row["positives"]),
            format_ratio(row["false_positives"], row["negatives"]),
            format_ratio(row["road_clear"], row["positives"]),
        ]
        print(f"| {' | '.join(cells)} |")


def format_ratio(count: int, total: int) -> str:
    """Return `count` as a percentage of `total`."""
    return f"{100 * count / total:.1f} %" if total else "none"


def main() -> None:
    """Print one table for each hazard of each source on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("sources", nargs="+", type=Path, help="frames with boxes")
    parser.add_argument("--grey-only", action="store_true", help="skip the other changes")
    arguments = parser.parse_args()
    changes = {GREY: CameraChange(KINDS[GREY])}
    if not arguments.grey_only:
        changes = CHANGES | changes
    cv2.setNumThreads(1)
    cameras = {name: change.camera for name, change in changes.items()}
    predictor = Predictor(arguments.model, camera=cameras)
    for source in arguments.sources:
        for hazard, rows in count_outcomes(predictor, source, changes).items():
            print_table(f"{source}, {hazard}", rows)


if __name__ == "__main__":
    main()
