"""The report's tables, built from the contents of metrics.json."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ruap_ros.core.labels import ACTIONS
from ruap_training.evaluation.lanes import SIDES

Scores = Mapping[str, Any]
_GAZE_TITLES = {
    "kld": "KLD ↓",
    "cc": "CC",
    "sim": "SIM",
    "nss": "NSS",
    "auc_judd": "AUC-Judd",
    "sauc": "sAUC",
    "ig": "IG",
    "f_beta": "F-beta",
}
_DECISION_TITLES = {
    "action_mf1": "Action mF1",
    "action_f1_all": "Action F1_all",
    "action_auc": "Action AUC",
    "reason_mf1": "Reason mF1",
    "reason_f1_all": "Reason F1_all",
}


class Cell(NamedTuple):
    """A value, and any second line in small print."""

    text: str
    detail: str = ""


Row = tuple[str, Mapping[str, Cell | None]]
"""A row's title, and its cells by column title."""


class Table:
    """Rows whose first column is titled `corner`. A column with no value is omitted."""

    def __init__(self, corner: str, rows: Sequence[Row]) -> None:
        self.corner = corner
        self.rows = rows
        titles = dict.fromkeys(title for _, cells in rows for title in cells)
        self.columns = [title for title in titles if any(cells.get(title) for _, cells in rows)]


def format_number(value: float | None, digits: int = 3, interval: Any = None) -> Cell | None:
    """Return a cell for `value` with `digits` decimals, and its `interval` if it has one."""
    if value is None:
        return None
    return Cell(f"{value:.{digits}f}", "{:.3f} to {:.3f}".format(*interval) if interval else "")


def format_percent(fraction: float | None, total: int | None = None) -> Cell | None:
    """Return a cell for `fraction`, with its count if `total` is given."""
    if fraction is None:
        return None
    return Cell(f"{100 * fraction:.1f} %", f"{round(fraction * total)} of {total}" if total else "")


def build_comparison_table(model: str, reference: str, measures: Scores) -> Table:
    """Return the table of `measures` that compares `model` with `reference`."""
    rows: list[Row] = []
    for row in measures.values():
        interval = "{:+.3f} to {:+.3f}".format(*row["interval"]) if row["interval"] else ""
        cells = {
            model: format_number(row["model"]),
            reference: format_number(row["reference"]),
            "Difference": Cell(f"{row['model'] - row['reference']:+.3f}", interval),
            "Outcome": Cell(row["outcome"]),
            "Frames or clips": Cell(str(row["frames"]), f"in {row['blocks']} blocks"),
        }
        rows.append((row["title"], cells))
    return Table("Measure", rows)


def build_hazard_table(models: Scores) -> Table:
    """Return a row for each hazard of each of `models`."""
    rows: list[Row] = []
    for name, scores in models.items():
        for hazard, row in scores.items():
            if isinstance(row, Mapping):
                cells = {
                    "Hazard": Cell(hazard.replace("_", " ")),
                    "Recall": format_percent(row["called"], row["frames_with"]),
                    "False-positive rate": format_percent(
                        row["falsely_called"], row["frames_without"]
                    ),
                    "Shuffled AUC": format_number(row["shuffled_auc"], 2),
                    "Road clear despite it": format_percent(row["road_clear"], row["frames_with"]),
                    "Cites a labeled person": format_percent(row.get("cited_right")),
                    "Flickers a minute": format_number(scores.get("blips_per_minute"), 1),
                }
                rows.append((name, cells))
    return Table("Model", rows)


def build_lane_table(models: Scores) -> Table:
    """Return a row with the sides and the IoU figures of each of `models`."""
    rows: list[Row] = []
    for name, scores in models.items():
        cells = {}
        for side in filter(scores.__contains__, SIDES):
            row = scores[side]
            cells[f"Recall, {side}"] = format_percent(row["recall"], row["frames_with"])
            cells[f"False-positive rate, {side}"] = format_percent(
                row["false_positive_rate"], row["frames_without"]
            )
        cells["Ego-lane IoU"] = format_number(scores.get("ego_iou"))
        cells["Adjacent-lane IoU"] = format_number(scores.get("adjacent_iou"))
        cells["Drivable mIoU"] = format_number(scores.get("drivable_miou"))
        rows.append((name, cells))
    return Table("Model", rows)


def build_collision_table(models: Scores) -> Table:
    """Return a row with the scores of each of `models` on clips that end in a collision."""
    rows: list[Row] = []
    for name, row in models.items():
        cells = {
            "Warned": format_percent(row["warned"], row["clips"]),
            "Road clear before the impact": format_percent(row["road_clear"], row["clips"]),
            "Found by collision_risk": format_percent(row["found"], row["clips"]),
            "Early stops": format_percent(row["early_stops"]),
            "Frames with traffic_sign": format_percent(row["traffic_sign"]),
            "Text changes a minute": format_number(row["text_changes_per_minute"], 1),
        }
        rows.append((name, cells))
    return Table("Model", rows)


