"""The battle loop: reset, orders, unit updates and the outcome."""

import numpy as np

from warband.envs.jit import jit_cached, jit_inline
from warband.envs.rng import sample_uniform
from warband.envs.smac.constants import Action
from warband.envs.smac.engine.movement import (
    NEIGHBOR_UPDATE_LOOPS,
    decelerate_unit,
    move_unit,
    update_neighbors,
)
from warband.envs.smac.engine.records import (
    NO_UNIT,
    Outcome,
    Record,
    World,
    WorldBatch,
    get_army_range,
    get_world,
    is_within,
)
from warband.envs.smac.engine.targeting import (
    can_start_healing,
    can_target,
    should_healer_wait,
    update_ai_target,
    update_auto_attack,
)
from warband.envs.smac.engine.weapons import (
    advance_shot,
    advance_wind_up,
    attack_target,
    cancel_wind_up,
    regenerate_unit,
    update_cooldown,
)

RULES_VERSION = 4


@jit_cached
def reset_worlds(batch: WorldBatch, world_indices: np.ndarray, initial_units: np.ndarray) -> None:
    """Start a new battle with `initial_units` in each world of `world_indices`."""
    for world_index in world_indices:
        world = get_world(batch, world_index)
        battle = world.battle
        battle.steps = battle.loop = 0
        battle.outcome = Outcome.ONGOING.value
        battle.allies_return = battle.enemies_return = 0.0
        goal_fraction = sample_uniform(battle)
        first_free, last_free = 0, len(initial_units) - 1
        for creation_index in range(len(initial_units)):
            # The game renumbers the enemies: each takes the first or the last free index.
            if initial_units[creation_index].is_ai_controlled and sample_uniform(battle) < 0.5:
                index = last_free
                last_free -= 1
            else:
                index = first_free
                first_free += 1
            world.units[index] = initial_units[creation_index]
            unit = world.units[index]
            unit.scan_loops = 1 + int(sample_uniform(battle) * world.parameters.scan_loops)
            unit.goal_x += goal_fraction * world.config.goal_spread_x
            unit.goal_y += goal_fraction * world.config.goal_spread_y


@jit_cached
def issue_orders(batch: WorldBatch, side: int, actions: np.ndarray) -> None:
    """Apply the `[worlds, agents]` `actions` of `side`, which must be legal."""
    for world_index in range(len(actions)):
        world = get_world(batch, world_index)
        start, end = get_army_range(world, side)
        for agent in range(end - start):
            unit = world.units[start + agent]
            if unit.health > 0:
                unit.last_action = actions[world_index, agent]
                issue_order(world, unit, unit.last_action)
            else:
                unit.last_action = Action.NO_OP.value


@jit_cached
def advance_worlds(
    batch: WorldBatch, world_indices: np.ndarray, loop_count: int, step_count: int
) -> None:
    """Simulate `loop_count` loops, add `step_count` to the step counters and set the outcomes."""
    for world_index in world_indices:
        world = get_world(batch, world_index)
        for unit in world.units:
            unit.previous_hit_points = unit.health + unit.shield
            unit.min_hit_points = min(unit.min_hit_points, unit.previous_hit_points)
            unit.damage_dealt = unit.damage_fraction_dealt = 0.0
            unit.kills = 0
        run_loops(world, loop_count)
        world.battle.steps += step_count
        world.battle.outcome = determine_outcome(world).value


