"""Logs a run's metrics to its `metrics.jsonl`."""

from typing import Any

from warband.distributed.loggers.base import MetricsLogger
from warband.experiments.run_directory import RunDirectory


class JsonlLogger(MetricsLogger):
    """Appends one JSON record per update."""

    def __init__(self, directory: RunDirectory):
        self._directory = directory

    def log(self, metrics: dict[str, Any], clip: bytes | None) -> None:
        self._directory.append_metrics(metrics)

    def close(self) -> None:
        """Do nothing: the file is closed after each record."""
