"""Decides when a run saves a checkpoint, and which checkpoint is the best."""

from math import inf, isfinite
from time import monotonic
from typing import Any

from warband.common.run_paths import CHECKPOINTS_DIRECTORY, format_checkpoint_name
from warband.distributed import WarbandPPO
from warband.experiments.events import CheckpointRequest
from warband.policies.checkpoints.format import Checkpoint


class CheckpointScheduler:
    """It only creates requests, because a sweep's trial may have no access to its directory."""

    def __init__(self, algorithm: WarbandPPO, best_records: list[dict[str, Any]]):
        """Start at the current update of `algorithm`, with the `best_records` of a resumed run."""
        self._algorithm = algorithm
        self._settings = algorithm.settings.checkpoint
        # Training scores are not comparable with evaluation scores, so they never replace one.
        evaluation_metric = f"evaluation.{self._settings.metric}"
        self._uses_evaluation = bool(algorithm.settings.eval.every_steps) or any(
            record["metric"] == evaluation_metric for record in best_records
        )
        self._metric = evaluation_metric if self._uses_evaluation else self._settings.metric
        self._earlier_best = [record for record in best_records if record["metric"] != self._metric]
        self._best = next(
            (record for record in best_records if record["metric"] == self._metric), None
        )
        self._env_steps = algorithm.counters.env_steps
        self._last_save_time = monotonic()

    def create_checkpoint_if_due(
        self, metrics: dict[str, Any], force: bool
    ) -> CheckpointRequest | None:
        """Return a request if `force` is set or a `checkpoint` setting calls for one.

        Call this after every update, with that update's `metrics`.
        """
        settings = self._settings
        previous_steps, self._env_steps = self._env_steps, metrics["env_steps"]

        def has_crossed_multiple(interval: int | None) -> bool:
            return bool(interval and self._env_steps // interval > previous_steps // interval)

        scores = metrics.get("evaluation", {}) if self._uses_evaluation else metrics
        score = scores.get(settings.metric, -inf)
        is_new_best = isfinite(score) and score > (self._best["score"] if self._best else -inf)
        is_snapshot_due = has_crossed_multiple(settings.snapshot_steps)
        seconds_since_save = monotonic() - self._last_save_time
        if not (
            force
            or is_snapshot_due
            or (is_new_best and self._uses_evaluation)
            or has_crossed_multiple(settings.every_steps)
            or (settings.every_updates and metrics["updates"] % settings.every_updates == 0)
            or (settings.every_seconds and seconds_since_save >= settings.every_seconds)
        ):
            return None
        checkpoint = self._algorithm.create_checkpoint()
        self._last_save_time = monotonic()
        if is_new_best:
            path = f"{CHECKPOINTS_DIRECTORY}/{format_checkpoint_name(metrics['updates'])}"
            self._best = {"checkpoint": path, "metric": self._metric, "score": score}
        return self._create_request(checkpoint, is_snapshot_due)

    def create_failure_checkpoint(self) -> CheckpointRequest:
        """Return a request for the last completed update, without calling any actor."""
        checkpoint = self._algorithm.create_checkpoint(include_worlds=False)
        return self._create_request(checkpoint, is_snapshot_due=False)

    def _create_request(self, checkpoint: Checkpoint, is_snapshot_due: bool) -> CheckpointRequest:
        best_records = [*self._earlier_best, self._best] if self._best else self._earlier_best
        finished = self._algorithm.progress >= 1
        return CheckpointRequest(checkpoint, is_snapshot_due, best_records, finished)
