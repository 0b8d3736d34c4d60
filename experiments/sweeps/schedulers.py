"""Trial schedulers, which decide when a trial runs, stops early or is replaced."""

from collections.abc import Sequence
from math import ceil
from random import Random
from typing import Any, ClassVar

from warband.experiments.sweeps.state import EventRecord, SweepState, Trial, TrialStatus

ASHA_REDUCTION_FACTOR = 2  # half the trials pass each rung, and the next rung is twice as far
ASHA_MIN_OBJECTIVE = -1e300  # Tune's percentile computation does not accept infinity
PBT_QUANTILE = 0.25  # the worst quarter of the trials become clones of the best quarter


class FIFOScheduler:
    """Runs every trial to its end, in order. It is also the base class of the other schedulers."""

    # Whether all trials exist from the start and wait for each other after every stage.
    is_synchronous: ClassVar[bool] = False

    def __init__(self, state: SweepState):
        self.state = state

    @property
    def target_stage(self) -> int:
        """The last stage that a trial which starts now may train."""
        return self.state.plan.last_stage

    def get_seeds(self, point_index: int) -> Sequence[int]:
        """Return the seeds of the trials of point `point_index`."""
        return self.state.plan.seeds

    def on_point_added(self, trials: list[Trial]) -> None:
        """Register the `trials` of a new point."""

    def can_run(self, trial: Trial) -> bool:
        """Return whether the open `trial` may start now."""
        return len(trial.scores) < self.target_stage

    def on_intermediate_score(self, trial: Trial) -> bool:
        """Register the latest score of an unfinished `trial`, and return whether it continues."""
        return True

    def get_dependent_trials(self, trial: Trial) -> list[Trial]:
        """Return the trials that are stopped if `trial` does not finish."""
        return []

    def create_generation_record(self) -> EventRecord | None:
        """Return the record that starts the next generation, if one is due."""
        return None


class ASHAScheduler(FIFOScheduler):
    """Asynchronous successive halving on each point's first seed, using Tune's implementation.

    A point's other seeds start only when its first has finished.
    """

    def __init__(self, state: SweepState):
        from ray.tune.schedulers import AsyncHyperBandScheduler

        super().__init__(state)
        # Typed as Any because it gets no controller, and reads only `trial_id` of our trials.
        self._tune_scheduler: Any = AsyncHyperBandScheduler(
            time_attr="stage",
            metric="objective",
            mode="max",
            max_t=state.plan.stages,
            grace_period=1,
            reduction_factor=ASHA_REDUCTION_FACTOR,
        )

    def on_point_added(self, trials: list[Trial]) -> None:
        self._tune_scheduler.on_trial_add(None, trials[0])

    def can_run(self, trial: Trial) -> bool:
        first_trial = self._get_first_trial(trial)
        return trial is first_trial or first_trial.status is TrialStatus.FINISHED

    def on_intermediate_score(self, trial: Trial) -> bool:
        if trial is not self._get_first_trial(trial):
            return True
        objective = max(self.state.to_objective(trial.scores[-1]), ASHA_MIN_OBJECTIVE)
        result = {"stage": len(trial.scores), "objective": objective}
        decision = self._tune_scheduler.on_trial_result(None, trial, result)
        return bool(decision != self._tune_scheduler.STOP)

    def get_dependent_trials(self, trial: Trial) -> list[Trial]:
        first_trial, *other_trials = self.state.trials_by_point[trial.point_index]
        return other_trials if trial is first_trial else []

    def _get_first_trial(self, trial: Trial) -> Trial:
        return self.state.trials_by_point[trial.point_index][0]


class PBTScheduler(FIFOScheduler):
    """Synchronous population-based training with truncation selection (Jaderberg et al., 2017).

    Tune's PBT is not used because it clones from Tune's checkpoints, which need a shared disk.
    """

    is_synchronous = True

    @property
    def target_stage(self) -> int:
        return self.state.generation + 1

    def get_seeds(self, point_index: int) -> Sequence[int]:
        # With equal seeds, a clone would sample the same rollouts as its parent.
        return [seed + point_index for seed in self.state.plan.seeds]

    def create_generation_record(self) -> EventRecord | None:
        state = self.state
        trials = state.open_trials.values()
        if not trials or any(map(self.can_run, trials)):
            return None

        ranked = sorted(trials, key=self._get_objective, reverse=True)
        replaced_count = min(ceil(len(ranked) * PBT_QUANTILE), len(ranked) // 2)
        rng = Random(f"{state.plan.seeds[0]} generation {state.generation}")
        clones = {}
        for trial in ranked[len(ranked) - replaced_count :]:
            parent = rng.choice(ranked[:replaced_count])
            if self._get_objective(parent) > self._get_objective(trial):
                parent_values = state.points[parent.point_index].values
                values = {
                    key: parameter_range.mutate_value(parent_values[key], rng)
                    for key, parameter_range in state.plan.space.items()
                }
                clones[trial.trial_id] = {"parent": parent.trial_id, "values": values}
        return {"generation": state.generation + 1, "clones": clones}

    def _get_objective(self, trial: Trial) -> float:
        return self.state.to_objective(trial.scores[-1])


# By the value of `sweep.scheduler`.
SCHEDULERS: dict[str, type[FIFOScheduler]] = {
    "none": FIFOScheduler,
    "asha": ASHAScheduler,
    "pbt": PBTScheduler,
}
