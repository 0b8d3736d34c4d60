"""Unit movement: path following, steering around other units, separation and wall collisions."""

from math import cos, inf, radians, sin, sqrt

import numpy as np

from warband.envs.jit import jit_inline
from warband.envs.smac.engine.records import (
    NO_UNIT,
    Layer,
    Record,
    World,
    compute_distance_squared,
    is_within,
)
from warband.envs.smac.terrain import NO_WAYPOINT, Terrain

ALLOWED_OVERLAP = 0.0625  # with other units and with walls, measured in recorded games
NEIGHBOR_UPDATE_LOOPS = 8  # neighbor lists stay valid this long, which avoids most searches
COLLISION_LOOPS = 2  # interval between steering and separation updates
MAX_STEERING_TURNS = 6
STEERING_COS, STEERING_SIN = cos(radians(22.5)), sin(radians(22.5))
ONCOMING_COS = cos(radians(135))  # units whose headings differ by more keep their full spacing
AVOIDANCE_RANGE = 1.0  # firing units this close decide the side to which a unit steers
AIR_DECELERATION_FACTOR = 1.25  # relative to acceleration, measured on medivacs in replays
PUSH_IN_AIR = 0.1  # an estimate: no recording has two flying units in contact


@jit_inline
def update_neighbors(world: World) -> None:
    """Rebuild the neighbor lists. Ground units collide with each other, as do all other units.

    Here and in `find_contacts`, each candidate is written unconditionally and kept only if the
    count is incremented. A branch would often be mispredicted.
    """
    for index in range(len(world.units)):
        unit = world.units[index]
        count = 0
        for other_index in range(index if unit.health > 0 else 0):
            other = world.units[other_index]
            max_approach = (unit.speed + other.speed) * NEIGHBOR_UPDATE_LOOPS
            collides = (unit.layer == Layer.GROUND.value) == (other.layer == Layer.GROUND.value)
            is_neighbor = is_within(unit, other, max_approach) & (other.health > 0) & collides
            world.neighbors[index, count] = other_index
            world.neighbors[other_index, other.neighbor_count] = index
            other.neighbor_count += is_neighbor
            count += is_neighbor
        unit.neighbor_count = count


@jit_inline
def move_unit(world: World, index: int, goal_x: float, goal_y: float, should_move: bool) -> None:
    """Simulate one loop of a unit that is not firing. Separation also displaces an idle unit.

    Between collision updates, a unit at constant speed keeps its velocity.
    """
    unit = world.units[index]
    is_collision_loop = world.battle.loop % COLLISION_LOOPS == 0
    has_constant_speed = unit.current_speed == (unit.speed if should_move else 0.0)
    unit.is_firing = False
    unit.is_moving = should_move
    if unit.speed == 0:
        return
    start_x, start_y = unit.x, unit.y
    if has_constant_speed and not is_collision_loop:
        if not should_move:
            return
        unit.x += unit.velocity_x
        unit.y += unit.velocity_y
    else:
        buffer = world.neighbors[len(world.units)]
        contacts = buffer[: find_contacts(world, index, buffer)]
        if is_collision_loop:
            apply_separation(world, unit, contacts)
        if should_move:
            step_towards_goal(world, index, goal_x, goal_y, contacts)
        else:
            decelerate_unit(world, unit)
    margin = world.unit_types[unit.type_index].inner_radius - ALLOWED_OVERLAP
    if unit.x != start_x or unit.y != start_y:
        resolve_wall_collisions(unit, margin, world.terrain)
        if is_in_wall(unit, world.terrain):  # separation can displace a unit by more than `margin`
            unit.x, unit.y = start_x, start_y


@jit_inline
def decelerate_unit(world: World, unit: Record) -> None:
    """Simulate one loop of braking. A flying unit drifts, and any other stops at once."""
    if unit.layer != Layer.AIR.value or unit.current_speed == 0:
        unit.current_speed = 0.0
        return
    unit_type = world.unit_types[unit.type_index]
    speed = max(unit.current_speed - AIR_DECELERATION_FACTOR * unit_type.acceleration, 0.0)
    unit.velocity_x *= speed / unit.current_speed
    unit.velocity_y *= speed / unit.current_speed
    unit.current_speed = speed
    unit.x += unit.velocity_x
    unit.y += unit.velocity_y
    clamp_to_bounds(unit, unit_type.inner_radius - ALLOWED_OVERLAP, world.terrain)


@jit_inline
def set_heading(unit: Record, goal_x: float, goal_y: float, terrain: Terrain) -> None:
    """Point `unit` at the next waypoint on its path to the goal."""
    x, y = get_next_waypoint(unit, goal_x, goal_y, terrain)
    scale = 1 / sqrt((x - unit.x) ** 2 + (y - unit.y) ** 2)
    unit.heading_x, unit.heading_y = (x - unit.x) * scale, (y - unit.y) * scale


@jit_inline
def compute_spacing(unit: Record, other: Record) -> float:
    """Return the distance between the centers of two units in contact."""
    return float(unit.radius + other.radius - ALLOWED_OVERLAP)


