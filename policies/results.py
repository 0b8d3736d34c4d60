"""Statistics of finished episodes, agent lives and task attempts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf, nan, sqrt
from typing import Any, Self

import numpy as np

from warband.envs.base import Arrays, StatisticBounds, concatenate_tables

Z_95 = 1.959964  # the 97.5th percentile of the standard normal distribution
INDEX_COLUMNS = ("world", "agent", "task")  # all other columns are statistics
DEFAULT_BOUNDS: StatisticBounds = {"length": (1, inf), "lifetime": (1, inf)}
# From this size on, a sample's range contains the median with a probability above 95%.
MIN_SAMPLE_SIZE_FOR_RANGE = 6


@dataclass
class Results:
    """The tables that `GroupStep` reports, accumulated over steps.

    Attributes:
        episodes: One table for each group.
        lives: One table for each player, trainable players first.
        attempts: One table of task results for each player, in the same order.
    """

    episodes: dict[str, Arrays] = field(default_factory=dict)
    lives: dict[str, Arrays] = field(default_factory=dict)
    attempts: dict[str, Arrays] = field(default_factory=dict)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """Return the results with the rows of all `parts`, in order."""
        parts = list(parts)
        return cls(
            _concatenate_by_name([part.episodes for part in parts]),
            _concatenate_by_name([part.lives for part in parts]),
            _concatenate_by_name([part.attempts for part in parts]),
        )

    def map_tables(self, transform: Callable[[str, Arrays], Arrays]) -> Self:
        """Return the results with `transform(name, table)` applied to each table with columns."""

        def transform_all(tables: dict[str, Arrays]) -> dict[str, Arrays]:
            return {name: table and transform(name, table) for name, table in tables.items()}

        return type(self)(*map(transform_all, (self.episodes, self.lives, self.attempts)))


def _concatenate_by_name(parts: list[dict[str, Arrays]]) -> dict[str, Arrays]:
    names = {name: None for part in parts for name in part}
    return {name: concatenate_tables(part.get(name, {}) for part in parts) for name in names}


def count_rows(table: Arrays) -> int:
    """Return the number of rows in a results table, which may have no columns."""
    return len(table.get("world", ()))


def select_rows(table: Arrays, rows: np.ndarray | slice) -> Arrays:
    """Return `table` with each column indexed by `rows`."""
    return {key: values[rows] for key, values in table.items()}


def compute_world_means(table: Arrays) -> Arrays:
    """Return a table with each statistic's mean in each world, sorted by world index."""
    worlds, inverse, counts = np.unique(table["world"], return_inverse=True, return_counts=True)
    means = {
        key: np.bincount(inverse, values) / counts
        for key, values in table.items()
        if key not in INDEX_COLUMNS
    }
    return {"world": worlds} | means


def summarize_results(
    results: Results, intervals: bool = False, bounds: StatisticBounds = DEFAULT_BOUNDS
) -> dict[str, Any]:
    """Return the means of the first group and the first player.

    If there are several groups or players, each one's means are under `groups` or `players`. The
    mean of a boolean statistic such as `win` is named `win_rate`.

    Args:
        results: The tables to summarize.
        intervals: Whether to add each mean's 95% confidence interval as `NAME_ci95`. This requires
            one episode per world.
        bounds: The range of each statistic, to which its interval is clipped.
    """
    empty_summary = {"episodes": 0, "return": nan, "length": nan}
    groups = {
        name: empty_summary
        | {"episodes": count_rows(table)}
        | _compute_means(table, intervals, bounds)
        for name, table in results.episodes.items()
    }
    players = {name: summarize_player(results, name, intervals, bounds) for name in results.lives}
    summary = next(iter(groups.values()), empty_summary) | next(iter(players.values()), {})
    sections = {"groups": groups, "players": players}
    return summary | {name: section for name, section in sections.items() if len(section) > 1}


def summarize_player(
    results: Results, name: str, intervals: bool, bounds: StatisticBounds
) -> dict[str, Any]:
    """Return the means of player `name`'s lives and tasks. See `summarize_results`."""
    lives = results.lives[name]
    summary: dict[str, Any] = {"lives": count_rows(lives), "return": nan, "lifetime": nan}
    # Lives in one world are not independent, so an interval is computed from the worlds' means.
    samples = compute_world_means(lives) if intervals and lives else lives
    summary |= _compute_means(samples, intervals, bounds)
    if attempts := results.attempts.get(name):
        summary["tasks"] = _summarize_tasks(attempts)
    return summary


def _summarize_tasks(attempts: Arrays) -> dict[str, dict[str, float]]:
    tasks, inverse, counts = np.unique(attempts["task"], return_inverse=True, return_counts=True)
    completion_rates = np.bincount(inverse, attempts["completed"]) / counts
    mean_progress = np.bincount(inverse, attempts["progress"]) / counts
    return {
        task: {
            "attempts": int(counts[index]),
            "completion_rate": float(completion_rates[index]),
            "progress": float(mean_progress[index]),
        }
        for index, task in enumerate(tasks.tolist())
    }


def _compute_means(table: Arrays, intervals: bool, bounds: StatisticBounds) -> dict[str, Any]:
    means: dict[str, Any] = {}
    for key, values in table.items():
        if key in INDEX_COLUMNS:
            continue
        is_rate = values.dtype == bool
        name = f"{key}_rate" if is_rate else key
        means[name] = float(values.mean()) if len(values) else nan
        if not (intervals and len(values)):
            continue
        if is_rate:
            means[f"{name}_ci95"] = compute_wilson_interval(values)
        else:
            limits = {**DEFAULT_BOUNDS, **bounds}.get(key, (-inf, inf))
            means[f"{name}_ci95"] = compute_student_interval(values, limits)
    return means


def compute_wilson_interval(outcomes: np.ndarray) -> list[float]:
    """Return the 95% Wilson score interval of boolean `outcomes`, which holds at rates 0 and 1."""
    n = len(outcomes)
    rate = float(outcomes.mean())
    z_squared = Z_95**2
    denominator = 1 + z_squared / n
    center = (rate + z_squared / (2 * n)) / denominator
    half_width = Z_95 * sqrt(rate * (1 - rate) / n + z_squared / (4 * n * n)) / denominator
    return [max(center - half_width, 0.0), min(center + half_width, 1.0)]


def compute_student_interval(
    values: np.ndarray, limits: tuple[float, float] = (-inf, inf)
) -> list[float]:
    """Return the 95% Student's t interval of the mean of `values`, or NaNs for a single value.

    The interval is clipped to `limits`. With at least `MIN_SAMPLE_SIZE_FOR_RANGE` values it is
    clipped to their range instead, which also applies where no limits are known.
    """
    from scipy.special import stdtrit  # slow to import, and only evaluation needs it

    n = len(values)
    mean = float(values.mean())
    half_width = float(stdtrit(n - 1, 0.975) * values.std(ddof=1) / sqrt(n)) if n > 1 else nan
    low, high = (values.min(), values.max()) if n >= MIN_SAMPLE_SIZE_FOR_RANGE else limits
    interval = np.clip([mean - half_width, mean + half_width], min(low, mean), max(high, mean))
    return [float(end) for end in interval]
