"""A batch of battles on one map. The batch environment and the drop-in both wrap it."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from warband.common.errors import ConfigError
from warband.common.options import match_case, suggest_name
from warband.envs.base import Arrays, StatisticBounds
from warband.envs.rng import create_rng_states
from warband.envs.smac import features, rewards
from warband.envs.smac.armies import build_armies, sort_agents
from warband.envs.smac.baselines import ScriptMetadata
from warband.envs.smac.engine import battle
from warband.envs.smac.engine.calibration import CalibratedParameters
from warband.envs.smac.engine.records import (
    BATTLE,
    MAP_CONFIG,
    NO_UNIT,
    UNIT,
    UNIT_TYPE,
    WorldBatch,
)
from warband.envs.smac.layout import Layout
from warband.envs.smac.options import SmacOptions
from warband.envs.smac.scenarios import CUSTOM, Scenario, load_scenarios
from warband.envs.smac.terrain import build_terrain


class SideObservation(NamedTuple):
    """The features of one side, with a leading world axis."""

    obs: np.ndarray
    state: np.ndarray
    mask: np.ndarray


def find_scenario(name: str, options: SmacOptions) -> Scenario:
    """Return the built-in map `name`, or `options.scenario` if `name` is `custom`."""
    name = match_case(name, load_scenarios())
    if name != CUSTOM and name not in load_scenarios():
        raise ConfigError(f"{name} is not a map. {suggest_name(name, load_scenarios())}")
    if (name == CUSTOM) != (options.scenario is not None):
        raise ConfigError(
            "env.id=smac/custom and env.scenario=FILE go together: set both or neither."
        )
    return options.scenario or load_scenarios()[name]


@lru_cache(maxsize=32)
def _build_sorted_armies(scenario_json: str, two_player: bool) -> tuple[Any, Any]:
    """Cached, because spawning a large army takes longer than a short evaluation."""
    scenario = Scenario.model_validate_json(scenario_json)
    unit_types, units = build_armies(scenario, build_terrain(scenario.rows), two_player)
    return unit_types, sort_agents(unit_types, units)


class Simulator:
    """Side 0 is the allies. Side 1 is the enemies, which are agents only with `two_player`."""

    def __init__(
        self, name: str, options: SmacOptions, world_count: int, seed: int, first_world: int
    ):
        self.options = options
        self.scenario = find_scenario(name, options)
        unit_types, units = _build_sorted_armies(
            self.scenario.model_dump_json(), options.two_player
        )
        sides = range(2 if options.two_player else 1)
        self.layouts = [Layout.from_armies(side, unit_types, units, options) for side in sides]
        self.reward_configs = [
            rewards.create_reward_config(side, unit_types, units, options) for side in sides
        ]
        self.unit_types = np.array(unit_types, UNIT_TYPE)
        self.initial_units = np.array(units, UNIT)
        self.units = np.zeros((world_count, len(units)), UNIT)
        self.battles = np.zeros(world_count, BATTLE)
        self.set_seed(seed, first_world)
        self.batch = WorldBatch(
            battles=self.battles,
            units=self.units,
            unit_types=self.unit_types,
            config=self._create_map_config(),
            parameters=CalibratedParameters().to_record_array(),
            terrain=build_terrain(self.scenario.rows),
            neighbors=np.zeros((world_count, len(units) + 1, len(units)), np.uint16),
        )
        self.world_indices = np.arange(world_count)
        self._feature_sizes = [(layout.obs_size, layout.state_size) for layout in self.layouts]
        self._masks: dict[int, np.ndarray] = {}

    def _create_map_config(self) -> np.ndarray:
        scenario = self.scenario
        config = np.zeros(1, MAP_CONFIG)
        config["ally_count"] = self.layouts[0].ally_count
        config["step_limit"] = scenario.step_limit
        config["move_amount"] = self.options.move_amount
        config["two_player"] = self.options.two_player
        config["is_hunting"] = scenario.enemy_order == "hunt"
        if scenario.enemy_goal_to:
            spread = np.subtract(scenario.enemy_goal_to, scenario.march_goal)
            config["goal_spread_x"], config["goal_spread_y"] = spread
        return config

    def set_seed(self, seed: int, first_world: int) -> None:
        """Seed each world's RNG from `seed` and its global index, counted from `first_world`."""
        self.battles["random_state"] = create_rng_states(seed, first_world, len(self.battles))

    def create_script_metadata(self, side: int) -> ScriptMetadata:
        """Return the static information that the scripted players of `side` receive."""
        allies = self.initial_units[self.initial_units["side"] == side]
        enemies = self.initial_units[self.initial_units["side"] != side]
        sign = 1 - 2 * side
        direction = [(enemies[axis].mean() - allies[axis].mean()) * sign for axis in "xy"]
        return ScriptMetadata(
            layout=self.layouts[side],
            enemy_direction=np.array(direction),
            ally_stats=self._get_stats_by_type_bit(allies, "ally_bit"),
            enemy_stats=self._get_stats_by_type_bit(enemies, "enemy_bit"),
        )

    def _get_stats_by_type_bit(self, army: np.ndarray, bit_field: str) -> Arrays:
        type_bits = self.layouts[0].type_bits
        unit_indices = np.zeros(max(type_bits, 1), int)  # one unit for each type bit
        if type_bits:
            unit_indices[self.unit_types[bit_field][army["type_index"]]] = range(len(army))
        units = army[unit_indices]
        unit_types = self.unit_types[units["type_index"]]
        stats = {name: unit_types[name] for name in UNIT_TYPE.names or ()}
        return stats | {name: units[name] for name in ("range", "radius", "speed")}

    def get_statistic_bounds(self) -> StatisticBounds:
        """Return the range of each episode statistic, over the sides that agents control."""
        returns = [
            rewards.get_return_bounds(config, self.unit_types, self.initial_units)
            for config in self.reward_configs
        ]
        return {
            "return": (min(low for low, _ in returns), max(high for _, high in returns)),
            "length": (1, self.scenario.step_limit),
            "dead_allies": (0, max(layout.ally_count for layout in self.layouts)),
            "dead_enemies": (0, max(layout.enemy_count for layout in self.layouts)),
        }

    def reset_worlds(self, world_indices: np.ndarray) -> None:
        """Start a new episode in each world of `world_indices`."""
        battle.reset_worlds(self.batch, world_indices, self.initial_units)
        # In the game, one loop passes before the first observation.
        battle.advance_worlds(self.batch, world_indices, 1, 0)

    def step(self, actions: list[np.ndarray]) -> list[np.ndarray]:
        """Apply each side's `[worlds, agents]` int64 `actions`, and return its rewards."""
        for side, side_actions in enumerate(actions):
            self._check_actions(side, side_actions)
        for side, side_actions in enumerate(actions):
            battle.issue_orders(self.batch, side, side_actions)
        battle.advance_worlds(self.batch, self.world_indices, self.options.step_mul, 1)
        side_rewards = [np.empty(side_actions.shape, np.float32) for side_actions in actions]
        for config, reward in zip(self.reward_configs, side_rewards, strict=True):
            rewards.write_rewards(self.batch, config, reward)
        return side_rewards

    def observe_side(self, side: int, global_state: bool = False) -> SideObservation:
        """Return the features of `side`. `global_state` overrides `obs_instead_of_state`."""
        layout = self.layouts[side]
        world_count = len(self.units)
        obs_size, state_size = self._feature_sizes[side]
        obs = np.empty((world_count, layout.ally_count, obs_size), np.float32)
        state = np.empty((world_count, state_size), np.float32)
        mask = np.zeros((world_count, layout.ally_count, layout.action_count), bool)
        features.write_features(self.batch, layout, obs, state, mask)
        self._masks[side] = mask.copy()  # the caller may modify `mask`
        if self.options.obs_instead_of_state and not global_state:
            state = obs.reshape(world_count, -1).copy()
        return SideObservation(obs, state, mask)

    def count_deaths(self, world_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of dead allies and of dead enemies in `world_indices`."""
        is_dead = self.units["health"][world_indices] <= 0
        ally_count = self.layouts[0].ally_count
        return is_dead[:, :ally_count].sum(axis=1), is_dead[:, ally_count:].sum(axis=1)

    def _check_actions(self, side: int, actions: np.ndarray) -> None:
        """Reject illegal actions: compiled code uses them as indices, without bounds checks."""
        if side not in self._masks:
            raise RuntimeError("call reset() before step()")
        mask = self._masks[side]
        agent_count = mask.shape[1]
        if actions.shape != mask.shape[:2]:
            raise ValueError(f"expected {agent_count} actions, got {actions.shape[-1]}")
        if (flat_index := features.find_illegal_action(mask, actions)) != NO_UNIT:
            world, agent = divmod(flat_index, agent_count)
            raise ValueError(
                f"agent {agent} of world {world} cannot take action {actions[world, agent]};"
                f" its mask allows {np.flatnonzero(mask[world, agent]).tolist()}"
            )
