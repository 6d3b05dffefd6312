"""The report's plots, as SVG. Names stay text, so the browser's fonts serve any language."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from ruap_ros.core.labels import ACTIONS
from ruap_ros.core.skip_report import to_printable_text
from ruap_training.evaluation.behavior import Timeline

MAX_TIMELINES = 6
_ACTION_COLORS = ("#2e9e4f", "#d93636", "#2b8fd9", "#9a5bd6")
_TIMELINE_BIN_COUNT = 600


def plot_gaze_scores(models: Mapping[str, Any]) -> bytes:
    """Plot the KLD and CC of each of `models`, with their intervals."""
    figure = Figure(figsize=(9, 1 + 0.35 * len(models)), layout="constrained")
    titles = {"kld": "KLD (lower is better)", "cc": "CC (higher is better)"}
    positions = np.arange(len(models))
    for axes, metric in zip(figure.subplots(1, 2, sharey=True), titles, strict=True):
        intervals = [row["intervals"][metric] or (row[metric],) * 2 for row in models.values()]
        axes.hlines(positions, *np.transpose(intervals))
        axes.plot([row[metric] for row in models.values()], positions, "o")
        axes.set(
            title=titles[metric],
            yticks=positions,
            yticklabels=[_format_label(name) for name in models],
            ylim=(len(models) - 0.5, -0.5),
        )
    return _render_svg(figure)


def plot_corruptions(models: Mapping[str, Any]) -> bytes:
    """Plot the CC of each of `models` under each corruption."""
    figure = Figure(figsize=(9, 3), layout="constrained")
    axes = figure.subplots()
    bar_width = 0.8 / len(models)
    variants = list(next(iter(models.values())))
    for index, (name, scores) in enumerate(models.items()):
        positions = np.arange(len(variants)) - 0.4 + (index + 0.5) * bar_width
        heights = [scores[variant]["cc"] for variant in variants]
        axes.bar(positions, heights, bar_width, label=_format_label(name))
    axes.set(
        ylabel="CC",
        xticks=range(len(variants)),
        xticklabels=[variant.replace("_", "\n", 1).replace("_", " ") for variant in variants],
    )
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return _render_svg(figure)


def plot_timelines(timelines: Sequence[Timeline]) -> bytes:
    """Plot each action as a band, as high as the fraction of each bin's frames that have it."""
    figure = Figure(figsize=(9, 0.3 + 1.5 * len(timelines)), layout="constrained")
    all_axes = figure.subplots(len(timelines), squeeze=False)[:, 0]
    for axes, timeline in zip(all_axes, timelines, strict=True):
        times = np.asarray(timeline.times) - timeline.times[0]
        starts = np.unique(np.linspace(0, len(times) - 1, _TIMELINE_BIN_COUNT).astype(int))
        bin_sizes = np.diff(starts, append=len(times))
        for row, (action, color) in enumerate(zip(ACTIONS, _ACTION_COLORS, strict=True)):
            flags = timeline.get_action_flags(action).astype(float)
            half_heights = 0.4 * np.add.reduceat(flags, starts) / bin_sizes
            axes.fill_between(
                times[starts],
                row - half_heights,
                row + half_heights,
                step="post",
                color=color,
                lw=0,
            )
        axes.set(yticks=range(len(ACTIONS)), yticklabels=ACTIONS, ylim=(3.5, -0.5))
        axes.set_title(_format_label(timeline.name), loc="left", fontsize=9)
    all_axes[-1].set_xlabel("seconds")
    return _render_svg(figure)


def _render_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def _format_label(name: str) -> str:
    """Shorten `name` for an axis, and escape it so that it is not parsed as mathtext."""
    name = "".join(filter(str.isprintable, to_printable_text(name)))
    return (name if len(name) <= 40 else f"...{name[-37:]}").replace("$", r"\$")
