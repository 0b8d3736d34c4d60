"""Accumulates each agent's return and lifetime, for `GroupStep.lives`."""

import numpy as np

from warband.envs.base import Arrays


class AgentEpisodeTracker:
    """Tracks the current life of every agent.

    Attributes:
        totals: The `[worlds, agents]` arrays `return` and `lifetime`.
    """

    def __init__(self, world_count: int, agent_count: int):
        shape = (world_count, agent_count)
        self.totals = {"return": np.zeros(shape), "lifetime": np.zeros(shape)}

    def clear(self) -> None:
        """Reset every agent's totals to 0."""
        for values in self.totals.values():
            values[:] = 0

    def record_step(
        self, reward: np.ndarray, acted: np.ndarray, ended: np.ndarray, extra_columns: Arrays
    ) -> Arrays:
        """Add one step, and return a table with a row for each life that ended on it.

        Args:
            reward: `[worlds, agents]`, like all the arrays. It is ignored before a life starts.
            acted: The agents that took an action.
            ended: The agents whose return ends. Their totals are reset.
            extra_columns: Further arrays to include in the table.
        """
        self.totals["lifetime"] += acted
        has_started = self.totals["lifetime"] > 0
        self.totals["return"] += np.where(has_started, reward, 0)
        indices = np.nonzero(ended & has_started)
        columns = {name: values[indices] for name, values in (self.totals | extra_columns).items()}
        for values in self.totals.values():
            values[indices] = 0
        return {"world": indices[0], "agent": indices[1]} | columns
