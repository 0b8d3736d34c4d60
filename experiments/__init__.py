"""The Python API for everything that the `warband` command does.

These functions return results and raise subclasses of `WarbandError`. They do not print, install
signal handlers or stop a Ray that they did not start. Importing this package imports neither Ray
nor torch.
"""

from warband.common.errors import (
    CheckpointError,
    ConfigError,
    RunDirectoryError,
    TrainingError,
    WarbandError,
)
from warband.experiments.evaluation import EvaluationResult, EvaluationStepCompleted, evaluate
from warband.experiments.events import CheckpointSaved, TrainingStarted, UpdateCompleted
from warband.experiments.export import ExportResult, export_policy
from warband.experiments.rating import RatingResult, rate
from warband.experiments.replay import ReplayResult, record_replay
from warband.experiments.reporting.report import ReportResult, write_report
from warband.experiments.run_directory import RunDirectory
from warband.experiments.sweeps.results import SweepResult
from warband.experiments.sweeps.runner import run_sweep
from warband.experiments.training import TrainingResult, resume, train

__all__ = [
    "CheckpointError",
    "CheckpointSaved",
    "ConfigError",
    "EvaluationResult",
    "EvaluationStepCompleted",
    "ExportResult",
    "RatingResult",
    "ReplayResult",
    "ReportResult",
    "RunDirectory",
    "RunDirectoryError",
    "SweepResult",
    "TrainingError",
    "TrainingResult",
    "TrainingStarted",
    "UpdateCompleted",
    "WarbandError",
    "evaluate",
    "export_policy",
    "rate",
    "record_replay",
    "resume",
    "run_sweep",
    "train",
    "write_report",
]
