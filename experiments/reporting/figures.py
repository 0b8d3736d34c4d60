"""The figures of a report, as SVG strings.

Axes are positioned explicitly, because Matplotlib's layout engines would dominate the run time.
"""

import io
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from warband.experiments.reporting.comparison import (
    MAX_LABEL_LENGTH,
    Comparison,
    CurvesByAxis,
    RunGroup,
)
from warband.experiments.tables import Table

# From Paul Tol's "muted" and "vibrant" palettes, which are colour-blind safe.
COLORS = ("#0077bb", "#ee7733", "#009988", "#cc3311", "#aa4499", "#999933", "#33bbee", "#332288")
GRAY = "#b4bac2"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # write text elements instead of glyph paths
    "svg.hashsalt": "warband",
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
}
# Sizes in inches.
FIGURE_WIDTH = 10
AXES_HEIGHT = 3
LINE_HEIGHT = 0.24
LABEL_MARGIN = 0.75

MAX_ROWS = 20  # in a figure with one row per group
MIN_LOG_SCALE_RATIO = 20  # of the largest to the smallest value


def plot_curves(comparison: Comparison, curves: CurvesByAxis) -> str:
    """Plot the metric against each axis. The best groups get colours and bands; others are grey."""
    colors = _assign_colors(comparison)
    legend_groups = [group for group in next(iter(curves.values())) if group in colors]
    legend_height = LINE_HEIGHT * ceil(len(legend_groups) / 2)
    figure, all_axes = _create_grid_figure(len(curves), 2, bottom_margin=legend_height)
    lines = {}
    for axes, (x_label, by_group) in zip(all_axes, curves.items(), strict=True):
        for group, (x, _, (iqm, low, high)) in reversed(by_group.items()):
            color = colors.get(group, GRAY)
            line_format = "o-" if len(x) == 1 else "-"
            line_width = 1.6 if group in colors else 0.7
            (lines[group],) = axes.plot(x, iqm, line_format, c=color, lw=line_width)
            if group in colors:
                axes.fill_between(x, low, high, color=color, alpha=0.18, lw=0)
        axes.set(xlabel=x_label, xlim=0)
        if x_label != "training seconds":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _label_metric_axis(axes.yaxis, comparison.metric)
    handles = [lines[group] for group in legend_groups]
    labels = [_sanitize_label(group.label) for group in legend_groups]
    figure.legend(handles, labels, loc="lower center", ncols=2)
    return _render_svg(figure)


def plot_scores(comparison: Comparison) -> str:
    """Plot a row for each of the best groups, with its runs' scores, its IQM and its interval."""
    estimates = [(group, group.score) for group in comparison.groups if group.score][:MAX_ROWS]
    colors = _assign_colors(comparison)
    figure, axes = _create_row_figure([group.label for group, _ in estimates])
    for row, (group, (iqm, low, high)) in enumerate(estimates):
        color = colors.get(group, GRAY)
        scores = comparison.compute_run_scores(group)
        axes.plot([low, high], [row, row], c=color, lw=9, alpha=0.3, solid_capstyle="butt")
        axes.plot(scores, [row] * len(scores), "o", c=color, ms=3.5)
        axes.plot(iqm, row, "|", c="#222", ms=13, mew=1.6)
    _label_metric_axis(axes.xaxis, comparison.metric)
    return _render_svg(figure)


