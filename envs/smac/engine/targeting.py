"""Target selection of the built-in AI, for attacks and for healing."""

from math import inf, sqrt

from warband.envs.jit import jit_inline
from warband.envs.smac.engine.records import (
    NO_UNIT,
    Record,
    World,
    compute_distance_squared,
    get_army_range,
    is_within,
)

PRIORITY_SCALE = 1000.0  # exceeds any distance, so distance only breaks ties in priority
MAX_MELEE_RANGE = 1.0  # the game's melee weapons have 0.1 or 0.25, and its others at least 5
HEALER_SCAN_RANGE = 5.0  # in replays, the enemy medivac stops this far from an opponent


@jit_inline
def can_target(world: World, unit: Record, other: Record) -> bool:
    """Return whether `unit` can attack `other` or, if `unit` is a healer, heal it."""
    unit_type = world.unit_types[unit.type_index]
    other_type = world.unit_types[other.type_index]
    if unit_type.is_healer:
        return bool(other_type.is_healable and 0 < other.health < other_type.health)
    return bool(other.health > 0 and unit_type.weapon_planes & other_type.planes)


@jit_inline
def can_start_healing(world: World, unit: Record) -> bool:
    """Return whether the healer `unit` has the energy to start on a new target."""
    return bool(unit.energy >= world.unit_types[unit.type_index].min_energy)


@jit_inline
def update_auto_attack(world: World, unit: Record) -> None:
    """Make an idle agent target the nearest opponent in scan range, if its type does so."""
    unit_type = world.unit_types[unit.type_index]
    if not unit_type.auto_attack or unit.wind_up_loops > 0:
        return
    if unit.target != NO_UNIT and world.units[unit.target].health > 0:
        return
    min_distance_squared = inf
    start, end = get_army_range(world, 1 - unit.side)
    for other_index in range(start, end):
        other = world.units[other_index]
        is_candidate = can_target(world, unit, other) and is_within(
            unit, other, unit_type.scan_range
        )
        if is_candidate and compute_distance_squared(unit, other) < min_distance_squared:
            unit.target = other_index
            min_distance_squared = compute_distance_squared(unit, other)


@jit_inline
def update_ai_target(world: World, index: int) -> None:
    """Select a target for unit `index` every `scan_loops`, and as soon as its target dies."""
    unit = world.units[index]
    unit.scan_loops -= 1
    if unit.scan_loops > 0 and (unit.target == NO_UNIT or world.units[unit.target].health > 0):
        return
    if unit.wind_up_loops > 0:
        return
    if unit.scan_loops <= 0:
        unit.scan_loops = round(world.parameters.scan_loops)
    was_marching = unit.has_goal and unit.target == NO_UNIT
    if world.unit_types[unit.type_index].is_healer:
        select_heal_target(world, unit)
    else:
        select_attack_target(world, index)
    if was_marching and unit.target != NO_UNIT:
        unit.reaction_loops = round(world.parameters.reaction_loops)


@jit_inline
def select_attack_target(world: World, index: int) -> None:
    """Prefer threats (attackers and healers), then the current target in range, then the nearest.

    A melee unit that opponents keep blocking prefers any target in range to all of those. With no
    opponent in scan range, a unit chases its target until that is well beyond its sight.
    """
    unit, parameters = world.units[index], world.parameters
    unit_type = world.unit_types[unit.type_index]
    if unit.target != NO_UNIT:  # fast path: no candidate outranks an attacker in range
        target = world.units[unit.target]
        if target.target == index and target.health > 0 and is_within(unit, target, unit.range):
            return
    is_blocked = unit.range < MAX_MELEE_RANGE and unit.blocked_loops >= parameters.blocked_loops
    chase_range = parameters.chase_sight_factor * unit_type.sight
    scan_range = unit_type.scan_range + (0.0 if unit.has_goal else parameters.idle_scan_margin)
    best_index, best_score = NO_UNIT, -inf
    for other_index in range(world.config.ally_count):
        other = world.units[other_index]
        if other.health <= 0:
            continue
        is_current = other_index == unit.target
        is_healer = world.unit_types[other.type_index].is_healer
        margin = parameters.healer_margin if is_healer else parameters.attacker_margin
        is_threat = is_healer or other.target == index
        is_threat = is_threat and is_within(unit, other, unit.range + margin)
        is_detected = is_threat or is_within(unit, other, scan_range)
        is_chased = is_current and compute_distance_squared(unit, other) <= chase_range**2
        if (is_detected or is_chased or world.config.is_hunting) and can_target(world, unit, other):
            in_range = is_within(unit, other, unit.range)
            priority = 8 * (is_blocked and in_range) + 4 * is_detected + 2 * is_threat
            priority += is_current and in_range
            distance = sqrt(compute_distance_squared(unit, other)) - other.radius
            score = PRIORITY_SCALE * priority - distance
            if score > best_score:
                best_index, best_score = other_index, score
    unit.target = best_index


@jit_inline
def select_heal_target(world: World, unit: Record) -> None:
    """Keep the target until it has full health, then select the lowest health fraction."""
    if unit.target != NO_UNIT and can_target(world, unit, world.units[unit.target]):
        return
    unit.target = NO_UNIT
    if not can_start_healing(world, unit):
        return
    min_fraction = inf
    start, end = get_army_range(world, unit.side)
    for other_index in range(start, end):
        other = world.units[other_index]
        fraction = other.health / world.unit_types[other.type_index].health
        is_candidate = can_target(world, unit, other) and is_within(unit, other, HEALER_SCAN_RANGE)
        if is_candidate and fraction < min_fraction:
            unit.target = other_index
            min_fraction = fraction


@jit_inline
def should_healer_wait(world: World, unit: Record) -> bool:
    """Return whether `unit` is an AI healer with energy, and an opponent in its scan range."""
    is_ai_healer = unit.is_ai_controlled and world.unit_types[unit.type_index].is_healer
    if is_ai_healer and can_start_healing(world, unit):
        for other in world.units[: world.config.ally_count]:
            if other.health > 0 and is_within(unit, other, HEALER_SCAN_RANGE):
                return True
    return False


@jit_inline
def call_for_help(world: World, victim: Record, attacker_index: int) -> None:
    """Make `victim` and the units near it target its attacker, if they have no target."""
    for unit in world.units[world.config.ally_count :]:
        is_idle = unit.target == NO_UNIT and not world.unit_types[unit.type_index].is_healer
        is_called = is_idle and is_within(unit, victim, world.parameters.help_radius)
        if is_called and can_target(world, unit, world.units[attacker_index]):
            unit.target = attacker_index
