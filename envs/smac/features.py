"""SMAC's observations, state and action masks, computed from the unit records.

The second player gets the same features, of the map rotated by 180 degrees.
"""

from math import inf, sqrt

import numpy as np

from warband.envs.jit import jit_cached, jit_inline
from warband.envs.smac.constants import (
    DIRECTIONS,
    HEIGHT_POINT_COUNT,
    MOVE_COUNT,
    PATHING_POINT_COUNT,
    POSITION_FEATURE_COUNT,
    SHOOT_RANGE,
    SIGHT_RANGE,
    Action,
)
from warband.envs.smac.engine.records import (
    NO_ACTION,
    NO_UNIT,
    Layer,
    Record,
    World,
    WorldBatch,
    get_army_range,
    get_world,
)
from warband.envs.smac.layout import Layout
from warband.envs.smac.scenarios import BORDER

# The offsets of the pathing and height features, in multiples of `move_amount`.
TERRAIN_OFFSETS = ((0, 2), (0, -2), (2, 0), (-2, 0), (1, 1), (-1, -1), (1, -1), (-1, 1), (0, 0))


@jit_cached
def write_features(
    batch: WorldBatch, layout: Layout, obs: np.ndarray, state: np.ndarray, mask: np.ndarray
) -> None:
    """Fill the `[worlds, ...]` arrays `obs`, `state` and `mask`. `mask` must be all false."""
    for world_index in range(len(obs)):
        world = get_world(batch, world_index)
        start, _ = get_army_range(world, layout.side)
        fill_zeros(state[world_index])
        write_state(world, layout, state[world_index])
        for agent in range(layout.ally_count):
            agent_obs, agent_mask = obs[world_index, agent], mask[world_index, agent]
            fill_zeros(agent_obs)
            if world.units[start + agent].health > 0:
                write_observation(world, layout, start + agent, agent_obs, agent_mask)
            else:
                agent_mask[Action.NO_OP.value] = True
            if layout.obs_timestep_number:
                agent_obs[-1] = world.battle.steps / world.config.step_limit


@jit_inline
def fill_zeros(values: np.ndarray) -> None:
    """Zero `values`. Doing so just before a row is written saves a pass over all the memory."""
    for index in range(len(values)):
        values[index] = 0


@jit_inline
def write_observation(
    world: World, layout: Layout, index: int, obs: np.ndarray, mask: np.ndarray
) -> None:
    """Write the observation and the action mask of the living unit `index`."""
    unit = world.units[index]
    unit_type = world.unit_types[unit.type_index]
    allies_start, _ = get_army_range(world, unit.side)
    enemies_start, _ = get_army_range(world, 1 - unit.side)
    is_healer = unit_type.is_healer
    mask[Action.STOP.value] = True
    write_move_features(world, layout, unit, obs, mask)

    offset = layout.move_size + layout.enemy_count * layout.enemy_size
    for ally_index in range(layout.ally_count):
        if allies_start + ally_index == index:
            continue
        ally = world.units[allies_start + ally_index]
        ally_type = world.unit_types[ally.type_index]
        distance = write_relative_position(unit, ally, obs, offset)
        if distance < SIGHT_RANGE:
            obs[offset] = 1
            end = offset + POSITION_FEATURE_COUNT
            if layout.obs_all_health:
                end = write_health(ally, ally_type, layout.ally_shield_bits, obs, end)
            if layout.type_bits:
                obs[end + ally_type.ally_bit] = 1
            if layout.obs_last_action and ally.last_action != NO_ACTION:
                obs[end + layout.type_bits + ally.last_action] = 1
            if is_healer and not ally_type.is_healer:
                mask[Action.ATTACK.value + ally_index] = distance <= SHOOT_RANGE
        offset += layout.ally_size
    if layout.obs_own_health:
        offset = write_health(unit, unit_type, layout.ally_shield_bits, obs, offset)
    if layout.type_bits:
        obs[offset + unit_type.ally_bit] = 1

    offset = layout.move_size
    for enemy_index in range(layout.enemy_count):
        enemy = world.units[enemies_start + enemy_index]
        enemy_type = world.unit_types[enemy.type_index]
        distance = write_relative_position(unit, enemy, obs, offset)
        if distance < SIGHT_RANGE:
            action = Action.ATTACK.value + enemy_index
            if not is_healer:
                mask[action] = distance <= SHOOT_RANGE
            obs[offset] = mask[action]  # for a healer, SMAC puts its mask of allies here
            end = offset + POSITION_FEATURE_COUNT
            if layout.obs_all_health:
                end = write_health(enemy, enemy_type, layout.enemy_shield_bits, obs, end)
            if layout.type_bits:
                obs[end + enemy_type.enemy_bit] = 1
        offset += layout.enemy_size


