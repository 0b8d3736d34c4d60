"""A run's counters, and the episode statistics that each update reports."""

from dataclasses import dataclass, field
from math import nan
from typing import Any

from warband.policies.results import Results, count_rows, select_rows, summarize_results

MIN_WINDOW_ROWS = {"episodes": 100, "lives": 1000, "attempts": 10_000}


@dataclass
class Counters:
    """A run's totals. The field names are keys in metrics and checkpoints."""

    updates: int = 0
    env_steps: int = 0
    agent_steps: int = 0
    train_seconds: float = 0.0


@dataclass
class RecentResults:
    """A sliding window: the last update's rows, and earlier ones up to `MIN_WINDOW_ROWS`."""

    results: Results = field(default_factory=Results)

    def add(self, new_results: Results) -> dict[str, Any]:
        """Append one update's results, and return the summary of the window."""
        self.results = Results.join([self.results, new_results])
        for table_type, min_row_count in MIN_WINDOW_ROWS.items():
            tables = getattr(self.results, table_type)
            for name, table in tables.items():
                new_row_count = count_rows(getattr(new_results, table_type).get(name, {}))
                tables[name] = select_rows(table, slice(-max(new_row_count, min_row_count), None))
        return summarize_results(self.results)


def merge_summaries(summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """Merge the learners' summaries: add the counts, and weight the means by them."""
    if len(summaries) == 1:
        return summaries[0]
    merged: dict[str, Any] = {}
    for key in dict.fromkeys(key for summary in summaries for key in summary):
        parts = [summary for summary in summaries if key in summary]
        values = [part[key] for part in parts]
        if isinstance(values[0], dict):
            merged[key] = merge_summaries(values)
        elif key in MIN_WINDOW_ROWS:
            merged[key] = sum(values)
        else:
            count_keys = ("episodes",) if key == "length" else ("attempts", "lives", "episodes")
            weights = [next((part[k] for k in count_keys if k in part), 0) for part in parts]
            total = sum(w * value for w, value in zip(weights, values, strict=True) if w)
            merged[key] = total / sum(weights) if any(weights) else nan
    return merged


def add_rllib_metric_names(summary: dict[str, Any]) -> dict[str, Any]:
    """Return `summary` with the keys that RLlib's users and Tune's tables expect."""
    names = {"episode_return_mean": summary["return"], "episode_len_mean": summary["length"]}
    return summary | {"env_runners": names}
