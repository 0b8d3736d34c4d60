"""A pool of a policy's past versions, and the controller that plays them.

A pool is a table with one row per version, so it is transferred and saved like weights. Its column
names are checkpoint keys:

- `version`: the update count at which the weights were added.
- `wins`, `games`: the version's recent results against the trainable policy.
- `probability`: the probability that the version plays a new episode.
- `weights.NAME`: the parameters.
"""

from collections.abc import Callable

import numpy as np
import torch

from warband.envs.base import Arrays, GroupStep, concatenate_tables
from warband.policies.policy import Policy, PolicyInput
from warband.policies.results import select_rows
from warband.policies.rollouts.controllers import AgentAssignment, PolicyController

WEIGHTS_PREFIX = "weights."
PROBABILITY_COLUMN = "probability"
MAX_COUNTED_GAMES = 200  # older results decay, because the trainable policy keeps changing
UNIFORM_FRACTION = 0.2  # of the probability, so that defeated versions are still sampled


def add_version(pool: Arrays, weights: Arrays, update_count: int, max_size: int) -> Arrays:
    """Return `pool` with `weights` added as version `update_count`, and at most `max_size` rows.

    A full pool evicts where versions are closest in age, so that it spans the whole run. Evicting
    defeated versions would let the policy forget how to beat them.
    """
    row = {"version": update_count, "wins": 0.0, "games": 0.0, PROBABILITY_COLUMN: 0.0}
    columns = row | {WEIGHTS_PREFIX + name: values for name, values in weights.items()}
    pool = concatenate_tables([pool, {key: np.asarray(v)[None] for key, v in columns.items()}])
    while len(versions := pool["version"]) > max_size:
        # The gap that evicting each inner version leaves, weighted so that strong ones stay longer.
        costs = (versions[2:] - versions[:-2]) * compute_win_rates(pool)[1:-1]
        evicted_row = 1 + costs.argmin() if len(costs) else 0
        pool = select_rows(pool, np.arange(len(versions)) != evicted_row)
    return pool


def compute_priorities(pool: Arrays, exponent: float) -> np.ndarray:
    """Return probabilities that follow each version's win rate to the power of `exponent`.

    This is prioritized fictitious self-play (Vinyals et al., 2019).
    """
    priorities = compute_win_rates(pool) ** exponent
    prioritized = (1 - UNIFORM_FRACTION) * priorities / priorities.sum()
    return np.asarray(prioritized + UNIFORM_FRACTION / len(priorities))


def sample_active_opponents(
    pool: Arrays, count: int, exponent: float, rng: np.random.Generator
) -> Arrays:
    """Return `pool` with all probability on `count` versions, sampled with replacement.

    Few versions are active at once because each costs a forward pass in every step.
    """
    draw_counts = rng.multinomial(count, compute_priorities(pool, exponent))
    return pool | {PROBABILITY_COLUMN: draw_counts / count}


def record_outcomes(pool: Arrays, outcomes: Arrays) -> Arrays:
    """Return `pool` with `outcomes` counted: a `version` and its `win` for each episode."""
    is_played = pool["version"][:, None] == outcomes["version"]
    win_counts = pool["wins"] + (is_played & outcomes["win"]).sum(axis=1)
    game_counts = pool["games"] + is_played.sum(axis=1)
    decay = MAX_COUNTED_GAMES / game_counts.clip(min=MAX_COUNTED_GAMES)
    return pool | {"wins": win_counts * decay, "games": game_counts * decay}


def compute_win_rates(pool: Arrays) -> np.ndarray:
    """Return each version's Laplace-smoothed win rate, which is 0.5 before its first game."""
    return np.asarray((pool["wins"] + 1) / (pool["games"] + 2))


class OpponentPoolController(PolicyController):
    """Plays each episode of each world with a version sampled from an opponent pool.

    Args:
        assignment: The agents that it controls.
        create_policy: Returns a policy into which a version's weights can be loaded.

    Attributes:
        versions: `[worlds]`. The version that plays each world's current episode.
    """

    def __init__(self, assignment: AgentAssignment, create_policy: Callable[[], Policy]):
        super().__init__(assignment, create_policy())
        self.extra_noise_size += 1  # the last noise value samples the version
        self.versions = np.full(len(assignment.agents), -1)
        self._create_policy = create_policy
        self._policies = [self.policy]
        self._outcomes: list[Arrays] = []

    def load_pool(self, pool: Arrays) -> None:
        """Load the versions of `pool` that are active or are still playing an episode."""
        probabilities = pool[PROBABILITY_COLUMN]
        rows = np.flatnonzero((probabilities > 0) | np.isin(pool["version"], self.versions))
        self._loaded_versions = pool["version"][rows]
        self._cumulative_probabilities = probabilities[rows].cumsum()
        while len(self._policies) < len(rows):
            self._policies.append(self._create_policy())
        keys = [key for key in pool if key.startswith(WEIGHTS_PREFIX)]
        for row, policy in zip(rows, self._policies, strict=False):
            policy.set_weights({key.removeprefix(WEIGHTS_PREFIX): pool[key][row] for key in keys})

    def act(self, noise: np.ndarray | None) -> np.ndarray:
        assert noise is not None
        self._sample_versions(noise[:, 0, -1])
        step = self.step
        spec = self.assignment.spec
        actions = np.zeros((*step.alive.shape, spec.action_size), spec.action_dtype)
        policy_input, action_noise = self.split_noise(noise)
        assert action_noise is not None
        is_playing = step.alive.any(axis=1)
        for version, policy in zip(self._loaded_versions, self._policies, strict=False):
            if len(worlds := np.flatnonzero(is_playing & (self.versions == version))):
                output = policy.act(
                    _select_worlds(policy_input, worlds),
                    step.action_mask[worlds],
                    self.memory[worlds],
                    action_noise[worlds],
                    compute_values=False,
                )
                actions[worlds] = policy.to_env_actions(output.actions)
                self.memory[torch.from_numpy(worlds)] = output.memory
        return actions

    def observe(self, step: GroupStep) -> None:
        if episodes := self.assignment.select_episodes(step.episodes):
            versions = self.versions[episodes["world"]]
            self._outcomes.append({"version": versions, "win": episodes["win"]})
        super().observe(step)

    def pop_outcomes(self) -> Arrays:
        """Return the `version` and `win` of each episode that has finished since the last call."""
        outcomes = concatenate_tables(self._outcomes)
        self._outcomes = []
        return outcomes

    def _sample_versions(self, uniform_noise: np.ndarray) -> None:
        """Sample a version for each world whose episode starts, or whose version was evicted."""
        world_mask = self.step.first.all(axis=1) | ~np.isin(self.versions, self._loaded_versions)
        indices = self._cumulative_probabilities[:-1].searchsorted(uniform_noise[world_mask])
        self.versions[world_mask] = self._loaded_versions[indices]


def _select_worlds(policy_input: PolicyInput, worlds: np.ndarray) -> PolicyInput:
    arrays = (None if array is None else array[worlds] for array in policy_input[1:])
    return PolicyInput._make([select_rows(policy_input.obs, worlds), *arrays])
