"""The training loop of a run and of a sweep's trial. It yields events and writes nothing."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from warband.distributed import WarbandConfig, WarbandPPO
from warband.distributed.loggers.prometheus import PrometheusLogger
from warband.experiments.checkpoint_scheduler import CheckpointScheduler
from warband.experiments.events import RunStartInfo, TrainingEvent, UpdateCompleted
from warband.tune_configs import Settings


def create_algorithm_config(settings: Settings) -> WarbandConfig:
    """Return the config for an algorithm whose events go to a `RunLogger`, which handles W&B."""
    config = WarbandConfig.from_settings(settings)
    config.logger_classes = [PrometheusLogger]
    return config


class TrainingLoop:
    """Trains an algorithm, and yields its metrics and the checkpoints that are due.

    Attributes:
        start_info: The algorithm's state when the loop was created.
        last_update: The latest update that the loop has yielded.
        is_stopped: Whether `should_stop` has returned true.
    """

    def __init__(
        self,
        algorithm: WarbandPPO,
        best_records: list[dict[str, Any]],
        should_stop: Callable[[], bool],
    ):
        """Create a loop that continues from the current state of `algorithm`.

        Args:
            algorithm: A new or restored algorithm.
            best_records: From `RunDirectory.read_best_records`.
            should_stop: Called after each update. If it returns true, the loop yields a
                checkpoint and ends.
        """
        self._algorithm = algorithm
        self._scheduler = CheckpointScheduler(algorithm, best_records)
        self._should_stop = should_stop
        counters = replace(algorithm.counters)
        self.start_info = RunStartInfo(
            algorithm.settings, algorithm.device, algorithm.rules_version, counters
        )
        self.last_update: UpdateCompleted | None = None
        self.is_stopped = False

    def generate_events(
        self, target_progress: float = 1.0, evaluate_at_target: bool = False
    ) -> Iterator[TrainingEvent]:
        """Train until `target_progress` or a stop request, and yield a checkpoint at either.

        Args:
            target_progress: The fraction of the `stop` limit to train to.
            evaluate_at_target: Whether the metrics of the update that reaches the target must
                include an evaluation.
        """
        algorithm = self._algorithm
        while algorithm.progress < target_progress and not self.is_stopped:
            algorithm.train()
            metrics = algorithm.last_metrics
            is_at_target = algorithm.progress >= target_progress
            if is_at_target and evaluate_at_target and "evaluation" not in metrics:
                metrics["evaluation"] = algorithm.evaluate()
            self.last_update = UpdateCompleted(metrics, algorithm.last_clip, algorithm.progress)
            yield self.last_update
            self.is_stopped = self._should_stop()
            is_last = is_at_target or self.is_stopped
            if request := self._scheduler.create_checkpoint_if_due(metrics, force=is_last):
                yield request

    def generate_failure_events(self) -> Iterator[TrainingEvent]:
        """Yield the metrics and a checkpoint of the last completed update, after an exception.

        The exception may come from `generate_events` or from its consumer, so these events may
        repeat earlier ones. `RunLogger` ignores such duplicates.
        """
        algorithm = self._algorithm
        # An update whose evaluation failed is complete, but has not been yielded.
        has_trained = algorithm.counters.updates > self.start_info.counters.updates
        if has_trained and "updates" in algorithm.last_metrics:
            yield UpdateCompleted(algorithm.last_metrics, None, algorithm.progress)
        yield self._scheduler.create_failure_checkpoint()