def plot_scores_by_parameter(comparison: Comparison) -> str:
    """Plot the groups' scores against each swept setting."""
    groups = [group for group in reversed(comparison.groups) if group.score]
    colors = _assign_colors(comparison)
    figure, all_axes = _create_grid_figure(len(comparison.swept_keys), 3)
    iqm, low, high = np.array([group.score for group in groups]).T
    edge_colors = [colors.get(group, GRAY) for group in groups]
    face_colors = [
        color if group.has_finished_run else "white"
        for color, group in zip(edge_colors, groups, strict=True)
    ]
    for axes, key in zip(all_axes, comparison.swept_keys, strict=True):
        x = [group.get_setting(key) for group in groups]
        if any(isinstance(value, str) for value in x):
            categories = sorted(set(map(str, x)))
            x = [categories.index(str(value)) for value in x]
            labels = [_sanitize_label(name, 48 // len(categories) + 4) for name in categories]
            axes.set_xticks(range(len(categories)), labels)
            axes.set_xlim(-0.5, len(categories) - 0.5)
        elif 0 < MIN_LOG_SCALE_RATIO * min(x) <= max(x):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        axes.vlines(x, low, high, edge_colors, lw=1)
        axes.scatter(x, iqm, 28, face_colors, edgecolors=edge_colors, zorder=3)
        axes.set_xlabel(_sanitize_label(key))
        _label_metric_axis(axes.yaxis, comparison.metric)
    return _render_svg(figure)


def plot_time_per_phase(times: Table, phases: Sequence[str]) -> str:
    """Plot a stacked bar for each row of `times`, from its columns that are among `phases`."""
    rows = times.rows[:MAX_ROWS]
    figure, axes = _create_row_figure([row[0] for row in rows], top_margin=LINE_HEIGHT)
    offsets = np.zeros(len(rows))
    for phase, color in zip(phases, COLORS, strict=False):
        if phase in times.header:
            fractions = [row[times.header.index(phase)] for row in rows]
            axes.barh(range(len(rows)), fractions, 0.7, offsets, color=color, label=phase)
            offsets = offsets + fractions
    axes.axvline(1, c="#222", lw=0.8)
    axes.set_xlabel("seconds per second of training")
    figure.legend(loc="upper right", ncols=len(phases), borderaxespad=0)
    return _render_svg(figure)


def _assign_colors(comparison: Comparison) -> dict[RunGroup, str]:
    return dict(zip(comparison.groups, COLORS, strict=False))


def _create_grid_figure(
    axes_count: int, column_count: int, bottom_margin: float = 0
) -> tuple[Figure, list[Any]]:
    cell_width = FIGURE_WIDTH / column_count
    cell_height = AXES_HEIGHT + LABEL_MARGIN
    height = ceil(axes_count / column_count) * cell_height + bottom_margin
    figure = Figure((FIGURE_WIDTH, height))
    all_axes = []
    for index in range(axes_count):
        row, column = divmod(index, column_count)
        left = column * cell_width + LABEL_MARGIN
        bottom = height - row * cell_height - AXES_HEIGHT - 0.15
        width = cell_width - LABEL_MARGIN - 0.2
        box = (left / FIGURE_WIDTH, bottom / height, width / FIGURE_WIDTH, AXES_HEIGHT / height)
        all_axes.append(figure.add_axes(box))
    return figure, all_axes


def _create_row_figure(labels: list[str], top_margin: float = 0) -> tuple[Figure, Any]:
    labels = [_sanitize_label(label) for label in labels]
    left = (0.3 + 0.075 * max(map(len, labels))) / FIGURE_WIDTH
    axes_height = 1.3 * LINE_HEIGHT * len(labels)
    height = axes_height + 0.6 + top_margin
    figure = Figure((FIGURE_WIDTH, height))
    axes = figure.add_axes((left, 0.5 / height, 0.98 - left, axes_height / height))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(False, axis="y")
    return figure, axes


def _label_metric_axis(axis: Any, metric: str) -> None:
    axis.set_label_text(_sanitize_label(metric.replace("_", " ")))
    if metric.endswith("_rate"):
        axis.set_major_formatter(PercentFormatter(1))


def _sanitize_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Replace control characters, which XML forbids, and keep the end of a long path."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= max_length else f"…{text[1 - max_length :]}"


def _render_svg(figure: Figure) -> str:
    buffer = io.StringIO()
    empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=empty_metadata)
    return "<svg" + buffer.getvalue().partition("<svg")[2]
