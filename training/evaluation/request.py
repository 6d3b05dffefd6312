"""From the options of `ruap evaluate` to its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruap_ros.core.errors import RuapError
from ruap_ros.core.frame import Recording
from ruap_ros.core.output_directory import OutputDirectory
from ruap_ros.core.skip_report import collect_skipped_items, record_skipped_item
from ruap_ros.sources.datasets.auxiliary_topics import AuxiliaryTopics
from ruap_ros.sources.datasets.catalog import open_recordings
from ruap_ros.sources.datasets.gaze_frames import CORRUPTED_SPLIT
from ruap_ros.sources.selection import SELECT_ALL, Selection
from ruap_training.evaluation import published
from ruap_training.evaluation.comparison_result import TEACHERS
from ruap_training.evaluation.evaluate import Evaluation
from ruap_training.evaluation.gaze import BASELINES
from ruap_training.evaluation.models import Model, get_predictors, load_model
from ruap_training.evaluation.report import METRICS_FILE, REPORT_FILE, write_report
from ruap_training.evaluation.robustness import Corrupter


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `ruap evaluate`."""

    source: Path
    models: Sequence[str]
    cache: Path
    reference: str | None = None
    topics: Sequence[str] = ()
    gaze_topic: str | None = None
    depth_topic: str | None = None
    depth_model: Path | None = None
    lane_directories: Sequence[Path] = ()
    split: str | None = None
    selection: Selection = SELECT_ALL
    rate: float | None = None
    corrupter: Corrupter | None = None
    teachers: int = 0
    paper_protocol: bool = False
    backend: str = "auto"


def run_request(
    request: Request, output_directory: Path, *, overwrite: bool = False
) -> dict[str, Any]:
    """Run `request`, write the report into `output_directory`, and return its metrics."""
    directory = OutputDirectory(output_directory, "evaluate", overwrite=overwrite)
    with (
        directory.acquire_lock([REPORT_FILE, METRICS_FILE], [request.source]),
        collect_skipped_items() as skip_report,
    ):
        summary, evaluation = _run_evaluation(request)
        summary["left_out"] = skip_report.summarize_items()
        summary["notes"] = list(skip_report.notes)
        with directory.stage_files(last=REPORT_FILE) as staging:
            write_report(summary, evaluation, staging)
    return summary


def _run_evaluation(request: Request) -> tuple[dict[str, Any], Evaluation]:
    reference = request.reference or request.models[0]
    cameras = open_recordings(
        [request.source],
        request.split,
        boxes=True,
        lane_directories=request.lane_directories,
        selection=request.selection,
    )
    models = _load_models(request, reference)
    auxiliary_topics = AuxiliaryTopics(request.gaze_topic, request.depth_topic)
    recordings = auxiliary_topics.select_cameras(cameras, request.topics)
    evaluation = Evaluation(
        models, reference, rate=request.rate, keep_empty_gaze=request.paper_protocol
    )
    extra_scores = _run_extra_passes(request, evaluation, recordings)
    evaluation.score_recordings(recordings)
    for pairing in auxiliary_topics.pairings:
        name = f"{pairing.topic} in {pairing.recording.name}"
        record_skipped_item("gaze without a frame", name, pairing.unpaired_count)
    dataset = recordings[0].dataset or ""
    summary = {
        "source": str(request.source),
        "topics": sorted({recording.topic for recording in recordings if recording.topic}),
        **evaluation.summarize_scores(),
        "trained_on_this": evaluation.leakage.format_warnings(recordings),
        **extra_scores,
        "published": {
            "attention": published.ATTENTION.get(dataset, {}),
            "decisions": published.DECISIONS.get(dataset, {}),
        },
    }
    return summary, evaluation


def _load_models(request: Request, reference: str) -> Mapping[str, Model]:
    models = {}
    for name in dict.fromkeys([*request.models, reference]):
        if name in BASELINES:
            raise RuapError(f"{name} names a baseline; for a bundle's directory, write ./{name}")
        cameras = request.selection.cameras
        models[name] = load_model(name, request.backend, request.depth_model, cameras)
    uses_depth = any(predictor.uses_depth for predictor in get_predictors(models).values())
    if (request.depth_topic or request.depth_model) and not uses_depth:
        raise RuapError("none of these models uses depth; add --model medirl, or omit the depth")
    return models


def _run_extra_passes(
    request: Request, evaluation: Evaluation, recordings: Sequence[Recording]
) -> dict[str, Any]:
    """Return the entries of metrics.json for --corruptions and --teachers."""
    scores = {}
    if request.corrupter:
        selected = recordings
        if not request.split and (request.source / f"{CORRUPTED_SPLIT}.txt").exists():
            selected = open_recordings(
                [request.source], CORRUPTED_SPLIT, selection=request.selection
            )
        scores["robustness"] = evaluation.measure_robustness(selected, request.corrupter)
    if request.teachers:
        from ruap_training.evaluation.teacher_agreement import measure_teacher_agreement

        comparison = evaluation.comparisons[TEACHERS]
        scores["teachers"] = measure_teacher_agreement(
            recordings, evaluation.models, request.cache, request.teachers, comparison
        )
    return scores