@jit_inline
def issue_order(world: World, unit: Record, action: int) -> None:
    """Set the target or the movement goal of `unit` from `action`."""
    target = NO_UNIT
    if action >= Action.ATTACK.value:
        is_healer = world.unit_types[unit.type_index].is_healer
        start, _ = get_army_range(world, unit.side if is_healer else 1 - unit.side)
        target = start + action - Action.ATTACK.value
        lacks_energy = target != unit.target and not can_start_healing(world, unit)
        if not can_target(world, unit, world.units[target]) or (is_healer and lacks_energy):
            return  # the mask allows the action, but the game rejects it and keeps the last order
    if target != unit.target:
        cancel_wind_up(unit)
    unit.target = target
    unit.has_goal = Action.NORTH.value <= action <= Action.WEST.value
    if unit.has_goal:
        sign = 1 - 2 * unit.side  # the second player's map is rotated by 180 degrees
        east = sign * (int(action == Action.EAST.value) - int(action == Action.WEST.value))
        north = sign * (int(action == Action.NORTH.value) - int(action == Action.SOUTH.value))
        unit.goal_x = unit.x + east * world.config.move_amount
        unit.goal_y = unit.y + north * world.config.move_amount
        unit.heading_x, unit.heading_y = east, north
        unit.is_moving = True


@jit_inline
def run_loops(world: World, loop_count: int) -> None:
    """Update the units in index order. With two players, the side that starts is random."""
    unit_count = len(world.units)
    enemies_start = world.config.two_player and sample_uniform(world.battle) < 0.5
    start = world.config.ally_count if enemies_start else 0
    for loop in range(loop_count):
        if loop % NEIGHBOR_UPDATE_LOOPS == 0:
            update_neighbors(world)
        world.battle.loop += 1
        for index in range(start, start + unit_count):
            # max() lets the compiler omit the handling of negative indices.
            update_unit(world, max(index if index < unit_count else index - unit_count, 0))
    for unit in world.units:
        if unit.health > 0:
            regenerate_unit(world, unit, loop_count)


@jit_inline
def update_unit(world: World, index: int) -> None:
    """Simulate one loop of unit `index` and of its shot in flight."""
    unit = world.units[index]
    if unit.health > 0:
        if unit.is_ai_controlled:
            update_ai_target(world, index)
        elif not unit.has_goal:
            update_auto_attack(world, unit)
        if unit.wind_up_loops == 0:
            execute_order(world, index)
        if unit.wind_up_loops > 0:
            advance_wind_up(world, index)
        update_cooldown(unit)
    if unit.shot_hits > 0:
        advance_shot(world, index)


@jit_inline
def execute_order(world: World, index: int) -> None:
    """Attack the target if it is in range; otherwise move towards it, or towards the goal."""
    unit = world.units[index]
    goal_x, goal_y = unit.goal_x, unit.goal_y
    unit.backswing_loops = max(unit.backswing_loops - 1, 0)
    if unit.reaction_loops > 0:
        unit.reaction_loops -= 1
    elif unit.target != NO_UNIT:
        target = world.units[unit.target]
        if target.health <= 0 or (target.side == unit.side and not can_target(world, unit, target)):
            unit.target = NO_UNIT
        elif is_within(unit, target, unit.range):
            attack_target(world, index)
            decelerate_unit(world, unit)
            return
        else:
            goal_x, goal_y = target.x, target.y
    if unit.backswing_loops == 0:
        has_target = unit.target != NO_UNIT
        should_move = has_target or (unit.has_goal and not should_healer_wait(world, unit))
        move_unit(world, index, goal_x, goal_y, should_move)


@jit_inline
def determine_outcome(world: World) -> Outcome:
    """Return the outcome. As in SMAC, a side with only healers left has lost."""
    allies_remain = enemies_remain = has_healers = False
    for unit in world.units:
        is_healer = world.unit_types[unit.type_index].is_healer
        has_healers |= is_healer
        allies_remain |= unit.health > 0 and not is_healer and unit.side == 0
        enemies_remain |= unit.health > 0 and not is_healer and unit.side == 1
    if allies_remain and enemies_remain:
        is_timeout = world.battle.steps >= world.config.step_limit
        return Outcome.TIMED_OUT if is_timeout else Outcome.ONGOING
    if allies_remain:
        return Outcome.WON
    # On its maps with healers, SMAC counts a draw as a defeat.
    is_lost = enemies_remain or (has_healers and not world.config.two_player)
    return Outcome.LOST if is_lost else Outcome.DRAWN
