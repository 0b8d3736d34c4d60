"""A `BatchEnv` that steps Gymnasium or PettingZoo environments sequentially."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

from warband.common.errors import ConfigError, TrainingError
from warband.envs.adapters import wrapper_statistics
from warband.envs.adapters.groups import GroupBuffers, group_agents_by_space
from warband.envs.adapters.options import AdapterOptions
from warband.envs.adapters.spaces import ACTION_MASK_KEY
from warband.envs.adapters.wrappers import (
    ByAgent,
    find_mask_method,
    has_state,
    is_turn_based,
    list_active_agents,
    reset_env,
    step_env,
    to_parallel_env,
)
from warband.envs.base import (
    STEP_LIMIT_COLUMN,
    Actions,
    Arrays,
    BatchEnv,
    Step,
    derive_world_seeds,
)
from warband.envs.checks import get_group_actions
from warband.envs.specs import ArraySpec

DEFAULT_RENDER_FPS = 10

# For each group, members of its action space, indexed by world and then by agent.
DecodedActions = dict[GroupBuffers, Any]


class BatchEnvAdapter(BatchEnv):
    """Holds one Gymnasium or PettingZoo environment for each world.

    Args:
        name: The environment's id, for error messages.
        create_env: Returns a new environment on each call.

    Attributes:
        envs: Each world's environment, wrapped by `to_parallel_env`.
    """

    def __init__(
        self,
        name: str,
        create_env: Callable[[], Any],
        options: AdapterOptions,
        worlds: int,
        seed: int,
        first_world: int,
    ):
        try:
            raw_envs = [create_env() for _ in range(worlds)]
            if len(set(map(id, raw_envs))) < worlds:
                raise ConfigError("the factory must build a new environment on each call")
            self.envs = [to_parallel_env(env) for env in raw_envs]
            self._buffers = {
                group: GroupBuffers(self.envs[0], agents, worlds, options)
                for group, agents in group_agents_by_space(self.envs[0]).items()
            }
        except ConfigError as error:
            raise ConfigError(f"{name}: {str(error).strip(' .')}.".replace("?.", "?")) from error
        self._agent_slots = {
            agent: (buffers, index)
            for buffers in self._buffers.values()
            for index, agent in enumerate(buffers.agents)
        }
        self._is_turn_based = is_turn_based(self.envs[0])
        self._has_mask_method = find_mask_method(self.envs[0]) is not None
        self._has_statistics = bool(wrapper_statistics.get_statistics(self.envs[0]))

        env_state_spec = _probe_state_spec(self.envs[0], create_env)
        self._uses_env_state = env_state_spec is not None
        self._state_spec = env_state_spec or self._get_joint_observation_spec()
        for buffers in self._buffers.values():
            buffers.set_state_spec(self._state_spec)

        self.worlds = worlds
        self.groups = {group: buffers.spec for group, buffers in self._buffers.items()}
        metadata = getattr(raw_envs[0], "metadata", {})
        self.render_fps = metadata.get("render_fps") or DEFAULT_RENDER_FPS
        # Only a world's first reset is seeded. Its entry is None after that.
        self._seeds: list[int | None] = list(derive_world_seeds(seed, first_world, worlds))
        self._episode_lengths = np.zeros(worlds, int)
        self._active_agents: list[list[Any]] = [[] for _ in range(worlds)]
        # Deferring makes the critic learn dead agents' values, so it starts only when needed.
        self._defers_terminations = False

        self._step_limit = max(options.max_episode_steps or 0, 0)  # 0 means no limit
        registered_limit = getattr(getattr(raw_envs[0], "spec", None), "max_episode_steps", None)
        self._declared_limit = self._step_limit or registered_limit
        if self._declared_limit:
            self.statistic_bounds = {"length": (1, self._declared_limit)}

    def reset(self) -> Step:
        for buffers in self._buffers.values():
            buffers.begin_step()
            buffers.clear_episodes(slice(None))
        for world in range(self.worlds):
            self._reset_world(world)
        return self._create_step()

    def step(self, actions: Actions) -> Step:
        decoded_actions = self._decode_groups(actions)
        for buffers in self._buffers.values():
            buffers.begin_step()
        reached_limit = np.array(
            [self._step_world(world, decoded_actions) for world in range(self.worlds)]
        )
        self.show_watcher()
        self._episode_lengths += 1
        ended_worlds = np.flatnonzero([not agents for agents in self._active_agents])
        if self._defers_terminations:
            for buffers in self._buffers.values():
                buffers.defer_terminations(ended_worlds)
        has_truncation = any(buffers.truncated.any() for buffers in self._buffers.values())
        final_step = self._create_step() if has_truncation else None
        episodes = self._record_step(ended_worlds, reached_limit)
        for world in ended_worlds.tolist():
            self._reset_world(world)

        step = self._create_step()
        for group, group_step in step.groups.items():
            group_step.episodes = episodes[group]
            if final_step:
                final = final_step.groups[group]
                group_step.final_obs = final.obs
                group_step.final_state = final.state
                group_step.final_alive = final.alive | final.truncated
        return step

    def prepare_evaluation(self, max_episode_steps: int) -> None:
        self._defers_terminations = True
        if not self._declared_limit:
            self._step_limit = max_episode_steps

    def get_statistics(self) -> Arrays:
        if not self._has_statistics:
            return {}
        statistics = [wrapper_statistics.get_statistics(env) for env in self.envs]
        return wrapper_statistics.merge_statistics(statistics)

    def set_statistics(self, statistics: Arrays, frozen: bool) -> None:
        if statistics:
            for env in self.envs:
                wrapper_statistics.set_statistics(env, statistics, frozen)

    def get_action_starts(self, group: str) -> list[int]:
        codec = self._buffers[group].action_codec
        return [int(start) for start in np.broadcast_to(codec.starts, len(codec.heads))]

    def render(self) -> Any:
        env = self.envs[0]
        render_mode = getattr(getattr(env, "unwrapped", env), "render_mode", None)
        return env.render() if render_mode == "rgb_array" else None

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def encode_observations(self, observations: ByAgent, infos: ByAgent) -> Step:
        """Convert the output of an environment that the caller steps into a one-world `Step`.

        Raises:
            ValueError: The masks come from an `action_masks` method, and `infos` lacks them.
        """
        if self._has_mask_method:
            for agent, observation in observations.items():
                is_in_observation = isinstance(observation, dict) and ACTION_MASK_KEY in observation
                if not (is_in_observation or ACTION_MASK_KEY in infos.get(agent, {})):
                    raise ValueError(
                        "this environment's masks come from action_masks(), so pass them in the"
                        f" info: info['{ACTION_MASK_KEY}'] = env.get_wrapper_attr('action_masks')()"
                    )
        for buffers in self._buffers.values():
            buffers.begin_step()
        self._set_active_agents(0, observations, observations, infos)
        return Step({group: buffers.create_step(None) for group, buffers in self._buffers.items()})

    def decode_actions(self, actions: Arrays) -> dict[Any, Any]:
        """Convert `actions` by group into an action for each agent of `encode_observations`."""
        return self._select_world_actions(0, self._decode_groups(actions))

    def _decode_groups(self, actions: Actions) -> DecodedActions:
        return {
            buffers: buffers.action_codec.decode(get_group_actions(actions, self, group))
            for group, buffers in self._buffers.items()
        }

    def _select_world_actions(self, world: int, decoded_actions: DecodedActions) -> dict[Any, Any]:
        actions = {}
        for agent in self._active_agents[world]:
            buffers, index = self._agent_slots[agent]
            actions[agent] = decoded_actions[buffers][world][index]
        return actions

    def _reset_world(self, world: int) -> None:
        env = self.envs[world]
        observations, infos = reset_env(env, self._seeds[world])
        self._seeds[world] = None
        self._episode_lengths[world] = 0
        if not env.agents:
            raise TrainingError("the environment has no agents after a reset.")
        self._set_active_agents(world, env.agents, observations, infos)

    def _step_world(self, world: int, decoded_actions: DecodedActions) -> bool:
        """Step one world, and return whether the step limit truncated its episode."""
        env = self.envs[world]
        actions = self._select_world_actions(world, decoded_actions)
        observations, rewards, terminations, truncations, infos = step_env(env, actions)
        # A dict, for its order and its constant-time lookup.
        next_agents = dict.fromkeys(list_active_agents(env, terminations, truncations))
        reached_limit = bool(next_agents and self._episode_lengths[world] + 1 == self._step_limit)
        if reached_limit:
            truncations = {**truncations, **dict.fromkeys(next_agents, True)}
            next_agents = {}
        if len(actions) < len(self._agent_slots):
            self._add_late_rewards(world, rewards, actions)
        for agent in self._active_agents[world]:
            buffers, index = self._agent_slots[agent]
            buffers.set_reward(world, index, rewards.get(agent, 0))
            for key, values in buffers.info.items():
                values[world, index] = infos.get(agent, {}).get(key, 0)
            if agent in next_agents:
                continue
            if truncations.get(agent) and not terminations.get(agent):
                buffers.truncated[world, index] = True
                if agent in observations:  # otherwise its previous observation is the final one
                    buffers.set_observation(world, index, observations[agent], {})
            else:
                buffers.terminated[world, index] = True
        self._set_active_agents(world, next_agents, observations, infos)
        return reached_limit

    def _add_late_rewards(self, world: int, rewards: ByAgent, actions: ByAgent) -> None:
        """Store the `rewards` of agents that acted earlier in the episode and have no action."""
        for agent in (rewards.keys() - actions.keys()) & self._agent_slots.keys():
            buffers, index = self._agent_slots[agent]
            if rewards[agent] and buffers.has_participated[world, index]:
                buffers.set_reward(world, index, rewards[agent])
                self._defers_terminations = True

    def _set_active_agents(
        self, world: int, agents: Iterable[Any], observations: ByAgent, infos: ByAgent
    ) -> None:
        """Mark `agents` as alive in `world`, and store their observations and masks."""
        self._active_agents[world] = list(agents)
        for agent in self._active_agents[world]:
            if agent not in self._agent_slots:
                raise TrainingError(f"the environment's agent {agent!r} is not in possible_agents.")
            if agent not in observations:
                raise TrainingError(f"the environment's agent {agent!r} has no observation.")
            buffers, index = self._agent_slots[agent]
            buffers.set_observation(world, index, observations[agent], infos.get(agent, {}))
            buffers.alive[world, index] = True

    def _record_step(
        self, ended_worlds: np.ndarray, reached_limit: np.ndarray
    ) -> dict[str, Arrays]:
        """Update the episode totals, and return each group's table of the episodes that ended."""
        episodes = {
            group: buffers.record_step(ended_worlds, self._episode_lengths)
            for group, buffers in self._buffers.items()
        }
        has_evaluation_limit = self._step_limit and not self._declared_limit
        if has_evaluation_limit and len(ended_worlds):
            for table in episodes.values():
                table[STEP_LIMIT_COLUMN] = reached_limit[ended_worlds]
        return episodes

    def _mask_idle_agents(self, world: int) -> None:
        """Give the agents that wait for their turn one legal action, so they have no gradient."""
        current_agent = self.envs[world].aec_env.agent_selection
        for agent in self._active_agents[world]:
            if agent != current_agent:
                buffers, index = self._agent_slots[agent]
                buffers.action_mask[world, index] = buffers.idle_mask

    def _create_step(self) -> Step:
        if self._is_turn_based:
            for world in range(self.worlds):
                self._mask_idle_agents(world)
        state = self._compute_state() if self._state_spec and self.is_state_required else None
        return Step({group: buffers.create_step(state) for group, buffers in self._buffers.items()})

    def _compute_state(self) -> np.ndarray:
        if self._uses_env_state:
            return np.stack([_flatten_state(env) for env in self.envs])
        parts = [buffers.flatten_observations() for buffers in self._buffers.values()]
        return np.concatenate(parts, axis=1)

    def _get_joint_observation_spec(self) -> ArraySpec | None:
        """Return the spec of all agents' concatenated observations, if they can be the state."""
        specs = [buffers.spec for buffers in self._buffers.values()]
        if len(self._agent_slots) == 1 or any(spec.has_images for spec in specs):
            return None
        return ArraySpec(shape=(sum(spec.agents * spec.obs_size for spec in specs),))


def _probe_state_spec(env: Any, create_env: Callable[[], Any]) -> ArraySpec | None:
    """Return the spec of the flattened `env.state()`, or None if it is not implemented."""
    if not has_state(env):
        return None
    if hasattr(env, "state_space"):
        return ArraySpec(shape=(spaces.flatdim(env.state_space),))
    # `state` needs a reset, which would advance the random stream of `env`.
    with closing(to_parallel_env(create_env())) as probe_env:
        reset_env(probe_env, 0)
        try:
            return ArraySpec(shape=_flatten_state(probe_env).shape)
        except NotImplementedError:
            return None


def _flatten_state(env: Any) -> np.ndarray:
    space = getattr(env, "state_space", None)
    state = env.state() if space is None else spaces.flatten(space, env.state())
    return np.asarray(state, np.float32).ravel()
