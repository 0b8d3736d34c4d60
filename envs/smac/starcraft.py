"""`sc2/MAP`: StarCraft II as a `BatchEnv`, through oxwhirl's `smac` package."""

import logging
import os
from collections import defaultdict
from importlib import import_module
from typing import Any

import numpy as np

from warband.common.errors import ConfigError, TrainingError
from warband.envs.base import Actions, BatchEnv, GroupStep, Step
from warband.envs.checks import get_discrete_actions
from warband.envs.smac.constants import Action
from warband.envs.smac.env import GROUPS, create_group_step, truncate_episodes
from warband.envs.smac.options import RealGameOptions, SharedOptions, SmacOptions
from warband.envs.smac.simulator import SideObservation, Simulator

MAX_CRASHES = 5  # consecutive, in one world
STATISTIC_DTYPES = {
    "world": int,
    "return": float,
    "length": int,
    "win": bool,
    "timeout": bool,
    "dead_allies": int,
    "dead_enemies": int,
}
INSTALL_INSTRUCTIONS = (
    "On every node, run `pip install pysc2` and `pip install --no-deps"
    " git+https://github.com/oxwhirl/smac.git`. Install StarCraft II and the maps as smac's README"
    " says, with SC2PATH set to the game's directory."
)

RawObservation = tuple[Any, Any, Any]  # SMAC's observations, state and action masks

logger = logging.getLogger("warband")


class GameProcess:
    """One StarCraft II process, which starts with the first episode."""

    def __init__(self, game_class: type, arguments: dict[str, Any], seed: int):
        self._game_class = game_class
        self.arguments = arguments
        self.seed = seed
        self.crash_count = 0
        self._has_finished_episode = False
        self.env: Any = None
        self.episode_length = 0
        self.episode_return = 0.0

    def begin_episode(self) -> None:
        """Launch or reset the game. Never reset twice: that reportedly halves a policy's wins."""
        if self.env is not None and self.episode_length and not self._has_finished_episode:
            self.env.close()  # SMAC's reset would launch a second process and leak the first
            self.env = None
        if self.env is None:
            self._launch_game()
        elif self.episode_length:
            self.env.reset()
        self.episode_length = 0
        self.episode_return = 0.0

    def step(self, actions: np.ndarray) -> tuple[float, bool, dict[str, Any]]:
        """Return SMAC's step result. After a crash, `info` is empty and the process is closed."""
        reward, terminated, info = self.env.step(actions.tolist())
        if info:
            self.episode_length += 1
            self.episode_return += reward
            self.crash_count = 0 if terminated else self.crash_count
            self._has_finished_episode |= terminated
            return reward, terminated, info
        # SMAC's own restart can leak a process, and count its reward scale twice.
        self.env.close()
        self.env = None
        self.seed += 1
        self.crash_count += 1
        if self.crash_count == MAX_CRASHES:
            raise TrainingError(f"StarCraft II crashed in {MAX_CRASHES} episodes in a row.")
        logger.warning("StarCraft II crashed. Dropping the episode and restarting the game.")
        return 0.0, True, {}

    def get_observation(self) -> RawObservation:
        """Return the current features, in the simulator's layout."""
        obs = np.array(self.env.get_obs())
        state = self.env.get_state()
        if self.arguments["obs_timestep_number"] and obs.shape[1] > self.env.get_obs_size():
            obs = np.delete(obs, -2, axis=1)  # SMAC reserves a slot for the time, and appends it
        if self.arguments["obs_instead_of_state"]:
            state = obs.ravel()
        return obs, state, self.env.get_avail_actions()

    def _launch_game(self) -> None:
        env = self._game_class(**self.arguments, seed=self.seed)
        try:
            env.reset()
        except Exception as error:  # pysc2 raises many types for a missing game, version or map
            env.close()
            raise ConfigError(
                f"StarCraft II did not start: {error!r}. {INSTALL_INSTRUCTIONS}"
            ) from error
        self.env = env
        self._has_finished_episode = False


