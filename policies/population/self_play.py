"""Maintains the opponent pools of self-play, in the driver process."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from warband.common.seeding import SeedStream, derive_seed
from warband.envs.base import Arrays, concatenate_tables
from warband.policies.checkpoints.format import Weights
from warband.policies.population.opponent_pool import (
    add_version,
    compute_win_rates,
    record_outcomes,
    sample_active_opponents,
)
from warband.policies.population.settings import SelfPlaySettings

# An episode keeps its opponent, so resampling more often would keep many versions active.
RESAMPLE_INTERVAL_UPDATES = 4


class OpponentPoolManager:
    """Keeps a pool of past versions for each trainable policy.

    Args:
        settings: The `self_play` section.
        seed: The run's seed.
        pool_owners: Maps each pool's player name to the name of the policy that it holds.

    Attributes:
        pools: The pools for the next update's rollout, by player name.
    """

    def __init__(
        self, settings: SelfPlaySettings, seed: int | None, pool_owners: Mapping[str, str]
    ):
        self.settings = settings
        self.seed = seed or 0
        self.pool_owners = pool_owners
        self.pools: Weights = {}

    def initialize_pools(self, weights: Weights, update_count: int, saved: Weights) -> None:
        """Restore the pools in `saved`, and start each other pool from its policy's `weights`."""
        self.pools = {name: saved.get(name, {}) for name in self.pool_owners}
        new_names = [name for name in self.pool_owners if name not in saved]
        self._refresh(new_names, weights, update_count, adds_version=True)

    def refresh_pools(self, weights: Weights, update_count: int) -> None:
        """Prepare the pools for a rollout with `weights`, which have had `update_count` updates."""
        adds_version = update_count % self.settings.every_updates == 0
        if adds_version or update_count % RESAMPLE_INTERVAL_UPDATES == 0:
            self._refresh(self.pool_owners, weights, update_count, adds_version)

    def record_outcomes(self, outcomes: Iterable[Mapping[str, Arrays]]) -> None:
        """Add `outcomes`, which are tables by pool name, to the opponents' win counts.

        Sampling probabilities do not change until `refresh_pools` resamples.
        """
        outcomes = list(outcomes)
        for name, pool in self.pools.items():
            if table := concatenate_tables(tables.get(name, {}) for tables in outcomes):
                self.pools[name] = record_outcomes(pool, table)

    def get_metrics(self) -> dict[str, Any]:
        """Return the `self_play` metrics by policy name, or `{}` without self-play."""
        metrics = {
            self.pool_owners[name]: {
                "versions": len(pool["version"]),
                "oldest_update": int(pool["version"].min()),
                "worst_loss_rate": float(compute_win_rates(pool).max()),
            }
            for name, pool in self.pools.items()
        }
        return {"self_play": metrics} if metrics else {}

    def _refresh(
        self, names: Iterable[str], weights: Weights, update_count: int, adds_version: bool
    ) -> None:
        settings = self.settings
        rng = np.random.default_rng(derive_seed(self.seed, SeedStream.OPPONENTS, update_count))
        for name in names:
            pool = self.pools[name]
            if adds_version and update_count not in pool.get("version", ()):
                policy_weights = weights[self.pool_owners[name]]
                pool = add_version(pool, policy_weights, update_count, settings.pool)
            self.pools[name] = sample_active_opponents(pool, settings.fielded, settings.focus, rng)
