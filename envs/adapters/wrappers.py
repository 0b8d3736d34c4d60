"""Wrappers that give any single environment PettingZoo's parallel API, with masks in `info`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper, conversions

from warband.common.errors import ConfigError
from warband.envs.adapters.spaces import ACTION_MASK_KEY
from warband.envs.adapters.wrapper_statistics import list_wrappers
from warband.envs.base import BatchEnv

GYM_AGENT_ID = "agent"

ByAgent = Mapping[Any, Any]
# Observations, rewards, terminations, truncations and infos.
StepResult = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]


class GymToParallelEnv:
    """Presents a Gymnasium environment as a parallel one, with the single agent `GYM_AGENT_ID`.

    If `env` has an `action_masks()` method, its result is added to the agent's info.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]):
        self.env = env
        self.agents = [GYM_AGENT_ID]
        self.possible_agents = [GYM_AGENT_ID]
        self.render_mode = env.render_mode
        self._mask_method = find_mask_method(env)

    def observation_space(self, agent: str) -> Any:
        return self.env.observation_space

    def action_space(self, agent: str) -> Any:
        return self.env.action_space

    def reset(self, seed: int | None) -> tuple[ByAgent, ByAgent]:
        observation, info = reset_env(self.env, seed)
        return {GYM_AGENT_ID: observation}, {GYM_AGENT_ID: self._add_mask(info)}

    def step(self, actions: ByAgent) -> list[ByAgent]:
        observation, reward, terminated, truncated, info = self.env.step(actions[GYM_AGENT_ID])
        if not (terminated or truncated):
            info = self._add_mask(info)
        values = (observation, reward, terminated, truncated, info)
        return [{GYM_AGENT_ID: value} for value in values]

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _add_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        if self._mask_method is None:
            return info
        return {ACTION_MASK_KEY: _select_mask(self._mask_method(), GYM_AGENT_ID), **info}


class ActionMaskWrapper(BaseParallelWrapper[Any, Any, Any]):
    """Adds the result of an `action_masks` method to the info of each agent that acts next.

    Args:
        env: A parallel environment. A mask that it puts in an info itself takes precedence.
        mask_method: It takes the agent, returns a dict by agent, or returns the mask of the agent
            whose turn it is.
    """

    def __init__(self, env: ParallelEnv[Any, Any, Any], mask_method: Callable[..., Any]):
        super().__init__(env)
        self._mask_method = mask_method
        self._takes_agent = bool(inspect.signature(mask_method).parameters)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = reset_env(self.env, seed)
        return observations, self._add_masks(infos, self.env.agents)

    def step(self, actions: Any) -> Any:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        agents = list_active_agents(self.env, terminations, truncations)
        return observations, rewards, terminations, truncations, self._add_masks(infos, agents)

    def _add_masks(self, infos: ByAgent, agents: Iterable[Any]) -> ByAgent:
        infos = dict(infos)
        for agent in agents:
            infos[agent] = {ACTION_MASK_KEY: self._read_mask(agent), **infos.get(agent, {})}
        return infos

    def _read_mask(self, agent: Any) -> Any:
        if self._takes_agent:
            return self._mask_method(agent)
        return _select_mask(self._mask_method(), agent)


class LastRewardWrapper(BaseWrapper[Any, Any, Any]):
    """Fills `rewards` for an AEC environment that delivers them only through `last()`."""

    _env_fills_rewards = False  # whether the environment has ever put a reward in `rewards` itself

    def step(self, action: Any) -> None:
        env = self.env
        previous_totals = {}
        if not self._env_fills_rewards:
            # `last()` returns an agent's reward since its own previous move.
            previous_totals = {**self._get_cumulative_rewards(), env.agent_selection: 0}
        env.step(action)
        self.rewards = env.rewards
        self._env_fills_rewards = self._env_fills_rewards or any(self.rewards.values())
        if not self._env_fills_rewards:
            totals = self._get_cumulative_rewards()
            self.rewards = {
                agent: totals.get(agent, 0) - previous_totals.get(agent, 0) for agent in env.agents
            }

    def _get_cumulative_rewards(self) -> ByAgent:
        return getattr(self.env, "_cumulative_rewards", {})