def _import_game_class(variables: dict[str, str]) -> Any:
    """Import oxwhirl's `StarCraft2Env`. protobuf reads `variables` when it is first imported."""
    os.environ.update(variables)
    try:
        return import_module("smac.env").StarCraft2Env
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"sc2 needs oxwhirl's smac package ({error}). {INSTALL_INSTRUCTIONS}"
        ) from error
    except TypeError as error:
        assignments = " ".join(f"{name}={value}" for name, value in variables.items())
        raise ConfigError(
            "oxwhirl's smac cannot load with protobuf's native runtime, which this process has"
            f" already imported. Start Python with {assignments}."
        ) from error


# A game takes many seconds to start, so each evaluation reuses the previous one's processes.
_idle_games: dict[str, list[GameProcess]] = defaultdict(list)


class RealGameEnv(BatchEnv):
    """A batch of StarCraft II processes, stepped sequentially."""

    def __init__(
        self, name: str, options: RealGameOptions, worlds: int, seed: int, first_world: int
    ):
        self.worlds = worlds
        self.options = options
        self._reuse_key = f"{name} {options!r}"
        shared_options = options.model_dump(include=set(SharedOptions.model_fields))
        # The simulator provides the specs without starting a game.
        simulator = Simulator(name, SmacOptions(**shared_options), 1, 0, 0)
        self.groups = {GROUPS[0]: simulator.layouts[0].create_spec(options)}
        self.script_metadata = {GROUPS[0]: simulator.create_script_metadata(0)}
        self.statistic_bounds = simulator.get_statistic_bounds()
        arguments = options.model_dump() | {
            "map_name": name,
            "continuing_episode": True,  # otherwise a timeout is reported as a defeat
            "reward_scale": options.reward_scale and not options.reward_sparse,
        }
        seeds = np.random.PCG64(seed).advance(first_world).random_raw(worlds) >> np.uint64(34)
        game_class = _import_game_class(options.environment_variables)
        self.games = [GameProcess(game_class, arguments, seed) for seed in seeds.tolist()]
        self._observations: list[RawObservation] = []

    def reset(self) -> Step:
        idle = _idle_games[self._reuse_key]
        self.games = [idle.pop() if idle and not game.env else game for game in self.games]
        for game in self.games:
            game.begin_episode()
        self._observations = [game.get_observation() for game in self.games]
        return Step({GROUPS[0]: self._create_group_step(self._observations)})

    def step(self, actions: Actions) -> Step:
        if not self._observations:
            raise RuntimeError("call reset() before step()")
        is_dead = np.array([mask for _, _, mask in self._observations], bool)[..., Action.NO_OP]
        unit_actions = get_discrete_actions(actions, self, GROUPS[0])
        unit_actions = np.where(is_dead, Action.NO_OP, unit_actions)
        rewards = np.zeros(self.worlds)
        done_worlds = []
        final_observations = {}
        observations = []
        episodes = []
        for world, game in enumerate(self.games):
            rewards[world], is_done, info = game.step(unit_actions[world])
            timed_out = info.get("episode_limit", False)
            if not info:  # the game crashed: truncate at the last observation
                final_observations[world] = self._observations[world]
            elif timed_out and self.options.continuing_episode:
                final_observations[world] = game.get_observation()
            if is_done and info:
                outcome = info["battle_won"], timed_out, info["dead_allies"], info["dead_enemies"]
                episodes.append((world, game.episode_return, game.episode_length, *outcome))
            if is_done:
                done_worlds.append(world)
                game.begin_episode()
            observations.append(game.get_observation())

        self._observations = observations
        step = self._create_group_step(observations)
        step.reward[:] = rewards[:, None]
        step.terminated[done_worlds] = True
        table = np.array(episodes, list(STATISTIC_DTYPES.items()))
        step.episodes = {name: table[name].copy() for name in STATISTIC_DTYPES}
        if final_observations:
            merged = dict(enumerate(observations)) | final_observations
            final_step = self._create_group_step(list(merged.values()))
            truncate_episodes(step, np.array(list(final_observations)), final_step)
        return Step({GROUPS[0]: step})

    def close(self) -> None:
        _idle_games[self._reuse_key] += [game for game in self.games if game.env]
        self.games = []
        self._observations = []

    def _create_group_step(self, observations: list[RawObservation]) -> GroupStep:
        obs, state, mask = zip(*observations, strict=True)
        observation = SideObservation(
            np.array(obs, np.float32), np.array(state, np.float32), np.array(mask, bool)
        )
        return create_group_step(
            observation, np.array([game.episode_length == 0 for game in self.games])
        )
