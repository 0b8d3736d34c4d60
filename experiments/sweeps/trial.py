"""The worker side of a trial. It sends its output to the driver, so nodes need no shared disk."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import isfinite
from typing import Any

from ray.tune.utils import flatten_dict

from warband.common.errors import ConfigError, TrainingError
from warband.distributed import WarbandPPO
from warband.experiments.events import TrainingEvent
from warband.experiments.training_loop import TrainingLoop, create_algorithm_config
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.population.assignment import FrozenPolicies
from warband.tune_configs import Settings

PROGRESS_TOLERANCE = 1e-9  # so that a rounding error does not add an update to a stage


@dataclass(frozen=True)
class TrialJob:
    """Everything that a worker needs to train some stages of one trial.

    Attributes:
        frozen_policies: The checkpoints that `settings.population` names.
        checkpoint: The state to resume from, if any.
        initial_checkpoint: Otherwise, the checkpoint that `settings.init_from` names, if any.
        best_records: From `RunDirectory.read_best_records`.
        metric: The dotted key of the evaluation result that is the score.
        stages: The stages to train and score. Stage `last_stage` ends at the stop limit.
    """

    settings: Settings
    frozen_policies: FrozenPolicies
    checkpoint: Checkpoint | None
    initial_checkpoint: Checkpoint | None
    best_records: list[dict[str, Any]]
    metric: str
    stages: range
    last_stage: int


@dataclass(frozen=True)
class StageScore:
    """The score of the trial's next stage. None if the evaluation had no finite metric."""

    value: float | None


@dataclass(frozen=True)
class TrialError:
    """The message or the traceback of the exception that ended the trial."""

    message: str


TrialMessage = TrainingEvent | StageScore | TrialError


class TrialWorker:
    """Runs jobs one after another, and reuses the algorithm and its actors between them."""

    def __init__(self) -> None:
        self._algorithm: WarbandPPO | None = None

    def run_job(
        self, fetch_job: Callable[[], Any], should_stop: Callable[[], bool]
    ) -> Iterator[TrialMessage]:
        """Train the stages of a job, and yield what the driver should record.

        An exception is yielded as a `TrialError`, after a checkpoint of the last complete update.

        Args:
            fetch_job: Returns the `TrialJob`. Unpickling it can fail, which is then reported too.
            should_stop: Polled after each update. If it returns true, the job saves and ends.
        """
        loop = None
        try:
            job: TrialJob = fetch_job()
            algorithm = self._prepare_algorithm(job)
            loop = TrainingLoop(algorithm, job.best_records, should_stop)
            yield loop.start_info
            yield from _train_stages(algorithm, loop, job)
        except Exception as error:
            if loop:
                yield from loop.generate_failure_events()
            if isinstance(error, ConfigError | TrainingError):
                yield TrialError(str(getattr(error, "cause", error)))  # Ray wraps an actor's error
            else:
                yield TrialError(traceback.format_exc())
            self.close()

    def close(self) -> None:
        """Stop the algorithm and its actors. The next job creates new ones."""
        algorithm = self._algorithm
        self._algorithm = None
        if algorithm:
            algorithm.stop()

    def _prepare_algorithm(self, job: TrialJob) -> WarbandPPO:
        config = create_algorithm_config(job.settings.model_copy(update={"init_from": None}))
        if self._algorithm:
            self._algorithm.reset_config(config, job.frozen_policies)
        else:
            self._algorithm = WarbandPPO(config, job.frozen_policies)
        algorithm = self._algorithm
        if job.checkpoint:
            algorithm.set_state(job.checkpoint.to_state())
        elif job.initial_checkpoint:
            algorithm.set_weights(algorithm.extract_weights(job.initial_checkpoint))
        return algorithm


def _train_stages(
    algorithm: WarbandPPO, loop: TrainingLoop, job: TrialJob
) -> Iterator[TrialMessage]:
    for stage in job.stages:
        target_progress = stage / job.last_stage - PROGRESS_TOLERANCE
        previous_update = loop.last_update
        yield from loop.generate_events(target_progress, evaluate_at_target=True)
        if algorithm.progress < target_progress:  # it was asked to stop
            return
        if loop.last_update and loop.last_update is not previous_update:
            evaluation = loop.last_update.metrics["evaluation"]
        else:  # the checkpoint, or the previous stage's last update, had reached the target
            evaluation = algorithm.evaluate()
        score = flatten_numeric_results(evaluation).get(job.metric)
        yield StageScore(score if score is not None and isfinite(score) else None)


def flatten_numeric_results(evaluation: dict[str, Any]) -> dict[str, float]:
    """Return the numbers in `evaluation` by dotted key, such as `tasks.eat.completion_rate`."""
    flat = flatten_dict(evaluation, delimiter=".")
    return {key: value for key, value in flat.items() if isinstance(value, int | float)}