@jit_inline
def is_obstacle(other: Record, unit: Record) -> bool:
    """Return whether `other` does not yield to `unit`: it is firing, or an opponent."""
    return bool(other.is_firing | (other.side != unit.side))


@jit_inline
def get_lookahead_loops(unit: Record, other: Record, parameters: Record) -> float:
    """Return the loops of movement to test against `other`. Opponents must never overlap."""
    return float(parameters.lookahead_loops if other.side == unit.side else COLLISION_LOOPS)


@jit_inline
def find_contacts(world: World, index: int, contacts: np.ndarray) -> int:
    """Fill `contacts` with the living units within the lookahead, and return their count."""
    unit = world.units[index]
    count = 0
    for other_index in world.neighbors[index, : unit.neighbor_count]:
        other = world.units[other_index]
        contacts[count] = other_index
        lookahead = unit.speed * get_lookahead_loops(unit, other, world.parameters)
        count += is_within(unit, other, lookahead) & (other.health > 0)
    return count


@jit_inline
def apply_separation(world: World, unit: Record, contacts: np.ndarray) -> None:
    """Push `unit` away from each of the `contacts` that it overlaps."""
    for other_index in contacts:
        other = world.units[other_index]
        spacing = compute_spacing(unit, other)
        distance_squared = compute_distance_squared(unit, other)
        if distance_squared < spacing**2:
            distance = max(sqrt(distance_squared), 1e-9)
            push = get_push_rate(unit, other, world.parameters) * (spacing / distance - 1)
            unit.x += (unit.x - other.x) * push
            unit.y += (unit.y - other.y) * push


@jit_inline
def get_push_rate(unit: Record, other: Record, parameters: Record) -> float:
    """Return the fraction of its overlap with `other` by which `unit` is displaced."""
    if unit.layer == Layer.AIR.value:
        return PUSH_IN_AIR
    if is_obstacle(other, unit):
        return float(parameters.push_from_obstacle)
    if not unit.is_moving:
        return float(parameters.push_when_idle)
    if not other.is_moving:
        return float(parameters.push_from_idle)
    is_ahead = (other.x - unit.x) * unit.heading_x + (other.y - unit.y) * unit.heading_y > 0
    return float(parameters.push_from_ahead if is_ahead else parameters.push_from_behind)


@jit_inline
def step_towards_goal(
    world: World, index: int, goal_x: float, goal_y: float, contacts: np.ndarray
) -> None:
    """Move unit `index` for one loop, rotating its direction until no contact blocks it."""
    unit = world.units[index]
    acceleration = world.unit_types[unit.type_index].acceleration
    speed = unit.current_speed = min(unit.current_speed + acceleration, unit.speed)
    unit.velocity_x = unit.velocity_y = 0.0
    if (goal_x - unit.x) ** 2 + (goal_y - unit.y) ** 2 < speed**2:
        unit.has_goal &= unit.target != NO_UNIT
        unit.current_speed = 0.0
        return
    set_heading(unit, goal_x, goal_y, world.terrain)
    dx, dy = unit.heading_x, unit.heading_y
    steers = unit.layer == Layer.GROUND.value
    is_blocked_by_opponent = False
    for turn_count in range(MAX_STEERING_TURNS + 1):
        velocity_x, velocity_y = dx * speed, dy * speed
        blocker = find_blocker(world, unit, contacts, velocity_x, velocity_y) if steers else NO_UNIT
        if blocker == NO_UNIT:
            unit.velocity_x, unit.velocity_y = velocity_x, velocity_y
            unit.x += velocity_x
            unit.y += velocity_y
            if turn_count == 0:
                unit.avoidance_side = unit.blocked_loops = 0
            return
        if world.units[blocker].side != unit.side and not is_blocked_by_opponent:
            is_blocked_by_opponent = True
            unit.blocked_loops += COLLISION_LOOPS
        if unit.avoidance_side == 0:  # kept until the path is free, which prevents oscillation
            unit.avoidance_side = select_avoidance_side(world, index, world.units[blocker])
        speed = unit.current_speed * world.parameters.steering_speed_factor
        sine = STEERING_SIN * unit.avoidance_side
        dx, dy = dx * STEERING_COS - dy * sine, dx * sine + dy * STEERING_COS
    unit.avoidance_side = -unit.avoidance_side  # every direction on this side is blocked


@jit_inline
def select_avoidance_side(world: World, index: int, blocker: Record) -> int:
    """Return 1 (left) or -1 (right): away from the firing units nearby, or else from `blocker`."""
    unit = world.units[index]
    left_weight = 0.0
    for other_index in world.neighbors[index, : unit.neighbor_count]:
        other = world.units[other_index]
        is_stationary = other.is_firing and other.health > 0 and other_index != unit.target
        if is_stationary and is_within(unit, other, AVOIDANCE_RANGE):
            distance_squared = max(compute_distance_squared(unit, other), 1e-9)
            left_weight += compute_left_offset(unit, other) / distance_squared
    if left_weight == 0:
        left_weight = compute_left_offset(unit, blocker)
    return -1 if left_weight >= 0 else 1


