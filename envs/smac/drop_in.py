"""The simulator with the interface of `StarCraft2Env`, as PyMARL and MAPPO call it.

The public names are those of oxwhirl/smac and marlbenchmark/on-policy.
"""

import secrets
import warnings
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, SupportsInt

import numpy as np
from gymnasium.spaces import Discrete

from warband.common.errors import ConfigError
from warband.envs.smac import mappo_features
from warband.envs.smac.constants import SHOOT_RANGE, SIGHT_RANGE, Action
from warband.envs.smac.engine.records import Outcome
from warband.envs.smac.options import SmacOptions
from warband.envs.smac.scenarios import CUSTOM, count_types
from warband.envs.smac.simulator import SideObservation, Simulator

# SMAC's options for the game process, which have no effect here.
IGNORED_OPTIONS = {
    "game_version",
    "replay_dir",
    "replay_prefix",
    "window_size_x",
    "window_size_y",
    "heuristic_rest",
    "debug",
}
# SMAC's `map_type`, by the allies' unit types.
MAP_TYPES = {
    ("marine",): "marines",
    ("marauder", "marine", "medivac"): "MMM",
    ("stalker", "zealot"): "stalkers_and_zealots",
    ("colossus", "stalker", "zealot"): "colossi_stalkers_zealots",
    ("stalker",): "stalkers",
    ("zealot",): "zealots",
    ("hydralisk",): "hydralisks",
    ("colossus",): "colossus",
    ("baneling", "zergling"): "bane",
}
# MAPPO's defaults. Other values select the ablations of its paper, which are not implemented.
MAPPO_ARGS = {
    "use_state_agent": True,
    "use_mustalive": True,
    "add_center_xy": True,
    "use_stacked_frames": False,
}
MAPPO_OPTIONS = {
    "obs_all_health": True,
    "obs_last_action": True,
    "state_last_action": True,
    "obs_pathing_grid": False,
    "obs_terrain_height": False,
    "obs_instead_of_state": False,
    "obs_timestep_number": False,
    "state_timestep_number": False,
}


class MultiAgentEnv:
    """The base class that PyMARL imports together with `StarCraft2Env`."""


