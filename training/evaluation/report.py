"""Writing metrics.json and the self-contained report.html."""

import base64
import json
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from ruap_ros.core.skip_report import to_printable_text
from ruap_training.evaluation import plots, report_tables
from ruap_training.evaluation.evaluate import Evaluation
from ruap_training.evaluation.gallery import GalleryImage
from ruap_training.evaluation.lanes import SIDES
from ruap_training.evaluation.report_images import ErrorKey

METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
_TARGET_TITLES = {
    "red_light": "red lights",
    "person": "people in the path",
    "left": "lanes on the left",
    "right": "lanes on the right",
}


class _ErrorSection(NamedTuple):
    title: str
    error_count: int
    images: list[GalleryImage]
    is_side: bool


def list_warnings(summary: Mapping[str, Any]) -> list[str]:
    """Return what a reader must know before trusting the figures in `summary`."""
    warnings = list(summary["trained_on_this"].values())
    for name, row in summary["models"].items():
        warnings += [
            f"{name} found no road view in {view['frames']} of {summary['frames']} frames, and "
            f"gave no decision there: {view['text']}"
            for view in row.get("no_road", ())
        ]
    return warnings


def write_report(summary: Mapping[str, Any], evaluation: Evaluation, directory: Path) -> None:
    """Write `summary` as METRICS_FILE, and as REPORT_FILE with the images of `evaluation`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.get_template(REPORT_FILE).render(
        summary,
        tables=report_tables,
        warnings=list_warnings(summary),
        first_model=next(iter(evaluation.models)),
        plots=_render_plots(summary, evaluation),
        error_sections=[
            _build_error_section(summary, key, evaluation.images.errors[key].list_images())
            for key in map(
                ErrorKey._make, product(_TARGET_TITLES, evaluation.models, (True, False))
            )
            if key in evaluation.images.errors
        ],
        disagreements=evaluation.disagreements.galleries,
        examples=evaluation.images.examples,
    )
    metrics = json.dumps(_sanitize_strings(summary), indent=1, allow_nan=False, ensure_ascii=False)
    (directory / METRICS_FILE).write_text(metrics + "\n", encoding="utf-8")
    (directory / REPORT_FILE).write_text(to_printable_text(page), encoding="utf-8")


def _sanitize_strings(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {to_printable_text(key): _sanitize_strings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sanitize_strings(item) for item in value]
    return to_printable_text(value) if isinstance(value, str) else value


def _build_error_section(
    summary: Mapping[str, Any], key: ErrorKey, images: list[GalleryImage]
) -> _ErrorSection:
    is_side = key.target in SIDES
    row = summary["lanes" if is_side else "hazards"]["models"][key.model][key.target]
    subject = _TARGET_TITLES[key.target]
    if key.is_miss:
        total = row["frames_with"]
        count = round(total * (1 - row["recall" if is_side else "called"]))
        title = f"{key.model} missed {subject} in {count} of {total} frames"
    else:
        total = row["frames_without"]
        count = round(total * row["false_positive_rate" if is_side else "falsely_called"])
        title = f"{key.model} falsely reported {subject} in {count} of {total} frames"
    return _ErrorSection(title, count, images, is_side)


def _render_plots(summary: Mapping[str, Any], evaluation: Evaluation) -> dict[str, bytes]:
    svgs = {}
    if summary["frames_with_gaze"]:
        svgs["scores"] = plots.plot_gaze_scores(summary["models"])
    if "robustness" in summary:
        svgs["corruptions"] = plots.plot_corruptions(summary["robustness"]["models"])
    first_model = next(iter(evaluation.models))
    timelines = [item for item in evaluation.behavior[first_model].timelines if len(item.times) > 1]
    if timelines and summary["models"][first_model]["shown"]:
        svgs["timeline"] = plots.plot_timelines(timelines[: plots.MAX_TIMELINES])
    return svgs