@jit_inline
def compute_left_offset(unit: Record, other: Record) -> float:
    """Return the signed distance of `other` to the left of the heading of `unit`."""
    return float(unit.heading_x * (other.y - unit.y) - unit.heading_y * (other.x - unit.x))


@jit_inline
def find_blocker(
    world: World, unit: Record, contacts: np.ndarray, velocity_x: float, velocity_y: float
) -> int:
    """Return the index of a contact that blocks movement at this velocity, or `NO_UNIT`."""
    for other_index in contacts:
        other = world.units[other_index]
        spacing = compute_spacing(unit, other)
        loop_count = get_lookahead_loops(unit, other, world.parameters)
        x, y = unit.x + velocity_x * loop_count, unit.y + velocity_y * loop_count
        new_distance_squared = (other.x - x) ** 2 + (other.y - y) ** 2
        if new_distance_squared < min(spacing**2, compute_distance_squared(unit, other)):
            min_distance = spacing * get_spacing_factor(unit, other, world.parameters)
            if new_distance_squared < min_distance * min_distance and other_index != unit.target:
                return int(other_index)
    return NO_UNIT


@jit_inline
def get_spacing_factor(unit: Record, other: Record, parameters: Record) -> float:
    """Return how close the moving `unit` may come to `other`, as a fraction of their spacing."""
    alignment = unit.heading_x * other.heading_x + unit.heading_y * other.heading_y
    if is_obstacle(other, unit) or (other.is_moving and alignment < ONCOMING_COS):
        return 1.0
    if other.is_moving:
        return float(parameters.moving_spacing_factor)
    return float(parameters.idle_spacing_factor)


@jit_inline
def get_next_waypoint(unit: Record, x: float, y: float, terrain: Terrain) -> tuple[float, float]:
    """Return the first corner of the shortest path to `(x, y)`, or `(x, y)` if there is none."""
    if terrain.waypoints.size and unit.layer != Layer.AIR.value:
        height = terrain.height.shape[1]
        goal_cell = find_goal_cell(terrain.passable, unit.layer, x, y)
        cell = terrain.waypoints[unit.layer, int(unit.x) * height + int(unit.y), goal_cell]
        if cell != NO_WAYPOINT:
            return cell // height + 0.5, cell % height + 0.5
    return x, y


@jit_inline
def find_goal_cell(passable: np.ndarray, layer: int, x: float, y: float) -> int:
    """Return the flat index of the cell at `(x, y)`, or of the nearest passable cell next to it.

    The exact point matters: it decides from which side ground units approach a unit on a cliff.
    """
    _, width, height = passable.shape
    column, row = min(max(int(x), 1), width - 2), min(max(int(y), 1), height - 2)
    goal_cell = column * height + row
    if not passable[layer, column, row]:
        min_distance_squared = inf
        for cell_x in range(column - 1, column + 2):
            for cell_y in range(row - 1, row + 2):
                distance_squared = (cell_x + 0.5 - x) ** 2 + (cell_y + 0.5 - y) ** 2
                if passable[layer, cell_x, cell_y] and distance_squared < min_distance_squared:
                    goal_cell = cell_x * height + cell_y
                    min_distance_squared = distance_squared
    return int(goal_cell)


@jit_inline
def clamp_to_bounds(unit: Record, margin: float, terrain: Terrain) -> None:
    """Move the center of `unit` at least `margin` inside the bounds of its layer."""
    bounds, layer = terrain.bounds, unit.layer
    west, south = bounds[layer, 0] + margin, bounds[layer, 1] + margin
    east, north = bounds[layer, 2] - margin, bounds[layer, 3] - margin
    if not (west <= unit.x <= east and south <= unit.y <= north):
        unit.x, unit.y = min(max(unit.x, west), east), min(max(unit.y, south), north)


@jit_inline
def resolve_wall_collisions(unit: Record, margin: float, terrain: Terrain) -> None:
    """Move the center of `unit` at least `margin` away from the map bounds and from walls."""
    clamp_to_bounds(unit, margin, terrain)
    layer = unit.layer
    if terrain.waypoints.size and layer != Layer.AIR.value:
        column, row = int(unit.x), int(unit.y)
        if terrain.is_near_wall[layer, column, row]:
            for x in range(column - 1, column + 2):
                for y in range(row - 1, row + 2):
                    if not terrain.passable[layer, x, y]:
                        push_out_of_cell(unit, x, y, margin)


@jit_inline
def is_in_wall(unit: Record, terrain: Terrain) -> bool:
    """Return whether the center of `unit` is in a cell that it cannot enter."""
    has_walls = terrain.waypoints.size > 0 and unit.layer != Layer.AIR.value
    return has_walls and not terrain.passable[unit.layer, int(unit.x), int(unit.y)]


@jit_inline
def push_out_of_cell(unit: Record, x: int, y: int, margin: float) -> None:
    """Move the center of `unit` at least `margin` away from cell `(x, y)`."""
    dx, dy = unit.x - min(max(unit.x, x), x + 1), unit.y - min(max(unit.y, y), y + 1)
    distance = sqrt(dx * dx + dy * dy)
    if 0 < distance < margin:
        unit.x += dx * (margin / distance - 1)
        unit.y += dy * (margin / distance - 1)