class StarCraft2Env(MultiAgentEnv):
    """One simulated battle. With MAPPO's `args` as `map_name`, it constructs a `MappoEnv`."""

    def __new__(cls, map_name: Any = None, *args: Any, **kwargs: Any) -> "StarCraft2Env":
        is_mappo = cls is StarCraft2Env and hasattr(map_name, "map_name")
        return super().__new__(MappoEnv if is_mappo else cls)

    def __init__(
        self,
        map_name: str = "8m",
        step_mul: int | None = 8,
        move_amount: int = 2,
        difficulty: str = "7",
        *,
        seed: int | None = None,
        heuristic_ai: bool = False,
        **options: Any,
    ):
        if str(difficulty) != "7":
            raise ConfigError(f'only difficulty "7" is simulated; got difficulty="{difficulty}".')
        if heuristic_ai:
            raise ConfigError("heuristic_ai is not simulated. Use the script AttackClosest.")
        if options.get("two_player") or options.get("reward_per_agent"):
            raise ConfigError("two_player and reward_per_agent need warband.envs.make.")
        options = {key: value for key, value in options.items() if key not in IGNORED_OPTIONS}
        self.options = SmacOptions(step_mul=step_mul or 8, move_amount=move_amount, **options)
        self.map_name = CUSTOM if self.options.scenario else map_name
        self._simulator = Simulator(self.map_name, self.options, 1, 0, 0)
        self._layout = layout = self._simulator.layouts[0]
        self._spec = layout.create_spec(self.options)
        self.n_agents = layout.ally_count
        self.n_enemies = layout.enemy_count
        self.n_actions = layout.action_count
        self.n_actions_no_attack = Action.ATTACK.value
        self.unit_type_bits = layout.type_bits
        self.shield_bits_ally = layout.ally_shield_bits
        self.shield_bits_enemy = layout.enemy_shield_bits
        self.episode_limit = self._simulator.scenario.step_limit
        self.map_x, self.map_y = self._simulator.batch.terrain.height.shape
        ally_types = tuple(sorted(count_types(self._simulator.scenario.allies)))
        self.map_type = MAP_TYPES.get(ally_types, CUSTOM)
        initial_units = self._simulator.initial_units
        enemies = self._simulator.unit_types[initial_units["type_index"][self.n_agents :]]
        enemy_values = enemies["health"] + enemies["shield"] + self.options.reward_death_value
        self.max_reward = float(enemy_values.sum() + self.options.reward_win)
        self.battles_won = self.battles_game = self.timeouts = self.force_restarts = 0
        self._simulator.units[0] = initial_units  # for attributes read before `reset`
        self._last_observation: SideObservation | None = None
        self._outcome = Outcome.ONGOING.value
        self._seed = seed

    def seed(self, seed: int | None = None) -> int:
        """Reseed the simulator if `seed` is given, and return the current seed."""
        if seed is not None:
            self._seed = seed
        return self._seed

    @property
    def _seed(self) -> int:
        """SMAC's `seed()` takes no argument, so FCMNet's code and others assign this attribute."""
        return self._current_seed

    @_seed.setter
    def _seed(self, seed: int | None) -> None:
        self._current_seed = secrets.randbits(31) if seed is None else seed
        self._simulator.set_seed(self._current_seed, first_world=0)

    def reset(self) -> Any:
        self._simulator.reset_worlds(self._simulator.world_indices)
        self._last_observation = self._simulator.observe_side(0)
        self._outcome = Outcome.ONGOING.value
        return self.get_obs(), self.get_state()

    def step(self, actions: Iterable[SupportsInt]) -> Any:
        """Return the team reward, whether the episode has ended, and SMAC's `info`."""
        if self._outcome:
            raise RuntimeError("the episode has ended: call reset() before step()")
        simulator = self._simulator
        (reward,) = simulator.step([np.array([[int(action) for action in actions]])])
        self._last_observation = simulator.observe_side(0)
        self._outcome = outcome = simulator.battles["outcome"].item()
        health = simulator.units["health"][0].tolist()
        info = {
            "battle_won": outcome == Outcome.WON,
            "dead_allies": health[: self.n_agents].count(0),
            "dead_enemies": health[self.n_agents :].count(0),
        }
        if outcome:
            self.battles_game += 1
            self.battles_won += outcome == Outcome.WON
            self.timeouts += outcome == Outcome.TIMED_OUT
            if outcome == Outcome.TIMED_OUT and self.options.continuing_episode:
                info["episode_limit"] = True
        return reward.item(0), bool(outcome), info

    @property
    def _observation(self) -> SideObservation:
        if self._last_observation is None:
            raise RuntimeError("call reset() first")
        return self._last_observation

    def get_obs(self) -> list[np.ndarray]:
        return list(self._observation.obs[0].copy())

    def get_obs_agent(self, agent_id: int) -> np.ndarray:
        return self.get_obs()[agent_id]

    def get_state(self) -> np.ndarray:
        return np.array(self._observation.state[0])

    def get_state_dict(self) -> dict[str, Any]:
        """Return the global state by part, also with `obs_instead_of_state`."""
        state = self._simulator.observe_side(0, global_state=True).state[0]
        allies, enemies, _ = self._layout.split_state(state)
        parts: dict[str, Any] = {"allies": allies, "enemies": enemies}
        if self.options.state_last_action:
            parts["last_action"] = self.last_action
        if self.options.state_timestep_number:
            parts["timestep"] = state[-1].item()
        return parts

    def get_unit_types(self) -> list[int]:
        """Return the `unit_type` of each ally, and then of each enemy."""
        return list(self._simulator.units["type_index"][0].tolist())

    def unit_max_shield(self, unit: SimpleNamespace) -> float | None:
        """Return the maximum shield of `unit` or, as in SMAC, None if it has no shield."""
        return float(unit.shield_max) or None

    @property
    def last_action(self) -> np.ndarray:
        """`[agents, actions]`, one-hot, and zeros before an episode's first step."""
        actions = self._simulator.units["last_action"][0, : self.n_agents]
        return np.asarray(actions[:, None] == np.arange(self.n_actions), float)

    @property
    def death_tracker_ally(self) -> np.ndarray:
        return np.asarray(self._simulator.units["health"][0, : self.n_agents] <= 0, float)

    @property
    def death_tracker_enemy(self) -> np.ndarray:
        return np.asarray(self._simulator.units["health"][0, self.n_agents :] <= 0, float)

    def get_avail_actions(self) -> list[list[int]]:
        return list(self._observation.mask[0].view(np.uint8).tolist())

    def get_avail_agent_actions(self, agent_id: int) -> list[int]:
        return list(self._observation.mask[0, agent_id].view(np.uint8).tolist())

    def get_obs_size(self) -> Any:
        return self._spec.obs_size

    def get_state_size(self) -> Any:
        return self._spec.state and self._spec.state.size

    def get_total_actions(self) -> int:
        return self.n_actions

    def get_obs_move_feats_size(self) -> int:
        return self._layout.move_size

    def get_obs_enemy_feats_size(self) -> tuple[int, int]:
        return self.n_enemies, self._layout.enemy_size

    def get_obs_ally_feats_size(self) -> tuple[int, int]:
        return self.n_agents - 1, self._layout.ally_size

    def get_obs_own_feats_size(self) -> int:
        return self._layout.own_size

    def get_ally_num_attributes(self) -> int:
        return len(self._layout.ally_attributes)

    def get_enemy_num_attributes(self) -> int:
        return len(self._layout.enemy_attributes)

    def unit_shoot_range(self, agent_id: int) -> float:
        return SHOOT_RANGE

    def unit_sight_range(self, agent_id: int) -> float:
        return SIGHT_RANGE

    def get_env_info(self) -> dict[str, Any]:
        return {
            "state_shape": self.get_state_size(),
            "obs_shape": self.get_obs_size(),
            "n_actions": self.n_actions,
            "n_agents": self.n_agents,
            "episode_limit": self.episode_limit,
            "agent_features": self._layout.ally_attributes,
            "enemy_features": self._layout.enemy_attributes,
        }

    def get_stats(self) -> dict[str, float]:
        return {
            "battles_won": self.battles_won,
            "battles_game": self.battles_game,
            "battles_draw": self.timeouts,
            "win_rate": self.battles_won / max(self.battles_game, 1),
            "timeouts": self.timeouts,
            "restarts": self.force_restarts,
        }

    def get_visibility_matrix(self) -> np.ndarray:
        """Return the `[agents, agents + enemies]` mask of the units that each agent sees."""
        units = self._simulator.units[0]
        distance = np.hypot(*(units[axis] - units[axis][: self.n_agents, None] for axis in "xy"))
        is_alive = units["health"] > 0
        both_alive = is_alive & is_alive[: self.n_agents, None]
        is_other = ~np.eye(self.n_agents, len(units), dtype=bool)
        return np.asarray((distance < SIGHT_RANGE) & both_alive & is_other)

    def get_unit_by_id(self, a_id: int) -> SimpleNamespace:
        """Return the fields of the game's raw unit that the simulator models."""
        unit = self._simulator.units[0, a_id]
        unit_type = self._simulator.unit_types[unit["type_index"]]
        return SimpleNamespace(
            tag=a_id,
            unit_type=int(unit["type_index"]),
            pos=SimpleNamespace(x=unit["x"], y=unit["y"]),
            weapon_cooldown=max(unit["cooldown"], 0.0),
            **{name: unit[name] for name in ("health", "shield", "energy", "radius")},
            **{f"{name}_max": unit_type[name] for name in ("health", "shield")},
        )

    @property
    def agents(self) -> dict[int, SimpleNamespace]:
        return {i: self.get_unit_by_id(i) for i in range(self.n_agents)}

    @property
    def enemies(self) -> dict[int, SimpleNamespace]:
        return {i: self.get_unit_by_id(self.n_agents + i) for i in range(self.n_enemies)}

    def save_replay(self) -> None:
        warnings.warn("the simulator writes no StarCraft II replays", stacklevel=2)

    def render(self, mode: str = "human") -> None:
        warnings.warn("the simulator has no window", stacklevel=2)

    def close(self) -> None:
        """Do nothing: there is no game process."""


