"""The driver side of a sweep: prepares each trial's job, and records what the trial sends back."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from time import monotonic
from typing import NamedTuple

from warband.common.errors import CheckpointError, ConfigError, RunDirectoryError
from warband.distributed.cluster.trial_resources import TrialResourcePlan
from warband.experiments.events import CheckpointRequest, RunStartInfo, UpdateCompleted
from warband.experiments.loggers.run_logger import RunLogger
from warband.experiments.run_directory import RunDirectory
from warband.experiments.sweeps.directory import SweepDirectory
from warband.experiments.sweeps.events import (
    SweepCallback,
    SweepProgress,
    TrialFailed,
    TrialRestarted,
    TrialScored,
)
from warband.experiments.sweeps.search import SweepSearch
from warband.experiments.sweeps.state import Trial
from warband.experiments.sweeps.trial import StageScore, TrialError, TrialJob, TrialMessage
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.population.assignment import FrozenPolicies, Population
from warband.tune_configs import Settings

STAGES_DIRECTORY = "stages"  # in a PBT trial's directory: a full checkpoint per stage, for cloning
MAX_PROCESS_DEATHS = 3  # at this count, a trial fails instead of restarting
PROGRESS_INTERVAL_SECONDS = 30


class TrialLaunch(NamedTuple):
    """A trial's job, and the placement group bundles that it needs."""

    trial_id: str
    job: TrialJob
    bundles: list[dict[str, float]]


@dataclass
class RunningTrial:
    trial: Trial
    directory: RunDirectory
    target_stage: int
    resources: ExitStack = field(repr=False)  # holds the directory's lock and the logger
    logger: RunLogger | None = None
    latest_checkpoint: Checkpoint | None = None
    env_steps: int | None = None


