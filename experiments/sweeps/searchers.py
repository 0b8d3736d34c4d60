"""Search algorithms, which propose a sweep's next point."""

from abc import ABC, abstractmethod
from importlib.util import find_spec
from math import inf
from random import Random
from statistics import fmean
from typing import Any

from warband.common.errors import ConfigError
from warband.experiments.sweeps.state import SweepState, Trial
from warband.tune_configs.space import ParameterRange
from warband.tune_configs.sweep import Point


class Searcher(ABC):
    """A function of the sweep's state only, so that a resumed sweep proposes the same points."""

    def __init__(self, state: SweepState):
        self.state = state

    @abstractmethod
    def suggest_point(self) -> Point:
        """Return the point that follows `state.points`."""


class RandomSearcher(Searcher):
    """Enumerates the methods and the grid, and samples the other ranges."""

    def suggest_point(self) -> Point:
        return self.state.sweep.sample_point(len(self.state.points))


class OptunaSearcher(Searcher):
    """Optuna's TPE sampler, given the mean objective over seeds of each completed point.

    A point that failed or has no score counts as the worst so far. The study is rebuilt for each
    suggestion, so that it has no state to store.
    """

    def __init__(self, state: SweepState):
        if not find_spec("optuna"):
            raise ConfigError("sweep.search=optuna needs Optuna: run `uv sync --extra optuna`.")
        super().__init__(state)

    def suggest_point(self) -> Point:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        space = self.state.plan.space
        distributions = {key: _to_distribution(values) for key, values in space.items()}
        seed = Random(f"{self.state.plan.seeds[0]} {len(self.state.points)}").getrandbits(32)
        sampler = optuna.samplers.TPESampler(seed=seed)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        for point, objective in self._list_observations():
            params = {key: _to_param(space[key], value) for key, value in point.values.items()}
            study.add_trial(
                optuna.trial.create_trial(
                    params=params, distributions=distributions, value=objective
                )
            )
        params = study.ask(distributions).params
        return Point("", {key: _from_param(values, params[key]) for key, values in space.items()})

    def _list_observations(self) -> list[tuple[Point, float]]:
        """Return each point that has no open trial, with a finite objective."""
        observations = [
            (point, self._compute_mean_objective(trials))
            for point, trials in zip(self.state.points, self.state.trials_by_point, strict=True)
            if not any(trial.is_open for trial in trials)
        ]
        worst = min((objective for _, objective in observations if objective > -inf), default=0.0)
        return [(point, max(objective, worst)) for point, objective in observations]

    def _compute_mean_objective(self, trials: list[Trial]) -> float:
        objectives = [self.state.to_objective(trial.scores[-1]) for trial in trials if trial.scores]
        if not objectives or any(trial.error for trial in trials):
            return -inf
        return fmean(objectives)


def _to_distribution(values: ParameterRange) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if values.categories:
        # Optuna does not accept lists as categories, so it chooses among their indices.
        return CategoricalDistribution(range(len(values.categories)))
    low, high = values.bounds
    if values.integer:
        return IntDistribution(low, high)
    return FloatDistribution(low, high, log=bool(values.log_uniform))


def _to_param(values: ParameterRange, value: Any) -> Any:
    return values.categories.index(value) if values.categories else value


def _from_param(values: ParameterRange, param: Any) -> Any:
    return values.categories[param] if values.categories else values.round_and_clip(param)


# By the value of `sweep.search`.
SEARCHERS: dict[str, type[Searcher]] = {"random": RandomSearcher, "optuna": OptunaSearcher}