class MappoEnv(StarCraft2Env):
    """MAPPO's variant: its feature order, a state for each agent, and six results from `step`."""

    def __init__(self, args: Any, **options: Any):
        for key, value in (MAPPO_ARGS | MAPPO_OPTIONS).items():
            # `args` may be `wandb.config`, whose values are not in its `__dict__`.
            if options.get(key, getattr(args, key, value)) != value:
                raise ConfigError(f"with MAPPO's args, only {key}={value} is simulated.")
        merged_options: dict[str, Any] = options | MAPPO_OPTIONS
        super().__init__(args.map_name, **merged_options)
        self._uses_obs_as_state = getattr(args, "use_obs_instead_of_state", False)
        self.reset()
        self.action_space: list[Any] = [Discrete(self.n_actions) for _ in range(self.n_agents)]
        self.observation_space = [self.get_obs_size()] * self.n_agents
        self.share_observation_space = [self.get_state_size()] * self.n_agents
        self.seed(self.seed())  # undo the random draws of the reset above

    def reset(self) -> Any:
        return *super().reset(), self.get_avail_actions()

    def step(self, actions: Iterable[SupportsInt]) -> Any:
        """Return each agent's observation, state, reward, done flag, info and action mask."""
        reward, terminated, smac_info = super().step(np.ravel(np.asarray(actions)))
        stats = self.get_stats()
        info = {
            key: stats[key] for key in ("battles_won", "battles_game", "battles_draw", "restarts")
        }
        info["bad_transition"] = self._outcome == Outcome.TIMED_OUT
        info["won"] = smac_info["battle_won"]
        dones = self._observation.mask[0, :, Action.NO_OP] | terminated
        rewards = [[reward] for _ in dones]
        infos = [dict(info) for _ in dones]
        return self.get_obs(), self.get_state(), rewards, dones, infos, self.get_avail_actions()

    def get_obs(self) -> list[np.ndarray]:
        return list(mappo_features.flatten_blocks(self._compute_obs_blocks()))

    def get_state(self) -> np.ndarray:
        """Return the `[agents, size]` agent-specific states."""
        if self._uses_obs_as_state:
            return np.tile(np.ravel(self.get_obs()), (self.n_agents, 1))
        return mappo_features.flatten_blocks(self._compute_state_blocks())

    def get_obs_size(self) -> list[Any]:
        return mappo_features.get_block_sizes(self._compute_obs_blocks())

    def get_state_size(self) -> list[Any]:
        if self._uses_obs_as_state:
            obs_size = self.get_obs_size()[0]
            return [obs_size * self.n_agents, [self.n_agents, obs_size]]
        return mappo_features.get_block_sizes(self._compute_state_blocks())

    def _compute_obs_blocks(self) -> list[np.ndarray]:
        return mappo_features.compute_obs_blocks(self._layout, self._observation)

    def _compute_state_blocks(self) -> list[np.ndarray]:
        units = self._simulator.units[0]
        return mappo_features.compute_state_blocks(self._layout, self._observation, units)


def get_map_params(map_name: str) -> dict[str, int]:
    """Return the entries of SMAC's map registry that MAPPO reads."""
    env = StarCraft2Env(map_name)
    sizes = {"n_agents": env.n_agents, "n_enemies": env.n_enemies}
    return sizes | {"limit": env.episode_limit, "unit_type_bits": env.unit_type_bits}
