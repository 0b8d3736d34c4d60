"""Selects a sweep's next trial, and records every change to its state."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from warband.experiments.sweeps.schedulers import SCHEDULERS
from warband.experiments.sweeps.searchers import SEARCHERS
from warband.experiments.sweeps.state import EventRecord, SweepState, Trial, TrialStatus
from warband.tune_configs.sweep import Point, Sweep


class SweepSearch:
    """Combines a sweep's state, searcher and scheduler.

    The state changes only by applying event records, so replaying the stored records resumes a
    sweep. The records have these keys:

    - `point`, `method`, `values`: a new point.
    - `trial`, `stage`, `score`, `seconds`: the score of a trial's next stage.
    - `trial`, `error`: a failure.
    - `trial`, `retry`: a failed trial is open again.
    - `generation`, `clones`: the trials that PBT replaces, each with its `parent` and `values`.
    - `seconds` alone: the sweep's elapsed time.

    Args:
        sweep: The sweep to run.
        stored_records: The records of earlier invocations, in order.
        store_record: Called with each new record, before it is applied.
    """

    def __init__(
        self,
        sweep: Sweep,
        stored_records: Iterable[EventRecord],
        store_record: Callable[[EventRecord], None],
    ):
        self.state = SweepState(sweep)
        self.scheduler = SCHEDULERS[sweep.plan.scheduler](self.state)
        self._searcher = SEARCHERS[sweep.plan.search](self.state)
        self._store_record = store_record
        for record in stored_records:
            self._apply_record(record)

    def add_record(self, **record: Any) -> None:
        """Store `record`, and apply it to the state."""
        self._store_record(record)
        self._apply_record(record)

    def select_next_trial(self, running_ids: Collection[str] = ()) -> Trial | None:
        """Return a trial to start, adding points as needed.

        Returns:
            None if the sweep is finished, or if the next trial depends on those in `running_ids`.
        """
        state = self.state
        while self.scheduler.is_synchronous and not state.has_all_points:
            self._add_point()
        if record := self.scheduler.create_generation_record():
            self.add_record(**record)
        while True:
            for trial in state.open_trials.values():
                if trial.trial_id not in running_ids and self.scheduler.can_run(trial):
                    return trial
            if state.has_all_points:
                return None
            self._add_point()

    def retry_failed_trials(self) -> None:
        """Reopen each failed trial, which then continues from its last checkpoint."""
        for trial in self.state.get_failed_trials():
            self.add_record(trial=trial.trial_id, retry=True)

    def _add_point(self) -> None:
        point = self._searcher.suggest_point()
        self.add_record(point=len(self.state.points), method=point.method, values=point.values)

    def _apply_record(self, record: EventRecord) -> None:
        state = self.state
        if "point" in record:
            seeds = self.scheduler.get_seeds(len(state.points))
            trials = state.add_point(Point(record["method"], record["values"]), seeds)
            self.scheduler.on_point_added(trials)
        elif "score" in record:
            self._apply_score(state.trials[record["trial"]], record["score"])
        elif "error" in record:
            self._end_early(state.trials[record["trial"]], TrialStatus.FAILED, record["error"])
        elif "retry" in record:
            self._reopen_trial(state.trials[record["trial"]])
        elif "generation" in record:
            state.generation = record["generation"]
            for trial_id, clone in record["clones"].items():
                trial = state.trials[trial_id]
                trial.parent_id = clone["parent"]
                state.points[trial.point_index] = Point("", clone["values"])

    def _apply_score(self, trial: Trial, score: float | None) -> None:
        trial.scores.append(score)
        trial.parent_id = None
        if len(trial.scores) == self.state.plan.last_stage:
            self.state.set_status(trial, TrialStatus.FINISHED)
        elif not self.scheduler.on_intermediate_score(trial):
            self._end_early(trial, TrialStatus.STOPPED)

    def _end_early(self, trial: Trial, status: TrialStatus, error: str = "") -> None:
        self.state.set_status(trial, status, error)
        for dependent in self.scheduler.get_dependent_trials(trial):
            self.state.set_status(dependent, TrialStatus.STOPPED)

    def _reopen_trial(self, trial: Trial) -> None:
        for reopened in (trial, *self.scheduler.get_dependent_trials(trial)):
            self.state.set_status(reopened, TrialStatus.OPEN)
