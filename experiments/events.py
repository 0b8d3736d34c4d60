"""The events of a training run. They can be pickled, so a sweep's trial can send them."""

from dataclasses import dataclass, field
from typing import Any

from warband.policies.checkpoints.format import Checkpoint
from warband.policies.metrics import Counters
from warband.tune_configs import Settings


@dataclass(frozen=True)
class RunStartInfo:
    """The algorithm's state before the first update of this process.

    Attributes:
        settings: The settings, with the seed, shard count, thread count and device resolved.
        device: A description of the learner's device.
        rules_version: The version of the environment's rules.
        counters: Zero for a new run, and the checkpoint's counters for a resumed one.
    """

    settings: Settings
    device: str
    rules_version: int
    counters: Counters


@dataclass(frozen=True)
class TrainingStarted(RunStartInfo):
    """The actors are running and the run directory exists. The first update follows.

    Attributes:
        directory: The run's path or URI, without credentials.
        dashboard_url: The `HOST:PORT` of Ray's dashboard, if it is running.
    """

    directory: str
    dashboard_url: str | None


@dataclass(frozen=True)
class UpdateCompleted:
    """An update has completed.

    Attributes:
        metrics: The update's record in `metrics.jsonl`.
        clip: A GIF of the update's evaluation, if `wandb.clips` is set.
        progress: From 0 to 1, by the nearest `stop` limit. It stays 0 if there is no limit.
    """

    metrics: dict[str, Any]
    clip: bytes | None = field(repr=False)
    progress: float


@dataclass(frozen=True)
class CheckpointRequest:
    """A checkpoint that the process with the run directory should save.

    Attributes:
        is_snapshot_due: Whether to save a snapshot of it too.
        best_records: The best checkpoint under each metric that the run has used, latest last.
        finished: Whether the run has reached its `stop` limit.
    """

    checkpoint: Checkpoint
    is_snapshot_due: bool
    best_records: list[dict[str, Any]]
    finished: bool


@dataclass(frozen=True)
class CheckpointSaved:
    """A checkpoint is in the run directory.

    Attributes:
        updates: The checkpoint's update count.
        after_failure: Whether it was saved because of an exception, which is raised next.
    """

    updates: int
    after_failure: bool


TrainingEvent = RunStartInfo | UpdateCompleted | CheckpointRequest  # from the loop to `RunLogger`
ProgressEvent = TrainingStarted | UpdateCompleted | CheckpointSaved  # passed to `on_progress`
