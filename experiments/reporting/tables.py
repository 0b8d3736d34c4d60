"""The tables of a report."""

from collections.abc import Iterable
from math import isfinite
from statistics import fmean
from typing import Any

from warband.experiments.reporting.comparison import Comparison, CurvesByAxis, RunGroup
from warband.experiments.reporting.runs import PHASES
from warband.experiments.tables import Table

INTERVAL_COLUMNS = ["95% low", "95% high"]


def build_scores_table(comparison: Comparison) -> Table:
    """Return each group's final score with its interval."""
    rows = [
        [
            group.label,
            *_to_cells(group.score or [None] * 3),
            len(comparison.compute_run_scores(group)),
            round(fmean(run.last_record.get("env_steps", 0) for run in group.scored_runs)),
            _describe_unfinished_runs(group),
        ]
        for group in comparison.groups
    ]
    header = ["group", f"IQM {comparison.metric}", *INTERVAL_COLUMNS, "runs", "steps", "note"]
    return Table(header, rows)


def build_parameters_table(comparison: Comparison) -> Table:
    """Return the scores table with a column for each swept setting."""
    (label_column, *score_columns), rows = build_scores_table(comparison)
    for group, row in zip(comparison.groups, rows, strict=True):
        row[1:1] = map(group.get_setting, comparison.swept_keys)
    return Table([label_column, *comparison.swept_keys, *score_columns], rows)


def build_curves_table(curves: CurvesByAxis, metric: str) -> Table:
    """Return one row for each point of each curve."""
    rows = []
    for axis, by_group in curves.items():
        for group, curve in by_group.items():
            columns = [array.tolist() for array in (curve.x, *curve.estimate, curve.run_counts)]
            rows += [[group.label, axis, *_to_cells(point)] for point in zip(*columns, strict=True)]
    return Table(["group", "axis", "x", f"IQM {metric}", *INTERVAL_COLUMNS, "runs"], rows)


def build_settings_table(comparison: Comparison) -> Table:
    """Return each group's values of the settings that differ between groups."""
    keys = comparison.differing_keys
    rows = [[group.label, *map(group.get_setting, keys)] for group in comparison.groups if keys]
    return Table(["group", *keys], rows)


def build_time_table(comparison: Comparison) -> Table:
    """Return each group's throughput, and each phase's seconds per second of training."""
    phases = [phase for phase in PHASES if any(run.phase_seconds[phase] for run in comparison.runs)]
    rows = []
    for group in comparison.groups:
        runs = [run for run in group.runs if run.last_record.get("train_seconds")]
        if not runs:
            continue
        seconds = sum(run.last_record["train_seconds"] for run in runs)
        throughputs = [
            round(sum(run.last_record[key] for run in runs) / seconds)
            for key in ("env_steps", "agent_steps")
        ]
        fractions = [sum(run.phase_seconds[phase] for run in runs) / seconds for phase in phases]
        rows.append([group.label, seconds / len(runs), *throughputs, *fractions])
    return Table(["group", "seconds a run", "world steps/s", "agent steps/s", *phases], rows)


def build_ratings_table(comparison: Comparison) -> Table:
    """Return each player's latest rating, averaged over each group's runs."""
    columns = ["rating", "uncertainty", "return", "lifetime"]
    return Table(["group", "player", *columns], _average_entries(comparison, "ratings", columns))


def build_tasks_table(comparison: Comparison) -> Table:
    """Return each task's latest statistics, averaged over each group's runs."""
    columns = ["completion_rate", "progress", "attempts"]
    return Table(["group", "task", *columns], _average_entries(comparison, "tasks", columns))


def build_runs_table(comparison: Comparison) -> Table:
    """Return each run's score and state."""
    rows = [
        [
            run.location,
            group.label,
            str(run.settings.get("seed")),
            comparison.compute_score(run),
            run.last_record.get("env_steps", 0),
            run.last_record.get("train_seconds"),
            "finished" if run.is_finished else "unfinished",
        ]
        for group in comparison.groups
        for run in group.runs
    ]
    return Table(["run", "group", "seed", comparison.metric, "steps", "seconds", "state"], rows)


def _average_entries(comparison: Comparison, attribute: str, columns: list[str]) -> list[list[Any]]:
    """Return a row of means over runs for each group and each name in its runs' `attribute`."""
    rows = []
    for group in comparison.groups:
        entries_by_name: dict[str, list[dict[str, Any]]] = {}
        for run in group.scored_runs:
            for name, entry in getattr(run, attribute).items():
                entries_by_name.setdefault(name, []).append(entry)
        for name, entries in entries_by_name.items():
            row: list[Any] = [group.label, name]
            for column in columns:
                values = [entry[column] for entry in entries if entry.get(column) is not None]
                row.append(fmean(values) if values else None)
            rows.append(row)
    return rows


def _describe_unfinished_runs(group: RunGroup) -> str:
    if not group.has_finished_run:
        return "unfinished"
    excluded_count = len(group.runs) - len(group.scored_runs)
    return f"{excluded_count} unfinished left out" if excluded_count else ""


def _to_cells(numbers: Iterable[float | None]) -> list[float | None]:
    return [number if number is not None and isfinite(number) else None for number in numbers]