@jit_inline
def write_move_features(
    world: World, layout: Layout, unit: Record, obs: np.ndarray, mask: np.ndarray
) -> None:
    """Write the legal moves and the terrain features.

    A move is legal if its midpoint is on passable ground, even for a flying unit.
    """
    ground, height = world.terrain.passable[Layer.GROUND.value], world.terrain.height
    length = world.config.move_amount * (1 - 2 * unit.side)
    for move in range(MOVE_COUNT):
        east, north = DIRECTIONS[move]
        x, y = int(unit.x + east * length / 2), int(unit.y + north * length / 2)
        obs[move] = mask[Action.NORTH.value + move] = is_on_map(ground, x, y) and ground[x, y]
    observes_terrain = layout.obs_pathing_grid or layout.obs_terrain_height
    for point in range(HEIGHT_POINT_COUNT if observes_terrain else 0):
        east, north = TERRAIN_OFFSETS[point]
        x, y = int(unit.x) + int(east * length), int(unit.y) + int(north * length)
        if layout.obs_pathing_grid and point < PATHING_POINT_COUNT:
            obs[MOVE_COUNT + point] = not is_on_map(ground, x, y) or ground[x, y]
        if layout.obs_terrain_height:
            offset = MOVE_COUNT + PATHING_POINT_COUNT * layout.obs_pathing_grid
            obs[offset + point] = height[x, y] if is_on_map(ground, x, y) else 1


@jit_inline
def is_on_map(grid: np.ndarray, x: int, y: int) -> bool:
    """Return whether `(x, y)` is a valid index of `grid`."""
    return bool(0 <= x < grid.shape[0] and 0 <= y < grid.shape[1])


@jit_inline
def write_relative_position(unit: Record, other: Record, obs: np.ndarray, offset: int) -> float:
    """Write the distance, x and y of `other` after `obs[offset]`, and return the distance.

    If `other` is dead or out of sight, write nothing and return infinity.
    """
    dx, dy = other.x - unit.x, other.y - unit.y
    if other.health <= 0 or dx * dx + dy * dy >= SIGHT_RANGE**2:
        return inf
    distance = sqrt(dx * dx + dy * dy)
    scale = (1 - 2 * unit.side) * (1 / SIGHT_RANGE)
    obs[offset + 1] = distance * (1 / SIGHT_RANGE)
    obs[offset + 2] = dx * scale
    obs[offset + 3] = dy * scale
    return distance


@jit_inline
def write_health(
    unit: Record, unit_type: Record, shield_bits: int, obs: np.ndarray, offset: int
) -> int:
    """Write the health and shield fractions of `unit` at `offset`, and return the next offset."""
    obs[offset] = unit.health / unit_type.health
    if unit_type.shield > 0:
        obs[offset + 1] = unit.shield / unit_type.shield
    return offset + 1 + shield_bits


@jit_inline
def write_state(world: World, layout: Layout, state: np.ndarray) -> None:
    """Write the global state of `layout.side`."""
    offset = 0
    for side in (layout.side, 1 - layout.side):
        start, end = get_army_range(world, side)
        for unit in world.units[start:end]:
            offset = write_unit_state(world, layout, unit, state, offset)
    if layout.state_last_action:
        start, end = get_army_range(world, layout.side)
        for unit in world.units[start:end]:
            if unit.last_action != NO_ACTION:
                state[offset + unit.last_action] = 1
            offset += layout.action_count
    if layout.state_timestep_number:
        state[offset] = world.battle.steps / world.config.step_limit


@jit_inline
def write_unit_state(
    world: World, layout: Layout, unit: Record, state: np.ndarray, offset: int
) -> int:
    """Write the state features of `unit` at `offset`, and return the next offset."""
    unit_type = world.unit_types[unit.type_index]
    is_ally = unit.side == layout.side
    position_offset = offset + 1 + is_ally
    shield_bits = layout.ally_shield_bits if is_ally else layout.enemy_shield_bits
    type_offset = position_offset + 2 + shield_bits
    if unit.health > 0:
        width, height = world.terrain.height.shape
        sign = 1 - 2 * layout.side
        state[offset] = unit.health / unit_type.health
        if is_ally and unit_type.is_healer:
            state[offset + 1] = unit.energy / unit_type.max_energy
        elif is_ally:
            state[offset + 1] = max(unit.cooldown, 0.0) / unit_type.cooldown_scale
        state[position_offset] = sign * (unit.x - width / 2) / (width - 2 * BORDER)
        state[position_offset + 1] = sign * (unit.y - height / 2) / (height - 2 * BORDER)
        if unit_type.shield > 0:
            state[position_offset + 2] = unit.shield / unit_type.shield
        if layout.type_bits:
            state[type_offset + (unit_type.ally_bit if is_ally else unit_type.enemy_bit)] = 1
    return int(type_offset + layout.type_bits)


@jit_cached
def find_illegal_action(mask: np.ndarray, actions: np.ndarray) -> int:
    """Return the flat index of the first living agent with an illegal action, or `NO_UNIT`."""
    world_count, agent_count, action_count = mask.shape
    for world in range(world_count):
        for agent in range(agent_count):
            action = actions[world, agent]
            is_legal = 0 <= action < action_count and mask[world, agent, action]
            if not (is_legal or mask[world, agent, Action.NO_OP.value]):
                return int(world * agent_count + agent)
    return NO_UNIT
