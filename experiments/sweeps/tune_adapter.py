"""Runs a `SweepController` as a Tune experiment.

Tune only places the trials and reuses their actors. Its own state is discarded, because the
sweep's directory has everything that a resume needs.
"""

import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from warband.distributed import ray_compat
from warband.experiments.events import UpdateCompleted
from warband.experiments.sweeps.controller import SweepController
from warband.experiments.sweeps.trial import StageScore, TrialMessage, TrialWorker

RESULT_INTERVAL_SECONDS = 2
STOP_POLL_INTERVAL_SECONDS = 1
MESSAGES_KEY = "messages"  # the key of a Tune result's `MessageBatch`


def run_tune_experiment(controller: SweepController) -> None:
    """Run trials on the connected Ray until `controller` has no more, and then close it."""
    stop_key = f"warband-sweep-{secrets.token_hex(8)}"
    searcher = SearcherAdapter(controller, stop_key)
    with tempfile.TemporaryDirectory() as storage_path, ray_compat.embed_tune():
        try:
            tune.run(
                SweepTrial,
                name="sweep",
                storage_path=storage_path,
                search_alg=searcher,
                scheduler=SchedulerAdapter(controller),
                callbacks=[PollingCallback(controller, stop_key)],
                num_samples=-1,
                max_concurrent_trials=controller.resource_plan.concurrency,
                reuse_actors=True,
                raise_on_failed_trial=False,
                trial_name_creator=lambda trial: trial.config["trial_id"],
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )
        except tune.TuneError as error:  # it wraps any exception raised while handling a result
            raise error.__context__ or error from None
        finally:
            controller.close()
            searcher.delete_pending_jobs()
            ray_compat.pop_value(stop_key)


@dataclass
class MessageBatch:
    """Wraps a trial's messages, so that Tune does not copy or flatten them."""

    messages: list[TrialMessage]
    is_last: bool = False  # Tune would not pass a result with `done` to its scheduler


class SweepTrial(ray_compat.KeepWorkingDirectoryMixin, tune.Trainable):
    """Runs a `TrialWorker` in a Tune actor.

    Tune keeps every trial's config in memory, so the job, which may hold checkpoints, is passed
    through Ray's key-value store under `config["job_key"]`. A value under `config["stop_key"]`
    asks the trial to save and end.
    """

    _messages: Iterator[TrialMessage]

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory(config["bundles"])

    def setup(self, config: dict[str, Any]) -> None:
        self._worker = TrialWorker()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._messages = self._run_job(new_config["job_key"], new_config["stop_key"])
        return True

    def step(self) -> dict[str, Any]:
        """Return a batch of messages. It ends at each score, after which the trial may stop."""
        deadline = monotonic() + RESULT_INTERVAL_SECONDS
        batch = []
        for message in self._messages:
            batch.append(message)
            is_due = isinstance(message, UpdateCompleted) and monotonic() > deadline
            if is_due or isinstance(message, StageScore):
                return {MESSAGES_KEY: MessageBatch(batch)}
        return {MESSAGES_KEY: MessageBatch(batch, is_last=True)}

    def cleanup(self) -> None:
        self._worker.close()

    def _run_job(self, job_key: str, stop_key: str) -> Iterator[TrialMessage]:
        next_poll_time = 0.0

        def should_stop() -> bool:
            nonlocal next_poll_time
            if monotonic() < next_poll_time:
                return False
            next_poll_time = monotonic() + STOP_POLL_INTERVAL_SECONDS
            return ray_compat.has_value(stop_key)

        return self._worker.run_job(lambda: ray_compat.pop_value(job_key), should_stop)


class SearcherAdapter(Searcher):
    """Presents the controller's trials to Tune as suggestions."""

    def __init__(self, controller: SweepController, stop_key: str):
        super().__init__()
        self._controller = controller
        self._stop_key = stop_key
        self._sweep_trial_ids: dict[str, str] = {}  # by Tune's id, for the running trials

    def set_search_properties(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        launch = self._controller.open_next_trial()
        if not launch:
            return None if self._controller.running_trials else Searcher.FINISHED
        self._sweep_trial_ids[trial_id] = launch.trial_id
        job_key = self._get_job_key(trial_id)
        ray_compat.put_value(job_key, launch.job)
        return {
            "trial_id": launch.trial_id,
            "job_key": job_key,
            "stop_key": self._stop_key,
            "bundles": launch.bundles,
        }

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if sweep_trial_id := self._sweep_trial_ids.pop(trial_id, None):
            ray_compat.pop_value(self._get_job_key(trial_id))
            self._controller.close_trial(sweep_trial_id, process_died=error)

    def save_to_dir(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: the search state is already in the sweep's directory."""

    def delete_pending_jobs(self) -> None:
        """Delete the jobs that no trial has fetched from Ray's key-value store."""
        for trial_id in self._sweep_trial_ids:
            ray_compat.pop_value(self._get_job_key(trial_id))

    def _get_job_key(self, tune_trial_id: str) -> str:
        return f"{self._stop_key}-{tune_trial_id}"


class SchedulerAdapter(FIFOScheduler):
    """Passes each Tune result to the controller, and stops the trial when the controller says."""

    def __init__(self, controller: SweepController):
        super().__init__()
        self._controller = controller
        self._should_reserve_actors = controller.search.scheduler.is_synchronous

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        if self._should_reserve_actors:
            # Otherwise Tune terminates idle actors while a generation waits for its slowest trial.
            concurrency = self._controller.resource_plan.concurrency
            ray_compat.reserve_idle_actors(tune_controller, trial, concurrency)
            self._should_reserve_actors = False

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        batch = result[MESSAGES_KEY]
        messages = batch.messages
        batch.messages = []  # Tune keeps each trial's last result in memory
        should_continue = self._controller.handle_messages(trial.config["trial_id"], messages)
        return self.CONTINUE if should_continue and not batch.is_last else self.STOP


class PollingCallback(tune.Callback):
    """Polls the controller in Tune's event loop, and forwards a stop request to the trials."""

    def __init__(self, controller: SweepController, stop_key: str):
        self._controller = controller
        self._stop_key = stop_key

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        was_stopping = self._controller.is_stopping
        self._controller.poll()
        if self._controller.is_stopping and not was_stopping:
            ray_compat.put_value(self._stop_key, True)