def to_parallel_env(env: Any) -> Any:
    """Wrap a Gymnasium, AEC or parallel `env` as a parallel environment, with masks in `info`.

    Raises:
        ConfigError: `env` is of another type, or lacks `possible_agents`.
    """
    if isinstance(env, gymnasium.Env):
        return GymToParallelEnv(env)
    _check_pettingzoo_env(env)
    if isinstance(env, AECEnv):
        if getattr(env, "metadata", {}).get("is_parallelizable"):
            env = conversions.aec_to_parallel(LastRewardWrapper(env))
        else:
            env = conversions.turn_based_aec_to_parallel(LastRewardWrapper(env))
    mask_method = find_mask_method(env)
    return ActionMaskWrapper(env, mask_method) if mask_method else env


def _check_pettingzoo_env(env: Any) -> None:
    env_type = type(env)
    if isinstance(env, BatchEnv):
        raise ConfigError("a factory of a BatchEnv must take worlds, seed and first_world")
    if not isinstance(env, AECEnv | ParallelEnv):
        raise ConfigError(
            f"the factory returned {env_type.__module__}.{env_type.__name__}, which is not a"
            " gymnasium.Env, a PettingZoo ParallelEnv or AECEnv, or a warband.envs.BatchEnv"
        )
    if not getattr(env, "possible_agents", None):
        raise ConfigError(
            f"{env_type.__name__}.possible_agents is missing or empty;"
            " it is required to size the agent dimension"
        )


def reset_env(env: Any, seed: int | None) -> tuple[Any, Any]:
    """Return the observation and info, or raise ConfigError if `env` has Gym's old `reset`."""
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "reset() got an unexpected keyword argument" in str(error):
            raise ConfigError(f"{error}. It must take seed and options.") from None
        raise
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ConfigError("the environment's reset() must return two values: observation, info.")
    return result[0], result[1]


def step_env(env: Any, actions: ByAgent) -> StepResult:
    """Return the five results of a step, or raise ConfigError if `env` has Gym's old `step`."""
    try:
        observations, rewards, terminations, truncations, infos = env.step(actions)
    except ValueError as error:  # a wrapper may be the first to unpack the results
        if "(expected 5, got 4)" in str(error):
            raise ConfigError(
                "the environment's step() returned four values, as in the old Gym API. It must"
                " return five: observation, reward, terminated, truncated, info."
            ) from None
        raise
    return observations, rewards, terminations, truncations, infos


def list_active_agents(env: Any, terminations: ByAgent, truncations: ByAgent) -> list[Any]:
    """Return the agents of `env` that the last step neither terminated nor truncated."""
    return [
        agent for agent in env.agents if not (terminations.get(agent) or truncations.get(agent))
    ]


def find_mask_method(env: Any) -> Callable[..., Any] | None:
    """Return the outermost `action_masks` method of `env` and the environments that it wraps."""
    for layer in list_wrappers(env):
        if hasattr(type(layer), "action_masks"):
            return layer.action_masks if callable(layer.action_masks) else None
    return None


def _select_mask(masks: Any, agent: Any) -> Any:
    return masks.get(agent) if isinstance(masks, Mapping) else masks


def is_turn_based(env: Any) -> bool:
    """Return whether only one agent acts on each step of `env`, a result of `to_parallel_env`."""
    inner_env = env.env if isinstance(env, ActionMaskWrapper) else env
    return isinstance(inner_env, conversions.turn_based_aec_to_parallel_wrapper)


def has_state(env: Any) -> bool:
    """Return whether `env` overrides PettingZoo's `state` method."""
    state_method = getattr(type(getattr(env, "unwrapped", env)), "state", None)
    return callable(state_method) and state_method not in (ParallelEnv.state, AECEnv.state)
