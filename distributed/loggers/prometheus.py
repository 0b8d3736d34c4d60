"""Exports a run's metrics as Ray gauges, which Prometheus scrapes as `ray_warband_NAME`."""

from math import isfinite
from time import monotonic
from typing import Any

from ray.util.metrics import Gauge

from warband.distributed.loggers.base import MetricsLogger
from warband.tune_configs import Settings

EXPORT_INTERVAL_SECONDS = 2
GAUGE_DESCRIPTIONS = {
    "env_steps": "Total environment steps",
    "env_steps_per_second": "Environment steps per second",
    "agent_steps_per_second": "Steps of living agents per second",
    "phase_share": "Fraction of the wall time spent in a phase",
    "return": "Mean return in training",
    "win_rate": "Fraction of training episodes won",
    "lifetime": "Mean length of an agent's episode in training",
    "shards": "Number of shards in the last batch",
    "lag": "Updates between the oldest rollout's weights and the learner's",
    "dropped_rollouts": "Rollouts dropped because they arrived too late",
    "shard_restarts": "Number of shards replaced or restarted",
    "learner_restarts": "Number of times the learners were rebuilt",
    "gpu_bytes": "GPU memory held by one learner",
}


class PrometheusLogger(MetricsLogger):
    """Sets the gauges at most once every `EXPORT_INTERVAL_SECONDS`."""

    def __init__(self, settings: Settings, run_id: str | None):
        """Create the gauges. Their `run` label has the run's name and seed; `run_id` is unused."""
        label = f"{settings.name or 'run'} seed {settings.seed}"
        self._tags = {"run": label.encode("ascii", "backslashreplace").decode()}  # Ray needs ASCII
        self._gauges = {}
        for name, description in GAUGE_DESCRIPTIONS.items():
            tag_keys = ("run", "phase") if name == "phase_share" else ("run",)
            self._gauges[name] = Gauge(f"warband_{name}", description, tag_keys)
        self._previous_metrics: dict[str, Any] = {}
        self._next_export_time = 0.0

    def log(self, metrics: dict[str, Any], clip: bytes | None) -> None:
        if monotonic() < self._next_export_time:
            return
        values = metrics | metrics["cluster"] | self._compute_throughput(metrics)
        for name in values.keys() & self._gauges.keys():
            if isfinite(values[name]):
                self._gauges[name].set(values[name], self._tags)
        for phase in metrics["seconds"].keys() - {"total"}:
            fraction = metrics["seconds"][phase] / metrics["seconds"]["total"]
            self._gauges["phase_share"].set(fraction, self._tags | {"phase": phase})
        self._previous_metrics = metrics
        self._next_export_time = monotonic() + EXPORT_INTERVAL_SECONDS

    def close(self) -> None:
        """Do nothing: Ray owns the gauges."""

    def _compute_throughput(self, metrics: dict[str, Any]) -> dict[str, float]:
        """Return the steps per second since the previous export, or nothing for the first."""
        previous = self._previous_metrics or metrics
        seconds = metrics["train_seconds"] - previous["train_seconds"]
        if seconds <= 0:
            return {}
        counters = ("env_steps", "agent_steps")
        return {f"{key}_per_second": (metrics[key] - previous[key]) / seconds for key in counters}
