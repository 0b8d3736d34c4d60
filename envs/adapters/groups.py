"""Groups agents by their spaces, and holds each group's arrays between steps."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces

from warband.common.errors import TrainingError
from warband.envs.adapters.options import AdapterOptions
from warband.envs.adapters.spaces import ActionCodec, get_observation_leaves
from warband.envs.base import Arrays, GroupStep
from warband.envs.specs import ArraySpec, GroupSpec


def group_agents_by_space(env: Any) -> dict[str, list[Any]]:
    """Return the agents of `env` that have equal spaces, by group name.

    The name is the agents' common prefix: `red_0` and `red_1` form the group `red`.
    """
    distinct_spaces: list[tuple[Any, Any]] = []  # a list, because spaces are not hashable
    agents_by_space: dict[int, list[Any]] = {}
    for agent in env.possible_agents:
        agent_spaces = (env.observation_space(agent), env.action_space(agent))
        if agent_spaces not in distinct_spaces:
            distinct_spaces.append(agent_spaces)
        agents_by_space.setdefault(distinct_spaces.index(agent_spaces), []).append(agent)

    groups: dict[str, list[Any]] = {}
    for agents in agents_by_space.values():
        prefixes = {re.sub(r"[\W_]*\d+$", "", str(agent)).replace("/", "_") for agent in agents}
        name = (prefixes.pop() if len(prefixes) == 1 else "") or "agents"
        groups[f"{name}_{len(groups)}" if name in groups else name] = agents
    return groups


class GroupBuffers:
    """One group's `[worlds, agents, ...]` arrays, which the adapter fills one agent at a time.

    Attributes:
        acted: The agents that were alive before the current step.
        has_participated: The agents that have acted in their world's current episode.
        idle_mask: The `[sum(heads)]` mask of an agent that waits for its turn.
    """

    def __init__(self, env: Any, agents: list[Any], world_count: int, options: AdapterOptions):
        observation_space = env.observation_space(agents[0])
        self.agents = agents
        self.info_keys = options.info_keys
        self.leaves = get_observation_leaves(observation_space, options.flatten_frame_stacks)
        self.action_codec = ActionCodec(env.action_space(agents[0]))
        parts = {name: leaf.spec for name, leaf in self.leaves.items()}
        is_composite = isinstance(observation_space, spaces.Dict | spaces.Tuple)
        self.spec = GroupSpec(
            agents=len(agents),
            obs=parts if is_composite else parts["obs"],
            heads=self.action_codec.heads,
            bounds=self.action_codec.bounds,
        )
        self.shape = shape = (world_count, len(agents))
        self.obs = {name: np.zeros(shape + part.shape, part.dtype) for name, part in parts.items()}
        self.action_mask = np.ones((*shape, sum(self.spec.heads)), bool)
        self.idle_mask = np.zeros(sum(self.spec.heads), bool)
        self.idle_mask[np.cumsum([0, *self.spec.heads])[:-1]] = True  # each head's first choice
        self.alive = np.zeros(shape, bool)
        self.has_participated = np.zeros(shape, bool)
        self._is_termination_deferred = np.zeros(shape, bool)
        self._totals = {name: np.zeros(world_count) for name in (*self.info_keys, "return")}
        self.begin_step()

    def set_state_spec(self, state: ArraySpec | None) -> None:
        self.spec = self.spec.model_copy(update={"state": state})

    def begin_step(self) -> None:
        """Allocate the arrays of a new step, since callers keep those of the previous one."""
        self.acted = self.alive
        self.alive = np.zeros(self.shape, bool)
        self.reward = np.zeros(self.shape, np.float32)
        self.terminated = np.zeros(self.shape, bool)
        self.truncated = np.zeros(self.shape, bool)
        self.info = {key: np.zeros(self.shape, np.float32) for key in self.info_keys}

    def set_observation(self, world: int, index: int, observation: Any, info: Any) -> None:
        """Store the `observation` of the agent at `index`, and the mask from it or from `info`."""
        try:
            for name, leaf in self.leaves.items():
                self.obs[name][world, index] = leaf.read_array(observation)
            self.action_mask[world, index] = self.action_codec.read_mask(observation, info)
        except (ValueError, TypeError, LookupError) as error:
            raise TrainingError(
                f"the observation of {self.agents[index]} does not fit its space: {error!r}"
            ) from error

    def set_reward(self, world: int, index: int, reward: Any) -> None:
        """Store a `reward` that is a number, or an array or a tensor of one element."""
        try:
            self.reward[world, index : index + 1] = reward
        except (ValueError, TypeError):
            raise TrainingError(
                f"the reward of {self.agents[index]} must be one number, and is {reward!r}."
            ) from None

    def defer_terminations(self, ended_worlds: np.ndarray) -> None:
        """Postpone each termination until the agent reappears or its world's episode ends."""
        self._is_termination_deferred |= self.terminated
        self.terminated = self._is_termination_deferred & self.alive
        self.terminated[ended_worlds] = self._is_termination_deferred[ended_worlds]
        self._is_termination_deferred &= ~self.terminated

    def record_step(self, ended_worlds: np.ndarray, episode_lengths: np.ndarray) -> Arrays:
        """Add the step to the episode totals, and return the episodes of `ended_worlds`.

        Each total is divided by the number of agents that participated in the episode.
        """
        self.has_participated |= self.acted
        for name, values in (self.info | {"return": self.reward}).items():
            self._totals[name] += values.sum(axis=1)
        if not len(ended_worlds):
            return {}
        agent_counts = self.has_participated[ended_worlds].sum(axis=1).clip(min=1)
        means = {name: total[ended_worlds] / agent_counts for name, total in self._totals.items()}
        self.clear_episodes(ended_worlds)
        return means | {"world": ended_worlds, "length": episode_lengths[ended_worlds]}

    def clear_episodes(self, world_indices: np.ndarray | slice) -> None:
        """Reset the per-episode state of the worlds at `world_indices`."""
        flags = (self.has_participated, self.acted, self._is_termination_deferred)
        for array in (*flags, *self._totals.values()):
            array[world_indices] = 0

    def flatten_observations(self) -> np.ndarray:
        """Return all agents' observations as `[worlds, size]`, with zeros for absent agents."""
        is_present = (self.alive | self.truncated)[..., None]
        parts = [
            np.where(is_present, part.reshape(*self.shape, -1), 0) for part in self.obs.values()
        ]
        return np.concatenate(parts, axis=2).reshape(len(is_present), -1)

    def create_step(self, state: np.ndarray | None) -> GroupStep:
        """Return the current step. Buffers that the next step overwrites are copied."""
        return GroupStep(
            obs=self.spec.assemble_obs({name: part.copy() for name, part in self.obs.items()}),
            state=state,
            action_mask=self.action_mask.copy(),
            alive=self.alive.copy(),
            first=self.alive & ~self.acted,
            reward=self.reward,
            terminated=self.terminated,
            truncated=self.truncated,
            info=self.info,
        )
