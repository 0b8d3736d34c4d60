"""Groups the runs of one environment by their settings, and scores each group."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from warband.experiments.reporting.runs import DEFAULT_METRICS, RunData
from warband.experiments.reporting.statistics import Curve, Estimate, bootstrap_iqm

# Runs that differ only in these keys and sections are seeds of one experiment.
IGNORED_KEYS = ("seed", "name", "address", "dashboard", "wandb", "checkpoint")
# Without evaluations, a run's score is its mean over this last fraction of its steps.
FINAL_STEP_FRACTION = 0.05
MAX_LABEL_LENGTH = 60


@dataclass(eq=False)
class RunGroup:
    """The seeds of one experiment, or of one point of a sweep."""

    runs: list[RunData]
    label: str = ""
    score: Estimate | None = None

    @property
    def has_finished_run(self) -> bool:
        return any(run.is_finished for run in self.runs)

    @property
    def scored_runs(self) -> list[RunData]:
        """The finished runs if there are any, since unfinished ones would lower the score."""
        return [run for run in self.runs if run.is_finished] or self.runs

    def get_setting(self, key: str) -> Any:
        """Return the value of the setting `key` as a table cell: a number or a string."""
        value = self.runs[0].settings.get(key, "")
        return value if type(value) in (int, float, str) else json.dumps(value, ensure_ascii=False)


CurvesByAxis = dict[str, dict[RunGroup, Curve]]  # by the label of the x axis


class Comparison:
    """The labelled and scored groups of `runs`, which share an environment.

    Attributes:
        metric: The requested metric, or else a sweep's own, or else one of `DEFAULT_METRICS`.
        groups: Best first. Those without a finished run, and then those without a score, are last.
        swept_keys: The settings that the runs' sweeps vary.
        differing_keys: The settings that differ between groups.
        uses_evaluations: Whether scores come from evaluations instead of training episodes.
    """

    def __init__(self, runs: list[RunData], metric: str | None):
        self.runs = runs
        sweeps = [run.sweep for run in runs if run.sweep]
        self.metric = metric or (sweeps[0].metric if sweeps else _select_default_metric(runs))
        self._is_minimized = any(
            sweep.is_minimized and sweep.metric == self.metric for sweep in sweeps
        )
        self.swept_keys = list(dict.fromkeys(key for sweep in sweeps for key in sweep.swept_keys))
        self.uses_evaluations = any(self.metric in run.evaluation for run in runs) and all(
            self.metric in run.evaluation for run in runs if run.is_finished
        )

        self.groups = _group_runs(runs)
        keys = dict.fromkeys(key for run in runs for key in _get_compared_settings(run))
        self.differing_keys = _find_differing_keys(self.groups, keys)
        self._assign_labels()
        for group in self.groups:
            if scores := self.compute_run_scores(group):
                group.score = Estimate(*map(float, bootstrap_iqm(np.array(scores))))
        self.groups.sort(key=self._get_sort_key)

    def compute_score(self, run: RunData) -> float | None:
        """Return the final score of `run`, or None if it has not reported the metric."""
        series = (run.evaluation if self.uses_evaluations else run.training).get(self.metric)
        if series is None:
            return None
        first_step = series.steps[-1] * (1 if self.uses_evaluations else 1 - FINAL_STEP_FRACTION)
        return float(series.values[series.steps >= first_step].mean())

    def compute_run_scores(self, group: RunGroup) -> list[float]:
        """Return the scores from which the score of `group` is estimated."""
        return [score for score in map(self.compute_score, group.scored_runs) if score is not None]

    def _get_sort_key(self, group: RunGroup) -> tuple[float, ...]:
        sign = 1 if self._is_minimized else -1
        return (not group.has_finished_run, sign * group.score.iqm) if group.score else (inf,)

    def _assign_labels(self) -> None:
        """Label each group by name, and add its differing settings or location to be unique."""
        sweep_count = len({run.sweep.directory for run in self.runs if run.sweep})
        groups_by_name: dict[str, list[RunGroup]] = {}
        for group in self.groups:
            run = group.runs[0]
            if not run.sweep:
                name = str(run.settings.get("name") or "run")
            elif sweep_count > 1:
                name = f"{run.sweep.directory.name} {run.point_label}"
            else:
                name = run.point_label
            groups_by_name.setdefault(name, []).append(group)

        for name, groups in groups_by_name.items():
            differing_keys = _find_differing_keys(groups, self.differing_keys)
            for group in groups:
                run = group.runs[0]
                keys = run.sweep.swept_keys if run.sweep else differing_keys
                assignments = [f"{key}={_format_value(group.get_setting(key))}" for key in keys]
                group.label = " ".join([name, *assignments])
                if len(group.label) > MAX_LABEL_LENGTH:
                    group.label = name if run.sweep or len(groups) == 1 else run.location

        label_counts = Counter(group.label for group in self.groups)
        for group in self.groups:
            if label_counts[group.label] > 1:
                group.label += f" ({group.runs[0].location})"


def _group_runs(runs: list[RunData]) -> list[RunGroup]:
    runs_by_key: dict[Any, list[RunData]] = {}
    for run in runs:
        key: Any
        if run.sweep:
            key = (run.sweep.directory, run.point_label)
        else:
            key = json.dumps(_get_compared_settings(run), sort_keys=True, default=str)
        runs_by_key.setdefault(key, []).append(run)
    return [RunGroup(group_runs) for group_runs in runs_by_key.values()]


def _get_compared_settings(run: RunData) -> dict[str, Any]:
    return {
        key: value
        for key, value in run.settings.items()
        if key.partition(".")[0] not in IGNORED_KEYS
    }


def _find_differing_keys(groups: list[RunGroup], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if len({group.get_setting(key) for group in groups}) > 1]


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _select_default_metric(runs: list[RunData]) -> str:
    """Return the first of `DEFAULT_METRICS` that every run reports and that is not constant."""
    started_runs = [run for run in runs if run.training]
    for metric in DEFAULT_METRICS:
        values = [run.training[metric].values for run in started_runs if metric in run.training]
        if values and len(values) == len(started_runs) and np.ptp(np.concatenate(values)):
            return metric
    return "return"
