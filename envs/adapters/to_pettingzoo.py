"""Presents one world of a `BatchEnv` as a PettingZoo `ParallelEnv`."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from pettingzoo import ParallelEnv

from warband.envs.adapters.spaces import (
    ACTION_MASK_KEY,
    create_action_space,
    create_box_space,
    create_observation_space,
)
from warband.envs.base import BatchEnv, GroupStep, Obs, Step, get_obs_parts
from warband.envs.specs import GroupSpec

ByAgent = dict[str, Any]


class AgentTransition(NamedTuple):
    """One agent's entries in the five results of `ParallelEnv.step`."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class ParallelEnvAdapter(ParallelEnv[str, Any, Any]):
    """An agent stays in `agents` until its return ends, even if it is dead before that.

    A dead agent observes zeros, and has one legal action.

    Args:
        name: The environment's id.
        create_env: Takes a seed, and returns a batch of one world.
        seed: The seed to use until `reset` receives one.
    """

    render_mode = None
    metadata: dict[str, Any]
    _step: Step

    def __init__(self, name: str, create_env: Callable[[int], BatchEnv], seed: int):
        self.metadata = {"name": name, "render_modes": []}
        self._create_env = create_env
        self._env = create_env(seed)
        # Whether the batch has reset itself, and `reset` has yet to return that observation.
        self._has_auto_reset = False
        self._finished_agents: set[str] = set()
        groups = self._env.groups
        self._agent_slots = {
            f"{group}_{index}": (group, index)
            for group, spec in groups.items()
            for index in range(spec.agents)
        }
        self.possible_agents = list(self._agent_slots)
        self.agents: list[str] = []
        specs = {agent: groups[group] for agent, (group, _) in self._agent_slots.items()}
        self.observation_spaces = {
            agent: create_observation_space(spec) for agent, spec in specs.items()
        }
        self.action_spaces = {agent: create_action_space(spec) for agent, spec in specs.items()}
        if state_spec := next(iter(groups.values())).state:
            self.state_space = create_box_space(state_spec)

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._env.close()
            self._env = self._create_env(seed)
        if seed is not None or not self._has_auto_reset:
            self._store_step(self._env.reset())
        self._has_auto_reset = False
        self._finished_agents = set()
        self.agents = self._list_alive_agents()
        observations, infos = {}, {}
        for agent in self.agents:
            group, index = self._agent_slots[agent]
            observations[agent] = self._per_agent_steps[group].observations[index]
            infos[agent] = self._per_agent_steps[group].infos[index]
        return observations, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise RuntimeError("no episode is in progress: call reset() first")
        group_actions = self._encode_actions(actions)
        illegal_agents = self._replace_illegal_actions(group_actions, actions)
        step = self._env.step_groups(group_actions)
        self._store_step(step)
        self._has_auto_reset = any(
            len(group_step.episodes.get("world", ())) for group_step in step.groups.values()
        )
        acting_agents = set(self.agents)
        new_agents = []
        if not self._has_auto_reset:
            known_agents = acting_agents | self._finished_agents
            new_agents = [agent for agent in self._list_alive_agents() if agent not in known_agents]
        transitions = {
            agent: self._get_transition(agent, agent in acting_agents, agent in illegal_agents)
            for agent in self.agents + new_agents
        }
        observations, rewards, terminations, truncations, infos = (
            dict(zip(transitions, column, strict=True))
            for column in zip(*transitions.values(), strict=True)
        )
        self._finished_agents |= {
            agent for agent in transitions if terminations[agent] or truncations[agent]
        }
        self.agents = [agent for agent in transitions if agent not in self._finished_agents]
        return observations, rewards, terminations, truncations, infos

    def state(self) -> np.ndarray:
        group_step = next(iter(self._step.groups.values()))
        if group_step.state is None:
            raise NotImplementedError(f"{self.metadata['name']} has no state")
        state = group_step.final_state if self._has_auto_reset else group_step.state
        return np.zeros_like(group_step.state[0]) if state is None else np.array(state[0])

    def close(self) -> None:
        self._env.close()

    def _store_step(self, step: Step) -> None:
        self._step = step
        self._per_agent_steps = {
            group: PerAgentStep(spec, step.groups[group])
            for group, spec in self._env.groups.items()
        }

    def _list_alive_agents(self) -> list[str]:
        return [
            agent
            for agent, (group, index) in self._agent_slots.items()
            if self._per_agent_steps[group].alive[index]
        ]

    def _get_transition(self, agent: str, acted: bool, was_illegal: bool) -> AgentTransition:
        group, index = self._agent_slots[agent]
        step = self._per_agent_steps[group]
        reward = step.reward[index] if acted else 0.0
        info: dict[str, Any] = {"illegal_action": was_illegal}
        truncated = step.truncated[index]
        has_ended = truncated or step.terminated[index]
        # PettingZoo forbids reviving an agent, so one that respawns immediately never ends.
        if not self._has_auto_reset and (step.alive[index] or not has_ended):
            info |= step.infos[index]
            return AgentTransition(step.observations[index], reward, False, False, info)

        group_step = self._step.groups[group]
        if self._has_auto_reset:
            episode = group_step.episodes
            info |= {key: column[0].item() for key, column in episode.items() if key != "world"}
        is_alive_at_end = group_step.final_alive is None or group_step.final_alive[0, index]
        final_obs = group_step.final_obs if truncated and is_alive_at_end else None
        observation = _get_final_observation(self._env.groups[group], final_obs, index)
        return AgentTransition(observation, reward, not truncated, truncated, info)

    def _encode_actions(self, actions: ByAgent) -> dict[str, np.ndarray]:
        """Return `[1, agents, action_size]` actions by group, with zeros for inactive agents."""
        group_actions = {
            group: np.zeros((1, spec.agents, spec.action_size), spec.action_dtype)
            for group, spec in self._env.groups.items()
        }
        for agent in self._list_alive_agents():
            if agent in self._finished_agents:
                continue
            if agent not in actions:
                raise ValueError(f"{agent} is alive and has no action")
            group, index = self._agent_slots[agent]
            row = group_actions[group][0, index]
            row[:] = np.asarray(actions[agent]).reshape(len(row))
        return group_actions

    def _replace_illegal_actions(
        self, group_actions: dict[str, np.ndarray], actions: ByAgent
    ) -> set[str]:
        """Replace each masked choice with the first legal one, and return the affected agents.

        Args:
            group_actions: The result of `_encode_actions`, which is modified in place.
            actions: The caller's actions, for the error message about one that is out of range.
        """
        illegal_agents = set()
        for group, step in self._per_agent_steps.items():
            for mask, choices in zip(step.head_masks, group_actions[group][0].T, strict=False):
                choice_count = mask.shape[1]
                if not 0 <= choices.min() <= choices.max() < choice_count:
                    agent = f"{group}_{(choices % choice_count != choices).argmax()}"
                    raise ValueError(f"{actions[agent]} is not in {self.action_spaces[agent]}")
                (illegal_indices,) = (mask[np.arange(len(mask)), choices] == 0).nonzero()
                choices[illegal_indices] = mask[illegal_indices].argmax(axis=1)
                illegal_agents |= {f"{group}_{index}" for index in illegal_indices.tolist()}
        return illegal_agents


