"""The lines that `ruap evaluate` prints, from the contents of metrics.json."""

from collections.abc import Iterator, Mapping
from typing import Any

from ruap_training.evaluation.hazards import HAZARD_REASONS
from ruap_training.evaluation.lanes import SIDES

_HEADLINE_KEYS = (
    "kld",
    "cc",
    "action_mf1",
    "action_auc",
    "ego_iou",
    "drivable_miou",
    "steadiness",
)
_COLLISION_KEYS = ("warned", "road_clear", "found", "early_stops", "traffic_sign")


def format_summary_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yield each comparison in `summary`, then the main figures of each model."""
    for name, result in summary["verdict"].items():
        yield from _format_comparison(name, summary["reference"], result)
    for name in summary["models"]:
        yield f"{name}: {', '.join(_format_figures(summary, name)) or 'nothing to score against'}"
    for name, row in summary["scanpaths"].get("models", {}).items():
        yield f"next fixation, {name}: {row['bits']:.3f} bits"


def _format_comparison(name: str, reference: str, result: Mapping[str, Any]) -> Iterator[str]:
    yield f"{name} against {reference}: {result['outcome']}"
    yield f"  {result['why'][0].upper()}{result['why'][1:]}. This rests on {result['rests_on']}."
    for row in result["measures"].values():
        text = f"{row['model']:.3f} against {row['reference']:.3f}"
        if row["interval"]:
            text += " (difference {:+.3f} to {:+.3f})".format(*row["interval"])
        yield f"  {row['title']}: {text}, {row['outcome']}"
    if result["not_measured"]:
        yield f"  Not measured: {'; '.join(result['not_measured'])}."


def _format_figures(summary: Mapping[str, Any], name: str) -> Iterator[str]:
    def get_scores(section: str) -> dict[str, Any]:
        return dict(summary.get(section, {}).get("models", {}).get(name, {}))

    scores = summary["models"][name] | get_scores("decisions") | get_scores("lanes")
    scores |= get_scores("hazards")
    for key in _HEADLINE_KEYS:
        if scores.get(key) is not None:
            yield f"{key} {scores[key]:.3f}"
    for target in filter(scores.__contains__, (*HAZARD_REASONS, *SIDES)):
        keys = (
            ("recall", "false_positive_rate") if target in SIDES else ("called", "falsely_called")
        )
        for title, key in zip(("recall", "false-positive rate"), keys, strict=True):
            if scores[target][key] is not None:
                yield f"{target.replace('_', ' ')} {title} {scores[target][key]:.1%}"
    collisions = get_scores("collisions")
    for key in _COLLISION_KEYS:
        if collisions.get(key) is not None:
            yield f"{key} {collisions[key]:.1%}"
    if agreement := get_scores("teachers"):
        yield f"cc with the teachers {agreement['cc']:.3f}"
