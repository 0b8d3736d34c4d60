"""The progress events that a sweep passes to its `on_progress` callback.

`elapsed_seconds` includes the time of earlier invocations of a resumed sweep.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from warband.experiments.sweeps.state import TrialStatus


@dataclass(frozen=True)
class SweepStarted:
    """Validation has passed, and the first trials are about to start."""

    directory: Path
    point_count: int
    max_trial_count: int  # a scheduler may run fewer
    concurrency: int


@dataclass(frozen=True)
class SweepProgress:
    """A periodic status report."""

    elapsed_seconds: float
    env_steps: dict[str, int]  # by id, for each running trial that has completed an update


@dataclass(frozen=True)
class TrialScored:
    """A trial has finished, has been stopped early, or waits for the next PBT generation."""

    elapsed_seconds: float
    trial_id: str
    status: TrialStatus
    stage: int
    last_stage: int
    metric: str
    score: float | None  # None if the evaluation had no finite `metric`


@dataclass(frozen=True)
class TrialRestarted:
    """A trial's process has died, and the trial will continue from its last checkpoint."""

    trial_id: str


@dataclass(frozen=True)
class TrialFailed:
    """A trial has failed. The other trials continue."""

    trial_id: str
    message: str


SweepEvent = SweepStarted | SweepProgress | TrialScored | TrialRestarted | TrialFailed
SweepCallback = Callable[[SweepEvent], None]
