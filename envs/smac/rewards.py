"""One side's reward for a step, computed from the unit records."""

from typing import Any

import numpy as np

from warband.envs.jit import jit_cached, jit_inline
from warband.envs.smac.engine.records import (
    Outcome,
    Record,
    World,
    WorldBatch,
    create_record_dtype,
    get_army_range,
    get_world,
)
from warband.envs.smac.options import SmacOptions

REWARD_CONFIG = create_record_dtype(
    floats="death_value win defeat negative_scale scale",
    integers="side",
    flags="is_dense is_normalized only_positive rewards_regeneration per_agent",
)


def create_reward_config(
    side: int, unit_types: Any, units: Any, options: SmacOptions
) -> np.ndarray:
    """Return the reward settings of `side`, as a `REWARD_CONFIG` array of length 1.

    The scale makes the return of a victory `reward_scale_rate`, if nothing regenerates.
    """
    configs = np.zeros(1, REWARD_CONFIG)
    config = configs.view(np.recarray)[0]
    config.side = side
    config.per_agent = options.reward_per_agent
    config.scale = 1
    if options.reward_sparse or options.reward_type == "sparse":
        config.win, config.defeat = 1, -1
        return configs
    config.is_dense = True
    config.is_normalized = options.reward_type == "normalized"
    config.death_value = options.reward_death_value
    config.win, config.defeat = options.reward_win, options.reward_defeat
    config.only_positive = options.reward_only_positive
    config.negative_scale = options.reward_negative_scale
    config.rewards_regeneration = options.reward_shield_regeneration
    max_return = _compute_victory_return(config, unit_types[units.type_index[units.side != side]])
    if options.reward_scale and max_return:
        config.scale = options.reward_scale_rate / max_return
    return configs


def get_return_bounds(
    configs: np.ndarray, unit_types: np.ndarray, units: np.ndarray
) -> tuple[float, float]:
    """Return the lowest and highest team return under `configs[0]`. Either may be infinite."""
    config = configs.view(np.recarray)[0]
    if not config.is_dense:
        return config.defeat, config.win
    enemies = unit_types[units["type_index"][units["side"] != config.side]].view(np.recarray)
    low = config.scale * config.defeat if config.only_positive else -np.inf
    regenerates = enemies.shield.any() or enemies.regen.any() or enemies.is_healer.any()
    if regenerates and config.rewards_regeneration:
        return low, np.inf
    return low, config.scale * _compute_victory_return(config, enemies)


def _compute_victory_return(config: Record, enemy_types: Any) -> float:
    """Return the unscaled reward for damaging and killing all enemies, and for winning."""
    kill_value = config.death_value * len(enemy_types)
    hit_points = (enemy_types.health + enemy_types.shield).sum()
    damage_value = kill_value if config.is_normalized else hit_points
    return float(damage_value + kill_value + config.win)


@jit_cached
def write_rewards(batch: WorldBatch, configs: np.ndarray, rewards: np.ndarray) -> None:
    """Fill the `[worlds, agents]` `rewards`, and add the team reward to each battle's return."""
    config = configs[0]
    for world_index in range(len(rewards)):
        world = get_world(batch, world_index)
        damage_value, death_value = compute_losses(world, config, 1 - config.side)
        combat_reward = compute_combat_reward(world, config, damage_value + death_value)
        team_reward = config.scale * (combat_reward + get_outcome_reward(world, config))
        if config.side == 0:
            world.battle.allies_return += team_reward
        else:
            world.battle.enemies_return += team_reward
        if config.per_agent:
            split_team_reward(world, config, team_reward, damage_value, rewards[world_index])
        else:
            for agent in range(rewards.shape[1]):
                rewards[world_index, agent] = team_reward


@jit_inline
def compute_losses(world: World, config: Record, side: int) -> tuple[float, float]:
    """Return the reward values of the net damage to `side` and of its deaths in this step."""
    damage_value = death_value = 0.0
    start, end = get_army_range(world, side)
    for unit in world.units[start : end if config.is_dense else start]:
        if unit.previous_hit_points > 0:
            unit_type = world.unit_types[unit.type_index]
            hit_points = unit.health + unit.shield
            damage = unit.previous_hit_points - hit_points
            if not config.rewards_regeneration:
                damage = max(unit.min_hit_points - hit_points, 0.0)
            if config.is_normalized:
                damage *= config.death_value / (unit_type.health + unit_type.shield)
            damage_value += damage
            death_value += config.death_value * (unit.health <= 0)
    return damage_value, death_value


@jit_inline
def compute_combat_reward(world: World, config: Record, enemy_losses: float) -> float:
    """Return `enemy_losses`, less the side's own losses unless `only_positive` is set."""
    if config.only_positive:
        return abs(enemy_losses)  # this is why SMAC rewards shield regeneration
    damage_value, death_value = compute_losses(world, config, config.side)
    return float(enemy_losses - config.negative_scale * (damage_value + death_value))


@jit_inline
def get_outcome_reward(world: World, config: Record) -> float:
    """Return the unscaled reward for a win or a defeat, or 0."""
    outcome = world.battle.outcome
    if outcome != Outcome.WON.value and outcome != Outcome.LOST.value:
        return 0.0
    is_win = (outcome == Outcome.WON.value) == (config.side == 0)
    return float(config.win if is_win else config.defeat)


@jit_inline
def split_team_reward(
    world: World, config: Record, team_reward: float, damage_value: float, rewards: np.ndarray
) -> None:
    """Give each agent the reward for its damage and kills, and an equal part of the remainder."""
    start, end = get_army_range(world, config.side)
    units = world.units[start:end]
    dealt_value = 0.0
    kill_count = 0
    for unit in units:
        dealt_value += get_dealt_value(unit, config)
        kill_count += unit.kills
    rewarded_fraction = 1.0
    if not config.rewards_regeneration and dealt_value != 0:
        rewarded_fraction = min(damage_value / dealt_value, 1.0)
    attributed = rewarded_fraction * dealt_value + config.death_value * kill_count
    remainder = (team_reward - config.scale * attributed) / len(units)
    for agent in range(len(units)):
        unit = units[agent]
        value = rewarded_fraction * get_dealt_value(unit, config) + config.death_value * unit.kills
        rewards[agent] = config.scale * value + remainder


@jit_inline
def get_dealt_value(unit: Record, config: Record) -> float:
    """Return the unscaled reward value of the damage that `unit` dealt in this step."""
    if not config.is_dense:
        return 0.0
    if config.is_normalized:
        return float(unit.damage_fraction_dealt * config.death_value)
    return float(unit.damage_dealt)
