"""The points, trials and scores of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from typing import Any

from warband.tune_configs.sweep import Point, Sweep

EventRecord = dict[str, Any]  # one line of `events.jsonl`


class TrialStatus(StrEnum):
    OPEN = "open"  # waiting or running
    FINISHED = "finished"
    STOPPED = "stopped"  # early, by the scheduler
    FAILED = "failed"


@dataclass(eq=False)
class Trial:
    """One point, trained on one map with one seed.

    Attributes:
        env_id: An entry of `sweep.maps`, or "" if the sweep has none.
        scores: One for each completed stage. None if the evaluation had no finite metric.
        error: The failure message, if `status` is `FAILED`.
        parent_id: Under PBT, the trial from whose checkpoint the next stage starts.
    """

    trial_id: str
    point_index: int
    env_id: str
    seed: int
    scores: list[float | None] = field(default_factory=list)
    status: TrialStatus = TrialStatus.OPEN
    error: str = ""
    parent_id: str | None = None

    @property
    def is_open(self) -> bool:
        return self.status is TrialStatus.OPEN


class SweepState:
    """The progress of a sweep. Only `SweepSearch` modifies it, by applying event records."""

    def __init__(self, sweep: Sweep):
        self.sweep = sweep
        self.plan = sweep.plan
        self.points: list[Point] = []
        self.trials_by_point: list[list[Trial]] = []
        self.trials: dict[str, Trial] = {}
        self.open_trials: dict[str, Trial] = {}  # in the order in which they should start
        self.generation = 0  # under PBT, the last stage after which trials were replaced

    @property
    def has_all_points(self) -> bool:
        return len(self.points) >= self.plan.point_count

    @property
    def is_finished(self) -> bool:
        return self.has_all_points and not self.open_trials

    def get_failed_trials(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.status is TrialStatus.FAILED]

    def to_objective(self, score: float | None) -> float:
        """Return `score` with its sign set so that higher is better. None becomes -inf."""
        if score is None:
            return -inf
        return score if self.plan.mode == "max" else -score

    def add_point(self, point: Point, seeds: Sequence[int]) -> list[Trial]:
        """Append `point`, and return its new trials: one for each map and each of `seeds`."""
        point_index = len(self.points)
        trials = []
        for map_index, env_id in enumerate(self.plan.env_ids):
            prefix = f"point-{point_index}-map-{map_index}" if env_id else f"point-{point_index}"
            trials += [Trial(f"{prefix}-seed-{seed}", point_index, env_id, seed) for seed in seeds]
        self.points.append(point)
        self.trials_by_point.append(trials)
        for trial in trials:
            self.trials[trial.trial_id] = trial
            self.open_trials[trial.trial_id] = trial
        return trials

    def set_status(self, trial: Trial, status: TrialStatus, error: str = "") -> None:
        """Set the status and error of `trial`, and update `open_trials`."""
        trial.status = status
        trial.error = error
        if trial.is_open:
            self.open_trials[trial.trial_id] = trial
        else:
            self.open_trials.pop(trial.trial_id, None)