def build_gaze_table(models: Scores) -> Table:
    """Return a row of saliency metrics for each of `models`."""
    rows: list[Row] = []
    for name, row in models.items():
        intervals = row.get("intervals", {})
        cells = {
            title: format_number(row.get(metric), interval=intervals.get(metric))
            for metric, title in _GAZE_TITLES.items()
        }
        rows.append((name, cells))
    return Table("Model", rows)


def build_scanpath_table(models: Scores) -> Table:
    """Return the next-fixation likelihood of each of `models`."""
    rows = [
        (name, {"Bits a fixation": format_number(row["bits"], interval=row["interval"])})
        for name, row in models.items()
    ]
    return Table("Model", rows)


def build_hard_subset_table(subsets: Sequence[Scores]) -> Table:
    """Return each model's KLD and CC on each of the hard `subsets` that has frames."""
    rows: list[Row] = []
    for subset in subsets:
        if subset["frames"]:
            cells = {name: _format_pair(row, "kld", "cc") for name, row in subset["models"].items()}
            rows.append((str(subset["delta"]), {"Frames": Cell(str(subset["frames"])), **cells}))
    return Table("δ", rows)


def build_corruption_table(robustness: Scores) -> Table:
    """Return each model's KLD and CC on each variant in `robustness`, and its mCD."""
    models = robustness["models"]
    rows: list[Row] = []
    for variant in models[robustness["reference"]]:
        cells = {
            name: _format_pair(scores[variant], "kld", "cc") for name, scores in models.items()
        }
        origin = robustness["origins"].get(variant)
        rows.append((variant.replace("_", " "), cells | {"Origin": origin and Cell(origin)}))
    if len(models) > 1:
        for key, title in (("mcd", "mCD"), ("relative_mcd", "Relative mCD")):
            cells = {
                name: _format_pair(ratios, f"{key}_kld", f"{key}_cc")
                for name, ratios in robustness["degradation"].items()
            }
            rows.append((title, cells))
    return Table("Frames", rows)


def build_decision_table(decisions: Scores, published: Scores) -> Table:
    """Return the F1 and AUC figures in `decisions`, followed by the `published` ones."""
    scores = {}
    for name, row in (decisions["models"] | published).items():
        if "shown" in row:
            scores[f"{name}, scores above 0.5"] = row
            scores[f"{name}, decision as shown"] = row["shown"]
        else:
            scores[name] = row
    rows = [
        (name, {title: format_number(row.get(key)) for key, title in _DECISION_TITLES.items()})
        for name, row in scores.items()
    ]
    return Table(f"{decisions['frames']} frames", rows)


def build_label_table(decisions: Scores) -> Table:
    """Return each model's F1 for each label in `decisions`."""
    rows: list[Row] = []
    for label, entry in decisions["models"]["always_yes"]["labels"].items():
        cells = {
            name: format_number(row.get("shown", row)["labels"].get(label, {}).get("f1"), 2)
            for name, row in decisions["models"].items()
        }
        rows.append((label, {"Positives": Cell(str(entry["positives"])), **cells}))
    return Table("Label", rows)


def build_behavior_table(models: Scores) -> Table:
    """Return the latency, steadiness and action frequencies of those of `models` that were run."""
    rows: list[Row] = []
    for name, row in models.items():
        if "latency_ms" not in row:
            continue
        cells = {
            "Back end": Cell(row["backend"]) if "backend" in row else None,
            "Latency, ms": format_number(row["latency_ms"], 1),
            "p99": format_number(row["latency_p99_ms"], 1),
            "Steadiness": format_number(row.get("steadiness")),
            "Decision changes a minute": format_number(row.get("decision_changes_per_minute"), 1),
        }
        if row["shown"]:
            cells |= {action: format_percent(row["shown"].get(action, 0)) for action in ACTIONS}
        rows.append((name, cells))
    return Table("Model", rows)


def build_teacher_table(teachers: Scores) -> Table:
    """Return each model's agreement in `teachers`, and the objects that it attends to."""
    rows: list[Row] = []
    for name, row in teachers["models"].items():
        cells = {"KLD ↓": format_number(row["kld"]), "CC": format_number(row["cc"])}
        for group, count in teachers["objects"].items():
            cells[f"Attended {group}"] = format_percent(row["attended"][group], count)
        rows.append((name, cells))
    return Table("Model", rows)


def _format_pair(row: Scores, first_key: str, second_key: str) -> Cell | None:
    values = [row[first_key], row[second_key]]
    return Cell(" / ".join("n/a" if value is None else f"{value:.3f}" for value in values))