class PerAgentStep:
    """The first world of a `GroupStep`, as lists by agent index.

    Converting each array once is faster than indexing it for each agent.
    """

    def __init__(self, spec: GroupSpec, step: GroupStep):
        self.alive = step.alive[0].tolist()
        self.reward = step.reward[0].tolist()
        self.terminated = step.terminated[0].tolist()
        self.truncated = step.truncated[0].tolist()
        is_dead = ~step.alive[0]

        arrays = get_obs_parts(step.obs)
        parts = {name: arrays[name][0].astype(part.dtype) for name, part in spec.obs_parts.items()}
        for values in parts.values():
            values[is_dead] = 0
        self.observations = [
            spec.assemble_obs({name: values[index, ...] for name, values in parts.items()})
            for index in range(len(is_dead))
        ]

        mask = step.action_mask[0].astype(np.int8)
        mask[is_dead] = 0
        head_offsets = [0, *accumulate(spec.heads)]
        self.head_masks = [mask[:, start:end] for start, end in pairwise(head_offsets)]
        for head_mask in self.head_masks:
            head_mask[is_dead, 0] = 1

        flags = zip(self.alive, step.first[0].tolist(), strict=True)
        self.infos: list[ByAgent] = [{"alive": alive, "first": first} for alive, first in flags]
        # Copies, because the caller may modify the masks that it receives.
        masks_by_agent = zip(*map(np.copy, self.head_masks), strict=True)
        for info, masks in zip(self.infos, masks_by_agent, strict=False):
            info[ACTION_MASK_KEY] = masks[0] if len(masks) == 1 else masks


def _get_final_observation(spec: GroupSpec, final_obs: Obs | None, index: int) -> Any:
    """Return a copy of one agent's observation in `final_obs`, or zeros if that is None."""
    parts = spec.obs_parts.items()
    if final_obs is None:
        return spec.assemble_obs({name: np.zeros(part.shape, part.dtype) for name, part in parts})
    arrays = get_obs_parts(final_obs)
    return spec.assemble_obs(
        {name: np.array(arrays[name][0, index], part.dtype) for name, part in parts}
    )
