"""The content of a report: a section for each environment, made of panels."""

import re
import warnings
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import matplotlib

from warband.envs.registry import format_env_label
from warband.experiments.reporting import figures, tables
from warband.experiments.reporting.comparison import FINAL_STEP_FRACTION, Comparison, CurvesByAxis
from warband.experiments.reporting.runs import PHASES, RunData
from warband.experiments.reporting.statistics import compute_curve
from warband.experiments.tables import Table

# For each series attribute of `RunData`: the panel's title, and the fewest points worth plotting.
CURVE_PANELS = {"training": ("Learning curves", 1), "evaluation": ("Evaluations", 2)}


class Panel(NamedTuple):
    """A titled table, figure or both."""

    file_stem: str  # of its CSV and SVG files
    title: str
    caption: str
    table: Table  # the content of its CSV file
    svg: str = ""
    page_table: Table | None = None  # the table on the page, if any


def build_sections(runs: list[RunData], metric: str | None) -> dict[str, list[Panel]]:
    """Return the non-empty panels of each environment in `runs`, by the environment's label."""
    runs_by_env: dict[str, list[RunData]] = {}
    for run in runs:
        runs_by_env.setdefault(str(run.settings["env.id"]), []).append(run)

    sections = {}
    # The browser renders the text, so warnings about glyphs that Matplotlib lacks do not apply.
    with matplotlib.rc_context(figures.STYLE), warnings.catch_warnings(action="ignore"):
        for number, (env_id, env_runs) in enumerate(runs_by_env.items(), 1):
            slug = re.sub(r"[^A-Za-z0-9_]+", "-", env_id)[:60]
            prefix = f"{number}-{slug}-" if len(runs_by_env) > 1 else ""
            sections[format_env_label(env_id)] = [
                panel._replace(file_stem=prefix + panel.file_stem)
                for panel in _generate_panels(Comparison(env_runs, metric))
                if panel.table.rows
            ]
    return sections


def _generate_panels(comparison: Comparison) -> Iterator[Panel]:
    yield from _generate_curve_panels(comparison)
    yield from _generate_score_panels(comparison)

    settings = tables.build_settings_table(comparison)
    is_wide = len(settings.rows) < len(settings.header) - 1
    page_table = settings.transpose("setting") if is_wide else settings
    yield Panel("settings", "Settings that differ", "", settings, page_table=page_table)

    times = tables.build_time_table(comparison)
    if times.rows:
        caption = "At lag 1 sampling and learning overlap, so the phases can sum to more than 1."
        svg = figures.plot_time_per_phase(times, PHASES)
        yield Panel("time", "Time per phase", caption, times, svg, times)

    prefix = "Means over a group's runs of each run's latest"
    for name, caption, table in (
        ("ratings", f"{prefix} rating.", tables.build_ratings_table(comparison)),
        ("tasks", f"{prefix} evaluation, or else update.", tables.build_tasks_table(comparison)),
        ("runs", "", tables.build_runs_table(comparison)),
    ):
        yield Panel(name, name.capitalize(), caption, table, page_table=table)


def _generate_curve_panels(comparison: Comparison) -> Iterator[Panel]:
    for source, (title, min_point_count) in CURVE_PANELS.items():
        curves = _compute_curves(comparison, source)
        point_counts = [len(curve.x) for by_group in curves.values() for curve in by_group.values()]
        if max(point_counts, default=0) < min_point_count:
            continue
        caption = (
            f"Episodes in {source}. Lines are interquartile means over a group's runs, and bands"
            " are 95% bootstrap intervals."
        )
        table = tables.build_curves_table(curves, comparison.metric)
        svg = figures.plot_curves(comparison, curves)
        yield Panel(f"{source}-curves", title, caption, table, svg)


def _generate_score_panels(comparison: Comparison) -> Iterator[Panel]:
    has_scores = comparison.groups[0].score is not None
    basis = "its last evaluation"
    if not comparison.uses_evaluations:
        basis = f"the mean of its training episodes in its last {FINAL_STEP_FRACTION:.0%} of steps"
    caption = (
        f"A run's score, shown as a dot, is {basis}. The interquartile mean (IQM) has a 95%"
        " bootstrap interval, which is too narrow with fewer than about five runs."
    )
    table = tables.build_scores_table(comparison)
    svg = figures.plot_scores(comparison) if has_scores else ""
    yield Panel("scores", "Final scores", caption, table, svg, table)

    if comparison.swept_keys and has_scores:
        caption = "A hollow point is unfinished, or was stopped early."
        table = tables.build_parameters_table(comparison)
        svg = figures.plot_scores_by_parameter(comparison)
        yield Panel("parameters", "Score by parameter", caption, table, svg)


def _compute_curves(comparison: Comparison, source: str) -> CurvesByAxis:
    """Return the curve of each group that has the metric in `source`, a key of `CURVE_PANELS`."""
    curves: CurvesByAxis = {"world steps": {}, "training seconds": {}}
    for group in comparison.groups:
        run_series = [
            (run, series)
            for run in group.runs
            if (series := getattr(run, source).get(comparison.metric))
        ]
        if not run_series:
            continue
        # The axes are in the order of the first two fields of `Series`.
        for axis_index, by_group in enumerate(curves.values()):
            # Beyond the end of the first finished run, the curve would show only slower runs.
            ends = [series[axis_index][-1] for run, series in run_series if run.is_finished]
            points = [(series[axis_index], series.values) for _, series in run_series]
            by_group[group] = compute_curve(points, max_x=min(ends, default=inf))
    return curves