class SweepController:
    """Connects a `SweepSearch` to the trials' run directories. It makes no calls to Tune.

    Attributes:
        running_trials: The trials between `open_next_trial` and `close_trial`, by id.
        is_stopping: Whether `stop_event` or `sweep.seconds` has ended the sweep. No more trials
            start, and those that are running should save and end.
    """

    def __init__(
        self,
        search: SweepSearch,
        directory: SweepDirectory,
        resource_plan: TrialResourcePlan,
        *,
        elapsed_seconds: float,
        on_progress: SweepCallback,
        stop_event: Event,
    ):
        self.search = search
        self.resource_plan = resource_plan
        self.running_trials: dict[str, RunningTrial] = {}
        self.is_stopping = False
        self._plan = search.state.plan
        self._directory = directory
        self._on_progress = on_progress
        self._stop_event = stop_event
        self._start_time = monotonic() - elapsed_seconds
        self._next_progress_time = monotonic() + PROGRESS_INTERVAL_SECONDS
        self._death_counts: Counter[str] = Counter()
        self._frozen_policies: dict[str, FrozenPolicies] = {}

    @property
    def elapsed_seconds(self) -> float:
        return round(monotonic() - self._start_time, 2)

    def open_next_trial(self) -> TrialLaunch | None:
        """Lock the next trial's directory and return its job, or None if none can start now."""
        while not self.is_stopping:
            trial = self.search.select_next_trial(self.running_trials)
            if not trial:
                break
            try:
                settings = self._build_settings(trial)
                bundles = self.resource_plan.get_bundles(settings)
                return TrialLaunch(trial.trial_id, self._open_trial(trial, settings), bundles)
            except (ConfigError, CheckpointError, RunDirectoryError) as error:
                # Values that are valid separately may conflict, or the directory may be damaged.
                self.close_trial(trial.trial_id)
                self._record_failure(trial, str(error))
        return None

    def handle_messages(self, trial_id: str, messages: list[TrialMessage]) -> bool:
        """Record the `messages` of a running trial, and return whether it should continue."""
        running = self.running_trials[trial_id]
        trial = running.trial
        for message in messages:
            match message:
                case RunStartInfo():
                    running.logger = RunLogger(running.directory, message)
                    running.resources.callback(running.logger.close)
                case TrialError():
                    self._record_failure(trial, message.message)
                case StageScore():
                    self._record_score(running, message.value)
                case CheckpointRequest() if running.logger:
                    running.latest_checkpoint = message.checkpoint
                    running.logger.handle_event(message)
                case UpdateCompleted() if running.logger:
                    running.env_steps = message.metrics["env_steps"]
                    running.logger.handle_event(message)
        return trial.is_open and len(trial.scores) < running.target_stage

    def close_trial(self, trial_id: str, process_died: bool = False) -> None:
        """Release a trial's directory. A trial that is still open is selected again later."""
        running = self.running_trials.pop(trial_id, None)
        if not running:
            return
        running.resources.close()
        if not process_died:
            return
        self._death_counts[trial_id] += 1
        if self._death_counts[trial_id] == MAX_PROCESS_DEATHS:
            self._record_failure(running.trial, f"its process died {MAX_PROCESS_DEATHS} times.")
        else:
            self._on_progress(TrialRestarted(trial_id))

    def poll(self) -> None:
        """Update `is_stopping`, and report progress if that is due. Call this frequently."""
        time_limit = self._plan.seconds
        if self._stop_event.is_set() or (time_limit and self.elapsed_seconds >= time_limit):
            self.is_stopping = True
        if monotonic() > self._next_progress_time:
            self._next_progress_time = monotonic() + PROGRESS_INTERVAL_SECONDS
            self.search.add_record(seconds=self.elapsed_seconds)
            env_steps = {
                trial_id: running.env_steps
                for trial_id, running in self.running_trials.items()
                if running.env_steps is not None
            }
            self._on_progress(SweepProgress(self.elapsed_seconds, env_steps))

    def close(self) -> None:
        """Close every running trial, and record the elapsed time."""
        for trial_id in list(self.running_trials):
            self.close_trial(trial_id)
        self.search.add_record(seconds=self.elapsed_seconds)

    def _build_settings(self, trial: Trial) -> Settings:
        state = self.search.state
        point = state.points[trial.point_index]
        settings = state.sweep.build_settings(point, trial.env_id, trial.seed)
        wandb_group = settings.wandb.group or self._directory.path.resolve().name
        changes = {
            "name": f"{state.sweep.name[:60]}/{trial.trial_id}",
            "address": None,
            "wandb": settings.wandb.model_copy(update={"group": wandb_group}),
        }
        return self.resource_plan.resolve_settings(settings.model_copy(update=changes))

    def _open_trial(self, trial: Trial, settings: Settings) -> TrialJob:
        resources = ExitStack()
        location = str(self._directory.get_trial_path(trial.trial_id))
        directory = resources.enter_context(RunDirectory.acquire(location, allow_existing=True))
        running = RunningTrial(trial, directory, self.search.scheduler.target_stage, resources)
        self.running_trials[trial.trial_id] = running

        checkpoint = running.latest_checkpoint = self._load_resume_checkpoint(trial, directory)
        initial_checkpoint = None
        frozen_policies: FrozenPolicies
        if checkpoint:
            settings = settings.with_migrations_of(checkpoint)
            frozen_policies = checkpoint.frozen
        else:
            frozen_policies = self._load_frozen_policies(settings)
            if settings.init_from:
                initial_checkpoint = Checkpoint.load(settings.init_from)
        return TrialJob(
            settings=settings,
            frozen_policies=frozen_policies,
            checkpoint=checkpoint,
            initial_checkpoint=initial_checkpoint,
            best_records=directory.read_best_records(),
            metric=self._plan.metric,
            stages=range(len(trial.scores) + 1, running.target_stage + 1),
            last_stage=self._plan.last_stage,
        )

    def _load_resume_checkpoint(self, trial: Trial, directory: RunDirectory) -> Checkpoint | None:
        """Return the trial's latest checkpoint. A clone uses its parent's until it has saved."""
        latest = directory.load_latest_checkpoint()
        if not (trial.parent_id and latest):
            return latest
        inherited = Checkpoint.load(self._get_stage_path(trial.parent_id, len(trial.scores)))
        return latest if latest.counters["updates"] > inherited.counters["updates"] else inherited

    def _load_frozen_policies(self, settings: Settings) -> FrozenPolicies:
        """Load each population's checkpoints once, so that all trials have the same opponents."""
        if not any(player.checkpoint for player in settings.population):
            return {}
        key = repr(settings.population)
        if key not in self._frozen_policies:
            groups = settings.env.get_info().groups
            self._frozen_policies[key] = Population(settings.build_population_spec(), groups).frozen
        return self._frozen_policies[key]

    def _get_stage_path(self, trial_id: str, stage: int) -> Path:
        return self._directory.get_trial_path(trial_id) / STAGES_DIRECTORY / str(stage)

    def _record_score(self, running: RunningTrial, score: float | None) -> None:
        trial = running.trial
        stage = len(trial.scores) + 1
        last_stage = self._plan.last_stage
        is_synchronous = self.search.scheduler.is_synchronous
        if is_synchronous and running.latest_checkpoint and stage < last_stage:
            running.latest_checkpoint.save(self._get_stage_path(trial.trial_id, stage))
        seconds = self.elapsed_seconds
        self.search.add_record(trial=trial.trial_id, stage=stage, score=score, seconds=seconds)
        if is_synchronous or not trial.is_open:
            metric = self._plan.metric
            self._on_progress(
                TrialScored(seconds, trial.trial_id, trial.status, stage, last_stage, metric, score)
            )

    def _record_failure(self, trial: Trial, message: str) -> None:
        self.search.add_record(trial=trial.trial_id, error=message)
        self._on_progress(TrialFailed(trial.trial_id, message))
