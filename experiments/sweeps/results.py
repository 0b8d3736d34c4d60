"""A sweep's results: its points ranked by mean score over seeds, or a table by map."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from warband.common.files import write_file_atomically
from warband.experiments.sweeps.directory import BEST_CONFIG_FILE, RESULTS_STEM, SweepDirectory
from warband.experiments.sweeps.state import SweepState, Trial, TrialStatus
from warband.experiments.tables import Table
from warband.tune_configs.loader import dump_settings
from warband.tune_configs.schema import Settings


@dataclass(frozen=True)
class RankedPoint:
    """A point that has a final score on every seed.

    Attributes:
        index: The `N` of its `point-N-seed-S` trial directories.
        method: Its key in `sweep.methods`, or "" if the sweep has none.
        values: Its values for the keys of `sweep.space`.
        mean_score: The mean of `sweep.metric` over its seeds.
        trial_directories: One run directory for each seed.
    """

    index: int
    method: str
    values: dict[str, Any]
    mean_score: float
    trial_directories: tuple[Path, ...]


@dataclass(frozen=True)
class SweepResult:
    """The outcome of `run_sweep` or `resume_sweep`.

    Attributes:
        directory: The sweep's directory.
        metric: The value of `sweep.metric`.
        maps: The value of `sweep.maps`. A sweep over maps has no ranking.
        table: The content of `results.md`.
        ranking: The ranked points, best first.
        best_settings: The content of `best.yaml`, or None if no point is ranked.
        has_scores: Whether any point is ranked or, with `maps`, any trial has a final score.
        is_finished: False if a stop request or `sweep.seconds` has left trials to run.
        failed_trials: The error message of each failed trial, by trial id.
    """

    directory: Path
    metric: str
    maps: tuple[str, ...]
    table: Table
    ranking: list[RankedPoint]
    best_settings: Settings | None
    has_scores: bool
    is_finished: bool
    failed_trials: dict[str, str]


def write_results(state: SweepState, directory: SweepDirectory) -> SweepResult:
    """Write the result tables and, if a point is ranked, `best.yaml` to `directory`."""
    plan = state.plan
    if plan.maps:
        table, csv_table = build_map_tables(state)
        mean_scores = {}
        has_scores = any(map(_get_final_scores, state.trials_by_point))
    else:
        table = csv_table = build_ranking_table(state)
        mean_scores = rank_points(state)
        has_scores = bool(mean_scores)
    contents = {"md": table.to_markdown(), "tex": table.to_latex(), "csv": csv_table.to_csv()}
    for suffix, content in contents.items():
        write_file_atomically(directory.path / f"{RESULTS_STEM}.{suffix}", content)

    ranking = []
    for index, mean_score in mean_scores.items():
        point = state.points[index]
        trials = state.trials_by_point[index]
        paths = tuple(directory.get_trial_path(trial.trial_id) for trial in trials)
        ranking.append(RankedPoint(index, point.method, point.values, mean_score, paths))
    best_settings = None
    if ranking:
        settings = state.sweep.build_settings(state.points[ranking[0].index])
        best_settings = settings.model_copy(update={"address": None})
        write_file_atomically(directory.path / BEST_CONFIG_FILE, dump_settings(best_settings))
    return SweepResult(
        directory=directory.path,
        metric=plan.metric,
        maps=plan.maps,
        table=table,
        ranking=ranking,
        best_settings=best_settings,
        has_scores=has_scores,
        is_finished=state.is_finished,
        failed_trials={trial.trial_id: trial.error for trial in state.get_failed_trials()},
    )


def rank_points(state: SweepState) -> dict[int, float]:
    """Map the index of each point with a final score on every seed to its mean, best first."""
    mean_scores = {
        index: fmean(scores)
        for index, trials in enumerate(state.trials_by_point)
        if len(scores := _get_final_scores(trials)) == len(trials)
    }
    return dict(sorted(mean_scores.items(), key=lambda item: -state.to_objective(item[1])))


def build_ranking_table(state: SweepState) -> Table:
    """Return one row per point: the ranked points, then the others by stage reached and score."""
    plan = state.plan
    ranks = {index: rank for rank, index in enumerate(rank_points(state), 1)}

    def get_sort_key(index: int) -> tuple[int, float]:
        scores = state.trials_by_point[index][0].scores
        return -len(scores), -state.to_objective(scores[-1] if scores else None)

    unranked = [index for index in range(len(state.points)) if index not in ranks]
    rows = []
    for index in [*ranks, *sorted(unranked, key=get_sort_key)]:
        point = state.points[index]
        trials = state.trials_by_point[index]
        latest_scores = [score for score in trials[0].scores[-1:] if score is not None]
        scores = _get_final_scores(trials) or latest_scores
        rows.append(
            [
                ranks.get(index),
                index,
                *([point.method] if plan.methods else []),
                *(_to_cell(point.values[key]) for key in plan.space),
                fmean(scores) if scores else None,
                stdev(scores) if len(scores) > 1 else None,
                len(scores),
                "" if index in ranks else _describe_unranked_point(trials, plan.last_stage),
            ]
        )
    varied_keys = ["method", *plan.space] if plan.methods else list(plan.space)
    return Table(
        ["rank", "point", *varied_keys, f"mean {plan.metric}", "sd", "seeds", "note"], rows
    )


def build_map_tables(state: SweepState) -> tuple[Table, Table]:
    """Return the median and quartiles over seeds of each map and point.

    Returns:
        The wide form, with a row per map and a column per point, and the long form, with a row
        per map and point.
    """
    plan = state.plan
    labels = []
    for point in state.points:
        assignments = [f"{key}={_to_cell(value)}" for key, value in point.values.items()]
        labels.append(" ".join(filter(None, [point.method, *assignments])) or plan.metric)

    wide_rows = []
    long_rows = []
    for env_id in plan.maps:
        cells = []
        for label, trials in zip(labels, state.trials_by_point, strict=True):
            scores = _get_final_scores([trial for trial in trials if trial.env_id == env_id])
            quartiles = np.percentile(scores, [50, 25, 75]).tolist() if scores else [None] * 3
            long_rows.append([env_id, label, *quartiles, len(scores)])
            cell = "{:.4g} ({:.4g} to {:.4g})".format(*quartiles) if scores else "none"
            if len(scores) < len(plan.seeds):
                cell += f", {len(scores)} of {len(plan.seeds)} seeds"
            cells.append(cell)
        wide_rows.append([env_id, *cells])
    header = ["map", "method", f"median {plan.metric}", "lower quartile", "upper quartile", "seeds"]
    return Table(["map", *labels], wide_rows), Table(header, long_rows)


def _get_final_scores(trials: list[Trial]) -> list[float]:
    scores = [trial.scores[-1] for trial in trials if trial.status is TrialStatus.FINISHED]
    return [score for score in scores if score is not None]


def _describe_unranked_point(trials: list[Trial], last_stage: int) -> str:
    if failed := next((trial for trial in trials if trial.error), None):
        return f"seed {failed.seed} failed: {failed.error.strip().splitlines()[-1]}"
    if trials[0].status is TrialStatus.STOPPED:
        return f"stopped at stage {len(trials[0].scores)} of {last_stage}"
    return "unfinished" if any(trial.is_open for trial in trials) else "no metric"


def _to_cell(value: Any) -> Any:
    return value if type(value) in (int, float, str) else json.dumps(value)
